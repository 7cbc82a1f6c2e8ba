"""The content of a report, independent of its command and of its output format."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

# The status of a row or of an entire report, most severe first.
FAILED, ERROR, SKIPPED, WAIVED, PASSED = STATUSES = ("failed", "error", "skipped", "waived", "passed")
STATUS_SYMBOLS = {FAILED: "✗", ERROR: "?", SKIPPED: "?", WAIVED: "~", PASSED: "✓"}


@dataclass
class Row:
    status: str
    outcome: str  # a verdict or a change
    command: str
    instance: str = ""
    message: str = ""
    check: str = ""
    name: str = ""  # of the case
    old_ms: float | None = None
    ms: float | None = None
    speedup: float | None = None
    speedup_interval: tuple[float, ...] | None = None
    tflops: float | None = None
    gbps: float | None = None
    rms_relative: float | None = None
    max_ulp: float | None = None
    max_abs: float | None = None
    old_rms_relative: float | None = None
    old_instance: str | None = None  # None without an old side; "" if that side had no instance

    @property
    def instances(self) -> str:
        is_unchanged = self.old_instance in (None, self.instance)
        return self.instance if is_unchanged else f"{self.old_instance or 'none'} → {self.instance or 'none'}"


class SourceLine(NamedTuple):
    number: int
    text: str
    is_faulting: bool


class MismatchMapView(NamedTuple):
    """The positions of a tensor's wrong elements."""

    tensor: str
    row_label: str
    column_label: str
    cells: list[str]  # rows of "x" (contains a wrong element), "u" (an unwritten one) and "."


@dataclass
class FindingView:
    outcome: str
    message: str
    reproducer: str
    commands: list[str]  # of every problem that fails this way
    properties: list[tuple[str, str]] = field(default_factory=list)  # labels and values
    excerpts: list[list[SourceLine]] = field(default_factory=list)  # a race has two
    mismatch_map: MismatchMapView | None = None


class CheckSummary(NamedTuple):
    status: str
    name: str
    summary: str


@dataclass
class Report:
    kind: str  # run, bisect, explore, compare or gate
    status: str
    headline: str
    properties: list[tuple[str, str]]  # labels and values: the target, the device and so on
    rows: list[Row]  # most severe first
    findings: list[FindingView] = field(default_factory=list)
    checks: list[CheckSummary] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    selection: str = ""  # the --where and --shard arguments; `headline` includes them

    @property
    def title(self) -> str:
        """`headline` for the formats that collapse the two spaces after its verdict."""
        return self.headline.replace("  ", " — ", 1)

    @property
    def counts(self) -> dict[tuple[str, str], int]:
        """By status and outcome, most severe first."""
        return Counter((row.status, row.outcome) for row in self.rows)
