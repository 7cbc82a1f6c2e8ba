"""The convolutions and GEMMs that PyTorch dispatches to: MIOpen and hipBLAS, cuDNN and cuBLAS, or oneDNN."""

import os
from functools import partial

from miotriage.kit import pytorch

from . import conv, gemm
from .settings import override_settings, run_on_benchmark_thread

PRELOAD = ("torch",)
FEATURES = {"mixed_layouts", "strided", "uneven_pad", "epilogue", "bias_gradient"}
ALIGNMENT = 1  # a view such as x[1:] is aligned only to its element
# PyTorch selects cuDNN's engine by alignment up to this. With less, the tested kernels might differ from a model's.
PREFERRED_ALIGNMENT = 32

DTYPES = ("fp32", "tf32", "fp16", "bf16")
GPU_INSTANCES = {"default": {}, "benchmark": {"benchmark": True}, "deterministic": {"deterministic": True}}
SEARCH_SECONDS = 600  # MIOpen compiles each candidate

# Without it, PyTorch copies channels-last tensors for MIOpen, and an NHWC problem would pass on an NCHW kernel.
os.environ.setdefault("PYTORCH_MIOPEN_SUGGEST_NHWC", "1")


def instances(problem, device):
    if problem.dtype not in DTYPES:
        return
    if problem.op == "gemm":
        yield "default", run
    elif device.name == "cpu":
        yield ("as_fp32", partial(run, widen=True)) if conv.uses_16_bit_cpu_accumulator(problem) else ("default", run)
    else:
        for name, flags in GPU_INSTANCES.items():
            has_search = name == "benchmark" or device.name == "hip"  # MIOpen searches in every mode
            yield name, SearchingInstance(**flags) if has_search else partial(run, **flags)


def run(problem, t, device, *, widen=False, **flags):
    t = pytorch.tensors(problem, t, device)
    call = partial(gemm.run_gemm, problem, t) if problem.op == "gemm" else conv.Convolution(problem, t, device, widen)
    with override_settings(problem, **flags):
        pytorch.guarded(device, call)


class SearchingInstance:
    """An instance whose library first benchmarks candidate kernels, separately from the verified launches.

    The candidates share one workspace, and each writes elements that the selected kernel might leave unwritten.
    """

    def __init__(self, **flags):
        self.flags = flags
        self.searched = set()  # whether the tensors were aligned, which is part of the key of a search

    def __call__(self, problem, t, device):
        function = partial(self.run, problem, t, device)
        if self.flags.get("benchmark"):
            run_on_benchmark_thread(pytorch.place(device), function)
        else:
            function()

    def run(self, problem, t, device):
        views = pytorch.tensors(problem, t, device)
        if (is_aligned := views.x.data_ptr() % PREFERRED_ALIGNMENT == 0) not in self.searched:
            device.note(kernels=["a candidate in the library's search"])
            with override_settings(problem, **self.flags), device.preparing(SEARCH_SECONDS):
                conv.Convolution(problem, views, device).run_search()
            self.searched.add(is_aligned)
        run(problem, t, device, **self.flags)
