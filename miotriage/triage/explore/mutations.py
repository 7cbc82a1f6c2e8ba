"""Random changes to a problem that tend to expose kernel defects. Each returns None if its result is invalid."""

from collections.abc import Callable
from random import Random

from miotriage.problems import Problem
from miotriage.problems.neighbours import replace_parameters
from miotriage.problems.operations import get_operation
from miotriage.problems.operations.base import Mutation, sample_axes
from miotriage.triage.explore.sizes import get_tiled_sizes, replace_tiled_sizes

_WIDTHS = (2, 4, 8, 8, 16, 16, 32, 32, 64, 64, 128, 256)  # of vectors and tiles
_MAX_VECTOR_WIDTH = 8


def list_mutations(problem: Problem) -> list[Mutation[Problem]]:
    return [
        Mutation("off_a_tile", 10, _set_size_near_tile_boundary),
        Mutation("odd_batch", 3, _set_odd_batch),
        Mutation("size_one", 4, _set_size_to_one),
        Mutation("small_size", 5, _set_small_size),
        Mutation("every_size", 14, _draw_all_sizes),
        Mutation("long_side", 4, _set_long_size),
        *get_operation(problem).list_mutations(),
    ]


def mutate_problem(problem: Problem, rng: Random, get_factor: Callable[[str], float]) -> tuple[Problem, list[str]]:
    """`problem` after up to 4 mutations, and their names. `get_factor(name)` scales a mutation's weight."""
    names, mutations = [], list_mutations(problem)
    weights = [mutation.weight * get_factor(mutation.name) for mutation in mutations]
    for mutation in rng.choices(mutations, weights, k=rng.choice((1, 1, 1, 2, 2, 3, 4))):
        if (mutant := mutation.apply(problem, rng)) and mutant != problem:
            problem = mutant
            names.append(mutation.name)
    return problem, names


def resize_with_same_alignment(problem: Problem, rng: Random) -> Problem | None:
    """Alignment mostly selects a kernel's variant, so the result seldom needs a compilation."""
    lengths = _get_lengths(problem)
    changes = {}
    for name in rng.sample(list(lengths), rng.choice((1, 2, 3))):
        alignment = min(lengths[name] & -lengths[name], _MAX_VECTOR_WIDTH)
        step = min(2 * alignment, _MAX_VECTOR_WIDTH)
        changes[name] = alignment + step * rng.randint(0, (lengths[name] + 2 * _MAX_VECTOR_WIDTH) // step)
    return replace_tiled_sizes(problem, changes)


def _set_size_near_tile_boundary(problem: Problem, rng: Random) -> Problem | None:
    """Within 1 of a multiple of a width. Kernels tile the output, so half of the spatial draws set its size."""
    name, value = rng.choice(list(_get_lengths(problem).items()))
    width = rng.choice(_WIDTHS)
    value = max(1, round(value / width)) * width + rng.choice((-1, -1, 0, 1, 1))
    inputs = _get_axis_names(problem, "input")
    if name in inputs and rng.random() < 0.5:
        return replace_parameters(problem, {_get_axis_names(problem, "output")[inputs.index(name)]: value})
    return replace_tiled_sizes(problem, {name: value})


def _set_odd_batch(problem: Problem, rng: Random) -> Problem | None:
    name = get_operation(problem).batch_parameter
    return replace_parameters(problem, {name: rng.choice(((get_tiled_sizes(problem)[name] + 1) | 1, 3, 5, 7, 37))})


def _set_size_to_one(problem: Problem, rng: Random) -> Problem | None:
    spatial = [sample_axes(names, rng) for field in ("output", "filter") if (names := _get_axis_names(problem, field))]
    choices = [*([name] for name in get_tiled_sizes(problem)), *spatial]
    return replace_tiled_sizes(problem, dict.fromkeys(rng.choice(choices), 1))


def _set_small_size(problem: Problem, rng: Random) -> Problem | None:
    """Less than one tile. A small image fits in one iteration of a kernel."""
    name, inputs = rng.choice(list(_get_lengths(problem))), _get_axis_names(problem, "input")
    names = sample_axes(inputs, rng) if name in inputs else [name]
    return replace_tiled_sizes(problem, dict.fromkeys(names, rng.randint(2, 12)))


def _draw_all_sizes(problem: Problem, rng: Random) -> Problem | None:
    """The least tested code path needs several conditions at once.

    Kernels select paths by alignment, so all alignments are about equally likely.
    Half of the images are as small as those of a network's last layers.
    """

    def draw_size() -> int:
        unaligned = rng.choice(_WIDTHS[:9]) + rng.choice((-1, 1))
        aligned = rng.choice((2, 4, 4, 8, 8, 16, 32)) * rng.choice((1, 1, 3, 5))
        return rng.choice((rng.randint(1, 9), unaligned, aligned, aligned))

    changes = {name: draw_size() for name in _get_lengths(problem)}
    if (outputs := _get_axis_names(problem, "output")) and rng.random() < 0.5:
        changes |= {name: rng.randint(1, 7) for name in outputs}
    return replace_tiled_sizes(problem, changes)


def _set_long_size(problem: Problem, rng: Random) -> Problem | None:
    """One size from 2^9 to 2^16: long sums, many tiles, grid sizes above 65,535."""
    name = rng.choice([*get_tiled_sizes(problem), *get_operation(problem).long_parameters])
    return replace_tiled_sizes(problem, {name: (1 << rng.randint(9, 16)) + rng.choice((-1, 0, 1, 8))})


def _get_lengths(problem: Problem) -> dict[str, int]:
    """The tiled sizes without the group count."""
    return {name: size for name, size in get_tiled_sizes(problem).items() if name != "g"}


def _get_axis_names(problem: Problem, field: str) -> list[str]:
    return list(get_operation(problem).get_axis_values(problem, field))
