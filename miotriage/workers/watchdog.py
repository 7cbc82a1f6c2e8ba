"""What a worker is doing and until when, in memory that its parent can still read after it hangs or dies."""

import math
import mmap
import os
import pickle
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

SIZE = 1 << 16
_CLOCK = struct.Struct("ddd")  # seconds allowed, the clock at their start, processor time at their start (or NaN)
_LENGTH = struct.Struct("I")
_STARVED_FACTOR = 20  # how much longer busy work may take on a loaded machine


class Watchdog:
    """Only the process that created it writes to it. Children that a target forks share the memory."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)
        self._limit = math.inf, False
        self._owner_pid = os.getpid()

    def set_timeout(self, seconds: float, *, busy: bool = False) -> None:
        """Restarts the clock. `busy` work is overdue only once it has also had that much processor time."""
        if os.getpid() == self._owner_pid:
            self._restart_clock(seconds, busy)

    def _restart_clock(self, seconds: float, busy: bool) -> None:
        self._limit = seconds, busy
        # Not pack_into: it zeroes the bytes first, and a worker preempted just then would look long overdue.
        self._memory[: _CLOCK.size] = _CLOCK.pack(seconds, time.monotonic(), time.process_time() if busy else math.nan)

    @contextmanager
    def override_timeout(self, seconds: float, *, busy: bool = False) -> Iterator[None]:
        """A step with a limit of its own, whose time the surrounding step does not pay for.

        A child that is forked within the step exits at its end, so that it does not continue the worker's trial.
        """
        if os.getpid() != self._owner_pid:
            yield
            return
        outer_seconds, outer_busy = self._limit
        started, entered = _CLOCK.unpack_from(self._memory)[1], time.monotonic()
        self._restart_clock(seconds, busy)
        error: BaseException | None = None
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.exit_if_forked(error)
            del error  # a reference cycle through the traceback would keep the target's tensors alive
            self._restart_clock(outer_seconds, outer_busy)
            self._memory[8:16] = struct.pack("d", started + time.monotonic() - entered)

    def exit_if_forked(self, error: BaseException | None = None) -> None:
        if os.getpid() != self._owner_pid:
            _exit_child(error)

    def write_note(self, note: Any) -> None:
        if os.getpid() != self._owner_pid:
            return
        data = pickle.dumps(note)
        self._memory[_CLOCK.size : _CLOCK.size + _LENGTH.size + len(data)] = _LENGTH.pack(len(data)) + data

    def read_note(self) -> Any:
        (length,) = _LENGTH.unpack_from(self._memory, _CLOCK.size)
        start = _CLOCK.size + _LENGTH.size
        return pickle.loads(self._memory[start : start + length]) if length else None

    def get_expired_timeout(self, pid: int) -> float | None:
        """The seconds that were allowed, if they have run out."""
        clock = self._memory[: _CLOCK.size]
        seconds, started, processor_time = _CLOCK.unpack(clock)
        elapsed = time.monotonic() - started
        if not seconds or elapsed <= seconds:
            return None
        busy = not math.isnan(processor_time) and elapsed < _STARVED_FACTOR * seconds
        if busy and _read_cpu_seconds(pid) - processor_time <= seconds:
            return None
        time.sleep(0.001)  # the worker may have been halfway through restarting the clock
        return seconds if clock == self._memory[: _CLOCK.size] else None


def _exit_child(error: BaseException | None) -> NoReturn:
    """With the exit status that the interpreter would give, since the target may wait for it."""
    code = error.code if isinstance(error, SystemExit) else error
    with suppress(Exception):
        if code is not None and not isinstance(code, int):
            print(repr(code), file=sys.stderr)
        sys.stdout.flush()
    os._exit(0 if code is None else code & 0xFF if isinstance(code, int) else 1)


def _read_cpu_seconds(pid: int) -> float:
    import psutil  # few runs get here

    return float(sum(psutil.Process(pid).cpu_times()[:2]))
