"""Shrinks a failing problem to a local minimum of `compute_size_key`.

Each pass lists candidates in ascending order and moves to the first that still fails. Thus most probes pass, which is
cheap, and each failure, which may cost a GPU fault or a timeout, makes the largest available step. Triggers are not
monotonic (k % 8, a grid between two sizes), so only the binary search on expensive problems assumes that they are.
The key decreases with every move, so shrinking terminates.
"""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, combinations, permutations, product, takewhile

from miotriage.problems import Problem
from miotriage.problems.limits import POWERS, list_index_overflows
from miotriage.problems.neighbours import (
    FIELD_BY_AXIS_NAME,
    compute_size_key,
    estimate_work,
    get_parameter_field,
    get_parameter_minimum,
    get_parameters,
    list_simplifications,
    replace_parameters,
)
from miotriage.problems.operations import get_operation

_EXPENSIVE_WORK = 1 << 31  # above this (128 MiB of tensors, or 2 GFLOP), a trial takes most of a second on a GPU
EXHAUSTIVE_SEARCH_WORK = 1 << 24  # below this, a few hundred trials are fast even on the CPU device
_MAX_EXHAUSTIVE_VALUE = 130  # one past the widest common tile
_MAX_MERGED_SIZE = 1 << 16  # a merged size stays in the range that kernels support

FailureSearch = Callable[[list[Problem]], Problem | None]
Candidates = Iterator[Problem | None]


def is_expensive(problem: Problem) -> bool:
    return estimate_work(problem) > _EXPENSIVE_WORK


def shrink_problem(start: Problem, find_first_failure: FailureSearch) -> Iterator[Problem]:
    """Yields decreasing failing problems; the last is minimal. `find_first_failure` should cache its results."""
    current, history = start, _PassHistory(find_first_failure)
    while smaller := _find_smaller_failure(current, history):
        current = smaller
        yield current


class _PassHistory:
    """Records passing problems, to defer candidates that exceed one in no parameter: those seldom fail."""

    def __init__(self, find_first_failure: FailureSearch) -> None:
        self._find_first_failure = find_first_failure
        self._passed: dict[object, list[tuple[int, ...]]] = {}

    def find_first_failure(self, candidates: list[Problem]) -> Problem | None:
        found = self._find_first_failure(candidates)
        for problem in takewhile(lambda each: each != found, candidates):
            key, sizes = _compute_key_and_sizes(problem)
            if not self.is_dominated(problem):
                self._passed[key] = [
                    each for each in self._passed.get(key, ()) if not _is_within_bounds(each, sizes)
                ] + [sizes]
        return found

    def is_dominated(self, problem: Problem) -> bool:
        key, sizes = _compute_key_and_sizes(problem)
        return any(_is_within_bounds(sizes, passed) for passed in self._passed.get(key, ()))


def _compute_key_and_sizes(problem: Problem) -> tuple[object, tuple[int, ...]]:
    values = get_parameters(problem)
    return (problem.epilogue, compute_size_key(problem)[0], *values), tuple(values.values())


def _is_within_bounds(sizes: tuple[int, ...], bounds: tuple[int, ...]) -> bool:
    return all(map(operator.le, sizes, bounds))


def _find_smaller_failure(current: Problem, history: _PassHistory) -> Problem | None:
    @cache
    def list_candidates(
        shrink_pass: Callable[[Problem], Candidates], max_work: float = _EXPENSIVE_WORK
    ) -> list[Problem]:
        candidates = filter(None, set(shrink_pass(current)))
        keys = {each: compute_size_key(each) for each in candidates if estimate_work(each) <= max_work}
        bound = compute_size_key(current)
        return sorted((each for each in keys if keys[each] < bound), key=lambda each: (keys[each], repr(each)))

    def search_lists(lists: Iterable[list[Problem]]) -> Problem | None:
        return next(filter(None, map(history.find_first_failure, lists)), None)

    shrink_passes = [_minimize_families, list_simplifications, _lower_one_parameter]
    if is_expensive(current):
        largest_steps = list_candidates(
            lambda problem: chain(_minimize_families(problem), list_simplifications(problem)), math.inf
        )
        return search_lists([*map(list_candidates, shrink_passes), largest_steps]) or _bisect_parameters(
            current, history.find_first_failure
        )
    shrink_passes += [_merge_parameter_pairs, _lower_parameters_together]
    undominated = (
        [each for each in list_candidates(shrink_pass) if not history.is_dominated(each)]
        for shrink_pass in shrink_passes
    )
    exhaustive_passes = (
        [_try_every_value, _redistribute_parameter_pairs] if estimate_work(current) <= EXHAUSTIVE_SEARCH_WORK else []
    )
    return search_lists(undominated) or search_lists(map(list_candidates, shrink_passes + exhaustive_passes))


def _get_reducible_parameters(problem: Problem) -> dict[str, int]:
    return {name: value for name, value in get_parameters(problem).items() if value > get_parameter_minimum(name)}


def _get_step(problem: Problem, name: str) -> int:
    """The number of which the parameter must be a multiple."""
    return get_parameters(problem)["g"] if name in get_operation(problem).channel_parameters else 1


def _group_parameters(problem: Problem) -> list[list[str]]:
    """The parameters above their minimum, grouped into families that differ only by axis or matrix."""
    families: dict[str, list[str]] = {}
    for name in _get_reducible_parameters(problem):
        families.setdefault(get_parameter_field(name).removesuffix("_end"), []).append(name)
    return list(families.values())


def _minimize_families(problem: Problem) -> Candidates:
    """Minimizes one family, or all except up to three: most triggers depend on few."""
    families = _group_parameters(problem)
    for count in {0, 1, 2, 3, max(len(families) - 1, 0)}:
        for kept in combinations(families, count):
            yield replace_parameters(
                problem,
                {name: get_parameter_minimum(name) for family in families if family not in kept for name in family},
            )


