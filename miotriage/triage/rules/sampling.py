"""Random problems on which to test a rule, cheap enough for hundreds of trials."""

import math
from collections.abc import Callable, Iterable, Iterator
from random import Random

from miotriage.problems import Problem
from miotriage.problems.neighbours import (
    estimate_work,
    get_parameter_field,
    get_parameter_minimum,
    get_parameters,
    list_simplifications,
    replace_parameters,
)
from miotriage.problems.operations import get_operation
from miotriage.problems.variables import AXIS_NAMES

CHEAP_WORK = 1 << 21  # some 10 ms on the CPU device, traced
_COMMON_DTYPES = ("fp16", "fp32", "bf16")
_COMMON_VALUES = {
    "g": (1, 1, 1, 1, 1, 2, 2, 3, 4, 8),
    "filter": (1, 1, 1, 2, 3, 3, 3, 4, 5, 7),
    "stride": (1, 1, 1, 1, 2, 2, 2, 3, 4),
    "dilation": (1, 1, 1, 1, 1, 2, 2, 3),
    "pad": (0, 0, 0, 0, 1, 1, 1, 2, 3, 4),
    "pad_end": (0, 1, 2, 3),
    "output_pad": (0, 0, 1, 2),
    "split_k": (1, 2, 3, 4, 8),
    "batch": (1, 1, 1, 2, 2, 3, 4, 5, 8),
}


