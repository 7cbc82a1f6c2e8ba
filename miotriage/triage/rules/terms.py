"""The expressions that an inferred rule may test. Of two rules that fit the same trials, the cheaper one is chosen."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import Any

from miotriage.problems import Problem
from miotriage.problems.operations import get_operation
from miotriage.problems.operations.base import Term
from miotriage.problems.variables import FEATURES, VARIABLES

_STRING_VARIABLES = ("dtype", "w_dtype", "b_dtype", "y_dtype", "layout", "w_layout", "y_layout", "activation", "bias")
_BOOLEAN_VARIABLES = ("transposed", "bias_gradient", "trans_a", "trans_b", "trans_y", "residual", *FEATURES)
_CATEGORICAL_VARIABLES = (*_STRING_VARIABLES, "rank", "index_bits", "alpha", "beta", *_BOOLEAN_VARIABLES)


def read_categorical_values(problem: Problem) -> tuple[Any, ...]:
    """The values of the categorical variables, which determine every flag term."""
    features = problem.features
    return tuple(
        name in features if name in FEATURES else VARIABLES[name].read(problem) for name in _CATEGORICAL_VARIABLES
    )


def list_terms(failing: Sequence[Problem], settings: Collection[tuple[Any, ...]]) -> list[Term]:
    """`settings` are those of all examples, passing ones too."""
    numeric_terms = get_operation(failing[0]).list_rule_terms(failing)
    return [*numeric_terms, Term("split_k", "size", 1), *_create_flag_terms(settings)]


def _create_flag_terms(settings: Collection[tuple[Any, ...]]) -> Iterator[Term]:
    for name, seen in zip(_CATEGORICAL_VARIABLES, zip(*settings, strict=True), strict=True):
        values = sorted(set(seen) - {None})
        cost = 0.5 if name in ("dtype", "layout") else 1
        if len(values) < 2:
            continue
        if name in _BOOLEAN_VARIABLES:
            yield from (Term(name, "flag", cost), Term(f"not {name}", "flag", cost))
            continue
        if name in ("alpha", "beta"):  # kernels special-case only the value 1
            yield Term(f"{name} != 1", "flag", cost / 2)
        # `==` and `in` cost less than `!=`, since they predict no failure for untested values.
        yield from (Term(f"{name} == {value!r}", "flag", cost) for value in values)
        yield from (Term(f"{name} in {pair!r}", "flag", cost + 1) for pair in combinations(values, 2))
        yield from (Term(f"{name} != {value!r}", "flag", cost + 1.5) for value in values)
