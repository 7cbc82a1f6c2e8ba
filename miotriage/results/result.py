"""A job for a worker, and its results."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from miotriage.problems import Case, Problem
from miotriage.problems.kinds import restore_problem
from miotriage.results.details import (
    CrashDetail,
    Detail,
    FaultDetail,
    MismatchDetail,
    PassDetail,
    SourceExcerpt,
    decode_detail,
)
from miotriage.results.verdict import FAILURES, NOT_JUDGED, Verdict

SPECIAL_DATA = ("wide_range", "non_finite")  # a defect that only one of these shows is of a kind of its own
_SOURCE_LOCATION = re.compile(r"[\w.+-]+\.[A-Za-z]+:\d+")


@dataclass(frozen=True)
class Job:
    case: Case
    instance: str | int | None = None  # a name, an index among those that apply, or all of them
    seed: int = 0
    # Probes for a fault that only a guard page saw: one untraced launch that guards just this (tensor, side).
    # ("", "") guards nothing.
    guard_only: tuple[str, str] | None = None
    # Probes for a fault that the tracer saw: clean traced launches end the trial, so `pass` excludes only that.
    traced_only: bool = False


def parse_instance(text: str | None) -> str | int | None:
    """`text`, as --instance takes it, as a `Job.instance`."""
    return None if text is None or text == "all" else int(text) if text.isdecimal() else text


class Outcome(NamedTuple):
    verdict: Verdict
    detail: Detail


def create_outcome(verdict: Verdict, message: str, **fields: Any) -> Outcome:
    """`fields` are those of the verdict's detail type."""
    return Outcome(verdict, decode_detail(verdict, {"message": message}).replace_fields(**fields))


class Signature(NamedTuple):
    """The properties of a failure that do not change with the shape."""

    verdict: Verdict
    direction: str
    tensor: str | None
    access: str | None
    side: str | None  # None where the statement is known: a wrong index can be out of bounds on either side
    where: str | None
    source_line: str | None  # `where` has no directory, so it does not distinguish files of the same name
    kind: str | None
    array: str | None
    special_input: str  # what a wrong result needs: one of SPECIAL_DATA, `misaligned`, `reused_address`, or empty


@dataclass(frozen=True)
class Result:
    problem: Problem
    instance: str | None  # None where no instance applies
    verdict: Verdict
    detail: Detail = field(default_factory=Detail)
    ms: float | None = None
    process: str = ""  # identifies the worker process
    turn: int = 0  # the index of the trial in that process
    command: str = ""  # the problem as a line of input

    @classmethod
    def from_json(cls, record: Mapping[str, Any], problem: Problem | None = None) -> "Result":
        """`problem` is the decoded `record["problem"]`, if the caller has it."""
        verdict = Verdict(record["verdict"])
        return cls(
            problem or restore_problem(record["problem"]),
            record["instance"],
            verdict,
            decode_detail(verdict, record["detail"]),
            record["ms"],
            record.get("process", ""),
            record.get("turn", 0),
            record["command"],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": self.problem.to_json(),
            "command": self.command,
            "instance": self.instance,
            "verdict": self.verdict,
            "detail": self.detail.to_json(),
            "ms": self.ms,
        }

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def judged(self) -> bool:
        return self.verdict not in NOT_JUDGED

    @property
    def pass_detail(self) -> PassDetail:
        """This and the two properties below have only default values for a result of another verdict."""
        return self.detail if isinstance(self.detail, PassDetail) else PassDetail()

    @property
    def fault_detail(self) -> FaultDetail:
        return self.detail if isinstance(self.detail, FaultDetail) else FaultDetail()

    @property
    def mismatch_detail(self) -> MismatchDetail:
        return self.detail if isinstance(self.detail, MismatchDetail) else MismatchDetail()

    @property
    def is_launcher_error(self) -> bool:
        """The target's own Python failed, so its kernels were not tested.

        Stored results may lack `launcher_error`; in those, only a Python exception gives a crash a `where`.
        """
        if not isinstance(detail := self.detail, CrashDetail):
            return False
        return bool(detail.where if detail.launcher_error is None else detail.launcher_error)

    @property
    def untraced_fault(self) -> bool:
        """No tracer recorded the access, so on a GPU it may have been a real page fault."""
        return self.verdict == Verdict.FAULT and not (self.detail.where or self.fault_detail.block)

    @property
    def source_line(self) -> str | None:
        """The text of the source line that a fault names."""
        return _get_line_text(self.fault_detail.excerpt, self.detail.where)

    @property
    def other_source_line(self) -> str | None:
        """The same for a race's other access, or a divergence's other barrier."""
        return _get_line_text(self.fault_detail.other_excerpt, self.fault_detail.other_where)

    @property
    def signature(self) -> Signature:
        fault, mismatch, where = self.fault_detail, self.mismatch_detail, self.detail.where
        # A kernel's crash has its location, if any, only in the message.
        if self.verdict == Verdict.CRASH and not where and (location := _SOURCE_LOCATION.search(self.detail.message)):
            where = location[0]
        fault_kind = fault.get_kind() if self.verdict == Verdict.FAULT else None
        return Signature(
            verdict=self.verdict,
            direction=getattr(self.problem, "direction", "gemm"),
            tensor=fault.tensor or mismatch.tensor,
            access=fault.access,
            side=None if where else fault.side,
            where=where,
            source_line=self.source_line,
            kind="launcher_error" if self.is_launcher_error else fault_kind or mismatch.kind,
            array=fault.array,
            special_input=_get_special_input(mismatch),
        )


def _get_special_input(mismatch: MismatchDetail) -> str:
    if mismatch.cache_key:
        return "reused_address"
    if mismatch.alignment:
        return "misaligned"
    return mismatch.data if mismatch.data in SPECIAL_DATA else ""


def _get_line_text(excerpt: SourceExcerpt | None, where: str | None) -> str | None:
    if not (excerpt and where):
        return None
    index = int(where.rpartition(":")[2]) - excerpt.first
    return "".join(excerpt.lines[index : index + 1]).strip() or None


def sort_by_severity[T](items: Iterable[T], get_verdict: Callable[[T], Verdict] = attrgetter("verdict")) -> list[T]:
    """The most severe first. Items of equal verdicts keep their order."""
    return sorted(items, key=lambda item: -get_verdict(item).severity)


class Executor(Protocol):
    """Runs jobs on one target. Every job gives at least one result."""

    def run_jobs(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, list[Result]]]:
        """In parallel where the device allows, in the order in which they finish. `jobs` is consumed lazily."""

    def run_sequence(self, jobs: Sequence[Job]) -> list[list[Result]]:
        """One after another in a process that has run nothing else."""
