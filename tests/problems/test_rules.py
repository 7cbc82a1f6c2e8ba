import ast
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import problems

from miotriage.errors import UsageError
from miotriage.problems import Case, Conv, Epilogue, Gemm
from miotriage.problems.rules import Rule
from miotriage.problems.variables import VARIABLES

CONV = Conv(
    dtype="fp16", n=36, c=6, k=20, groups=2, input=(19, 38), filter=(3, 5), stride=(2, 1), pad=(0, 2), dilation=(1, 2)
)
VOLUME = Conv(n=1, c=1, k=1, input=(7, 8, 9), filter=(2, 3, 4), stride=(3, 1, 1), direction="bwd_data")
GEMM = Gemm(m=5, n=7, k=9, trans_b=True, row_strides=(16, -1, -1), epilogue=Epilogue(bias="row", activation="relu"))


@pytest.mark.parametrize(
    ("problem_or_case", "text"),
    [
        (CONV, "direction == 'fwd' and k % 8 != 0"),
        (CONV, "n == 36 and c == 6 and g == 2 and groups == 2"),
        (CONV, "H == 19 and W == 38 and y == 3 and x == 5 and Ho == 9 and Wo == 34"),
        (CONV, "p == 0 and q == 2 and u == 2 and v == 1 and l == 1 and j == 2"),
        (CONV, "dtype in ('fp16', 'bf16') and layout not in ['NHWC'] and dtype in ('fp16') and 'fp' in dtype"),
        (CONV, "16 < k <= 20 and not transposed and -k < 0 and k / 8 == 2.5 and k & 4 and 1 << 4 < k"),
        (CONV, "x_size == n * c * H * W and w_bytes == 2 * k * c // g * y * x and max_size < 2**31"),
        (CONV, "  op == 'conv'\n and activation == 'none' and bias == 'none' and not epilogue and k in (n, 20)"),
        (CONV, "not m > 0 and not m <= 0 and not trans_a and not D == 1 and not name == 'a'"),
        (VOLUME, "D == 7 and z == 2 and stride_d == 3 and Do == 2 and H == 8 and rank == 3 and 'bwd' in direction"),
        (GEMM, "m == 5 and n == 7 and batch == 1 and trans_b and strided and lda == 16 and a_size == 73"),
        (GEMM, "bias == 'row' and activation == 'relu' and epilogue and alpha == 1"),
        (Case(CONV, name="res2a", preset="quick"), "'res' in name and preset == 'quick' and k == 20"),
    ],
)
def test_true_rules(problem_or_case, text):
    assert Rule(text).matches(problem_or_case) is True
    assert Rule(f"not ({text})").matches(problem_or_case) is False


@pytest.mark.parametrize(
    "text",
    ["direction == 'fwd'", "direction != 'fwd'", "H not in (1, 2)", "m < H + 9", "m not in (H, 1)", "m % (n - 7) != 1"],
)
def test_a_comparison_with_a_missing_value_is_false(text):
    assert not Rule(text).matches(GEMM)
    assert Rule(f"{text} or m == 5").matches(GEMM)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("k = 8", "rules look like"),
        ("drection == 'fwd'", "did you mean direction"),
        ("K == 8", "did you mean k"),
        ("stride == 2", "u, v"),
        ("direction == fwd", "needs quotes"),
        ("direction == 'forward'", "did you mean fwd"),
        ("dtype in ('fp16', 'half')", "never 'half'"),
        ("'nhwc' == layout", "did you mean NHWC"),
        ("'back' in direction", "never 'back'"),
        ("direction == 'fwd' or 'bwd_data'", "not a condition"),
        ("k == '8'", "cannot be compared"),
        ("dtype < 'fp32'", "no order"),
        ("k in 8", "needs a list"),
        ("x_size > 2^31", "2\\*\\*31"),
        ("k % 0 == 1", "divides by zero"),
        ("dtype * 1000000000 == 1", "not a number"),
        ("k < 9**9**9**9", "too large"),
        ("((k**30)**30)**30 > 1", "too large"),
        ("1 << 10**100 > k", "too large"),
        ("k**n > 1", "must be a constant"),
        ("k.real == 1", "only names"),
        ("print('x') == 1", "only names"),
        ("[k for k in (1,)]", "only names"),
        ("k == None", "only names"),
        ("k\0", "in the rule"),
        ("not " * 900 + "k", "nests|cannot be read|rules look like"),
        ("(" * 500 + "k" + ")" * 500, "in the rule"),
        ("k + " * 2000 + "1", "longer than"),
    ],
    ids=lambda value: value[:30].replace("\0", ""),
)
def test_invalid_rules_name_their_cause(text, message):
    with pytest.raises(UsageError, match=message):
        Rule(text)


