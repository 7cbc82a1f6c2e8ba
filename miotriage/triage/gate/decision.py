"""Evaluates a checklist on the results of its checks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from miotriage.problems import Case
from miotriage.results.details import Accuracy
from miotriage.results.gate import GATE_STATES, GateCheckResult, GateEntry, GateResult, WaiverResult
from miotriage.results.result import Result
from miotriage.results.run import Run
from miotriage.results.verdict import ExitStatus, Verdict
from miotriage.timing.rates import add_timing
from miotriage.timing.sampling import TimingComparison
from miotriage.timing.statistics import exceeds_limit
from miotriage.triage.compare.accuracy import DEFAULT_ERROR_RATIO, AccuracyChange, pair_accuracies
from miotriage.triage.compare.changes import Change, describe_ratio, has_kernel_verdict, list_predecessors
from miotriage.triage.compare.comparison import count_unmeasured, get_case_results
from miotriage.triage.compare.defects import find_regression
from miotriage.triage.compare.summary import compute_speedup, summarize_timing
from miotriage.triage.gate.checklist import Check, Checklist, Waiver


@dataclass(frozen=True)
class _Entry:
    """A `GateEntry`, with the case that waivers are matched against."""

    state: str
    outcome: str
    message: str
    case: Case | None = None
    result: Result | None = None
    speed: TimingComparison | None = None
    is_new_defect: bool = False  # the baseline fails too, but differently or less severely
    baseline_accuracy: Accuracy | None = None


@dataclass(frozen=True)
class CheckRun:
    check: Check
    run: Run
    baseline: Run | None = None
    changes: Sequence[Change] = ()


def evaluate_checklist(checklist: Checklist, check_runs: Sequence[CheckRun], today: date) -> GateResult:
    """`check_runs` has one item for each check of `checklist`."""
    match_counts = [0] * len(checklist.waivers)
    checks = []
    for check_run in check_runs:
        entries = [
            _apply_waivers(entry, checklist.waivers, match_counts, today) for entry in _evaluate_check(check_run)
        ]
        checks.append(_summarize_check(check_run, sorted(entries, key=lambda entry: GATE_STATES.index(entry.state))))
    waivers = [_summarize_waiver(*pair, today) for pair in zip(checklist.waivers, match_counts, strict=True)]
    states = {check.state for check in checks}
    has_failure = "failed" in states or any(waiver.state == "expired" for waiver in waivers)
    return GateResult(
        exit_status=ExitStatus.from_flags(has_failure=has_failure, is_incomplete="not_judged" in states or not checks),
        name=checklist.name,
        date=today.isoformat(),
        left_out=checklist.excluded_names,
        waivers=waivers,
        checks=checks,
    )


def _evaluate_check(check_run: CheckRun) -> Iterator[_Entry]:
    check = check_run.check
    changes = {change.case.problem: change for change in check_run.changes}
    for skipped in check.parsed_input.skipped:
        if skipped.invalid:
            yield _Entry("not_judged", "invalid", f"{skipped.source}:{skipped.line}: {skipped.reason}")
    for case in check.parsed_input.cases:
        if check_run.baseline:
            results = get_case_results(check_run.baseline, case), get_case_results(check_run.run, case)
            yield from _compare_with_baseline(changes[case.problem], *results, check)
        else:
            yield from (_evaluate_result(case, result) for result in get_case_results(check_run.run, case))
    if not any(map(has_kernel_verdict, check_run.run.results)):
        yield _Entry("not_judged", "untested", "no problem of this check was judged, which no waiver can cover")
    elif check.baseline and not any(change.speed for change in check_run.changes):
        yield _Entry("not_judged", "untimed", "no problem could be timed on both the target and the baseline")
    baseline, cases = check_run.baseline, check.parsed_input.cases
    if check.max_error_ratio and baseline and (count := count_unmeasured(cases, baseline, check_run.run)):
        message = f"max_error_ratio is set, but a side did not record its error on {count:,} of the problems"
        yield _Entry("not_judged", "unmeasured", message)


def _compare_with_baseline(
    change: Change, old_results: Sequence[Result], new_results: Sequence[Result], check: Check
) -> Iterator[_Entry]:
    case = change.case
    accuracy_changes = {pair.new.instance: pair for pair in pair_accuracies(old_results, new_results)}
    for result in new_results:
        if result.verdict == Verdict.PASS:
            entry = _evaluate_speed(change, result, check.max_slowdown_percent)
            yield from _add_accuracy(entry, accuracy_changes.get(result.instance), check)
        elif result.verdict == Verdict.UNSUPPORTED and change.change == "dropped":
            yield _Entry("failed", "dropped", change.message, case, result)
        elif result.failed and (difference := _describe_new_defect(result, old_results, new_results)):
            entry = _evaluate_result(case, result)
            yield replace(entry, message=f"{entry.message} ({difference})", is_new_defect=True)
        else:
            yield _evaluate_result(case, result)
    if change.change == "dropped" and change.new.failed:
        yield _Entry("failed", "dropped", change.message, case, change.new)
    for result in old_results:
        if result.verdict == Verdict.ERROR or result.is_launcher_error:
            yield _Entry(
                "not_judged", Verdict.ERROR, f"the baseline was not judged: {result.detail.message}", case, result
            )


def _describe_new_defect(new: Result, old_results: Sequence[Result], new_results: Sequence[Result]) -> str | None:
    """None unless the baseline fails too, and each of its failures is different or less severe."""
    predecessors = list_predecessors(new, old_results, new_results)
    old_failures = [old for old in predecessors if old.failed and has_kernel_verdict(old)]
    regressions = [find_regression(old, new) for old in old_failures]
    return f"{regressions[0]}; the baseline has {old_failures[0].verdict}" if regressions and all(regressions) else None


def _add_accuracy(entry: _Entry, accuracy_change: AccuracyChange | None, check: Check) -> list[_Entry]:
    """A pass that is both slower and less accurate gets two entries, so that each needs its own waiver."""
    if not accuracy_change:
        return [entry]
    entry = replace(entry, baseline_accuracy=accuracy_change.old_accuracy)
    limit = check.max_error_ratio or DEFAULT_ERROR_RATIO
    if not accuracy_change.exceeds_limit(limit):
        return [entry]
    message = f"{accuracy_change.describe_growth()}, above the limit of {limit:g} times"
    loss = replace(entry, state="failed", outcome="less_accurate", message=message)
    return [loss] if entry.state == "passed" else [loss, entry]


def _evaluate_result(case: Case, result: Result) -> _Entry:
    state = "failed" if result.failed else "passed" if result.judged else "not_judged"
    return _Entry(state, result.verdict, result.detail.message, case, result)


def _evaluate_speed(change: Change, result: Result, limit_percent: float) -> _Entry:
    case, speed = change.case, change.speed
    if not speed and change.change in ("fixed", "added"):
        return _Entry("passed", change.change, change.message, case, result)
    if not speed or speed.new_instance != result.instance:
        return _evaluate_result(case, result)
    is_exceeded = exceeds_limit(speed.ratio, speed.old_ms, limit_percent / 100)
    limit = f"the limit of {limit_percent:g}%"
    state, outcome, suffix = {
        True: ("failed", "slower", f", above {limit}"),
        None: ("not_judged", "undecided", f", which may be above {limit}; increase `budget` or reduce the load"),
        False: ("passed", speed.change if speed.change in ("same", "faster") else "within_limit", ""),
    }[is_exceeded]
    return _Entry(
        state, outcome, describe_ratio(speed.ratio) + suffix, case, add_timing(result, case, speed.new_ms), speed
    )


def _apply_waivers(entry: _Entry, waivers: Sequence[Waiver], match_counts: list[int], today: date) -> _Entry:
    if entry.state == "passed" or not entry.case or not entry.result:
        return entry
    verdict = "slower" if entry.outcome == "undecided" else entry.outcome
    case, result, message = entry.case, entry.result, entry.message
    if verdict == Verdict.CRASH and result.is_launcher_error:
        verdict = Verdict.ERROR  # as after a broken build, the kernels were not tested
        entry = replace(entry, message=f"{message} (a launcher error: only `verdict: error` waives it)")
    waived = entry
    for index, waiver in enumerate(waivers):
        if waiver.matches_result(case, verdict, result.instance) and (waiver.verdict or not entry.is_new_defect):
            match_counts[index] += 1
            if today <= waiver.expires:
                prefix = f"waived until {waiver.expires} ({waiver.reason})"
                waived = replace(entry, state="waived", message=f"{prefix}: {message}")
    return waived


def _summarize_waiver(waiver: Waiver, match_count: int, today: date) -> WaiverResult:
    return WaiverResult(
        where=waiver.rule.text,
        verdict=waiver.verdict,
        instance=waiver.instance,
        reason=waiver.reason,
        expires=waiver.expires.isoformat(),
        state="expired" if waiver.expires < today else "used" if match_count else "unused",
        matched=match_count,
    )


def _summarize_check(check_run: CheckRun, entries: Sequence[_Entry]) -> GateCheckResult:
    """`entries` is sorted, most severe first."""
    return GateCheckResult(
        name=check_run.check.name,
        state=entries[0].state,
        problems=len(check_run.check.parsed_input.cases),
        run=check_run.run.header,
        baseline=check_run.baseline.header if check_run.baseline else None,
        timing=summarize_timing(check_run.changes),
        entries=[
            GateEntry(
                state=entry.state,
                outcome=entry.outcome,
                message=entry.message,
                name=entry.case.name if entry.case else None,
                result=entry.result,
                speed=compute_speedup(entry.speed) if entry.speed else None,
                baseline_accuracy=entry.baseline_accuracy,
            )
            for entry in entries
        ],
    )
