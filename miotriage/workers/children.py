"""The fork server's child processes: its workers, and the orphans that targets leave behind."""

import contextlib
import os
import signal

_PR_SET_CHILD_SUBREAPER = 36
_MARKER_VARIABLE = "MIOTRIAGE_FORK_SERVER"
_REAP_TIMEOUT_SECONDS = 30  # a hung GPU can block a killed process indefinitely


def kill_group(leader: int) -> None:
    for kill in (os.killpg, os.kill):  # it may not have made its group yet
        with contextlib.suppress(ProcessLookupError):
            kill(leader, signal.SIGKILL)


class ChildProcesses:
    """Makes this process the parent of its orphaned descendants, so that `setsid` or a double fork cannot hide one."""

    def __init__(self) -> None:
        self.worker_pids: set[int] = set()
        self._preload_pids: set[int] = set()
        self._unkillable_pids: set[int] = set()
        self._marker: bytes | None = None
        if not _become_subreaper():  # then descendants are recognised by the environment that they inherit
            os.environ[_MARKER_VARIABLE] = value = os.urandom(8).hex()
            self._marker = f"{_MARKER_VARIABLE}={value}".encode()

    def record_preload_helpers(self) -> None:
        """Processes that PRELOAD libraries have started serve every worker, so they run until `kill_all`."""
        self._preload_pids = self._list_orphans()

    def has_exited(self, worker_pid: int) -> bool:
        return _peek_exited_child(os.P_PID, worker_pid) is not None

    def reap_worker(self, pid: int) -> int:
        """Returns the exit code. An orphan may serve any running worker, so orphans are killed with the last one."""
        exit_code = self._wait_for_exit(pid)
        self.worker_pids.discard(pid)
        if not self.worker_pids:
            self._kill_orphans()
        return exit_code

    def reap_exited_orphans(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (pid := _peek_exited_child(os.P_ALL, 0)) and pid not in self.worker_pids:
                os.waitpid(pid, 0)

    def kill_all(self) -> None:
        for pid in self.worker_pids:
            kill_group(pid)
        while self.worker_pids:
            self._wait_for_exit(self.worker_pids.pop())
        self._preload_pids.clear()
        self._kill_orphans()

    def _kill_orphans(self) -> None:
        """Repeats, because the children of a killed orphan become orphans."""
        killed_pids: set[int] = set()
        while pids := self._list_orphans() - self._preload_pids - self._unkillable_pids - killed_pids:
            killed_pids |= pids
            for pid in pids:
                try:
                    os.kill(pid, signal.SIGKILL)
                except (ProcessLookupError, PermissionError):  # it has exited, or runs as another user
                    self._unkillable_pids.add(pid)
            for pid in pids - self._unkillable_pids:
                with contextlib.suppress(ChildProcessError):  # found by the marker
                    self._wait_for_exit(pid)

    def _list_orphans(self) -> set[int]:
        if not self._marker and not _has_children():
            return set()
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()} - self.worker_pids  # noqa: PTH208
        return {pid for pid in pids if _has_children(os.P_PID, pid) or self._has_marker(pid)}

    def _has_marker(self, pid: int) -> bool:
        if self._marker:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:  # noqa: PTH123
                return self._marker in file.read().split(b"\0")
        return False

    def _wait_for_exit(self, pid: int) -> int:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(_REAP_TIMEOUT_SECONDS)
        try:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except KeyboardInterrupt:
            self._unkillable_pids.add(pid)
            return -signal.SIGKILL
        finally:
            signal.alarm(0)


def _become_subreaper() -> bool:
    import ctypes  # only the server needs it, after NumPy has imported it

    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)


def _peek_exited_child(id_type: int, pid: int) -> int | None:
    """The PID of a matching child that has exited, which stays unreaped. Raises ChildProcessError if none matches."""
    result = os.waitid(id_type, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return result.si_pid if result else None


def _has_children(id_type: int = os.P_ALL, pid: int = 0) -> bool:
    try:
        _peek_exited_child(id_type, pid)
    except ChildProcessError:
        return False
    return True
