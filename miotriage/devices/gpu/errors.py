"""Translates the GPU libraries' exceptions into device errors."""

import re

from miotriage.devices.errors import GuardFault, InvalidAccess, KernelCrash, OutOfMemory

# The driver, the runtime, CuPy, PyTorch and Triton share no exception type, but all quote the runtime's message.
_FAULT = re.compile(r"illegal[_ ]?(address|memory access)", re.IGNORECASE)
_NO_MEMORY = re.compile(r"out[_ ]?of[_ ]?memory|ErrorMemoryAllocation|STATUS_ALLOC_FAILED", re.IGNORECASE)
_CRASH = re.compile(
    r"misaligned[_ ]?address|illegal[_ ]?instruction|device-side assert|error_?assert|hardware[_ ]?stack"
    r"|invalid[_ ]?(address[_ ]?space|pc\b|program counter|configuration)|launch[_ ]?(fail|time|out[_ ]?of)"
    r"|too many resources",
    re.IGNORECASE,
)


def translate_gpu_error(error: Exception) -> Exception | None:
    """None unless `error` reports a fault, a crash or an allocation failure."""
    text = f"{type(error).__name__} {error}"
    summary = str(error).strip().partition("\n")[0]
    if _FAULT.search(text):
        return GuardFault(InvalidAccess())
    if _CRASH.search(text):
        return KernelCrash(summary)
    return OutOfMemory(summary) if _NO_MEMORY.search(text) else None
