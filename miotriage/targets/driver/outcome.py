"""The outcomes that the output of every driver can show."""

import re
import signal
from typing import Any, NamedTuple

from miotriage.results.verdict import Verdict
from miotriage.targets.driver.program import ProcessOutput

DEFAULT = "default"  # the instance that pins nothing: the driver chooses, as it did for the reporter
FATAL_VERDICTS = (Verdict.FAULT, Verdict.HANG, Verdict.CRASH)  # they end the driver's process
_FAULT = re.compile(r"Memory access fault|HSA_STATUS_ERROR_MEMORY_(?:APERTURE_VIOLATION|FAULT)|illegal memory access")
_HANG = re.compile(r"GPU Hang")
_GPU_EXCEPTION = re.compile(r"HW Exception by GPU|aborting with error")
_NO_MEMORY = re.compile(
    r"out of memory|OutOfMemory|bad_alloc|AllocateBuffersAndCopy\(\) failed|Memory not available", re.IGNORECASE
)
_NO_GPU = re.compile(r"no ROCm-capable device|hipErrorNoDevice|No device\b|error while loading shared libraries")
_SHELL_SIGNAL_BASE = 128  # a wrapper script or a container reports a signal so
_OUTPUT_LINES = 12


class DriverOutcome(NamedTuple):
    verdict: Verdict
    message: str
    fields: dict[str, Any] | None = None
    ms: float | None = None


def find_line(pattern: re.Pattern[str], output: ProcessOutput) -> str | None:
    return next((line.strip()[:300] for line in output.lines if pattern.search(line)), None)


def detect_abnormal_exit(output: ProcessOutput, unsupported: re.Pattern[str] | None = None) -> DriverOutcome | None:
    """`unsupported` matches the driver's rejection of a problem. None means that the output shows that it ran."""
    if line := find_line(_FAULT, output):
        return DriverOutcome(Verdict.FAULT, line, {"access": "write" if "Write access" in line else None})
    if line := find_line(_HANG, output):
        return DriverOutcome(Verdict.HANG, line)
    if line := find_line(_GPU_EXCEPTION, output):
        return DriverOutcome(Verdict.CRASH, line)
    if output.status is None:
        return DriverOutcome(Verdict.HANG, f"no end after {output.seconds:.3g} s")
    number = _get_signal(output)
    # A rejection may end in SIGABRT, as an uncaught exception does. It explains none of these signals.
    if unsupported and number not in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        if line := find_line(unsupported, output):
            return DriverOutcome(Verdict.UNSUPPORTED, line)
        if line := find_line(_NO_MEMORY, output) or find_line(_NO_GPU, output):
            return DriverOutcome(Verdict.ERROR, line)
    if number:
        return DriverOutcome(Verdict.CRASH, f"the driver was ended by signal {number} ({signal.strsignal(number)})")
    return None


def _get_signal(output: ProcessOutput) -> int | None:
    status = output.status or 0
    number = -status if status < 0 else status - _SHELL_SIGNAL_BASE
    return number if 0 < number < signal.NSIG else None


def create_unverified_outcome(output: ProcessOutput, reason: str) -> DriverOutcome:
    last = next((f"; its last line: {line[:200]}" for line in reversed(output.lines) if line), "")
    return DriverOutcome(Verdict.ERROR, f"the driver exited with status {output.status}, but {reason}{last}")


def format_tail(output: ProcessOutput) -> str:
    return "\n".join(line[:300] for line in output.lines[-_OUTPUT_LINES:])
