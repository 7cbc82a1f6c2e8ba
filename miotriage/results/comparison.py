"""The result of `compare`. docs/compare.md documents the keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from miotriage.results.record import JsonRecord
from miotriage.results.result import Result
from miotriage.results.run import RunHeader

REGRESSIONS = ("broken", "dropped", "less_accurate", "slower")
CHANGE_KINDS = (*REGRESSIONS, "still_failing", "undecided", "fixed", "added", "faster", "same")  # most severe first


class Speedup(JsonRecord):
    """Of one problem, between each side's fastest correct instance."""

    speedup: float  # old time divided by new time
    interval: Sequence[float] | None  # None if it is unbounded
    old_instance: str
    new_instance: str
    old_ms: float
    new_ms: float
    rounds: int


class TimeTotals(JsonRecord):
    problems: int
    geometric_mean_ms: float
    weighted_ms: float


class TimingSummary(JsonRecord):
    speedup: float  # the geometric mean
    old: TimeTotals
    new: TimeTotals


class ProblemChange(JsonRecord):
    name: str | None = None  # of the case
    change: str  # one of CHANGE_KINDS
    old: Result
    new: Result
    message: str
    judged: bool
    speed: Speedup | None

    def to_json(self) -> dict[str, Any]:
        return {"problem": self.new.problem.to_json(), **super().to_json()}


class Comparison(JsonRecord):
    exit_status: int
    old: RunHeader
    new: RunHeader
    selection: str | None = None  # the --where and --shard arguments; None if they were not recorded
    counts: Mapping[str, int]  # by kind of change
    timing: TimingSummary | None
    notes: Sequence[str]
    skipped: Sequence[Mapping[str, Any]]  # as in RunHeader
    unfinished: int  # the number of problems that a stored run never started
    changes: Sequence[ProblemChange]  # most severe first
