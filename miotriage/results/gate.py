"""The result of `gate`. docs/gate.md documents the keys."""

from collections.abc import Sequence

from miotriage.results.comparison import Speedup, TimingSummary
from miotriage.results.details import Accuracy
from miotriage.results.record import JsonRecord
from miotriage.results.result import Result
from miotriage.results.run import RunHeader

GATE_STATES = ("failed", "not_judged", "waived", "passed")  # most severe first; the first two block


class GateEntry(JsonRecord):
    """The state of one result, or of the check as a whole if `result` is None."""

    state: str  # one of GATE_STATES
    outcome: str  # a verdict or a change; without a result, `invalid`, `untimed`, `unmeasured` or `untested`
    message: str
    name: str | None = None  # of the case
    result: Result | None
    speed: Speedup | None
    baseline_accuracy: Accuracy | None = None  # what the accuracy of `result` was compared with


class GateCheckResult(JsonRecord):
    name: str
    state: str  # the most severe state of `entries`
    problems: int
    run: RunHeader
    baseline: RunHeader | None
    timing: TimingSummary | None
    entries: Sequence[GateEntry]


class WaiverResult(JsonRecord):
    where: str
    verdict: str | None
    instance: str | None
    reason: str
    expires: str
    state: str  # used, unused or expired
    matched: int  # the number of entries


class GateResult(JsonRecord):
    exit_status: int
    name: str
    date: str
    left_out: Sequence[str]  # the names of the checks that --only excluded
    waivers: Sequence[WaiverResult]
    checks: Sequence[GateCheckResult]
