"""A Triton kernel as a target. Put your own code here, then run it on problems.yaml."""

import os

from miotriage.kit import ceil_div, pytorch

PRELOAD = ("torch",)
TILE = 32


def instances(problem):
    if problem.op == "gemm" and problem.dtype in ("fp16", "fp32"):
        yield "tile32", run


def run(problem, t, device):
    if device.name == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
    from .matmul import matmul

    t = pytorch.tensors(problem, t, device)
    grid = ceil_div(problem.m, TILE), ceil_div(problem.n, TILE), problem.batch
    strides = *t.a.stride(), *t.b.stride(), *t.y.stride()
    pytorch.guarded(device, lambda: matmul[grid](t.a, t.b, t.y, problem.m, problem.n, problem.k, *strides, TILE=TILE))
