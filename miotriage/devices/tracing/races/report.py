"""Turns the native analyzer's findings into a RaceReport."""

from collections.abc import Sequence
from dataclasses import replace

from miotriage.devices.errors import InvalidAccess, RaceReport
from miotriage.devices.tracing.races.events import Kind, LaunchLog
from miotriage.devices.tracing.races.library import NONE, Finding, Issue
from miotriage.devices.tracing.races.sampling import GLOBAL_LOG_CAPACITY

_WRITING_KINDS = {Kind.WRITE, Kind.ATOMIC, Kind.ASYNC_WRITE, Kind.BULK_WRITE, Kind.MBARRIER_INIT}
_UNCHECKED_REASONS = {
    Issue.SHARED_SYNCHRONIZATION: "threads may synchronize through volatile or atomic accesses to shared memory",
    Issue.GLOBAL_SYNCHRONIZATION: "threads may synchronize their global accesses through fences, flags or locks",
    Issue.CONVERGENCE: "only a shuffle, vote or mma orders conflicting accesses, where CUDA requires __syncwarp",
    Issue.REDUNDANT_READ: "several threads load an element that one of them updates, and may discard the value",
    Issue.INCOMPARABLE_VALUES: "unordered stores overlap, and the log does not show whether their data is equal",
    Issue.DEADLOCK: "the replay of its synchronization did not complete",
    Issue.INVALID_LOG: "its event log is invalid",
    Issue.RESOURCE_LIMIT: "its event log exceeds the analyzer's limits",
    Issue.LOG_OVERFLOW: "only the first {capacity} events of each thread were analyzed",
    Issue.GLOBAL_LOG_OVERFLOW: "only the first {write_count} writes to sampled global addresses were analyzed",
}


def create_report(findings: Sequence[Finding], logs: Sequence[LaunchLog], unchecked: str | None) -> RaceReport:
    accesses: dict[tuple[str | None, ...], InvalidAccess] = {}
    for finding in findings:
        log = logs[finding.launch]
        if finding.issue in _UNCHECKED_REASONS:
            unchecked = unchecked or _format_reason(finding, log)
        else:
            access = _create_access(finding, log)
            key = access.kind, access.tensor, access.array, access.where, access.other_where
            accesses.setdefault(key, access)
    return RaceReport(tuple(accesses.values()), unchecked, _describe_dropped_reads(logs))


def _describe_dropped_reads(logs: Sequence[LaunchLog]) -> str | None:
    """Reads of scratch that an earlier kernel wrote often fill a log, so that does not leave a kernel unchecked."""
    for log in logs:
        read_count = len(log.global_reads)
        if log.global_write_count and read_count == log.sample_factor * GLOBAL_LOG_CAPACITY:
            return f"{log.kernel}: only the first {read_count} reads of sampled global addresses were analyzed"
    return None


def _format_reason(finding: Finding, log: LaunchLog) -> str:
    reason = _UNCHECKED_REASONS[finding.issue].format(capacity=log.capacity, write_count=len(log.global_writes))
    where = log.describe_site(finding.site, None).where if finding.site != NONE else None
    return f"{log.kernel}: {reason}" + (f" ({where})" if where else "")


def _create_access(finding: Finding, log: LaunchLog) -> InvalidAccess:
    if finding.issue in (Issue.SHARED_RACE, Issue.GLOBAL_RACE):
        return _create_race(finding, log)
    if finding.issue == Issue.UNINITIALIZED:
        access = _locate_access(log, finding.site, finding.block, finding.thread, finding.address)
        return replace(access, kind="uninitialized", tensor="shared", access="read")
    return replace(
        _locate_access(log, finding.site, finding.block, finding.thread, None),
        kind="divergence",
        array=None,
        other_where=None if finding.other_site == NONE else log.describe_site(finding.other_site, None).where,
        other_block=_unravel_index(finding.other_block, log.grid),
        other_thread=_unravel_index(finding.other_thread, log.block),
    )


def _create_race(finding: Finding, log: LaunchLog) -> InvalidAccess:
    """The first access is a write, whichever the replay met first."""
    is_shared = finding.issue == Issue.SHARED_RACE
    accesses = (
        replace(
            _locate_access(log, site, block, thread, finding.address if is_shared else None),
            access="write" if int(log.sites[site]["kind"]) in _WRITING_KINDS else "read",
        )
        for site, block, thread in (
            (finding.site, finding.block, finding.thread),
            (finding.other_site, finding.other_block, finding.other_thread),
        )
    )
    first, other = sorted(accesses, key=lambda access: access.access == "read")
    tensors = (buffer.name for buffer in log.buffers if 0 <= finding.address - buffer.address < buffer.nbytes)
    return replace(
        first,
        kind="race",
        tensor="shared" if is_shared else next(tensors, None),
        array=(first.array or other.array) if is_shared else None,
        other_where=other.where,
        other_access=other.access,
        other_block=other.block,
        other_thread=other.thread,
    )


def _locate_access(log: LaunchLog, site: int, block: int, thread: int, address: int | None) -> InvalidAccess:
    description = log.describe_site(site, address)
    return InvalidAccess(
        where=description.where,
        path=description.path,
        array=description.array,
        kernel=log.kernel,
        block=_unravel_index(block, log.grid),
        thread=_unravel_index(thread, log.block),
    )


def _unravel_index(index: int, shape: Sequence[int]) -> tuple[int, int, int]:
    width, height = map(int, (*shape, 1)[:2])
    return index % width, index // width % height, index // (width * height)
