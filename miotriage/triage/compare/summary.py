"""Aggregates the changes of single problems into a `Comparison`."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from miotriage.results.comparison import REGRESSIONS, Comparison, ProblemChange, Speedup, TimeTotals, TimingSummary
from miotriage.results.verdict import ExitStatus
from miotriage.timing.rates import compute_totals
from miotriage.timing.sampling import TimingComparison
from miotriage.triage.compare.changes import Change, ComparedRuns, compute_rank


def summarize_comparison(
    compared: ComparedRuns, skipped: Sequence[Mapping[str, Any]] = (), unfinished_count: int = 0, selection: str = ""
) -> Comparison:
    changes = sorted(compared.changes, key=compute_rank)
    is_judged = changes and all(change.judged for change in changes)
    return Comparison(
        exit_status=ExitStatus.from_flags(
            has_failure=any(change.change in REGRESSIONS for change in changes),
            is_incomplete=any(entry["invalid"] for entry in skipped) or unfinished_count or not is_judged,
        ),
        old=compared.old.header,
        new=compared.new.header,
        selection=selection,
        counts=Counter(change.change for change in changes),
        timing=summarize_timing(changes),
        notes=compared.notes,
        skipped=skipped,
        unfinished=unfinished_count,
        changes=[_summarize_change(change) for change in changes],
    )


def summarize_timing(changes: Iterable[Change]) -> TimingSummary | None:
    speeds = [(change.case, change.speed) for change in changes if change.speed]
    old = compute_totals((case, speed.old_ms) for case, speed in speeds)
    new = compute_totals((case, speed.new_ms) for case, speed in speeds)
    if not old or not new:
        return None
    speedup = statistics.geometric_mean(1 / speed.ratio.middle for _, speed in speeds)
    return TimingSummary(speedup=speedup, old=TimeTotals(**old._asdict()), new=TimeTotals(**new._asdict()))


def compute_speedup(speed: TimingComparison) -> Speedup:
    low, middle, high = speed.ratio
    return Speedup(
        speedup=1 / middle,
        interval=[1 / high, 1 / low] if low and speed.ratio.bounded else None,
        old_instance=speed.old_instance,
        new_instance=speed.new_instance,
        old_ms=speed.old_ms,
        new_ms=speed.new_ms,
        rounds=speed.rounds,
    )


def _summarize_change(change: Change) -> ProblemChange:
    return ProblemChange(
        name=change.case.name,
        change=change.change,
        old=change.old,
        new=change.new,
        message=change.message,
        judged=change.judged,
        speed=compute_speedup(change.speed) if change.speed else None,
    )
