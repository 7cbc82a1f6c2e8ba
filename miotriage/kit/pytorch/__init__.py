"""For targets written with PyTorch: the problem's tensors as PyTorch views, and guarded allocations.

def run(problem, t, device):
    t = pytorch.tensors(problem, t, device)
    pytorch.guarded(device, lambda: t.y.copy_(torch.nn.functional.conv2d(t.x, t.w)))
"""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from miotriage.locations import format_install_command

try:
    import torch
except ImportError as error:
    raise ImportError(f"this target needs PyTorch: run `{format_install_command('torch')}` ({error})") from None

from miotriage.devices.target_device import TargetDevice
from miotriage.kit.pytorch import host_heap, launches
from miotriage.kit.pytorch.allocator import get_gpu_allocator
from miotriage.problems import DTYPES, Problem

__all__ = ["guarded", "offer", "place", "scratch_like", "tensors", "torch"]


def place(device: TargetDevice) -> Any:
    """The `torch.device`. Call it before PyTorch first uses the GPU, since its allocator cannot be changed later."""
    if device.name == "cpu":
        return torch.device("cpu")
    if not getattr(torch.version, device.name):
        raise ImportError(
            f"PyTorch {torch.__version__} is not built for the {device.name} device: "
            "install a build for this GPU from https://pytorch.org/get-started/locally, or use --device cpu"
        )
    return torch.device("cuda", get_gpu_allocator().index)


def tensors(problem: Problem, t: Any, device: TargetDevice) -> SimpleNamespace:
    """Views of the same memory."""
    views = {}
    for name, tensor in problem.tensors.items():
        dtype = getattr(torch, DTYPES[tensor.dtype].numpy_name)
        views[name] = _create_view(device, getattr(t, name), tensor.nbytes, dtype, tensor.shape, tensor.strides)
    return SimpleNamespace(**views)


def scratch_like(device: TargetDevice, shape: Sequence[int], dtype: Any, memory_format: Any) -> Any:
    """A packed tensor in `device.scratch`."""
    meta = torch.empty(shape, dtype=dtype, device="meta", memory_format=memory_format)
    return _create_view(device, device.scratch(meta.nbytes), meta.nbytes, dtype, shape, meta.stride())


def guarded(device: TargetDevice, work: Callable[[], object]) -> None:
    """Calls `work` with PyTorch's allocations poisoned and, on a GPU, guarded. Records the kernels that it launches.

    No tensor allocated in it may outlive it. After a failure it may be called once more, under the profiler.
    """
    torch_device = place(device)
    if device.timing:
        work()
        return
    device.note(pytorch=str(torch.__version__))
    call_with_allocator = (
        host_heap.call_poisoned if device.name == "cpu" else functools.partial(get_gpu_allocator().call_guarded, device)
    )
    launches.record_kernel_names(device, torch_device, lambda: call_with_allocator(work))


def offer(device: TargetDevice, tensor: Any) -> None:
    """Inside `guarded` on a GPU, makes a packed output the next allocation of its size.

    An operation without `out=` then writes directly into it, so that faults and unwritten elements are the output's.
    An output with less than 16-byte alignment is not offered, since no allocator returns such memory.
    """
    if device.name != "cpu" and not device.timing and tensor.data_ptr() % 16 == 0:
        get_gpu_allocator().register_output(tensor.data_ptr(), tensor.nbytes)


def _create_view(
    device: TargetDevice, array: Any, nbytes: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]
) -> Any:
    # DLPack and the array interfaces each lack some type or device.
    torch_device = place(device)
    address = array.ctypes.data if device.name == "cpu" else array.data.ptr
    storage = torch._C._construct_storage_from_data_pointer(address, torch_device, nbytes)
    return torch.empty(0, dtype=dtype, device=torch_device).set_(storage, 0, shape, strides)
