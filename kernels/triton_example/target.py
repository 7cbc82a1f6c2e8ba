"""A Triton GEMM as a target, with an injected out-of-bounds read: see docs/pytorch.md.

    miotriage bisect kernels/triton_example/problems.yaml --target triton_example --max-faults 8

On CUDA the read is traced; on HIP it is a real page fault. On the CPU device the kernel runs in Triton's interpreter.
"""

import os

from miotriage.kit import ceil_div, pytorch

PRELOAD = ("torch",)
TILE = 32


def instances(problem):
    if problem.op == "gemm" and problem.dtype == "fp16":
        yield "tile32", run


def run(problem, t, device):
    if device.name == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
    from .matmul import matmul

    t = pytorch.tensors(problem, t, device)
    grid = ceil_div(problem.m, TILE), ceil_div(problem.n, TILE), problem.batch
    strides = *t.a.stride(), *t.b.stride(), *t.y.stride()
    pytorch.guarded(device, lambda: matmul[grid](t.a, t.b, t.y, problem.m, problem.n, problem.k, *strides, TILE=TILE))
