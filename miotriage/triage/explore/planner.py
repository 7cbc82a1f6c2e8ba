"""Selects the next problem to test. The choice depends on the seed and the verdicts, never on the clock."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from random import Random
from typing import NamedTuple

from miotriage.problems import Case, Problem
from miotriage.problems.limits import compute_extents
from miotriage.problems.neighbours import estimate_work, get_direction
from miotriage.problems.operations import get_operation
from miotriage.problems.operations.base import Trait
from miotriage.results.exploration import INPUT_ORIGIN
from miotriage.results.result import Result
from miotriage.results.verdict import Verdict
from miotriage.triage.explore.coverage import CoverageStatistics, compute_mean_sum_length, list_traits
from miotriage.triage.explore.mutations import mutate_problem, resize_with_same_alignment
from miotriage.triage.explore.sizes import get_tiled_sizes, scale_down, scale_past_limit, scale_up

_CANDIDATE_COUNT = 3  # of which the one with the highest novelty per cost is proposed
_MAX_DRAWS = 12  # for one proposal
_MIN_PASS_RATE = 0.03  # traits that never passed are still proposed occasionally
_MAX_MISSES = 60  # consecutive draws without a new problem, after which the neighbourhood is exhausted
_INPUT_CREDIT_SECONDS = 1.0  # a short input list completes before any neighbour
# Elements first, since an index wraps more often than a byte offset does.
_LIMITS = (("elements", 31), ("bytes", 31), ("bytes", 32), ("elements", 32))

_Mutant = tuple[Case, Problem | None, list[str]]  # the parent, the new problem if it is valid, and the mutations' names


class CostModel(NamedTuple):
    """An approximate model of a trial's duration. It only divides the budget, so only its ratios matter."""

    overhead: float  # seconds
    work_per_second: float
    work_per_term: int  # a long sum keeps one GPU thread busy while the others idle
    tiers: tuple[int, int, int]  # the maximum effort of small, medium and large neighbours

    def estimate_effort(self, problem: Problem) -> int:
        return estimate_work(problem) + (self.work_per_term and self.work_per_term * compute_mean_sum_length(problem))

    def estimate_seconds(self, problem: Problem) -> float:
        return self.overhead + self.estimate_effort(problem) / self.work_per_second

    def is_small(self, problem: Problem) -> bool:
        return self.estimate_effort(problem) <= self.tiers[0]


_GPU_COST_MODEL = CostModel(0.004, 5e11, 50_000, (1 << 30, 1 << 33, 1 << 36))
_COST_MODELS = {
    "cpu": CostModel(0.004, 4e8, 0, (1 << 21, 1 << 25, 1 << 28)),
    "driver": CostModel(1.0, 1e9, 0, (1 << 24, 1 << 28, 1 << 32)),  # it starts a process, and may verify on the host
}


class Candidate(NamedTuple):
    case: Case
    mutation_names: tuple[str, ...]  # of those that produced it
    seconds: float  # by the model
    tier: "Tier"
    traits: list[Trait]


@dataclass(eq=False)
class Tier:
    """A class of problems, scheduled by weighted fair queuing: `pending` waits until `share` covers its cost."""

    share: float
    create_candidate: Callable[["Tier"], Candidate | None]
    used_seconds: float = 0.0
    pending: Candidate | None = None

    @property
    def virtual_time(self) -> float:
        return (self.used_seconds + (self.pending.seconds if self.pending else 0)) / self.share


