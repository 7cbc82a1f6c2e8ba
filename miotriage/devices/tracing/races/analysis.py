"""Runs the native race analyzer."""

import ctypes
import math
import os
from collections.abc import Callable, Sequence

from miotriage.devices.errors import RaceReport
from miotriage.devices.tracing.races.events import LaunchLog
from miotriage.devices.tracing.races.library import NONE, Finding, Launch, load_analyzer
from miotriage.devices.tracing.races.report import create_report

_MAX_FINDINGS = 64


def start_analysis(logs: Sequence[LaunchLog], unchecked: str | None = None) -> Callable[[], RaceReport]:
    """Starts analyzing `logs` on native threads, and returns a function that waits for the report.

    `unchecked` is the device's reason for a launch that it did not log.
    """
    if not logs:
        return lambda: RaceReport(unchecked=unchecked)
    library = load_analyzer()
    if isinstance(library, str):
        return lambda: RaceReport(unchecked=library)
    return _Analysis(library, tuple(logs), unchecked)


class _Analysis:
    """Keeps the logs' arrays alive while the native threads read them."""

    _handle = None

    def __init__(self, library: ctypes.CDLL, logs: Sequence[LaunchLog], unchecked: str | None) -> None:
        self._library, self._logs, self._unchecked = library, logs, unchecked
        self._findings: list[Finding] = []
        self._block_arrays = [(ctypes.c_uint64 * len(log.sampled_blocks))(*log.sampled_blocks) for log in logs]
        launches = (Launch * len(logs))(*map(_create_launch, logs, self._block_arrays))
        self._handle = library.miotriage_start_analysis(launches, len(logs), len(os.sched_getaffinity(0)))

    def __call__(self) -> RaceReport:
        self._wait_for_findings()
        return create_report(self._findings, self._logs, self._unchecked)

    def __del__(self) -> None:
        self._wait_for_findings()

    def _wait_for_findings(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            findings = (Finding * _MAX_FINDINGS)()
            self._findings = findings[: self._library.miotriage_finish_analysis(handle, findings, _MAX_FINDINGS)]


def _create_launch(log: LaunchLog, blocks: ctypes.Array[ctypes.c_uint64]) -> Launch:
    return Launch(
        log.sites.ctypes.data,
        log.events_address,
        log.counts_address,
        ctypes.addressof(blocks),
        log.global_reads.ctypes.data,
        log.global_writes.ctypes.data,
        len(log.sites),
        len(blocks),
        math.prod(log.block),
        log.capacity,
        len(log.global_reads),
        len(log.global_writes),
        min(max(log.global_write_count - len(log.global_writes), 0), NONE),
    )
