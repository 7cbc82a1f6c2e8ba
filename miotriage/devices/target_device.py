"""The `device` argument of a target's functions."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from operator import index
from pathlib import Path
from typing import Any

import numpy as np

from miotriage.devices.base import Array, Device, Kernel
from miotriage.devices.errors import CompileError, UnsupportedKernel
from miotriage.devices.host.program import Program, create_program
from miotriage.devices.launch import Launch
from miotriage.devices.null import NullDevice
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source, resolve_options
from miotriage.locations import PACKAGE

SCRATCH_ALIGNMENT = 256
KIT_INCLUDE = PACKAGE / "kit" / "include"
_BYTE = np.dtype(np.uint8)


class TargetDevice:
    """One per target. Names with an underscore are internal to trials."""

    def __init__(self, device: Device | NullDevice, directory: Path) -> None:
        self.name = device.name
        self.arch = device.arch
        self.multiprocessors = device.multiprocessors
        self._device = device
        self._directory = directory
        self._kernels: dict[tuple[object, ...], TargetKernel] = {}
        self._host_functions: dict[tuple[object, ...], HostFunction] = {}
        self._programs: dict[Program, Any] = {}
        self._launch: Launch | None = None

    def kernel(
        self, file: str | Path, name: str, defines: Mapping[str, object] | None = None, options: Sequence[str] = ()
    ) -> "TargetKernel":
        macros = _format_defines(defines)
        key = file, name, macros, tuple(options)
        if key not in self._kernels:
            flags = (*resolve_options(options, self._directory), f"-I{KIT_INCLUDE}")
            self._kernels[key] = TargetKernel(self, Source((self._directory / file).resolve(), macros, flags), name)
        return self._kernels[key]

    def host_function(
        self,
        files: str | Path | Sequence[str | Path],
        name: str,
        defines: Mapping[str, object] | None = None,
        options: Sequence[str] = (),
        *,
        result: Any = np.int32,
    ) -> "HostFunction":
        """`result` is the return type of a shared library's function, which the library does not record."""
        paths = (files,) if isinstance(files, str | Path) else tuple(files)
        key = paths, name, (macros := _format_defines(defines)), tuple(options), result
        if key not in self._host_functions:
            flags = (*resolve_options(options, self._directory), f"-I{KIT_INCLUDE}")
            program = create_program(self._directory, paths, macros, flags)
            self._host_functions[key] = HostFunction(self, program, name, result)
        return self._host_functions[key]

    @property
    def stream(self) -> int:
        """The `cudaStream_t` or `hipStream_t` to launch on."""
        return self._device.get_stream()

    def scratch(self, nbytes: int) -> Array:
        """Guarded bytes of 0xFF, valid until `run` is next called."""
        if index(nbytes) < 0:
            raise ValueError(f"scratch: nbytes must not be negative, but is {nbytes}")
        buffer = self._get_launch().scratch_buffer(index(nbytes))
        return self._device.create_view(buffer.address, _BYTE, (buffer.nbytes,), (1,))

    @property
    def timing(self) -> bool:
        """Whether this call is timed rather than verified."""
        return self._get_launch().timing

    def note(self, **annotations: Any) -> None:
        """Adds JSON values to the detail of this trial, if it fails, even if the process terminates.

        A callable defers an expensive value. It is called after a failure that left the device usable.
        """
        self._get_launch().on_note(annotations)

    def skip_tolerance(self, reason: str) -> None:
        """For an instance that rounds partial sums by design: its error on `real` data is measured, but not bounded."""
        self._get_launch().tolerance_skipped = reason

    def preparing(self, seconds: float) -> AbstractContextManager[object]:
        """Suspends the timeout for at most `seconds`, while a library compiles or searches."""
        return self._get_launch().override_timeout(seconds)

    def _load_program(self, program: Program) -> Any:
        """Its `LoadedProgram`, or None on a NullDevice. Most targets have no host code, and need not import these."""
        from miotriage.devices.host.loaded import CompiledProgram
        from miotriage.devices.host.prebuilt import PrebuiltProgram

        if program not in self._programs and isinstance(self._device, Device):
            self._programs[program] = (PrebuiltProgram if program.library else CompiledProgram)(self._device, program)
        return self._programs.get(program)

    def _get_launch(self) -> Launch:
        if self._launch is None:
            raise RuntimeError("the device can be used only inside an instance's function")
        return self._launch


class TargetKernel:
    """Selects its build at each launch, so a target may reuse it for traced and untraced calls."""

    def __init__(self, target_device: TargetDevice, source: Source, name: str) -> None:
        self.source = source
        self.name = name
        self._target_device = target_device
        self._builds: dict[Instrumentation, Kernel] = {}
        self._build_errors: dict[Instrumentation, Exception] = {}  # avoids recompiling for every problem

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared_mem: int = 0) -> None:
        launch = self._target_device._get_launch()
        kernel = self._builds.get(launch.instrumentation) or self._load_build(launch.instrumentation)
        launch.run_kernel(self, kernel, grid, block, args, shared_mem)

    def _load_build(self, instrumentation: Instrumentation) -> Kernel:
        if instrumentation in self._build_errors:
            raise self._build_errors[instrumentation].with_traceback(None)
        device = self._target_device._device
        with device.suspend_timeout(), ThreadPoolExecutor(1) as executor:
            # Every trial needs the uninstrumented build too. Loading it raises its errors.
            if instrumentation and not self._builds:
                executor.submit(device.build_kernel, self.source, self.name, Instrumentation.NONE)
            try:
                self._builds[instrumentation] = device.get_kernel(self.source, self.name, instrumentation)
            except (CompileError, UnsupportedKernel) as error:
                self._build_errors[instrumentation] = error
                raise
        return self._builds[instrumentation]


class HostFunction:
    def __init__(self, target_device: TargetDevice, program: Program, name: str, result: Any) -> None:
        self._target_device, self._program, self._name, self._result = target_device, program, name, result
        self._loaded = target_device._load_program(program)

    def __call__(self, *arguments: Any) -> Any:
        launch = self._target_device._get_launch()
        launch.host_functions[self._program, self._name] = None
        return self._loaded.call_function(launch, self._name, arguments, self._result) if self._loaded else 0


def _format_defines(defines: Mapping[str, object] | None) -> tuple[tuple[str, str], ...]:
    return tuple((key, str(int(value) if isinstance(value, bool) else value)) for key, value in (defines or {}).items())