def _list_levels(name: str, value: int) -> set[int]:
    """Small values, those around tile sizes, and those that keep the remainder by one."""
    powers = [1 << shift for shift in range(value.bit_length())]
    levels = {*range(get_parameter_minimum(name), 10), value // 2, value // 3, (value + 1) // 2}
    for power in powers:
        levels |= {power, power + 1, value % power, value - power}
    return {level for level in levels if get_parameter_minimum(name) <= level < value}


def _lower_one_parameter(problem: Problem) -> Candidates:
    for name, value in _get_reducible_parameters(problem).items():
        step = _get_step(problem, name)
        for level in _list_levels(name, value // step):
            yield replace_parameters(problem, {name: level * step})
            if name == "g":
                yield get_operation(problem).replace_tiled_sizes(problem, {"g": level})


def _lower_parameters_together(problem: Problem) -> Candidates:
    """For triggers that relate parameters: equal sizes, a ratio, a difference, the output's size."""
    values = _get_reducible_parameters(problem)
    equal = [[name for name in values if values[name] == value] for value in set(values.values())]
    for group in (*_group_parameters(problem), *equal, *map(list, combinations(values, 2)), list(values)):
        if len(group) < 2:
            continue
        smallest = min(values[name] for name in group)
        yield replace_parameters(problem, {name: get_parameter_minimum(name) for name in group})
        for amount in {1, 2, smallest - 1, smallest - 2}:
            yield replace_parameters(problem, {name: values[name] - amount for name in group})
        for divisor in {2, 3, math.gcd(*(values[name] for name in group))}:
            yield replace_parameters(
                problem, {name: max(values[name] // divisor, get_parameter_minimum(name)) for name in group}
            )
        if group in equal:
            yield from (
                replace_parameters(problem, dict.fromkeys(group, level)) for level in _list_levels(group[0], smallest)
            )
    same_output = get_operation(problem).get_axis_values(problem, "output")
    for name in values.keys() & FIELD_BY_AXIS_NAME.keys():
        yield from (
            replace_parameters(problem, {name: level, **same_output}) for level in _list_levels(name, values[name])
        )


def _try_every_value(problem: Problem) -> Candidates:
    for name, value in _get_reducible_parameters(problem).items():
        for lower in {
            *range(get_parameter_minimum(name), min(value, _MAX_EXHAUSTIVE_VALUE)),
            *range(max(value - 8, 0), value),
        }:
            yield replace_parameters(problem, {name: lower})


def _merge_parameter_pairs(problem: Problem) -> Candidates:
    """Moves one parameter's factor of a product such as n*Ho*Wo into another parameter."""
    values = _get_reducible_parameters(problem)
    for first, second in permutations(values, 2):
        if values[first] * values[second] <= _MAX_MERGED_SIZE:
            yield replace_parameters(
                problem, {first: get_parameter_minimum(first), second: values[first] * values[second]}
            )


def _redistribute_parameter_pairs(problem: Problem) -> Candidates:
    """Lowers one parameter while another takes each value from 1 to 9."""
    values = _get_reducible_parameters(problem)
    for first, second in permutations(values, 2):
        for first_value, second_value in product(
            range(get_parameter_minimum(first), min(values[first], 4)), range(1, 10)
        ):
            yield replace_parameters(problem, {first: first_value, second: second_value})
    # Padding, strides and dilation may matter only because they enlarge the input or the output.
    inputs = get_operation(problem).get_axis_values(problem, "input")
    for name, size in product(values.keys() & FIELD_BY_AXIS_NAME.keys(), inputs):
        yield from (
            replace_parameters(problem, {name: get_parameter_minimum(name), size: value}) for value in range(1, 6)
        )


def _bisect_parameters(problem: Problem, find_first_failure: FailureSearch) -> Problem | None:
    """Binary search, the largest parameter first: its relative steps are smallest, so it ends nearest a threshold."""
    for name, value in sorted(_get_reducible_parameters(problem).items(), key=lambda item: -item[1]):
        step = _get_step(problem, name)
        passing, failing, smallest = get_parameter_minimum(name) - 1, value // step, None
        guesses = [*_list_overflow_boundaries(problem, name, step), failing - 1]
        while failing - passing > 1:
            trial = next((guess for guess in guesses if passing < guess < failing), (passing + failing) // 2)
            candidate = replace_parameters(problem, {name: trial * step})
            is_smaller = candidate and compute_size_key(candidate) < compute_size_key(problem)
            if candidate and is_smaller and find_first_failure([candidate]):
                failing, smallest = trial, candidate
            else:
                passing = trial
        if smallest:
            return smallest
    return None


def _list_overflow_boundaries(problem: Problem, name: str, step: int) -> list[int]:
    """The values of `name` at which a tensor exceeds a 32-bit limit, highest first: likely failure thresholds."""

    def list_exceeded_limits(steps: int) -> set[tuple[str, str, int]]:
        changed = replace_parameters(problem, {name: steps * step})
        passed = list_index_overflows(changed) if changed else ()
        return {(each.tensor, each.unit, power) for each in passed for power in POWERS if power <= each.power}

    def find_boundary(limit: tuple[str, str, int]) -> int:
        return bisect_left(range(last), True, key=lambda steps: limit in list_exceeded_limits(steps))

    last = get_parameters(problem)[name] // step
    boundaries = {find_boundary(limit) for limit in list_exceeded_limits(last)}
    return [boundary + offset for boundary in sorted(boundaries, reverse=True) for offset in (0, -1, 1)]