NAMES = ("n", "k", "split_k", "y_size", "flops")  # defined and positive for every problem


def combine_operands(template, *strategies):
    return st.builds(template.format, *strategies)


# Operands are not always parenthesized, so that precedence is tested too. Divisors are never zero.
ATOMS = st.sampled_from(NAMES) | st.integers(1, 9).map(str)
NUMBERS = st.recursive(
    ATOMS,
    lambda numbers: st.one_of(
        combine_operands("{} {} {}", numbers, st.sampled_from("+-*"), numbers),
        combine_operands("{} {} {}", numbers, st.sampled_from(("//", "%")), ATOMS),
        combine_operands("-({})", numbers),
        combine_operands("({} & {})", numbers, numbers),
        combine_operands("({} {} 2)", ATOMS, st.sampled_from(("**", "<<", ">>"))),
    ),
    max_leaves=4,
)
OPERATORS = st.sampled_from(("<", "<=", "==", "!=", ">=", ">"))
CONDITIONS = st.recursive(
    st.one_of(
        combine_operands("{} {} {}", NUMBERS, OPERATORS, NUMBERS),
        combine_operands("{} {} {} {} {}", ATOMS, OPERATORS, NUMBERS, OPERATORS, ATOMS),
        combine_operands("{} {} ({}, {})", NUMBERS, st.sampled_from(("in", "not in")), ATOMS, ATOMS),
        st.sampled_from(("dtype == 'fp16'", "dtype in ('fp32', 'int8')", "'fp' in dtype")),
    ),
    lambda conditions: st.one_of(
        combine_operands("{} {} {}", conditions, st.sampled_from(("and", "or")), conditions),
        combine_operands("not {}", conditions),
        combine_operands("({})", conditions),
    ),
    max_leaves=4,
)


@given(NUMBERS | CONDITIONS, problems())
def test_evaluation_agrees_with_python(text, problem):
    values = {name: VARIABLES[name].read(problem) for name in (*NAMES, "dtype")}
    assert Rule(text).evaluate_expression(problem) == eval(text, {}, values)


@given(CONDITIONS, problems())
def test_printing_reformatting_and_pickling_preserve_a_rule(text, problem):
    rule = Rule(text.replace(" ", "\n"))
    for copy in (
        Rule(str(rule)),
        eval(repr(rule)),
        Rule(ast.unparse(ast.parse(text))),
        pickle.loads(pickle.dumps(rule)),
    ):
        assert copy.matches(problem) == Rule(text).matches(problem)


@given(st.lists(st.sampled_from([*"kH0(),-*/<&", "dtype", "'fp16'", "1.5", "**", "==", "in", "not", "or"]), max_size=5))
def test_any_token_sequence_is_rejected_with_a_usage_error_or_evaluates(tokens):
    try:
        rule = Rule(" ".join(tokens))
    except UsageError as error:
        assert str(error).startswith("in the rule")
    else:
        assert all(isinstance(rule.evaluate_expression(problem), int | float | None) for problem in (CONV, GEMM))


def test_every_name_can_be_read_from_every_kind_of_problem():
    for name, variable in VARIABLES.items():
        values = [variable.read(problem) for problem in (CONV, VOLUME, GEMM)]
        assert name.startswith("activation_") or any(value is not None for value in values)
        assert all(value in variable.choices for value in values if isinstance(value, str))
