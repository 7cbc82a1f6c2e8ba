import itertools
import json
import random

import pytest
from hypothesis import given
from random_problems import draw_problem
from strategies import problems

from miotriage.problems import Conv, Gemm, InvalidProblemError, decode_problem
from miotriage.problems.case import create_subnormal_data
from miotriage.problems.rules import Rule
from miotriage.problems.selection import create_exclusion_rule

CONV_FIELDS = {"n": 2, "c": 4, "k": 6, "input": (7, 9), "filter": (3, 2)}


def compute_offsets(shape, strides):
    return {
        sum(i * step for i, step in zip(index, strides, strict=True)) for index in itertools.product(*map(range, shape))
    }


@given(problems())
def test_json_round_trip(problem):
    assert decode_problem(json.loads(json.dumps(problem.to_json()))) == problem


@given(problems(max_size=4))
def test_operands_cover_exactly_their_tensors(problem):
    for reduction in problem.reductions:
        for operand in (reduction.result, *reduction.factors, reduction.bias, reduction.residual):
            if operand and operand.tensor:
                tensor = problem.tensors[operand.tensor]
                assert compute_offsets(operand.shape, operand.strides) == compute_offsets(tensor.shape, tensor.strides)
                assert tensor.written == (operand is reduction.result)


@pytest.mark.parametrize(
    ("fields", "output"),
    [
        ({}, (5, 8)),
        ({"stride": (2, 3), "pad": (1, 0)}, (4, 3)),
        ({"dilation": (3, 1), "pad": (0, 1), "pad_end": (2, 0)}, (3, 9)),
        ({"transposed": True, "stride": (2, 2), "pad": (1, 0), "output_pad": (1, 0)}, (14, 18)),
    ],
)
def test_output_size(fields, output):
    assert Conv(**CONV_FIELDS, **fields).output == output


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"n": True}, "n must be"),
        ({"groups": 4}, "must divide"),
        ({"dilation": (4, 1)}, "larger than the padded input"),
        ({"stride": (1,)}, "must list 2"),
        ({"filter": ()}, "filter must list 2"),
        ({"layout": "NDHWC"}, "layout must be"),
        ({"output_pad": (1, 0)}, "only a transposed"),
    ],
)
def test_invalid_convolutions_are_rejected(fields, message):
    with pytest.raises(InvalidProblemError, match=message):
        Conv(**CONV_FIELDS | fields)


def test_gemm_strides():
    assert Gemm(m=2, n=3, k=4, row_strides=(4, 3, -1)) == Gemm(m=2, n=3, k=4)
    assert Gemm(m=2, n=3, k=4, batch=2, row_strides=(6, -1, -1)).tensors["a"].extent == 22
    with pytest.raises(InvalidProblemError, match="overlap"):
        Gemm(m=2, n=3, k=4, batch=2, batch_strides=(-1, -1, 5))


def test_the_exclusion_rule_matches_exactly_the_included_problems():
    rng = random.Random(3)
    distinct = list(dict.fromkeys(draw_problem(rng) for _ in range(40)))
    for excluded in ([p for p in distinct if p.dtype == "fp16" or p.op == "gemm"], distinct[:4]):
        included = [problem for problem in distinct if problem not in excluded]
        assert list(filter(Rule(create_exclusion_rule(excluded, included)).matches, distinct)) == included


def test_the_exclusion_rule_prefers_common_categorical_values_to_sizes():
    included = [Conv(**CONV_FIELDS), Conv(**CONV_FIELDS | {"n": 9})]
    excluded = [Conv(**CONV_FIELDS | {"direction": direction}) for direction in ("bwd_data", "bwd_weight")]
    excluded.append(Conv(**CONV_FIELDS | {"n": 5, "stride": (2, 2)}))
    assert create_exclusion_rule(excluded, included) == "direction == 'fwd' and not (u == 2)"


def test_subnormal_data_follows_the_narrower_of_the_storage_and_compute_types():
    assert create_subnormal_data(Gemm(m=1, n=1, k=1, dtype="fp16"))["a"].scale == 2**-16
    assert create_subnormal_data(Gemm(m=1, n=1, k=1, dtype="fp16", compute=("fp8", "bf8")))["a"].scale == 2**-8
    assert create_subnormal_data(Conv(**CONV_FIELDS, direction="bwd_data")).keys() == {"y"}
