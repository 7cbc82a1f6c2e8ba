"""The rule language: Python's expression syntax over a problem's names. A rule is parsed, never run as code.

Each node of the syntax tree becomes a small function of the problem. None stands for a value that does not exist (a
name that the problem lacks, a division by zero); arithmetic propagates it, and a comparison with it is false.
"""

import ast
import difflib
import math
import operator
import warnings
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from miotriage.errors import UsageError
from miotriage.problems.case import Case
from miotriage.problems.kinds import Problem
from miotriage.problems.variables import AXIS_NAMES, CASE_NAMES, VARIABLES

MAX_RULE_LENGTH = 4000  # characters
MAX_RULE_DEPTH = 50  # operators inside one another
MAX_VALUE_BITS = 4096  # bits that a value may need, which bounds the time of every operation
_VARIABLE_BITS = 128

Reader = Callable[[Problem, Case | None], Any]


def _compute_power(base: float, exponent: float) -> float:
    return base**exponent if isinstance(exponent, int) else math.pow(base, exponent)  # never a complex number


ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _compute_power,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_HINTS: dict[type, str] = {
    ast.BitXor: "^ is not a power: write 2**31",
    ast.BitOr: "write `or` for |",
    ast.Invert: "write `not` for ~",
    ast.Is: "write == for `is`",
    ast.IsNot: "write != for `is not`",
}


