"""The names of the kernels that a call launches, for a failure's detail.

A fault destroys the context, so on NVIDIA GPUs each name is reported at launch. Elsewhere a call that failed and left
the device usable is repeated under PyTorch's profiler.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from miotriage.devices.cuda.cupti import LaunchSubscriber, get_subscriber
from miotriage.devices.target_device import TargetDevice
from miotriage.devices.tracing.binary.tracer import BinaryTracer

_MAX_NAMES, _MAX_NAME_LENGTH = 24, 200


def record_kernel_names(device: TargetDevice, torch_device: Any, work: Callable[[], None]) -> None:
    subscriber = _get_launch_subscriber(device._device) if device.name == "cuda" else ""
    if isinstance(subscriber, str):
        work()
        device.note(kernels=lambda: _profile_kernel_names(torch_device, work))
        return
    symbols: list[str] = []

    def record_symbol(symbol: str) -> None:
        if symbol not in symbols:
            symbols.append(symbol)
            device.note(kernels=_truncate_names(map(torch._C._demangle, symbols)))

    subscriber.trace_launches(work, record_symbol)


def _get_launch_subscriber(device: Any) -> BinaryTracer | LaunchSubscriber | str:
    from miotriage.devices.cuda.prebuilt import get_binary_tracer

    tracer = get_binary_tracer(device)
    return get_subscriber() if isinstance(tracer, str) else tracer


def _profile_kernel_names(torch_device: Any, work: Callable[[], None]) -> list[str]:
    """A GPU's kernels, or on the CPU PyTorch's operators, outermost first."""
    on_gpu = torch_device.type != "cpu"
    with torch.autograd.profiler.profile(use_device="cuda" if on_gpu else None, use_kineto=on_gpu) as profile:
        work()
    events = profile.function_events
    if on_gpu:
        return _truncate_names(event.name for event in events if event.device_type != torch.autograd.DeviceType.CPU)
    return _truncate_names(event.name for event in events if "conv" in event.name or event.name.endswith(("mm", "mm_")))


def _truncate_names(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name[:_MAX_NAME_LENGTH] for name in names))[-_MAX_NAMES:]
