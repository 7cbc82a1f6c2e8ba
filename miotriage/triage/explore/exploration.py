"""Tests neighbours of the input problems until the budget is exhausted, and records them as a run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from miotriage.execution.executor import JobExecutor
from miotriage.execution.run import RunRecorder, create_header
from miotriage.problems import Case, Problem
from miotriage.problems.case import create_subnormal_data
from miotriage.problems.neighbours import get_direction
from miotriage.problems.rules import Rule
from miotriage.results.events import JobFinished, Listener
from miotriage.results.exploration import INPUT_ORIGIN, Attempt, Exploration
from miotriage.results.result import Job, Result, sort_by_severity
from miotriage.results.verdict import Verdict
from miotriage.triage.explore.budget import Budget
from miotriage.triage.explore.planner import Candidate, Planner

# The planner receives verdicts only between rounds, so it does not depend on the order in which workers finish.
ROUND_SIZE = 16
EXPLORING_SHARE = 1 / 3  # of the real faults allowed; the rest are bisect's
NEIGHBOUR_PRIORITY_SHARE = 1 / 3  # of the budget; after it, the remaining given problems run first
_FORECAST_PER_SECOND, _MAX_FORECAST = 15, 1000  # problems; planning one takes about a millisecond


@dataclass(frozen=True)
class ExploreOptions:
    seconds: float = 30.0
    max_problems: float = math.inf
    within: Rule | None = None
    use_subnormals: bool = False  # every other neighbour gets subnormal data
    stop_at_first_failure: bool = False
    max_faults: int = 12  # for exploring and bisecting together
    max_bytes: float | None = None  # of one neighbour's tensors; by default a share of the free memory


def explore_cases(
    cases: Sequence[Case],
    executor: JobExecutor,
    directory: Path | None = None,
    options: ExploreOptions = ExploreOptions(),
    *,
    instance: str | int | None = None,
    header_fields: Mapping[str, Any] | None = None,
    listener: Listener | None = None,
) -> Exploration:
    """After Ctrl-C or a full disk it returns the partial result, with the reason in the run header's `stopped`."""
    header = create_header(executor, instance, None, header_fields)
    input_count = sum(not options.within or options.within.matches(case.problem) for case in cases)
    with RunRecorder(executor, header, directory) as recorder:
        run, exploration = recorder.run, Exploration(recorder.run, input_count)
        with recorder.record_results():
            _Explorer(cases, executor, recorder, options, exploration, listener).run_rounds()
        exploration.end_reason = header.stopped or exploration.end_reason
        # An exploration that was stopped, skipped an input problem or judged no neighbour is not a pass.
        is_complete = exploration.has_judged_neighbour and not header.stopped
        has_failure = any(result.failed for result in run.results)
        missing_count = 0 if has_failure else max(exploration.untested_input_count, not is_complete)
        header.planned = max(len(run.by_problem), len(run.finished) + missing_count)
        header.explored = exploration.to_json()
        recorder.rewrite_header()
    return exploration


def predict_cases(planner: Planner) -> Iterator[Case]:
    """The cases that an exploration tries if all of them pass and fit in the budget."""
    while candidates := list(islice(iter(planner.propose_candidate, None), ROUND_SIZE)):
        for candidate in candidates:
            planner.record_results(candidate, [Result(candidate.case.problem, None, Verdict.PASS)])
            yield candidate.case


