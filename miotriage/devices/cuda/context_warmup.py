"""Creates the first GPU's context in the background. It overlaps with slow imports, so it has only fast ones."""

import ctypes
from contextlib import suppress
from threading import Thread

from miotriage.devices.tracing.binary.api import get_sanitizer


def start_warmup() -> None:
    if isinstance(get_sanitizer(), str):  # with a subscription, workers that opened the GPU from two threads hung
        Thread(target=_create_context, daemon=True).start()


def _create_context() -> None:
    with suppress(OSError):  # opening the device raises the same error again, and reports it
        driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(device), 0) == 0:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)
