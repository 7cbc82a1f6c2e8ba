"""Evaluates integer expressions in scripts and case files from their syntax tree, without executing them."""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from miotriage.formats.invocation import InvalidCommand, format_excerpt

_MAX_LENGTH = 500  # characters, which also bounds the depth
_MAX_VALUE = 2**63 - 1
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}


def evaluate_expression(text: str, names: Mapping[str, Any]) -> int:
    """`names` holds numbers, mappings (for `a.b`) and functions of one argument. Raises InvalidCommand."""
    if len(text) > _MAX_LENGTH:
        raise InvalidCommand(f"an expression is longer than the limit of {_MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.strip(), mode="eval")
        return _evaluate_integer(tree.body, names)
    except (SyntaxError, ValueError, TypeError, KeyError, ZeroDivisionError, RecursionError, MemoryError):
        raise InvalidCommand(f"cannot evaluate {format_excerpt(text)}") from None


def _evaluate_integer(node: ast.expr, names: Mapping[str, Any]) -> int:
    value = _evaluate_node(node, names)
    if isinstance(value, str) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    if type(value) is not int or abs(value) > _MAX_VALUE:
        raise ValueError
    return value


def _evaluate_node(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.Attribute(ast.Name(name), key):
            return names[name][key]
        case ast.Call(ast.Name(name), [argument], []):
            return names[name](_evaluate_node(argument, names))
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate_integer(operand, names)
        case ast.BinOp(left, operation, right):
            return _OPERATORS[type(operation)](_evaluate_integer(left, names), _evaluate_integer(right, names))
    raise ValueError
