"""Detects code that a target runs by other means than `device.kernel`, and on CUDA traces it."""

import sys
import sysconfig
import traceback
from _ctypes import CFuncPtr
from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from miotriage.devices.base import Device
from miotriage.devices.cuda.cupti import get_subscriber
from miotriage.devices.errors import InvalidAccess
from miotriage.devices.launch import Launch
from miotriage.devices.memory import Arena
from miotriage.devices.target_device import TargetDevice
from miotriage.devices.tracing.binary.api import get_sanitizer
from miotriage.devices.tracing.binary.tracer import BinaryTracer
from miotriage.locations import KERNELS, PACKAGE

_TOOL_ID = 4  # of sys.monitoring; not one of those reserved for debuggers, coverage and profilers
# Their native code checks its own bounds.
_TRUSTED_PACKAGES = sys.stdlib_module_names | {"numpy", "ml_dtypes"}


class LaunchMonitor:
    """Detects nothing. That suffices on a device without a tracer, where no result is `traced`."""

    tracer_error: str | None = None  # why foreign kernels cannot be traced on a device that otherwise can

    def should_trace(self, target_device: TargetDevice) -> bool:
        """Whether the next trial of the target traces foreign kernels, for which its buffers need mapped margins."""
        return False

    def start_call(self, launch: Launch) -> None:
        pass

    def update_buffers(self) -> None:
        """Follows each allocation during a call, and precedes `order_streams`."""

    def finish_call(self, launch: Launch) -> str | None:
        """Why the call may have run untraced code besides its launches through `device.kernel`."""
        return None

    def drain_accesses(self, launch: Launch) -> list[InvalidAccess]:
        """The invalid accesses of foreign kernels. It may set `launch.foreign_launch`."""
        return []

    def restore_kernels(self) -> None:
        """Makes foreign kernels run as built outside a call."""


class CuptiMonitor(LaunchMonitor):
    def __init__(self, tracer_error: str) -> None:
        self.tracer_error = tracer_error
        self._subscriber = get_subscriber()

    def start_call(self, launch: Launch) -> None:
        if not isinstance(self._subscriber, str):
            self._subscriber.reset_count()

    def finish_call(self, launch: Launch) -> str | None:
        if isinstance(self._subscriber, str):
            return f"other launches cannot be detected: {self._subscriber}"
        launch_count = self._subscriber.count_launches()
        if launch_count < launch.launch_count:
            return "other launches cannot be detected: CUPTI's callbacks have been disabled"
        if launch_count > launch.launch_count:
            return f"the target also launches kernels of its own, and {self.tracer_error}"
        return None


class SanitizerMonitor(LaunchMonitor):
    """Margins and uploads take time, so a target is traced only until it proves to launch no foreign kernel."""

    def __init__(self, tracer: BinaryTracer, arena: Arena) -> None:
        self._tracer, self._arena = tracer, arena
        self._has_foreign_kernels: dict[TargetDevice, bool] = {}

    def should_trace(self, target_device: TargetDevice) -> bool:
        return not self._tracer.failure and self._has_foreign_kernels.get(target_device, True)

    def start_call(self, launch: Launch) -> None:
        self._tracer.start_call(lambda: launch.is_running_kernel, is_patching=launch.traces_prebuilt)

    def update_buffers(self) -> None:
        self._tracer.upload_bounds()

    def finish_call(self, launch: Launch) -> str | None:
        tracer = self._tracer
        tracer.finish_call()
        self.tracer_error = tracer.failure
        launch.has_traced_prebuilt = tracer.has_patched_launch
        if tracer.has_foreign_launch and launch.instrumentation:  # as built, host code launches its kernels itself
            self._has_foreign_kernels[launch.target_device] = True
        elif launch.kernels:
            self._has_foreign_kernels.setdefault(launch.target_device, False)
        if tracer.launch_count < launch.launch_count:
            return tracer.untraced or "other launches cannot be detected: the Sanitizer API does not report them"
        return tracer.untraced

    def drain_accesses(self, launch: Launch) -> list[InvalidAccess]:
        accesses = self._tracer.drain_accesses(self._arena.buffers)
        launch.foreign_launch = launch.foreign_launch or self._tracer.untraced
        return accesses

    def restore_kernels(self) -> None:
        self._tracer.unpatch_modules()