class Sampler:
    """Draws problems with the operation and direction that all of `known_problems` share.

    It varies every size, the common dtypes and layouts, and the options in which `known_problems` differ.
    """

    def __init__(self, known_problems: Iterable[Problem], seed: int) -> None:
        self._rng = Random(seed)
        self.max_work = CHEAP_WORK
        variants = {get_operation(problem).compute_variant_key(problem): problem for problem in known_problems}
        self._models = list(variants.values())
        self._optional_parameters = {
            name: 0 for model in self._models for name in get_operation(model).list_optional_parameters(model)
        }
        self._dtypes = sorted({*_COMMON_DTYPES, *(problem.dtype for problem in self._models)})

    def draw_problem(self, model: Problem) -> Problem | None:
        """Redraws every parameter."""
        model = self._rng.choice(self._models) if self._rng.random() < 0.25 else model
        return self._draw_parameters(model, self._get_parameters(model), self._draw_value, variant_probability=0.3)

    def draw_neighbour(self, model: Problem) -> Problem | None:
        """Changes up to 6 parameters."""
        values = self._get_parameters(model)
        change_count = min(self._rng.choice((1, 1, 2, 2, 3, 4, 6)), len(values))

        def perturb_value(name: str) -> int:
            value = values[name]
            steps = (value - 1, value + 1, value + 2, value * 2, value * 3, value // 2)
            small = get_parameter_field(name) in _COMMON_VALUES
            return (
                self._rng.choice(steps[: 2 if small else None]) if self._rng.random() < 0.35 else self._draw_value(name)
            )

        return self._draw_parameters(
            model, self._rng.sample(list(values), change_count), perturb_value, variant_probability=0.15
        )

    def draw_aligned_problem(self, model: Problem, max_work: int, *, prefer_channels: bool = False) -> Problem | None:
        """Sets every size to a power of two, which selects aligned code paths, and redraws the other parameters.

        With `prefer_channels`, most draws reach `max_work` by halving the other sizes first.
        """
        problem = self.draw_problem(model)
        sizes = [name for name in get_parameters(model) if get_parameter_field(name) not in (*_COMMON_VALUES, "gap")]
        values = {name: self._rng.choice((64, 128)) for name in sizes}
        channels = get_operation(model).channel_parameters
        keeps_channels = prefer_channels and channels and self._rng.random() < 0.75
        preferred = [name for name in sizes if name not in channels] if keeps_channels else []
        while problem and (problem := replace_parameters(problem, values)) and estimate_work(problem) > max_work:
            name = self._rng.choice([each for each in preferred if values[each] > 2] or sizes)
            if values[name] == 1:
                return None
            values[name] //= 2
        return problem

    def scale_sizes(self, model: Problem) -> Problem | None:
        """Each large size times a small ratio, which keeps most of its alignment."""
        ratios = (0.5, 0.75, 1, 1, 1, 1.5, 2, 3)
        sizes = {
            name: int(size * self._rng.choice(ratios)) for name, size in get_parameters(model).items() if size >= 16
        }
        problem = replace_parameters(self._change_variant(model) if self._rng.random() < 0.15 else model, sizes)
        return problem if problem and estimate_work(problem) <= self.max_work else None

    def draw_boundary_pairs(
        self, models: list[Problem], matches: Callable[[Problem], bool], attempt_count: int
    ) -> Iterator[Problem]:
        """Repeats `find_boundary_pair`. Few parameters affect a rule, so those that changed its value are preferred."""
        effective_names: set[str] = set()
        for _ in range(attempt_count):
            model = self._rng.choice(models)
            names = list(self._get_parameters(model))
            preferred = [name for name in names if name in effective_names] if self._rng.random() < 0.5 else []
            name = self._rng.choice(preferred or names)
            for problem in self.find_boundary_pair(model, matches, name):
                effective_names.add(name)
                # A search along a filter size or a stride mostly ends at an image that is smaller than it.
                if get_operation(problem).compute_realistic_sizes(problem).items() <= get_parameters(problem).items():
                    yield problem

    def find_boundary_pair(
        self, model: Problem, matches: Callable[[Problem], bool], name: str | None = None
    ) -> Iterator[Problem]:
        """Two problems that differ by 1 in a parameter, of which `matches` is true for exactly one."""
        if self._rng.random() < 0.3:  # with powers of two elsewhere, a product can hit a round threshold exactly
            rounded = {name: 1 << round(math.log2(value)) for name, value in get_parameters(model).items() if value > 8}
            model = replace_parameters(model, rounded) or model
        values = self._get_parameters(model)
        name = name if name and name in values else self._rng.choice(list(values))
        near_value = values[name]
        far_value = self._rng.choice((get_parameter_minimum(name), 2 * near_value + 1, 64 * near_value))
        ends = [model, replace_parameters(model, {name: far_value})]
        inside = matches(model)
        if ends[1] is None or matches(ends[1]) == inside:
            return
        while abs(near_value - far_value) > 1 and (
            middle := replace_parameters(model, {name: (near_value + far_value) // 2})
        ):
            if matches(middle) == inside:
                near_value, ends[0] = (near_value + far_value) // 2, middle
            else:
                far_value, ends[1] = (near_value + far_value) // 2, middle
        yield from (end for end in ends if end and estimate_work(end) <= self.max_work)

    def choose_problem(self, problems: list[Problem]) -> Problem:
        return self._rng.choice(problems)

    def _get_parameters(self, model: Problem) -> dict[str, int]:
        return self._optional_parameters | get_parameters(model)

    def _draw_parameters(
        self, model: Problem, names: Iterable[str], draw_value: Callable[[str], int], variant_probability: float
    ) -> Problem | None:
        changes = {name: draw_value(name) for name in names}
        for _, height, width in AXIS_NAMES.values():  # most real problems are square
            if height in changes and self._rng.random() < 0.4:
                changes[width] = changes[height]
        if changes.get("g", 1) > 1 and self._rng.random() < 0.25:
            changes["c"] = changes["g"]
        if self._rng.random() < variant_probability:
            model = self._change_variant(model)
        problem = replace_parameters(model, changes)
        sizes = get_operation(problem).compute_realistic_sizes(problem) if problem else {}
        if problem and sizes and self._rng.random() < 0.85 and not sizes.items() <= get_parameters(problem).items():
            problem = replace_parameters(problem, sizes)
        return self._limit_work(problem)

    def _limit_work(self, problem: Problem | None) -> Problem | None:
        """Reduces random sizes until the work is within the limit, so that the others can stay large."""
        for _ in range(4):
            if problem is None or (excess := estimate_work(problem) / self.max_work) <= 1:
                return problem
            sizes = [(name, size) for name, size in get_parameters(problem).items() if size > 3]
            changes = {}
            for name, size in self._rng.sample(sizes, len(sizes)):
                if excess > 1:
                    changes[name] = math.ceil(size / min(excess, 16) * self._rng.uniform(0.5, 1))
                    excess *= changes[name] / size
            problem = replace_parameters(problem, changes)
        return None

    def _change_variant(self, model: Problem) -> Problem:
        """The same sizes with another dtype or layout, or with one option reset to its default."""
        selector = self._rng.random()
        if selector < 0.2 and (simplifications := list(list_simplifications(model))):
            return self._rng.choice(simplifications)
        operation = get_operation(model)
        if selector < 0.6:
            defaults = {operation.second_dtype_field: "", "y_dtype": ""}
            options = [{"dtype": dtype, **defaults} for dtype in self._dtypes if dtype != model.dtype]
        else:
            options = operation.list_layout_changes(model, self._models)
        return replace_parameters(model, {}, **self._rng.choice(options)) or model

    def _draw_value(self, name: str) -> int:
        rng, field = self._rng, get_parameter_field(name)
        if field in _COMMON_VALUES:  # occasionally a rare one, to separate `x == 3` from `x % 3 == 0`
            return rng.choice(_COMMON_VALUES[field]) if rng.random() < 0.9 else rng.randint(4, 12)
        if field == "gap":
            return rng.choice((0, 0, 0, 1, 2, 3, 4, 8, 13))
        selector = rng.random()
        if selector < 0.4:
            return rng.randint(1, 9)
        if selector < 0.7:
            return rng.choice((4, 8, 8, 16, 32, 64, 128)) * rng.choice((1, 1, 2, 3)) + rng.choice((0, 0, 0, 0, 1, -1))
        return round(2 ** rng.uniform(2, 7 if selector < 0.95 else 12))
