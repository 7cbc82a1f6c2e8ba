"""Tests whether problems reproduce a finding: in batches, with cached results, and within a budget."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from miotriage.problems import Problem
from miotriage.problems.neighbours import get_direction
from miotriage.results.finding_state import FindingState, format_settings
from miotriage.results.result import Executor, Job, Result, Signature
from miotriage.results.verdict import WRONG_OUTPUT_VERDICTS, Verdict
from miotriage.triage.bisect.shrinking import is_expensive

MAX_BATCH_SIZE = 32  # batches double up to this, so at most half of the trials are spent past the first failure


class BudgetExhaustedError(Exception):
    """The message names the budget, and follows the word "stopped" in a note."""


@dataclass
class ProbeContext:
    """The state that the findings of one target share."""

    executor: Executor
    instance: str | int | None = None  # the value of --instance
    seed: int = 0
    max_faults: float = math.inf  # finite on a GPU, where a fault that no tracer caught is a real page fault
    faults: int = 0
    trials: int = 0
    faulting_directions: set[object] = field(default_factory=set)  # the directions in which there were real faults
    cached_results: dict[object, list[Result]] = field(default_factory=dict)

    @property
    def remaining_faults(self) -> float:
        return self.max_faults - self.faults

    def is_real_fault(self, result: Result) -> bool:
        return result.untraced_fault and self.max_faults < math.inf

    def run_jobs(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, list[Result]]]:
        for job, results in self.executor.run_jobs(jobs):
            self._count_results(results)
            yield job, results

    def run_sequence(self, jobs: Sequence[Job]) -> list[Result]:
        """The last job's results."""
        all_results = self.executor.run_sequence(jobs)
        for results in all_results:
            self._count_results(results)
        return all_results[-1]

    def _count_results(self, results: list[Result]) -> None:
        self.trials += len(results)
        for result in filter(self.is_real_fault, results):
            self.faults += 1
            self.faulting_directions.add(get_direction(result.problem))