class _Explorer:
    def __init__(
        self,
        cases: Sequence[Case],
        executor: JobExecutor,
        recorder: RunRecorder,
        options: ExploreOptions,
        exploration: Exploration,
        listener: Listener | None,
    ) -> None:
        self.executor, self.recorder, self.options, self.exploration = executor, recorder, options, exploration
        self.listener = listener
        allowed = options.within.matches if options.within else lambda problem: True
        self.create_planner = partial(Planner, cases, executor.device.name, executor.settings.seed, allowed)
        self.planner = self.create_planner()
        self.is_precompiling = False
        self.budget = Budget(executor, self.planner.cost_model, options.seconds, options.max_bytes)
        self.started_count = 0
        self.has_ended = False
        self.round: dict[Problem, Candidate] = {}

    def run_rounds(self) -> None:
        executor, exploration = self.executor, self.exploration
        faults_before = executor.real_faults
        executor.max_faults = faults_before + math.ceil(self.options.max_faults * EXPLORING_SHARE)
        try:
            while not self.has_ended:
                self._run_round()
        finally:
            executor.max_faults = math.inf
            exploration.seconds, exploration.real_faults = self.budget.elapsed, executor.real_faults - faults_before
            exploration.stalled_seconds = self.budget.stalled_seconds
            exploration.oversized_bytes = self.budget.oversized_bytes

    def _run_round(self) -> None:
        self.round = {}
        results_by_problem: dict[Problem, list[Result]] = {}
        try:
            for job, results in self.recorder.run_jobs(self._generate_jobs(), self._should_record):
                candidate = self.round[job.case.problem]
                results_by_problem[job.case.problem] = results
                self._record_failures(results)
                hung = any(result.verdict == Verdict.HANG for result in results)
                self.budget.record_duration(candidate, sum(result.judged for result in results), hung=hung)
                self._schedule_precompile()
                if self.listener:
                    self.listener.report_event(JobFinished(any(result.failed for result in results)))
        finally:
            completed = [(self.round[key], results_by_problem[key]) for key in self.round if key in results_by_problem]
            self.exploration.attempts += [_create_attempt(*each) for each in completed]
        for candidate, results in completed:
            self.planner.record_results(candidate, results)
        for direction in self.exploration.excluded_directions:
            self.planner.exclude_direction(direction)

    def _generate_jobs(self) -> Iterator[Job]:
        for _ in range(ROUND_SIZE):
            if self.budget.is_dominated_by_compilation:
                self.planner.restrict_to_compiled_kernels()
            is_count_short = self.options.max_problems - self.started_count <= self.planner.pending_input_count
            if is_count_short or self.budget.elapsed > NEIGHBOUR_PRIORITY_SHARE * self.options.seconds:
                self.planner.prioritize_inputs()
            candidate = None if self._is_over() else self.planner.propose_candidate()
            if candidate is None:
                self._end_exploration("nothing new was left to try")
                return
            case = candidate.case
            is_excluded = get_direction(case.problem) in self.exploration.excluded_directions
            if is_excluded or not self.budget.can_run(candidate):
                continue
            if self.options.use_subnormals and self.started_count % 2 and INPUT_ORIGIN not in candidate.mutation_names:
                case = replace(case, data=create_subnormal_data(case.problem))
                candidate = candidate._replace(mutation_names=(*candidate.mutation_names, "tiny"))
            self.started_count += 1
            self.round[case.problem] = candidate
            yield Job(case, self.exploration.run.header.instance, self.executor.settings.seed)

    def _schedule_precompile(self) -> None:
        """Starts once a stall indicates an empty compilation cache."""
        can_precompile = self.executor.spec.capabilities.uses_worker_device and not self.has_ended
        if can_precompile and self.budget.stalled_seconds and not self.is_precompiling:
            self.is_precompiling = True
            count = min(_FORECAST_PER_SECOND * self.options.seconds, _MAX_FORECAST, self.options.max_problems)
            cases = list(islice(predict_cases(self.create_planner()), int(count)))
            self.executor.schedule_precompile(cases, self.exploration.run.header.instance)

    def _is_over(self) -> bool:
        if self.executor.real_faults >= self.executor.max_faults:
            self._end_exploration("its share of real GPU faults was used (--max-faults)")
        elif self.started_count >= self.options.max_problems:
            self._end_exploration("the requested number of problems was tried")
        elif self.budget.is_exhausted:
            self._end_exploration("the budget was spent")
        return self.has_ended

    def _end_exploration(self, reason: str) -> None:
        if not self.has_ended:
            self.has_ended, self.exploration.end_reason = True, reason

    def _should_record(self, job: Job, result: Result) -> bool:
        """A neighbour was not requested, so one that is unsupported or too large leaves the run complete."""
        is_inapplicable = result.verdict == Verdict.UNSUPPORTED or result.detail.message.startswith("out of memory")
        return result.judged or not is_inapplicable or INPUT_ORIGIN in self.round[job.case.problem].mutation_names

    def _record_failures(self, results: list[Result]) -> None:
        exploration = self.exploration
        for result in (result for result in results if result.failed):
            exploration.first_failure_seconds = exploration.first_failure_seconds or self.budget.elapsed
            if self.options.stop_at_first_failure:
                self._end_exploration("it was to stop at the first failure")
            direction = get_direction(result.problem)
            is_costly = result.verdict == Verdict.HANG or self.executor.is_real_fault(result)
            if is_costly and direction not in exploration.excluded_directions:
                exploration.excluded_directions.append(direction)


def _create_attempt(candidate: Candidate, results: Sequence[Result]) -> Attempt:
    verdicts = {result.verdict for result in results}
    verdict = sort_by_severity(verdicts - {Verdict.UNSUPPORTED} or verdicts, Verdict)[0]
    return Attempt(candidate.case.problem, candidate.mutation_names, verdict)