class Rule:
    """Raises UsageError if `text` is invalid, or compares a name with a value it can never have."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        try:
            self._read = _compile_condition(_parse_expression(self.text), 0)
        except _InvalidRuleError as error:
            excerpt = self.text if len(self.text) <= 120 else f"{self.text[:117]}..."
            raise UsageError(f"in the rule {excerpt!r}: {error}") from None

    def matches(self, problem_or_case: Problem | Case) -> bool:
        return bool(self.evaluate_expression(problem_or_case))

    def evaluate_expression(self, problem_or_case: Problem | Case) -> Any:
        """The value of the expression, or None if it is undefined."""
        if isinstance(problem_or_case, Case):
            return self._read(problem_or_case.problem, problem_or_case)
        return self._read(problem_or_case, None)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Rule({self.text!r})"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Rule, (self.text,)


class _InvalidRuleError(Exception):
    pass


class _Expression(NamedTuple):
    read: Reader
    kind: str  # number, text or list
    source: ast.expr
    bits: float = 1
    constant: Any = None
    choices: Collection[str] = ()
    items: tuple["_Expression", ...] = ()


def _parse_expression(text: str) -> ast.expr:
    if not text:
        raise _InvalidRuleError("it is empty")
    if len(text) > MAX_RULE_LENGTH:
        raise _InvalidRuleError(f"it is longer than {MAX_RULE_LENGTH} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(" ".join(text.splitlines()), mode="eval").body
    except SyntaxError as error:
        raise _InvalidRuleError(
            f"{error.msg}; rules look like: direction == 'fwd' and (k % 8 != 0 or not n > 1)"
        ) from None
    except (ValueError, RecursionError, MemoryError):
        raise _InvalidRuleError("it cannot be read as an expression") from None


def _compile_condition(node: ast.expr, depth: int) -> Reader:
    term = _compile_node(node, depth)
    if term.kind != "number":
        raise _InvalidRuleError(f"{ast.unparse(node)} is not a condition; compare, as in: dtype in ('fp16', 'bf16')")
    return term.read


def _compile_node(node: ast.expr, depth: int) -> _Expression:
    if depth > MAX_RULE_DEPTH:
        raise _InvalidRuleError(f"it nests more than {MAX_RULE_DEPTH} operators")
    depth += 1
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return _compile_constant(value, node)
        case ast.Name():
            return _compile_name(node)
        case ast.Tuple() | ast.List() | ast.Set():
            return _compile_list(tuple(_compile_node(item, depth) for item in node.elts), node)
        case ast.BoolOp():
            parts = [_compile_condition(value, depth) for value in node.values]
            combine = all if isinstance(node.op, ast.And) else any
            return _Expression(lambda problem, case: combine(part(problem, case) for part in parts), "number", node)
        case ast.UnaryOp(op=ast.Not()):
            inner = _compile_condition(node.operand, depth)
            return _Expression(lambda problem, case: not inner(problem, case), "number", node)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            sign = _compile_constant(-1 if isinstance(node.op, ast.USub) else 1, node)
            return _compile_arithmetic(ast.Mult, sign, _compile_node(node.operand, depth), node)
        case ast.BinOp() if type(node.op) in ARITHMETIC:
            return _compile_arithmetic(
                type(node.op), _compile_node(node.left, depth), _compile_node(node.right, depth), node
            )
        case ast.Compare():
            terms = [_compile_node(side, depth) for side in (node.left, *node.comparators)]
            comparisons = [
                _compile_comparison(type(op), *sides) for op, sides in zip(node.ops, pairwise(terms), strict=True)
            ]
            if len(comparisons) == 1:
                return _Expression(comparisons[0], "number", node)
            return _Expression(
                lambda problem, case: all(comparison(problem, case) for comparison in comparisons), "number", node
            )
    allowed = "a rule has only names, numbers, quoted text, arithmetic, comparisons, and, or, not, in"
    raise _InvalidRuleError(_HINTS.get(type(getattr(node, "op", None)), allowed))


def _compile_constant(value: float | str, node: ast.expr) -> _Expression:
    if isinstance(value, str):
        return _Expression(lambda problem, case: value, "text", node, constant=value)
    return _Expression(
        lambda problem, case: value, "number", node, _check_bit_limit(math.log2(abs(value) + 1), node), value
    )


def _compile_name(node: ast.Name) -> _Expression:
    name = node.id
    if name in CASE_NAMES:
        return _Expression(lambda problem, case: getattr(case, name, None), "text", node)
    if name not in VARIABLES:
        _raise_unknown_name(name)
    read, choices = VARIABLES[name]
    kind = "text" if choices else "number"
    return _Expression(lambda problem, case: read(problem), kind, node, _VARIABLE_BITS, choices=choices)


def _raise_unknown_name(name: str) -> NoReturn:
    if any(name in variable.choices for variable in VARIABLES.values()):
        raise _InvalidRuleError(f"{name} is a value, so it needs quotes: '{name}'")
    if name in AXIS_NAMES:
        raise _InvalidRuleError(f"{name} has one name per axis: {', '.join(AXIS_NAMES[name])} (depth, height, width)")
    suggestion = _format_suggestion(name, (*VARIABLES, *CASE_NAMES, "True", "False"))
    raise _InvalidRuleError(
        f"there is no name {name}{suggestion or '; the usual ones are direction, dtype, n, c, k, H, W, y, x'}"
    )


def _format_suggestion(name: str, known: Collection[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.55)
    return f"; did you mean {by_lower[matches[0]]}?" if matches else ""


def _compile_list(items: tuple[_Expression, ...], node: ast.expr) -> _Expression:
    if all(item.constant is not None for item in items):
        values = frozenset(item.constant for item in items)
        return _Expression(lambda problem, case: values, "list", node, items=items)

    def read_items(problem: Problem, case: Case | None) -> list[Any] | None:
        item_values = [item.read(problem, case) for item in items]
        return None if None in item_values else item_values

    return _Expression(read_items, "list", node, items=items)


def _compile_arithmetic(op: type, left: _Expression, right: _Expression, node: ast.expr) -> _Expression:
    for side in (left, right):
        if side.kind != "number":
            raise _InvalidRuleError(f"{ast.unparse(side.source)} is not a number")
    if op in (ast.Pow, ast.LShift):
        if right.constant is None:
            raise _InvalidRuleError(f"the exponent in {ast.unparse(node)} must be a constant")
        exponent = min(abs(right.constant), 2 * MAX_VALUE_BITS)
        bits = max(left.bits, 1) * exponent if op is ast.Pow else left.bits + exponent
    else:
        bits = left.bits + right.bits if op is ast.Mult else max(left.bits, right.bits) + 1
    _check_bit_limit(bits, node)
    if op in (ast.Div, ast.FloorDiv, ast.Mod) and right.constant == 0:
        raise _InvalidRuleError(f"{ast.unparse(node)} divides by zero")
    apply = ARITHMETIC[op]

    def compute_value(first: Any, second: Any) -> Any:
        try:
            return None if first is None or second is None else apply(first, second)
        except (ArithmeticError, ValueError, TypeError):
            return None

    if left.constant is None or right.constant is None:
        first, second = left.read, right.read
        return _Expression(
            lambda problem, case: compute_value(first(problem, case), second(problem, case)), "number", node, bits
        )
    value = compute_value(left.constant, right.constant)
    if value is None:
        raise _InvalidRuleError(f"{ast.unparse(node)} has no value")
    return _compile_constant(value, node)


def _check_bit_limit(bits: float, node: ast.expr) -> float:
    if bits > MAX_VALUE_BITS:
        raise _InvalidRuleError(f"{ast.unparse(node)[:60]} can be too large a number (more than {MAX_VALUE_BITS} bits)")
    return bits


def _compile_comparison(op: type, left: _Expression, right: _Expression) -> Reader:
    if op not in _COMPARISONS:
        raise _InvalidRuleError(_HINTS[op])
    if op not in (ast.In, ast.NotIn):
        _check_comparable(left, right)
        if left.kind == "text" and op not in (ast.Eq, ast.NotEq):
            raise _InvalidRuleError(f"{ast.unparse(left.source)} is text, which has no order")
    elif right.kind == "list":
        for item in right.items:
            _check_comparable(left, item)
    elif (left.kind, right.kind) != ("text", "text"):
        raise _InvalidRuleError(f"`in` needs a list, as in: {ast.unparse(left.source)} in (1, 2)")
    elif not (left.constant is not None and any(left.constant in choice for choice in right.choices)):
        # A substring test is valid, as in `'bwd' in direction`; `dtype in ('fp16')` is checked like `==`.
        _check_comparable(left, right)
    compare, first, second = _COMPARISONS[op], left.read, right.read

    def compare_operands(problem: Problem, case: Case | None) -> bool:
        one, other = first(problem, case), second(problem, case)
        return one is not None and other is not None and compare(one, other)

    return compare_operands


def _check_comparable(left: _Expression, right: _Expression) -> None:
    if left.kind != right.kind or left.kind == "list":
        one, other = ast.unparse(left.source), ast.unparse(right.source)
        raise _InvalidRuleError(f"{one} ({left.kind}) cannot be compared with {other} ({right.kind})")
    for name, value in ((left, right.constant), (right, left.constant)):
        if name.choices and value is not None and value not in name.choices:
            known = f"{ast.unparse(name.source)} is never {value!r}: it is one of {', '.join(name.choices)}"
            raise _InvalidRuleError(known + _format_suggestion(value, name.choices))
