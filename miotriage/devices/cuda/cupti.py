"""Observes every kernel launch of the process, whichever library makes it, through CUPTI's callbacks."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_void_p
from typing import Any

_DRIVER_API, _ON_ENTRY = 1, 0
# Callback IDs of cuLaunchKernel, cuLaunchCooperativeKernel and cuLaunchKernelEx, each also with the suffix _ptsz.
_KERNEL_CALLS = (307, 442, 477, 478, 652, 653)
# cuLaunch, cuLaunchGrid, cuLaunchGridAsync, cuLaunchCooperativeKernelMultiDevice, cuGraphLaunch and its _ptsz.
_OTHER_CALLS = (115, 116, 117, 480, 514, 515)
_LIBC = ctypes.PyDLL(None)


class _CallbackData(ctypes.Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (
        ("site", c_int),
        ("function", c_char_p),
        ("parameters", c_void_p),
        ("result", c_void_p),
        ("symbol", c_char_p),
    )


_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(_CallbackData))


class LaunchSubscriber:
    """Its callback is libc's `sem_post`, so a semaphore counts entries to and exits from the launch functions.

    A Python callback would cost more, and deadlock if a thread that holds the GIL waits for one that launches.
    """

    def __init__(self, library: ctypes.CDLL) -> None:
        """Raises OSError if CUPTI refuses the subscription."""
        self._library, self._handle = library, c_void_p()
        self._semaphore, self._value = (ctypes.c_uint64 * 4)(), c_int()
        self._python_callback: Any = None
        self._on_launch: Callable[[str], None] | None = None
        self.reset_count()
        self._subscribe_callback(_LIBC.sem_post)

    def reset_count(self) -> None:
        _LIBC.sem_init(self._semaphore, 0, 0)

    def count_launches(self) -> int:
        """Since `reset_count`, including those still in the launch function."""
        _LIBC.sem_getvalue(self._semaphore, ctypes.byref(self._value))
        return (self._value.value + 1) // 2

    def trace_launches(self, work: Callable[[], None], on_launch: Callable[[str], None]) -> None:
        """Calls `on_launch` with the symbol of each kernel that `work` launches, before it starts."""
        if not self._python_callback:
            self._python_callback = _CALLBACK(self._handle_callback)
            self._library.cuptiUnsubscribe(self._handle)
            self._subscribe_callback(self._python_callback)
        self._on_launch = on_launch
        try:
            work()
        finally:
            self._on_launch = None

    def _subscribe_callback(self, callback: Any) -> None:
        if status := self._library.cuptiSubscribe(ctypes.byref(self._handle), callback, self._semaphore):
            raise OSError(f"cuptiSubscribe returned status {status}, as it does under a profiler or a sanitizer")
        for call in _KERNEL_CALLS + _OTHER_CALLS:
            if status := self._library.cuptiEnableCallback(1, self._handle, _DRIVER_API, call):
                self._library.cuptiUnsubscribe(self._handle)
                raise OSError(f"cuptiEnableCallback returned status {status} for callback {call}")

    def _handle_callback(self, user_data: int | None, domain: int, call: int, data: Any) -> None:
        _LIBC.sem_post(self._semaphore)
        if self._on_launch and domain == _DRIVER_API and call in _KERNEL_CALLS:
            callback_data = data.contents
            if callback_data.site == _ON_ENTRY and callback_data.symbol:
                self._on_launch(callback_data.symbol.decode(errors="replace"))


@functools.cache
def get_subscriber() -> LaunchSubscriber | str:
    """CUPTI allows one per process. A string is the reason why there is none."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib("cupti").abs_path
    except RuntimeError:
        return "CUPTI is not installed (nvidia-cuda-cupti)"
    try:
        return LaunchSubscriber(ctypes.CDLL(path))
    except OSError as error:
        return str(error)