class NativeCallMonitor(LaunchMonitor):
    """On the CPU device, a foreign launch is a call through ctypes or into an extension module.

    Events stay enabled between calls, since each change makes the interpreter instrument all running code again.
    """

    def __init__(self) -> None:
        self._is_active = False
        self._package: str | None = None  # of the first native function that the call used
        sys.monitoring.use_tool_id(_TOOL_ID, "miotriage")
        sys.monitoring.register_callback(_TOOL_ID, sys.monitoring.events.CALL, self._handle_call)
        sys.monitoring.set_events(_TOOL_ID, sys.monitoring.events.CALL)

    def start_call(self, launch: Launch) -> None:
        self._is_active, self._package = True, None

    def finish_call(self, launch: Launch) -> str | None:
        self._is_active = False
        return self._package and f"the target also calls native code, through {self._package}"

    def _handle_call(self, code: CodeType, offset: int, function: Any, argument: object) -> object:
        if _is_trusted_file(code.co_filename):
            return sys.monitoring.DISABLE
        if self._is_active and (package := find_native_package(function)) and not _is_called_by_device():
            self._is_active, self._package = False, package
        return None


def open_monitored_device(device_name: str, open_device: Callable[[], Device]) -> Device:
    """On CUDA, the subscription must precede the context, and the tracer every module that a target loads."""
    if device_name != "cuda":
        return open_device()
    get_sanitizer()
    device = open_device()
    _get_tracer(device)
    return device


def get_launch_monitor(device: Device) -> LaunchMonitor:
    return _get_cuda_monitor(device) if device.name == "cuda" else _get_monitor(device.name)


@cache
def _get_monitor(device_name: str) -> LaunchMonitor:
    """One per process."""
    return NativeCallMonitor() if device_name == "cpu" else LaunchMonitor()


def _get_tracer(device: Any) -> BinaryTracer | str:
    from miotriage.devices.cuda.prebuilt import get_binary_tracer

    return get_binary_tracer(device)


@cache
def _get_cuda_monitor(device: Device) -> LaunchMonitor:
    tracer = _get_tracer(device)
    return CuptiMonitor(tracer) if isinstance(tracer, str) else SanitizerMonitor(tracer, device.arena)


@cache
def _is_trusted_file(path: str) -> bool:
    if path.startswith((f"{KERNELS}/", f"{PACKAGE}/kit/pytorch/")):
        return False
    if path.startswith((f"{PACKAGE}/", "<frozen ")):
        return True
    _, separator, installed_path = path.rpartition("-packages/")
    if separator:
        return installed_path.partition("/")[0] in _TRUSTED_PACKAGES
    # An executor or a thread calls the function that the target gave it.
    is_dispatcher = path.endswith(("/threading.py", "/futures/thread.py"))
    return path.startswith(f"{sysconfig.get_path('stdlib')}/") and not is_dispatcher


def find_native_package(function: Any) -> str | None:
    """None for a class, Python code, and the native code of a trusted package."""
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    if isinstance(function, FunctionType | type) or not callable(function):
        return None
    if isinstance(type(function).__call__, FunctionType):
        return None
    if isinstance(function, CFuncPtr):
        return "ctypes"
    module = getattr(function, "__module__", None)
    if not module or hasattr(function, "__wrapped__"):  # a method, or a wrapper that copied its function's module
        owner = getattr(function, "__objclass__", None) or _find_method_owner(function)
        module = owner.__module__
    package = str(module).partition(".")[0]
    return None if package in _TRUSTED_PACKAGES else package


def _find_method_owner(function: Any) -> type:
    """The class that defines a bound native method, or else the type of `function`."""
    instance, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    classes = instance.__mro__ if isinstance(instance, type) else type(instance).__mro__
    return next((each for each in classes if name in vars(each)), type(function))


def _is_called_by_device() -> bool:
    """The device uses libraries too, for instance to query free memory."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename.startswith(f"{PACKAGE}/devices/") for frame, _ in frames)
