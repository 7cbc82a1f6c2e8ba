"""PyTorch's global flags. They are restored after each call, since another target may share the process."""

import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


@contextmanager
def override_settings(problem, *, benchmark=False, deterministic=False):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul  # ROCm builds use the same names
    requested = {
        (cudnn, "benchmark"): benchmark,
        (cudnn, "deterministic"): deterministic,
        # These let a split GEMM round its partial sums, which no problem specifies.
        (matmul, "allow_fp16_reduced_precision_reduction"): False,
        (matmul, "allow_bf16_reduced_precision_reduction"): False,
    }
    before = {flag: getattr(*flag) for flag in requested}
    tf32_before, tf32 = _get_tf32_settings(problem.dtype == "tf32")
    _set_flags(requested | tf32)
    try:
        yield
    finally:
        _set_flags(before | tf32_before)


def _get_tf32_settings(allow_tf32):
    """The current and the requested values, in the order in which to set them.

    PyTorch 2.9 added `fp32_precision`. The getter of `allow_tf32` raises if the two disagree, so both are set.
    """
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    flags = (cudnn, "allow_tf32"), (matmul, "allow_tf32")
    requested = dict.fromkeys(flags, allow_tf32)
    if not hasattr(cudnn, "conv"):
        return {flag: getattr(*flag) for flag in flags}, requested
    precisions = {(owner, "fp32_precision"): owner.fp32_precision for owner in (cudnn.conv, cudnn.rnn, matmul)}
    current = {flags[0]: cudnn.conv.fp32_precision == "tf32", flags[1]: matmul.fp32_precision == "tf32"}
    return current | precisions, requested | dict.fromkeys(precisions, "tf32" if allow_tf32 else "ieee")


def _set_flags(values):
    for flag, value in values.items():
        setattr(*flag, value)


def run_on_benchmark_thread(torch_device, function):
    """Each thread has its own cache of cuDNN plans, whose key omits `benchmark`.

    On one thread, the instance that ran first would choose the kernel for the other.
    """
    _get_executor(torch_device).submit(function).result()


@functools.cache
def _get_executor(torch_device):
    def select_device():
        import cupy

        cupy.cuda.Device(torch_device.index).use()
        torch.cuda.set_device(torch_device)
        torch.cuda.synchronize()  # makes the context current here

    return ThreadPoolExecutor(1, initializer=select_device)