class Prober:
    """`seen` is True for a problem that reproduced the finding, False if a result excludes it, and None for an
    inconclusive trial: the problem was not judged, or another failure came first."""

    def __init__(self, context: ProbeContext, finding: FindingState, *, only_failed_instances: bool = False) -> None:
        self.context = context
        self.finding = finding
        self.repeats = 1
        self.seed = context.seed
        self.is_isolated = False  # each probe gets a new process, for a target that keeps state between problems
        self.traced_only = False  # probes make only the traced launch
        self.only_failed_instances = only_failed_instances or self.is_costly  # they then run one at a time
        self.failures: dict[Problem, Result] = {result.problem: result for result in reversed(finding.results)}
        self.failures[finding.minimal] = finding.smallest
        self.seen: dict[Problem, bool | None] = dict.fromkeys(self.failures, True)
        self.other_failures: dict[Signature, Result] = {}  # failures with other signatures
        self.otherwise_failing: set[Problem] = set()  # on one of the finding's instances
        self.set_budget(math.inf)

    @property
    def is_costly(self) -> bool:
        """Whether each failure costs a real fault or a timeout. Passes are still cheap."""
        return self._is_costly_result(self.finding.first)

    def set_budget(
        self, seconds: float, trials: float = math.inf, max_costly: float = math.inf, *, count_large: bool = False
    ) -> None:
        """Starts a new budget. `max_costly` counts real faults, hangs and, with `count_large`, large trials."""
        self._deadline = time.monotonic() + seconds
        self._max_trials = self.context.trials + trials
        self.remaining_costly_count = max_costly
        self._counts_large = count_large

    @contextmanager
    def override_seed(self, seed: int) -> Iterator[None]:
        previous_seed, self.seed = self.seed, seed
        try:
            yield
        finally:
            self.seed = previous_seed

    def try_traced_only(self) -> None:
        """Enables `traced_only` if it reproduces the fault, which may instead come from a later launch."""
        if self.finding.first.verdict == Verdict.FAULT and not self.finding.first.untraced_fault:
            self.traced_only = True
            reruns = [result for results in self.run_trials(self.finding.minimal, 1) for result in results]
            self.traced_only = any(map(self.finding.is_reproduced_by, reruns))

    def discard_passes(self) -> None:
        self.seen = {problem: True for problem, reproduces in self.seen.items() if reproduces}

    def find_first_failure(self, candidates: list[Problem]) -> Problem | None:
        return next((problem for problem, reproduces in self.probe_problems(candidates) if reproduces), None)

    def probe_problems(self, problems: Sequence[Problem]) -> Iterator[tuple[Problem, bool | None]]:
        """In the order of `problems`, whichever worker finishes first. Raises BudgetExhaustedError."""
        size = 1
        for index, problem in enumerate(problems):
            if problem not in self.seen:
                batch: list[Problem] = []
                for later in problems[index:]:
                    if len(batch) == size or (batch and is_expensive(later)):
                        break
                    if later not in self.seen and later not in batch:
                        batch.append(later)
                self._probe_batch(batch)
                size = 1 if self.is_costly or self._can_fault else min(2 * size, MAX_BATCH_SIZE)
            yield problem, self.seen[problem]

    def run_trials(self, problem: Problem, count: int) -> Iterator[list[Result]]:
        """New trials of one problem, on the instance that failed it."""
        jobs = (
            self.create_job(problem, self.failures[problem].instance)
            for _ in range(count)
            if not self._get_stop_reason()
        )
        for _, results in self.context.run_jobs(jobs):
            self._charge_budget(results)
            yield results

    def run_after_jobs(self, earlier: Sequence[Job], last: Job) -> list[Result]:
        if reason := self._get_stop_reason():
            raise BudgetExhaustedError(reason)
        results = self.context.run_sequence([*earlier, last])
        self._charge_budget(results)
        return results

    def create_job(self, problem: Problem, instance: str | int | None) -> Job:
        return Job(self.finding.create_case(problem), instance, self.seed, self.finding.site, self.traced_only)

    @property
    def _can_fault(self) -> bool:
        return get_direction(self.finding.minimal) in self.context.faulting_directions

    def _get_stop_reason(self) -> str | None:
        if self._can_fault and self.context.remaining_faults <= 0:
            return "at the limit of real GPU faults (--max-faults)"
        if self.remaining_costly_count <= 0:
            return (
                "at its share of real GPU faults (--max-faults)" if self._can_fault else "at its limit of slow trials"
            )
        if time.monotonic() > self._deadline:
            return "at its time limit (--budget)"
        return "at its limit of trials" if self.context.trials >= self._max_trials else None

    def _probe_batch(self, batch: list[Problem]) -> None:
        results: dict[Problem, list[Result]] = {problem: [] for problem in batch}
        try:
            for attempt in range(self.repeats):
                undecided = [each for each in batch if attempt == 0 or self._classify_results(results[each]) is False]
                # An instance that failed a large problem may not apply to a small one; then all instances run.
                failed_instances = self.finding.instances[:] if self.only_failed_instances else []
                for instance in failed_instances:
                    unreproduced = [each for each in undecided if not self._classify_results(results[each])]
                    self._run_uncached(unreproduced, instance, attempt, results)
                untested = [
                    each
                    for each in undecided
                    if not any(result.judged and result.instance in failed_instances for result in results[each])
                ]
                self._run_uncached(untested, self.context.instance, attempt, results)
        except BudgetExhaustedError:
            batch = [each for each in batch if self._classify_results(results[each])]  # passes lack some repeats
            raise
        finally:
            for problem in batch:
                self._record_results(problem, results[problem])

    def _run_uncached(
        self,
        problems: list[Problem],
        instance: str | int | None,
        attempt: int,
        results_by_problem: dict[Problem, list[Result]],
    ) -> None:
        case_settings = format_settings(self.finding.case)
        cache_key = (instance, attempt, self.is_isolated, self.finding.site, self.traced_only, self.seed, case_settings)
        new = [problem for problem in problems if (problem, cache_key) not in self.context.cached_results]
        jobs = (self.create_job(problem, instance) for problem in new if not self._get_stop_reason())
        isolated_results = ((job, self.context.run_sequence([job])) for job in jobs)
        for job, results in isolated_results if self.is_isolated else self.context.run_jobs(jobs):
            self.context.cached_results[job.case.problem, cache_key] = results
            self._charge_budget(results)
        for problem in problems:
            results_by_problem[problem] += self.context.cached_results.get((problem, cache_key), [])
        if any((problem, cache_key) not in self.context.cached_results for problem in new):
            raise BudgetExhaustedError(self._get_stop_reason())

    def _charge_budget(self, results: list[Result]) -> None:
        is_large = self._counts_large and is_expensive(results[0].problem) and results[0].judged
        self.remaining_costly_count -= max(sum(map(self._is_costly_result, results)), is_large)

    def _is_costly_result(self, result: Result) -> bool:
        return result.verdict == Verdict.HANG or self.context.is_real_fault(result)

    def _classify_results(self, results: list[Result]) -> bool | None:
        if any(map(self.finding.is_reproduced_by, results)):
            return True
        relevant = [result for result in results if result.instance in self.finding.instances] or results
        supported = [result for result in relevant if result.verdict != Verdict.UNSUPPORTED]
        return False if supported and all(map(self.finding.is_excluded_by, supported)) else None

    def _record_results(self, problem: Problem, results: list[Result]) -> None:
        self.seen[problem] = self._classify_results(results)
        for result in results:
            if self.finding.is_reproduced_by(result):
                self.failures.setdefault(problem, result)
                self.finding.add_instance(result.instance)
            elif result.failed:
                if result.instance in self.finding.instances:
                    self.otherwise_failing.add(problem)
                # One wrong result often shows on the later data sets too, so those are no evidence of another bug.
                if not (self.finding.first.verdict in WRONG_OUTPUT_VERDICTS and self.finding.precedes_data_of(result)):
                    self.other_failures.setdefault(result.signature, result)
