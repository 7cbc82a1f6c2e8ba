"""Calls a program's functions, and holds the state that it keeps between calls."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from miotriage.devices.base import Device, Kernel
from miotriage.devices.errors import CompileError, UnsupportedKernel
from miotriage.devices.host.allocations import AllocationTable
from miotriage.devices.host.library import HostLibrary, LaunchRequest, Operation
from miotriage.devices.host.program import HostKernel, Program, UntracedLaunch
from miotriage.devices.launch import Launch
from miotriage.devices.registry import Instrumentation


class LoadedProgram(ABC):
    """Serves the requests of a program's host code."""

    def __init__(self, device: Device, program: Program) -> None:
        self._device, self._program = device, program
        self._allocations = AllocationTable(device)
        self.builds: dict[str, Path | Exception] = {}  # of the sources, by function name

    @abstractmethod
    def call_function(self, launch: Launch, name: str, arguments: Sequence[Any], result: Any) -> Any: ...

    def _handle_request(self, launch: Launch, operation: Operation, address: int, nbytes: int, text: str) -> int:
        allocations, is_checked = self._allocations, not launch.timing
        if operation == Operation.ALLOCATE:
            return allocations.allocate_memory(nbytes, launch.allocate_buffer, poison=is_checked)
        if operation == Operation.FREE:
            return allocations.free_memory(address, poison=is_checked)
        if operation == Operation.UNTRACED:
            launch.unguarded_memory = text
        else:
            allocations.check_range(text, address, nbytes, writes=operation == Operation.CHECK_WRITE)
        return 0

    def _check_freed_memory(self, launch: Launch) -> None:
        if not launch.timing:
            self._allocations.check_freed_memory()


class CompiledProgram(LoadedProgram):
    """Each function has its own library. Those with external linkage run in the first, and so share its variables.

    A workspace that an earlier problem allocated may be larger than this one requests, and is no longer poisoned. So
    after one call in that state, a program with live allocations is loaded again. That is skipped if the target may
    depend on the state, because it calls some function, such as `create_handle`, only in a trial's first call.
    """

    def __init__(self, device: Device, program: Program) -> None:
        super().__init__(device, program)
        self._functions: dict[str, tuple[HostLibrary, HostLibrary, int]] = {}  # the entry, the owner and the address
        self._kernels: dict[tuple[HostLibrary, int], LaunchedKernel] = {}
        self._repeated: dict[str, bool] = {}  # whether each function has been called after a trial's first call
        self._launch: Launch | None = None
        self._is_stale = False

    def call_function(self, launch: Launch, name: str, arguments: Sequence[Any], result: Any) -> Any:
        if launch is not self._launch:
            self._start_launch(launch)
        self._repeated[name] = self._repeated.get(name, False) or bool(launch.call_index)
        entry, owner, address = self._functions.get(name) or self._load_function(name)
        if owner is not next(iter(self._functions.values()))[0]:
            launch.on_note({"separate_variables": name})

        def handle_request(operation: Operation, address: int, nbytes: int, text: str) -> int:
            if operation == Operation.LAUNCH:
                return self._launch_kernel(launch, owner, LaunchRequest.from_address(address))
            return self._handle_request(launch, operation, address, nbytes, text)

        try:
            value = entry.call_function(owner, address, arguments, handle_request)
            self._check_freed_memory(launch)
            return value
        except BaseException:
            self._launch = None
            if self._can_reload() and self._device.survives_faults:  # it may hold locks that it never released
                self._unload_libraries()
            raise
        finally:
            launch.is_running_kernel = False
            self._allocations.report_unguarded(launch)

    def _start_launch(self, launch: Launch) -> None:
        self._launch = launch
        if launch.call_index == 0:
            self._is_stale = bool(self._allocations.live or self._allocations.unguarded)
        elif launch.call_index and self._is_stale and self._can_reload():
            self._unload_libraries()

    def _can_reload(self) -> bool:
        return len(self._repeated) == 1 or all(self._repeated.values())

    def _unload_libraries(self) -> None:
        self._device.synchronize()
        for entry, _, _ in reversed(self._functions.values()):
            entry.close()
        self._functions.clear()
        self._kernels.clear()
        self._allocations.release_all()
        self._is_stale = False

    def _load_function(self, name: str) -> tuple[HostLibrary, HostLibrary, int]:
        with self._device.suspend_timeout():
            if name not in self.builds:
                try:
                    if self._program.is_kernel(name):  # calling it would launch nothing
                        raise CompileError(f"{name} is a __global__ function: launch it with device.kernel")
                    self.builds[name] = self._device.build_host_library(self._program, name)
                except (CompileError, UnsupportedKernel) as error:
                    self.builds[name] = error  # avoids recompiling for every problem
            if isinstance(path := self.builds[name], Exception):
                raise path.with_traceback(None)
            entry = HostLibrary(path, name)
        first = next((library for library, _, _ in self._functions.values()), entry)
        shared_address = first.find_function(entry)
        self._functions[name] = (entry, first, shared_address) if shared_address else (entry, entry, entry.function)
        return self._functions[name]

    def _launch_kernel(self, launch: Launch, library: HostLibrary, request: LaunchRequest) -> bool:
        if (key := (library, request.kernel)) not in self._kernels:
            with self._device.suspend_timeout():
                found = self._device.find_host_kernel(self._program, library.name, library.handle, request.kernel)
            self._kernels[key] = LaunchedKernel(found)
        launched, grid, block = self._kernels[key], tuple(request.grid), tuple(request.block)
        untraced = request.untraced and request.untraced.decode()
        try:
            if not untraced and (kernel := launched.get_build(self._device, launch.instrumentation)):
                arguments = launched.read_arguments(request.arguments or 0)
                with self._device.order_with_stream(request.stream or 0):
                    launch.run_kernel(launched, kernel, grid, block, arguments, request.shared_bytes)
                return True
        except UntracedLaunch as reason:
            untraced = str(reason)
        launch.kernels[launched] = untraced
        launch.launch_count += 1
        # The runtime launches it after this returns. Only a traced call needs the binary tracer to patch it.
        launch.is_running_kernel = not launch.instrumentation
        return False


class LaunchedKernel:
    def __init__(self, kernel: HostKernel) -> None:
        self.source, self.name, self._load, self.read_arguments = kernel
        self._builds: dict[Instrumentation, Kernel | None] = {}

    def get_build(self, device: Device, instrumentation: Instrumentation) -> Kernel | None:
        if instrumentation not in self._builds:
            with device.suspend_timeout():
                self._builds[instrumentation] = self._load(instrumentation)
        return self._builds[instrumentation]
