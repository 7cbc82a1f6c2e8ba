"""A target that calls host code. Name your own sources here, then run it on problems.yaml."""

import numpy as np

ELEMENTS = {"fp32": "float", "fp16": "__half"}


def instances(problem):
    """Yields (name, function) for each way to run the problem, best first. None makes it `unsupported`."""
    if problem.op != "gemm" or problem.trans_a or problem.trans_b or problem.trans_y:
        return
    if problem.dtype in ELEMENTS and problem.batch == 1:
        yield "split_k", run


def run(problem, t, device):
    """The first argument may also be a list of source files, or a shared library."""
    gemm = device.host_function("gemm.cu", f"mylib::gemm<{ELEMENTS[problem.dtype]}>")
    if status := gemm(t.a, t.b, t.y, np.int32(problem.m), np.int32(problem.n), np.int32(problem.k), device.stream):
        raise RuntimeError(f"mylib::gemm returned {status}")
