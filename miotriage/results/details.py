"""The `detail` of a result, by verdict. docs/results.md documents the keys. None means unknown."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from miotriage.results.record import JsonRecord
from miotriage.results.verdict import Verdict

BOUNDS_KINDS = ("out_of_bounds", "input_write")
SYNCHRONIZATION_KINDS = ("divergence", "race", "uninitialized")  # each can cause the later ones
FAULT_KINDS = BOUNDS_KINDS + SYNCHRONIZATION_KINDS
LATER_CHECKS = "races, shared and local memory, value ranges or stale state"


class Accuracy(JsonRecord):
    """The error of a floating-point output on real data, against the exact result."""

    max_abs: float
    rms_relative: float
    max_ulp: float


class Detail(JsonRecord):
    """The fields that any verdict can have. `hang`, `unsupported` and `error` have no others."""

    message: str = ""
    where: str | None = None  # conv.cu:18
    output: str = ""  # the last lines that the process printed
    kernels: Sequence[str] = ()  # from `device.note`
    data: str | None = None  # the name of the data set on which it failed
    alignment: int | None = None  # set if the failure needs misaligned tensors
    accuracy: Accuracy | None = None  # set if a launch on real data completed
    device: str | None = None  # the model, on a cluster
    # Set if the failure did not recur in a new process.
    needs_earlier: bool = False
    intermittent: bool = False
    seen_as: str | None = None  # its first verdict
    # Set by an external driver.
    checked_by: str | None = None
    solver: str | None = None
    call: str | None = None
    # Set by timing.
    tflops: float | None = None
    gbps: float | None = None
    ms_interval: Sequence[float] | None = None
    samples: int | None = None

    @property
    def original_message(self) -> str:
        """`message` without the prefix that a rerun in a new process adds."""
        return self.message.partition(": ")[2] if self.seen_as else self.message

    def prefix_message(self, prefix: str) -> Self:
        return self.replace_fields(message=f"{prefix}: {self.message}")


class PassDetail(Detail):
    traced: bool = False
    untraced: str | None = None  # why only guard pages checked the accesses
    races_checked: bool = False
    races_unchecked: str | None = None  # why they were not
    races_incomplete: str | None = None  # with `races_checked`: which sampled accesses were not analyzed
    tolerance_skipped: str | None = None  # why the error on real data was not bounded
    density: float = 1  # of the integer data

    @property
    def lacks_later_checks(self) -> bool:
        """Whether a release without the `LATER_CHECKS` stored it. A driver's pass sets none of these fields."""
        return bool(self.traced or self.untraced) and not (self.races_checked or self.races_unchecked)


class CrashDetail(Detail):
    launcher_error: bool | None = None


class SourceExcerpt(JsonRecord):
    first: int  # the line number of lines[0]
    lines: Sequence[str]


