"""The value of every term on every example. Names are read once for each problem; arithmetic is done on columns."""

import ast
from collections.abc import Sequence
from functools import cache

import numpy as np

from miotriage.problems import Problem
from miotriage.problems.operations.base import Term
from miotriage.problems.rules import ARITHMETIC, Rule
from miotriage.problems.variables import VARIABLES
from miotriage.triage.rules.conditions import MISSING

_MAX_VALUE = 1 << 53  # a float represents every integer up to this; NaN represents a missing variable


class TermValues:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, ...], dict[Problem, list[float | None]]] = {}
        rule = cache(Rule)
        self._evaluate_flag = cache(lambda text, problem: rule(text).matches(problem))

    def evaluate_terms(
        self, terms: Sequence[Term], problems: Sequence[Problem], representatives: Sequence[Problem]
    ) -> np.ndarray:
        """`representatives[i]` has the flags of `problems[i]`, so that each flag is evaluated on few problems."""
        formulas = {term: _parse_formula(term.formula) for term in terms if term.kind != "flag"}
        names = tuple(sorted({name for _, used in formulas.values() for name in used}))
        rows, readers = self._rows.setdefault(names, {}), [VARIABLES[name].read for name in names]
        table = [rows.get(each) or rows.setdefault(each, [read(each) for read in readers]) for each in problems]
        columns = dict(zip(names, np.array(table, float).T, strict=True))
        indices: dict[Problem, int] = {}
        representative_indices = np.array([indices.setdefault(problem, len(indices)) for problem in representatives])

        def evaluate_term(term: Term) -> np.ndarray:
            if term.kind != "flag":
                return _evaluate_node(formulas[term][0], columns)
            return np.array([self._evaluate_flag(term.text, each) for each in indices], float)[representative_indices]

        values = np.array(list(map(evaluate_term, terms)))
        return np.where(np.isnan(values), MISSING, values.clip(max=_MAX_VALUE)).astype(np.int64)


@cache
def _parse_formula(formula: str) -> tuple[ast.expr, set[str]]:
    tree = ast.parse(formula, mode="eval").body
    return tree, {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _evaluate_node(node: ast.expr, columns: dict[str, np.ndarray]) -> np.ndarray:
    if isinstance(node, ast.BinOp):
        return ARITHMETIC[type(node.op)](_evaluate_node(node.left, columns), _evaluate_node(node.right, columns))
    return columns[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
