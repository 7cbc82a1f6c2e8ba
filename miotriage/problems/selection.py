"""Constructs a rule that separates two sets of problems exactly, to print as a `--where`."""

from collections.abc import Sequence
from typing import Any

from miotriage.problems.kinds import Problem
from miotriage.problems.variables import FEATURES, VARIABLES

# Support usually depends on these, so other variables are used only if these do not separate the problems.
_CATEGORICAL_NAMES = ("op", "direction", "dtype", "layout", *FEATURES, "bias_gradient", "transposed", "rank", "groups")
_WINDOW_NAMES = ("l", "j", "u", "v", "y", "x", "p", "q")
_MAX_CLAUSES = 40

Row = tuple[Any, ...]


def create_exclusion_rule(excluded: Sequence[Problem], included: Sequence[Problem]) -> str | None:
    """True for all of `included` and none of `excluded`; None if no rule of at most _MAX_CLAUSES clauses is."""
    for names in (
        _CATEGORICAL_NAMES,
        (*_CATEGORICAL_NAMES, *_WINDOW_NAMES),
        (*_CATEGORICAL_NAMES, *(name for name in VARIABLES if name not in _CATEGORICAL_NAMES)),
    ):
        excluded_rows, included_rows = (_read_rows(problems, names) for problems in (excluded, included))
        if not set(excluded_rows) & set(included_rows):
            return _cover_rows(excluded_rows, included_rows, names)
    return None


def _read_rows(problems: Sequence[Problem], names: Sequence[str]) -> list[Row]:
    return list(dict.fromkeys(tuple(VARIABLES[name].read(problem) for name in names) for problem in problems))


def _cover_rows(excluded_rows: list[Row], included_rows: list[Row], names: Sequence[str]) -> str | None:
    clauses: list[str] = []
    for column, name in enumerate(names[: len(_CATEGORICAL_NAMES)]):  # shared values read best
        value, *others = {row[column] for row in included_rows} or {None}
        if value is not None and not others and any(row[column] != value for row in excluded_rows):
            clauses.append(name if value is True else f"{name} == {value!r}")
            excluded_rows = [row for row in excluded_rows if row[column] == value]
    while excluded_rows:
        row, false_matches, true_matches = excluded_rows[0], included_rows, excluded_rows
        tests: list[str] = []
        while false_matches or not tests:
            columns = [
                column
                for column, value in enumerate(row)
                if value is not None and (not false_matches or any(other[column] != value for other in false_matches))
            ]
            if not columns or len(clauses) >= _MAX_CLAUSES:
                return None
            column = max(columns, key=lambda column: _compute_gain(column, row[column], true_matches, false_matches))
            false_matches, true_matches = (
                [other for other in rows if other[column] == row[column]] for rows in (false_matches, true_matches)
            )
            tests.append(names[column] if row[column] is True else f"{names[column]} == {row[column]!r}")
        clauses.append(f"not ({' and '.join(tests)})")
        covered = set(true_matches)
        excluded_rows = [other for other in excluded_rows if other not in covered]
    return " and ".join(clauses)


def _compute_gain(column: int, value: object, true_matches: list[Row], false_matches: list[Row]) -> tuple[float, int]:
    covered, false_count = (sum(row[column] == value for row in rows) for rows in (true_matches, false_matches))
    return covered / (covered + false_count), covered
