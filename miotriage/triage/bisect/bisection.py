"""Turns failed results into findings: groups, locates and shrinks them, and infers their rules."""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations

from miotriage.formats.printing import format_problem_command
from miotriage.problems import Case, Problem
from miotriage.problems.neighbours import estimate_work, get_direction
from miotriage.results.events import BisectStepFinished, Listener, SilentListener
from miotriage.results.finding_state import FindingState, InferredRule, format_settings
from miotriage.results.grouping import group_failures
from miotriage.results.result import Executor, Result
from miotriage.results.verdict import Verdict
from miotriage.triage.bisect.grouping import create_finding_state, is_same_bug, is_same_statement, merge_direction
from miotriage.triage.bisect.locating import add_site, locate_faults, needs_locating
from miotriage.triage.bisect.passing import find_nearest_passing
from miotriage.triage.bisect.probing import BudgetExhaustedError, ProbeContext, Prober
from miotriage.triage.bisect.repeats import check_data_dependence, compute_repeat_count, measure_rate
from miotriage.triage.bisect.rule_inference import RuleInference
from miotriage.triage.bisect.sequences import reduce_sequence
from miotriage.triage.bisect.shrinking import EXHAUSTIVE_SEARCH_WORK, is_expensive, shrink_problem

MAX_SECONDARY_FINDINGS = 6  # beyond the input's; a target that fails everywhere would yield them without end
MAX_SHRINKING_TRIALS = 20_000
MAX_SLOW_TRIALS = 8  # hangs while shrinking one finding
MAX_HANGS_FOR_RULE = 4
# Reruns that detect an intermittent failure: few while its problem may be large, more once it is small.
RERUNS_BEFORE, RERUNS_AFTER = 2, 10


@dataclass(frozen=True)
class Limits:
    seconds: float = 60.0  # for each step of each finding
    max_faults: int = 12  # real GPU faults, in all
    rules: bool = True


@dataclass
class Bisection:
    findings: list[FindingState] = field(default_factory=list)
    unexplored: list[Result] = field(default_factory=list)  # other failures that occurred during rule inference
    trials: int = 0
    real_faults: int = 0
    seconds: float = 0
    interrupted: bool = False


def bisect_failures(
    results: Iterable[Result],
    executor: Executor,
    *,
    cases: Mapping[Problem, Case] | None = None,
    instance: str | int | None = None,
    seed: int = 0,
    on_gpu: bool = True,
    limits: Limits = Limits(),
    listener: Listener | None = None,
) -> Bisection:
    """`results` must include the passes: rule inference and sequence reduction use them.

    After Ctrl-C it returns the partial result.
    """
    context = ProbeContext(executor, instance, seed, limits.max_faults if on_gpu else math.inf)
    bisector = _Bisector(context, list(results), dict(cases or {}), limits, listener or SilentListener())
    started, interrupted = time.monotonic(), False
    try:
        bisector.bisect_findings()
    except KeyboardInterrupt:
        interrupted = True
    unexplored, seconds = bisector.list_unexplored(), time.monotonic() - started
    return Bisection(bisector.findings, unexplored, context.trials, context.faults, seconds, interrupted)


