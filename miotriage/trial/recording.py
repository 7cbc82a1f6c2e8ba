"""Records the launches that a target makes for one problem, without running them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from miotriage.devices.cuda.compiler import SHIMS
from miotriage.devices.host.detection import has_host_code
from miotriage.devices.launch import Launch, NamedKernel
from miotriage.devices.memory import Buffer, Placement
from miotriage.devices.null import NullDevice
from miotriage.devices.source import Source
from miotriage.devices.target_device import TargetDevice
from miotriage.problems import Problem
from miotriage.results.limits import ALWAYS_FITS_BYTES
from miotriage.results.recording import Recording
from miotriage.targets.python.launcher import PythonLauncher
from miotriage.trial.session import DeviceSession

_MARKER_BYTE = 0x45  # plus the slot: nonzero, and different for each buffer
_MAX_MARKED_BYTES = 16 << 20  # per buffer; the remainder is assumed to be written in the same way


class _NotReplayableError(Exception):
    pass


def record_launches(session: DeviceSession, directory: Path, problem: Problem, instance: str) -> Recording | str:
    """A string is the reason why the launches alone would not replay the target."""
    try:
        return _Recorder(session, directory).record_instance(problem, instance)
    except _NotReplayableError as error:
        return str(error)


class _Recorder:
    def __init__(self, session: DeviceSession, directory: Path) -> None:
        self._session, self._device = session, session.device
        self._target = PythonLauncher(directory)  # reloaded, so that it holds no kernel of the real device
        self._target_device = TargetDevice(NullDevice.from_device(session.device, share_memory=True), directory)
        self._recording = Recording(self._target.alignment, include_directories=SHIMS)
        self._names: dict[Buffer, str] = {}

    def record_instance(self, problem: Problem, instance: str) -> Recording:
        placement: Placement = "loose" if problem.nbytes < ALWAYS_FITS_BYTES else "front"
        allocation = self._session.allocate_tensors(problem, placement, self._target.alignment)
        for name, buffer in allocation.buffers.items():
            self._mark_buffer(buffer, name)

        def allocate_scratch(nbytes: int) -> Buffer:
            name = f"scratch{len(self._recording.scratch) or ''}"
            self._recording.scratch[name] = nbytes
            return self._mark_buffer(self._session.add_scratch(allocation, nbytes), name)

        launch = Launch(self._target_device, allocate_scratch)
        launch.on_kernel = self._record_launch
        function = self._target.list_instances(problem)[instance]
        with self._target.activate_modules():
            self._session.call_target(allocation, function, launch)
        if launch.host_functions:
            raise _NotReplayableError("the target calls host code through device.host_function")
        self._record_host_writes()
        if not self._recording.files:
            raise _NotReplayableError("the target launches no kernel through device.kernel")
        return self._recording

    def _mark_buffer(self, buffer: Buffer, name: str) -> Buffer:
        self._names[buffer] = name
        self._device.fill_bytes(buffer.address, _MARKER_BYTE + buffer.slot, min(buffer.nbytes, _MAX_MARKED_BYTES))
        return buffer

    def _record_host_writes(self) -> None:
        """Kernels do not run here, so whatever changed was written by array code."""
        for buffer, name in self._names.items():
            size = min(buffer.nbytes, _MAX_MARKED_BYTES)
            content = self._device.copy_to_host(
                self._device.create_view(buffer.address, np.dtype(np.uint8), (size,), (1,))
            )
            changed = np.flatnonzero(content != _MARKER_BYTE + buffer.slot)
            if changed.size:
                start, stop = int(changed[0]), int(changed[-1]) + 1
                if content[start:stop].any():
                    raise _NotReplayableError(f"the target writes {name} with array code, not only with its kernels")
                self._recording.steps.append(
                    {"zero": name, "start": start, "stop": buffer.nbytes if stop == size else stop}
                )
                self._mark_buffer(buffer, name)

    def _record_launch(
        self, kernel: NamedKernel, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared_mem: int
    ) -> None:
        self._record_host_writes()
        self._record_files(kernel.source)
        self._recording.steps.append(
            {
                "kernel": kernel.name,
                "file": kernel.source.path,
                "flags": kernel.source.flags,
                "grid": tuple(map(int, grid)),
                "block": tuple(map(int, block)),
                "shared": int(shared_mem),
                "arguments": [self._encode_argument(argument) for argument in args],
            }
        )

    def _record_files(self, source: Source) -> None:
        if source.path not in self._recording.files and has_host_code(source):
            raise _NotReplayableError(f"{source.path.name} also contains host code, which the script cannot compile")
        for path in source.find_includes(*SHIMS) - self._recording.files.keys():
            self._recording.files[path] = path.read_text(encoding="utf-8", errors="replace")

    def _encode_argument(self, argument: Any) -> tuple[Any, ...]:
        if isinstance(argument, np.ndarray | np.void) and argument.dtype.names:
            raw = argument.tobytes()
            integers = np.frombuffer(raw, np.uint64, len(raw) // 8)
            pointers = {
                8 * index: pointer
                for index, integer in enumerate(integers)
                if (pointer := self._resolve_pointer(int(integer)))
            }
            return "struct", raw.hex(), pointers
        if argument is None or isinstance(argument, int | float | np.generic):
            value = np.asarray(0 if argument is None else argument)
            pointer = self._resolve_pointer(int(value)) if value.dtype.kind in "iu" else None
            if pointer:
                return "pointer", *pointer
            is_literal = value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value))
            return (value.dtype.name, value.item()) if is_literal else ("struct", value.tobytes().hex(), {})
        pointer = self._resolve_pointer(getattr(argument, "ptr", None) or self._device.get_address(argument))
        if pointer is None:
            raise _NotReplayableError("a kernel is given memory that the target allocated itself")
        return "pointer", *pointer

    def _resolve_pointer(self, address: int) -> tuple[str, int] | None:
        buffer = self._device.arena.find_buffer(address)
        return (self._names[buffer], address - buffer.address) if buffer else None
