"""The neighbours of a problem, for any operation: its parameters, its simplifications and their order."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from miotriage.problems.epilogue import Epilogue
from miotriage.problems.kinds import Problem
from miotriage.problems.operations import OPERATIONS, get_operation
from miotriage.problems.variables import AXIS_NAMES

FIELD_BY_AXIS_NAME = {name: field for field, names in AXIS_NAMES.items() for name in names}
_ZERO_BASED = {name for operation in OPERATIONS.values() for name in operation.zero_based_parameters}


def get_parameter_minimum(parameter: str) -> int:
    return 0 if parameter in _ZERO_BASED else 1


def get_parameter_field(parameter: str) -> str:
    """The name shared by the parameters that differ only in their axis or matrix."""
    return "gap" if "_gap_" in parameter else FIELD_BY_AXIS_NAME.get(parameter, parameter)


def get_parameters(problem: Problem) -> dict[str, int]:
    """The integers of `problem`, under the names that rules use. Rare ones are present only where it uses them."""
    values = get_operation(problem).get_parameters(problem)
    return values | {"split_k": problem.split_k} if problem.split_k > 1 else values


def replace_parameters(problem: Problem, changes: Mapping[str, int], **fields: Any) -> Problem | None:
    return get_operation(problem).replace_parameters(problem, changes, **fields)


def list_simplifications(problem: Problem) -> Iterator[Problem]:
    candidates = get_operation(problem).list_simplifications(problem)
    return (candidate for candidate in candidates if candidate and candidate != problem)


def compute_size_key(problem: Problem) -> tuple[int, ...]:
    """The shrinking order: by non-default options, then the product of the parameters, then those above their minimum.

    Padding is squared, so that a 3x3 filter on a 3x3 input precedes the same filter on one padded pixel.
    """
    values = get_parameters(problem)
    factors = [value if get_parameter_minimum(name) else (value + 1) ** 2 for name, value in values.items()]
    return _count_options(problem), prod(factors), sum(factor > 1 for factor in factors), *values.values()


def estimate_work(problem: Problem) -> int:
    return get_operation(problem).estimate_work(problem)


def get_direction(problem: Problem) -> str:
    return get_operation(problem).get_direction(problem)


def _count_options(problem: Problem) -> int:
    operation = get_operation(problem)
    options = [getattr(problem, name) != problem.dtype for name in ("y_dtype", operation.second_dtype_field)]
    options += [problem.compute is not None, problem.index_bits != 32]
    if problem.epilogue:
        options += (value != getattr(Epilogue, name) for name, value in vars(problem.epilogue).items())
    return sum(options) + operation.count_options(problem)