class _Bisector:
    def __init__(
        self,
        context: ProbeContext,
        results: list[Result],
        cases: dict[Problem, Case],
        limits: Limits,
        listener: Listener,
    ) -> None:
        self.context, self.results, self.cases, self.limits, self.listener = context, results, cases, limits, listener
        self.findings = [create_finding_state(group, cases) for group in group_failures(results)]
        self.probers: dict[FindingState, Prober] = {}
        self.known_signatures = {result.signature for result in results}
        context.faulting_directions.update(
            get_direction(result.problem) for result in results if context.is_real_fault(result)
        )

    def bisect_findings(self) -> None:
        for group in self.findings[:]:
            self._locate_finding(group)
        # All findings are shrunk before any rule is inferred, so shrinking has priority on `max_faults`.
        while finding := next((each for each in self.findings if each not in self.probers), None):
            self.probers[finding] = prober = self._create_prober(finding)
            self._shrink_finding(prober)
            duplicate = next(
                (each for each in self.probers if each is not finding and is_same_bug(each, finding)), None
            )
            if duplicate:
                self._merge_findings(duplicate, finding)
            else:
                self.listener.report_event(BisectStepFinished("shrunk", finding))
            self._add_secondary_findings(prober)
        for kept, other in permutations(self.findings, 2):
            if kept in self.probers and other in self.probers and self._is_same_value_bug(kept, other):
                self._merge_findings(kept, other)
                command = format_problem_command(other.minimal)
                kept.notes.append(f"it also shows on {other.first.signature.special_input} data, as in {command}")
        pending = self.findings[:]
        while pending:
            finding = pending[0]
            if not finding.needs_earlier:
                self._explain_finding(self.probers[finding], pending)
            pending.remove(finding)
            for other in [each for each in pending if is_same_statement(finding, each)]:
                self._explain_finding(self.probers[other], pending)
                merge_direction(finding, other)
                pending.remove(other)
                self.findings.remove(other)
            self.listener.report_event(BisectStepFinished("explained", finding))

    def list_unexplored(self) -> list[Result]:
        encountered = {
            signature: result for prober in self.probers.values() for signature, result in prober.other_failures.items()
        }
        known = self.known_signatures.union(*(finding.signatures for finding in self.findings))
        return [result for signature, result in encountered.items() if signature not in known]

    def _locate_finding(self, finding: FindingState) -> None:
        parts = [finding]
        if needs_locating(finding):
            fault_share = self._compute_fault_share(self.findings, 1 / 3)
            parts = locate_faults(self.context, finding, self.limits.seconds / 2, fault_share)
            index = self.findings.index(finding)
            self.findings[index : index + 1] = parts
        for part in parts:
            self.listener.report_event(BisectStepFinished("found", part))

    def _create_prober(self, finding: FindingState) -> Prober:
        problems = set(finding.problems)
        offered = {result.instance for result in self.results if result.problem in problems}
        return Prober(self.context, finding, only_failed_instances=len(offered) >= 4 * len(finding.instances))

    def _compute_fault_share(self, pending: list[FindingState], fraction: float = 1) -> float:
        """The share of the remaining real faults for the first of the `pending` findings."""
        faulting_count = sum(self.context.is_real_fault(finding.first) for finding in pending)
        remaining = max(self.context.remaining_faults, 0)
        return remaining if remaining == math.inf else math.ceil(remaining * fraction / max(faulting_count, 1))

    def _compute_costly_limit(self, finding: FindingState, pending: list[FindingState]) -> float:
        return self._compute_fault_share(pending) if self.context.is_real_fault(finding.first) else MAX_SLOW_TRIALS

    def _shrink_finding(self, prober: Prober) -> None:
        finding = prober.finding
        pending = [finding, *(each for each in self.findings if each not in self.probers)]
        prober.set_budget(self.limits.seconds, MAX_SHRINKING_TRIALS, self._compute_costly_limit(finding, pending))
        try:
            if finding.needs_earlier:
                reduce_sequence(prober, self.results, self.cases)
                return
            prober.try_traced_only()
            if finding.is_intermittent or estimate_work(finding.minimal) <= EXHAUSTIVE_SEARCH_WORK:
                self._update_repeats(prober, RERUNS_BEFORE)
            start = finding.smallest
            self._shrink_minimal(prober)
            if self._update_repeats(prober, RERUNS_AFTER):
                self._shrink_minimal(prober)
            if finding.smallest is not start and not self._is_reproducible_in_isolation(prober):
                finding.smallest, prober.is_isolated = start, True
                prober.seen = dict.fromkeys([*finding.problems, start.problem], True)
                prober.failures = {problem: prober.failures[problem] for problem in prober.seen}
                self._shrink_minimal(prober)
        except BudgetExhaustedError as error:
            finding.notes.append(f"shrinking stopped {error}, so a smaller problem may fail too")

    def _shrink_minimal(self, prober: Prober) -> None:
        finding = prober.finding
        for smaller in shrink_problem(finding.minimal, prober.find_first_failure):
            finding.smallest = add_site(prober.failures[smaller], finding.site)

    def _update_repeats(self, prober: Prober, reruns: int) -> bool:
        """Measures the failure rate. Returns whether earlier passes were discarded for having too few repeats."""
        finding = prober.finding
        if prober.is_costly or is_expensive(finding.minimal):
            return False
        finding.rate = measure_rate(prober, reruns) or finding.rate
        if not finding.rate or compute_repeat_count(finding.rate) <= prober.repeats:
            return False
        is_large_increase = compute_repeat_count(finding.rate) > 1.5 * prober.repeats
        prober.repeats = compute_repeat_count(finding.rate)
        if is_large_increase:
            prober.discard_passes()
        return is_large_increase

    def _is_reproducible_in_isolation(self, prober: Prober) -> bool:
        """Whether the minimal problem fails in a new process, without the probes that preceded it."""
        finding = prober.finding
        if prober.is_costly or is_expensive(finding.minimal):
            return True
        job = prober.create_job(finding.minimal, finding.smallest.instance)
        return any(finding.is_reproduced_by(prober.run_after_jobs([], job)[0]) for _ in range(max(prober.repeats, 2)))

    def _is_same_value_bug(self, kept: FindingState, other: FindingState) -> bool:
        """Whether both depend on the data, and another seed turns the failure of `kept` into that of `other`."""
        if kept.first.verdict != Verdict.MISMATCH or not kept.precedes_data_of(other.first):
            return False
        for finding in (kept, other):
            if not finding.needs_earlier:
                self.probers[finding].set_budget(self.limits.seconds / 4)
                check_data_dependence(self.probers[finding])
            if not finding.is_data_dependent:
                return False
        return bool(kept.other_seed_result and other.is_reproduced_by(kept.other_seed_result))

    def _merge_findings(self, kept: FindingState, duplicate: FindingState) -> None:
        kept.merge_finding(duplicate)
        self.findings.remove(duplicate)
        prober, other = self.probers[kept], self.probers.pop(duplicate)
        prober.failures = other.failures | prober.failures
        prober.seen |= dict.fromkeys(other.failures, True)

    def _add_secondary_findings(self, prober: Prober) -> None:
        known = self.known_signatures.union(*(finding.signatures for finding in self.findings))
        for signature, result in prober.other_failures.items():
            if signature not in known and sum(not each.results for each in self.findings) < MAX_SECONDARY_FINDINGS:
                self.known_signatures.add(signature)
                finding = create_finding_state([result], {result.problem: prober.finding.create_case(result.problem)})
                finding.results = []
                self.findings.append(finding)
                self._locate_finding(finding)

    def _explain_finding(self, prober: Prober, pending: list[FindingState]) -> None:
        finding = prober.finding
        prober.set_budget(self.limits.seconds / 4)
        check_data_dependence(prober)
        if finding.is_data_dependent:  # a neighbour, too, would pass only with this seed
            finding.inferred_rule = InferredRule(None) if self.limits.rules else None
            return
        is_hang = finding.first.verdict == Verdict.HANG
        max_costly = MAX_HANGS_FOR_RULE if is_hang else self._compute_costly_limit(finding, pending)
        if self.limits.rules:
            reserved_count = bool(finding.site)  # testing the passing neighbour with every guard may cause one fault
            finding.inferred_rule = RuleInference(prober, self._list_passing_inputs(finding)).infer_rule(
                self.limits.seconds, max_costly - reserved_count
            )
        prober.set_budget(self.limits.seconds / 4, max_costly=2, count_large=True)
        with suppress(BudgetExhaustedError):
            finding.passing = find_nearest_passing(prober)

    def _list_passing_inputs(self, finding: FindingState) -> list[Problem]:
        """The input problems of the finding's direction, settings and data that every instance passed."""
        direction = get_direction(finding.minimal)
        settings = format_settings(finding.case)
        passed: dict[Problem, bool] = {}
        for result in self.results:
            case = self.cases.get(result.problem, finding.case)
            if get_direction(result.problem) == direction and format_settings(case) == settings:
                passed[result.problem] = passed.get(result.problem, True) and finding.is_excluded_by(result)
        return [problem for problem, has_passed in passed.items() if has_passed]
