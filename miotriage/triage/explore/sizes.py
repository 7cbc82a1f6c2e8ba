"""Scales a problem. Each size keeps its remainder modulo the tile widths that still fit in it."""

import math
from collections.abc import Callable, Collection, Mapping
from random import Random

from miotriage.problems import Problem
from miotriage.problems.limits import compute_extents
from miotriage.problems.neighbours import get_parameters
from miotriage.problems.operations import get_operation

CostFunction = Callable[[Problem], float]

_MAX_ROUNDS = 12
_MAX_TILE_WIDTH = 64
_MAX_ABSENT_SIZE = 16  # of a size that is not a dimension of the tensor being scaled
_MAX_OVERSHOOT = 1.25  # the ratio of the scaled tensor's element count to the limit


def get_tiled_sizes(problem: Problem) -> dict[str, int]:
    return get_operation(problem).get_tiled_sizes(problem)


def replace_tiled_sizes(problem: Problem, changes: Mapping[str, int]) -> Problem | None:
    return get_operation(problem).replace_tiled_sizes(problem, changes)


def halve_size(size: int) -> int:
    """300, 172, 108, 44, 28, 12, 4: smaller, and congruent modulo the largest possible power of two."""
    width = 1 << max(0, size.bit_length() - 2)
    return size % width + width


def scale_down(
    problem: Problem, compute_cost: CostFunction, max_cost: float, rng: Random, protected_names: Collection[str] = ()
) -> Problem | None:
    """`problem` scaled to at most `max_cost`. The sizes in `protected_names` are halved last."""
    for _ in range(_MAX_ROUNDS):
        excess = compute_cost(problem) / max_cost
        if excess <= 1:
            return problem
        values = get_parameters(problem) | get_tiled_sizes(problem)
        changes: dict[str, int] = {}
        while excess > 1 and (name := _choose_size_to_halve(values, get_tiled_sizes(problem), protected_names, rng)):
            excess *= halve_size(values[name]) / values[name]
            changes[name] = values[name] = halve_size(values[name])
        smaller = replace_tiled_sizes(problem, changes)
        if smaller == problem:  # the input is already the smallest that the filter allows
            protected_names = ()
            smaller = replace_tiled_sizes(
                problem, {name: halve_size(value) for name, value in values.items() if value > 1}
            )
        if smaller is None:
            return None
        problem = smaller
    return None


def _choose_size_to_halve(
    values: Mapping[str, int], tiled: Collection[str], protected_names: Collection[str], rng: Random
) -> str | None:
    large = {name: value for name, value in values.items() if value > (1 if name in tiled else 12)}
    unprotected = {name: value for name, value in large.items() if name not in protected_names} or large
    weights = [value.bit_length() ** 2 for value in unprotected.values()]
    return rng.choices(list(unprotected), weights)[0] if unprotected else None


def scale_up(problem: Problem, compute_cost: CostFunction, target_cost: float, rng: Random) -> Problem | None:
    """`problem` with one to three sizes enlarged, so that it costs about `target_cost`."""
    values = {name: value for name, value in get_tiled_sizes(problem).items() if name != "g" or value > 1}
    names = rng.sample(list(values), rng.choice((1, 2, 2, 3)))
    for _ in range(_MAX_ROUNDS):
        shortfall = target_cost / compute_cost(problem)
        if shortfall < 2:
            break
        values = get_tiled_sizes(problem)
        larger = replace_tiled_sizes(
            problem, {name: _scale_size(values[name], shortfall ** (1 / len(names))) for name in names}
        )
        if larger is None:
            return None
        problem = larger
    return problem


def scale_past_limit(problem: Problem, tensor: str, limit: int, rng: Random) -> Problem | None:
    """`problem` scaled so that `tensor`, or the implicit buffer of that name, slightly exceeds `limit` elements.

    The other tensors stay small and the sums short, so that filling `tensor` dominates the cost.
    """
    operation = get_operation(problem)
    rows, column, absent = operation.get_matrix_view(problem, tensor)
    changes = operation.get_axis_values(problem, "filter")
    if tensor in problem.tensors and rng.random() < 0.75:
        changes = dict.fromkeys(changes, 1)
    for name in absent:
        changes[name] = get_tiled_sizes(problem)[name]
        while changes[name] > (_MAX_ABSENT_SIZE if len(absent) == 1 else 4):
            changes[name] = halve_size(changes[name])
    scaled = replace_tiled_sizes(problem, changes)
    names = [*rng.sample(rows, rng.randint(1, len(rows))), column]
    for attempt in range(_MAX_ROUNDS):
        if scaled is None:
            return None
        elements = compute_extents(scaled)[tensor][0]
        if limit * 1.001 < elements <= limit * _MAX_OVERSHOOT:
            return scaled
        values = get_tiled_sizes(scaled)
        # From the third attempt only the largest size changes, since its relative steps are the smallest.
        scaled_names = names if attempt < 2 else [max([*rows, column], key=values.__getitem__)]
        factor = (1.05 * limit / elements) ** (1 / len(scaled_names))
        scaled = replace_tiled_sizes(scaled, {name: _scale_size(values[name], factor) for name in scaled_names})
    return None


def _scale_size(size: int, factor: float) -> int:
    scaled = max(1, math.ceil(size * factor))
    width = min(_MAX_TILE_WIDTH, 1 << max(0, scaled.bit_length() - 4))
    return scaled + (size - scaled) % width
