import numpy as np


def instances(problem):
    if problem.op == "gemm" and problem.dtype == "fp32":
        yield "naive", run


def run(problem, t, device):
    sizes = map(np.int32, (problem.m, problem.n, problem.k))
    device.kernel("gemm.cu", "gemm")((t.y.size // 64 + 1,), (64,), (t.a, t.b, t.y, *sizes))
