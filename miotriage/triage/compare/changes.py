"""Classifies the change of one problem between two versions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from miotriage.problems import Case
from miotriage.results.comparison import CHANGE_KINDS, REGRESSIONS
from miotriage.results.details import Detail
from miotriage.results.result import Result
from miotriage.results.run import Run
from miotriage.results.verdict import FAILURES, Verdict
from miotriage.timing.rates import add_timing
from miotriage.timing.sampling import TimingComparison
from miotriage.timing.statistics import Interval, classify_ratio
from miotriage.triage.compare.accuracy import pair_accuracies
from miotriage.triage.compare.defects import find_regression

# Stored runs were not interleaved: clock speed, temperature and load differ by more than their intervals show.
_STORED_BAND, _STORED_BAND_ON_CPU = 0.1, 0.5
_PRECEDENCE = (*FAILURES, Verdict.ERROR, Verdict.PASS, Verdict.UNSUPPORTED)  # selects a side's representative


@dataclass(frozen=True)
class Change:
    case: Case
    change: str
    old: Result
    new: Result
    message: str
    speed: TimingComparison | None = None
    judged: bool = True  # False if a missing verdict may hide a regression


@dataclass
class ComparedRuns:
    old: Run
    new: Run
    changes: list[Change]
    notes: list[str] = field(default_factory=list)


def has_kernel_verdict(result: Result) -> bool:
    """A launcher error is a failure of the target, but leaves its kernels untested."""
    return result.judged and not result.is_launcher_error


def compare_verdicts(case: Case, old_results: Sequence[Result], new_results: Sequence[Result]) -> Change:
    """`same` means that both sides pass with a similar error, so that speed may be compared."""
    change = _classify_verdicts(case, old_results, new_results)
    losses = [pair for pair in pair_accuracies(old_results, new_results) if pair.exceeds_limit()]
    if change.change in REGRESSIONS or not losses:
        return change
    loss = max(losses, key=lambda pair: pair.new_accuracy.rms_relative)
    message = loss.describe_growth() + _describe_other_instance(change)
    return Change(case, "less_accurate", loss.old, loss.new, message, judged=change.judged)


def _describe_other_instance(change: Change) -> str:
    return "" if change.change == "same" else f"; another instance: {change.change}, {change.message}"


def _classify_verdicts(case: Case, old_results: Sequence[Result], new_results: Sequence[Result]) -> Change:
    if broken := list(_find_broken_instances(case, old_results, new_results)):
        return min(broken, key=compute_rank)
    old, new = _select_representative(old_results), _select_representative(new_results)
    if new.verdict == Verdict.UNSUPPORTED and any(map(has_kernel_verdict, old_results)):
        return Change(case, "dropped", old, new, _describe_result(new))
    for side, results in (("new", new_results), ("old", old_results)):
        # An instance that only the old side does not support has been added, so it is no regression.
        missing = [
            result
            for result in results
            if not has_kernel_verdict(result) and (side == "new" or result.verdict != Verdict.UNSUPPORTED)
        ]
        if missing:
            result = _select_representative(missing)
            pair = (old, result) if side == "new" else (result, new)
            return Change(case, "undecided", *pair, f"{side} was not judged: {_describe_result(result)}", judged=False)
    if new.failed:
        if (passed := _get_passes(old_results)) and not _get_passes(new_results):
            return Change(case, "dropped", passed[0], new, f"no correct instance is left; {_describe_result(new)}")
        old_suffix = f" (was {old.verdict})" if old.verdict != new.verdict else ""
        return Change(case, "still_failing", old, new, _describe_result(new) + old_suffix)
    if old.verdict == Verdict.PASS:
        return Change(case, "same", old, new, "")
    return Change(case, "fixed" if old.failed else "added", old, new, f"was {_describe_result(old)}")


def list_predecessors(new: Result, old_results: Sequence[Result], new_results: Sequence[Result]) -> list[Result]:
    """The old result of the same instance, or else the failures of the removed ones, since it may have been renamed."""
    if same_instance := [old for old in old_results if old.instance == new.instance]:
        return same_instance
    new_instances = {result.instance for result in new_results}
    return [old for old in old_results if old.failed and old.instance not in new_instances]


def _find_broken_instances(
    case: Case, old_results: Sequence[Result], new_results: Sequence[Result]
) -> Iterator[Change]:
    """One change for each new failure that is not the same defect as before."""
    for new in (result for result in new_results if result.failed):
        candidates = list_predecessors(new, old_results, new_results)
        if any(old.failed and _is_same_failure(old, new) for old in candidates):
            continue
        old = _select_representative(candidates or old_results)
        if old.verdict == Verdict.ERROR or old.is_launcher_error:
            suffix = f" (old was not judged: {_describe_result(old)})"
        else:
            suffix = f" ({find_regression(old, new)}; was {_describe_result(old)})" if candidates and old.failed else ""
        yield Change(case, "broken", old, new, _describe_result(new) + suffix)


def _is_same_failure(old: Result, new: Result) -> bool:
    return (old.is_launcher_error and new.is_launcher_error) or not find_regression(old, new)


def apply_speed(
    change: Change, old_results: Sequence[Result], new_results: Sequence[Result], speed: TimingComparison
) -> Change:
    """If another instance failed or was not judged, `speed` determines the kind of change only if it is `slower`."""
    if change.change == "less_accurate":
        return replace(change, message=f"{change.message}; {describe_ratio(speed.ratio)}", speed=speed)
    if change.change != "same" and (speed.change != "slower" or change.change in REGRESSIONS):
        return replace(change, speed=speed)
    case = change.case
    old = add_timing(next(each for each in old_results if each.instance == speed.old_instance), case, speed.old_ms)
    new = add_timing(next(each for each in new_results if each.instance == speed.new_instance), case, speed.new_ms)
    message = describe_ratio(speed.ratio) + _describe_other_instance(change)
    return Change(case, speed.change, old, new, message, speed, change.judged)


def get_stored_band(device: str) -> float:
    return _STORED_BAND_ON_CPU if device == "cpu" else _STORED_BAND


def apply_stored_speed(
    change: Change, old_results: Sequence[Result], new_results: Sequence[Result], device: str | None
) -> Change:
    """For sides that were timed separately. `device` is None where their devices may differ."""
    passes = _get_passes(old_results), _get_passes(new_results)
    # If timing was interrupted, the fastest instance may be one without a time.
    if not all(results and all(result.ms for result in results) for results in passes):
        return change
    old, new = map(_select_representative, passes)
    assert old.ms and new.ms
    if device is None:
        message = "not known to be timed on the same device"
        return replace(change, change="undecided", message=message) if change.change == "same" else change
    old_interval, new_interval = _get_stored_interval(old.ms, old.detail), _get_stored_interval(new.ms, new.detail)
    high = new_interval.high / old_interval.low if old_interval.low else math.inf
    ratio = Interval(new_interval.low / old_interval.high, new.ms / old.ms, high)
    verdict = classify_ratio(ratio, old.ms, get_stored_band(device), equivalence_band=_STORED_BAND)
    speed = TimingComparison(old.instance or "", new.instance or "", old.ms, new.ms, ratio, 0, verdict)
    return apply_speed(change, old_results, new_results, speed)


def describe_ratio(ratio: Interval) -> str:
    low, middle, high = (f"{end - 1:+.1%}" for end in ratio)
    return f"time {middle} ({low} to {high})" if ratio.bounded else f"time {middle}, from too few samples to trust"


def _select_representative(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: (_PRECEDENCE.index(result.verdict), result.ms or math.inf))


def _get_passes(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.verdict == Verdict.PASS]


def _describe_result(result: Result) -> str:
    return f"{result.verdict}: {result.detail.message}"


def _get_stored_interval(ms: float, detail: Detail) -> Interval:
    low, high = detail.ms_interval or (0.0, math.inf)
    return Interval(low, ms, high)


def compute_rank(change: Change) -> tuple[int, int, float]:
    ratio = change.speed.ratio.middle if change.speed else math.inf
    return CHANGE_KINDS.index(change.change), _PRECEDENCE.index(change.new.verdict), -ratio