class Planner:
    def __init__(
        self, input_cases: Sequence[Case], device: str, seed: int, is_allowed: Callable[[Problem], bool]
    ) -> None:
        self.cost_model = _COST_MODELS.get(device, _GPU_COST_MODEL)
        self._rng = Random(seed)
        self._is_allowed = is_allowed
        self._input_cases = list(input_cases)
        self._passed: list[Case] = []  # small cases, as parents of further mutations
        self._seen = {case.problem for case in input_cases}
        self._excluded_directions: set[str] = set()
        self._coverage = CoverageStatistics()
        allowed_cases = (case for case in input_cases if is_allowed(case.problem))
        self._untried = deque(sorted(allowed_cases, key=lambda case: estimate_work(case.problem)))
        self._limits = cycle(self._list_limits())
        small, medium, large = self.cost_model.tiers
        self._input_tier = Tier(0.2, self._pop_input_candidate, -_INPUT_CREDIT_SECONDS)
        self._tiers = [
            self._input_tier,
            Tier(0.45, partial(self._create_neighbour_candidate, 0, small)),
            Tier(0.2, partial(self._create_neighbour_candidate, small, medium)),
            Tier(0.1, partial(self._create_neighbour_candidate, medium, large)),
            Tier(0.3, self._create_overflow_candidate),
        ]
        self._compiled_tier = Tier(1, lambda tier: self._select_candidate(tier, self._draw_aligned_neighbour))

    def propose_candidate(self) -> Candidate | None:
        """None once no untested problem remains."""
        misses = 0
        while misses < _MAX_MISSES:
            tier = min(self._tiers, key=lambda tier: tier.virtual_time)
            if tier.pending is None:
                tier.pending = tier.create_candidate(tier)
                if tier.pending is None:
                    misses += 1
                    tier.used_seconds += 20 * self.cost_model.overhead
                else:
                    self._seen.add(tier.pending.case.problem)
                continue
            candidate, tier.pending = tier.pending, None
            if get_direction(candidate.case.problem) not in self._excluded_directions:
                tier.used_seconds += candidate.seconds
                self._coverage.record_proposal(candidate.traits)
                return candidate
        return None

    def record_results(self, candidate: Candidate, results: Sequence[Result]) -> None:
        verdicts = {result.verdict for result in results} - {Verdict.UNSUPPORTED}
        self._coverage.record_result(
            [*candidate.traits, *((name,) for name in candidate.mutation_names)], verdicts == {Verdict.PASS}
        )
        if not any(result.judged for result in results):
            candidate.tier.used_seconds -= max(0, candidate.seconds - 2 * self.cost_model.overhead)
        elif verdicts == {Verdict.PASS} and self.cost_model.is_small(candidate.case.problem):
            self._passed.append(candidate.case)

    def exclude_direction(self, direction: str) -> None:
        self._excluded_directions.add(direction)

    @property
    def pending_input_count(self) -> int:
        return len(self._untried) + (self._input_tier.pending is not None)

    def prioritize_inputs(self) -> None:
        """Proposes the remaining input problems before any further neighbour."""
        if self.pending_input_count:
            self._input_tier.used_seconds = -math.inf

    def restrict_to_compiled_kernels(self) -> None:
        """Restricts later neighbours to those that are likely to reuse compiled kernels."""
        if self._passed:
            self._tiers = [self._input_tier, self._compiled_tier]

    def _estimate_pass_rate(self, traits: list[Trait]) -> float:
        return max(self._coverage.estimate_pass_rate(traits), _MIN_PASS_RATE)

    def _pop_input_candidate(self, tier: Tier) -> Candidate | None:
        if self._untried:
            case = self._untried.popleft()
            return Candidate(
                case, (INPUT_ORIGIN,), self.cost_model.estimate_seconds(case.problem), tier, list_traits(case.problem)
            )
        tier.used_seconds = math.inf
        return None

    def _create_neighbour_candidate(self, min_cost: int, max_cost: int, tier: Tier) -> Candidate | None:
        return self._select_candidate(tier, partial(self._draw_neighbour, min_cost, max_cost))

    def _draw_neighbour(self, min_cost: int, max_cost: int) -> _Mutant:
        rng, estimate_effort = self._rng, self.cost_model.estimate_effort
        parent = rng.choice(self._passed if self._passed and rng.random() < 0.6 else self._input_cases)
        start = scale_down(parent.problem, estimate_effort, max_cost, rng)
        if start is None:
            return parent, None, []
        changed, names = mutate_problem(start, rng, lambda name: self._estimate_pass_rate([(name,)]))
        before = get_tiled_sizes(start)
        changed_names = [name for name, size in get_tiled_sizes(changed).items() if size != before[name]]
        larger: Problem | None = changed
        if estimate_effort(changed) < min_cost:
            larger = scale_up(changed, estimate_effort, min_cost * (max_cost / min_cost) ** rng.random(), rng)
            names.append("grown")
        problem = larger and scale_down(larger, estimate_effort, max_cost, rng, changed_names)
        return parent, problem, ["shrunk"] * (start != parent.problem or problem != larger) + names

    def _draw_aligned_neighbour(self) -> _Mutant:
        parent = self._rng.choice(self._passed)
        problem = resize_with_same_alignment(parent.problem, self._rng)
        return parent, problem if problem and self.cost_model.is_small(problem) else None, ["alike"]

    def _create_overflow_candidate(self, tier: Tier) -> Candidate | None:
        model, tensor, unit, power = next(self._limits)
        kind = get_direction(model), model.dtype
        parents = [
            case
            for case in (*self._input_cases, *self._passed[-200:])
            if (get_direction(case.problem), case.problem.dtype) == kind
        ]

        def scale_parent() -> _Mutant:
            parent = self._rng.choice(parents)
            limit = 2**power // (compute_extents(parent.problem)[tensor][1] if unit == "bytes" else 1)
            problem = scale_past_limit(parent.problem, tensor, limit, self._rng)
            return parent, problem, [f"{tensor} past 2^{power} {unit}"]

        return self._select_candidate(tier, scale_parent)

    def _list_limits(self) -> Iterator[tuple[Problem, str, str, int]]:
        """For each direction and type, the written tensor before the others."""
        models = {(get_direction(case.problem), case.problem.dtype): case.problem for case in self._input_cases}
        for unit, power in _LIMITS:
            for rank in range(4):
                for model in models.values():
                    names = list(get_operation(model).scalable_tensors)
                    names.sort(key=lambda name: name != model.reductions[0].result.tensor)
                    yield from ((model, name, unit, power) for name in names[rank : rank + 1])

    def _select_candidate(self, tier: Tier, draw_problem: Callable[[], _Mutant]) -> Candidate | None:
        candidates: list[tuple[float, Candidate]] = []
        for _ in range(_MAX_DRAWS):
            parent, problem, how = draw_problem()
            if problem is None or problem in self._seen or get_direction(problem) in self._excluded_directions:
                continue
            if not self._is_allowed(problem):
                continue
            traits = list_traits(problem)
            pass_rate = self._estimate_pass_rate(traits)
            if self._rng.random() < 2 * pass_rate:
                case = replace(parent, problem=problem, name=None, weight=1, flops=None, bytes_moved=None)
                candidate = Candidate(case, tuple(how), self.cost_model.estimate_seconds(problem), tier, traits)
                score = pass_rate * self._coverage.compute_novelty(traits) / math.sqrt(candidate.seconds)
                candidates.append((score, candidate))
                if len(candidates) == _CANDIDATE_COUNT:
                    break
        return max(candidates, key=lambda entry: entry[0])[1] if candidates else None