class FaultDetail(Detail):
    tensor: str | None = None  # or scratch, shared, local or allocation
    array: str | None = None  # the variable, in shared or local memory
    kind: str | None = None  # one of FAULT_KINDS; absent in older documents, so read it with `get_kind`
    access: str | None = None  # read or write
    side: str | None = None  # before, after or inside
    bytes: int | None = None  # the furthest out-of-bounds byte; the one adjacent to the tensor is 1
    path: str | None = None  # the full path of the file in `where`
    kernel: str | None = None
    block: Sequence[int] | None = None
    thread: Sequence[int] | None = None
    # The other access of a race, or the other barrier of a divergence.
    other_where: str | None = None
    other_access: str | None = None
    other_block: Sequence[int] | None = None
    other_thread: Sequence[int] | None = None
    others: Sequence[str] = ()  # the messages of the launch's other invalid accesses
    excerpt: SourceExcerpt | None = None
    other_excerpt: SourceExcerpt | None = None  # around `other_where`, if that is in the same file

    def get_kind(self) -> str:
        return self.kind or ("input_write" if self.side == "inside" else "out_of_bounds")

    def describe_access(self) -> str:
        """Names no block or thread, so that one defect has one message."""
        access, memory = self.access or "access", self._describe_memory()
        is_one_thread = bool(self.thread) and (self.block, self.thread) == (self.other_block, self.other_thread)
        if self.kind == "race":
            first = _add_location(access, self.where)
            owner = "the same thread's" if is_one_thread else "another thread's"
            second = _add_location(f"{owner} {self.other_access or 'access'}", self.other_where)
            return f"race on {memory}: {first} and {second} are not synchronized"
        if self.kind == "divergence" and is_one_thread and not self.other_where:
            return _add_location("divergence: the calling lane is not in the mask of the warp operation", self.where)
        if self.kind == "divergence":
            text = _add_location("divergence: not every participating thread reaches the synchronization", self.where)
            return f"{text}; others wait at {self.other_where}" if self.other_where else text
        if self.kind == "uninitialized":
            text = f"uninitialized read of {memory}"
        elif self.tensor is None:
            text = f"{access} of unmapped memory"
        elif self.side == "inside":
            text = f"{access} inside {memory}, where nothing may be written"
        elif self.side is None:
            text = f"{access} outside {memory}"
        else:
            distance = f"{self.bytes} byte{'s' * (self.bytes != 1)} " if self.bytes else ""
            text = f"{access} {distance}{'in front of' if self.side == 'before' else 'past the end of'} {memory}"
        return f"{text}, at {self.where}" if self.where else text

    def _describe_memory(self) -> str:
        if self.tensor in ("shared", "local"):
            return f"{self.tensor} array {self.array}" if self.array else f"{self.tensor} memory"
        if self.tensor == "allocation":
            return self.array or "an allocation of the target"
        return self.tensor or "global memory"


def _add_location(text: str, where: str | None) -> str:
    return f"{text} at {where}" if where else text


class WorstElement(JsonRecord):
    """JSON has no NaN or infinity, so those values are strings."""

    index: Sequence[int] = ()
    got: float | str | None = None
    expected: float | str | None = None
    bound: float | str | None = None

    @property
    def absolute_error(self) -> float:
        return math.nan if self.got is None or self.expected is None else abs(float(self.got) - float(self.expected))


class GridAxis(JsonRecord):
    """The tensor axes that one axis of a `MismatchGrid` flattens."""

    axes: Sequence[str] = ()
    shape: Sequence[int] = ()
    length: int = 1
    per_cell: int = 1


class MismatchGrid(JsonRecord):
    version: int = 1
    down: GridAxis | None = None
    across: GridAxis | None = None
    cells: Sequence[str] = ()  # one string per row: x is wrong, u is unwritten, . is correct


class MismatchDetail(Detail):
    """Of `mismatch` and `flaky`. An external driver reports only `kind`."""

    tensor: str | None = None
    kind: str | None = None  # wrong or unwritten
    count: int | None = None
    of: int | None = None
    worst: WorstElement | None = None
    pattern: str | None = None
    map: MismatchGrid | None = None
    cache_key: str | None = None  # the tensor whose address keys stale state
    varies: bool = False  # two launches on the same data had different wrong elements

    @property
    def is_rounding_error(self) -> bool:
        """Whether rounding alone could explain it: every element of the real data's result is written and finite."""
        is_finite = self.worst is not None and math.isfinite(self.worst.absolute_error)
        return (self.data, self.kind) == ("real", "wrong") and is_finite


_DETAIL_TYPES: dict[Verdict, type[Detail]] = {
    Verdict.PASS: PassDetail,
    Verdict.FAULT: FaultDetail,
    Verdict.CRASH: CrashDetail,
    Verdict.MISMATCH: MismatchDetail,
    Verdict.FLAKY: MismatchDetail,
}


def decode_detail(verdict: Verdict, document: Mapping[str, Any]) -> Detail:
    return _DETAIL_TYPES.get(verdict, Detail).from_json(document)
