"""A target for miotriage. Put your own code here, then run it on problems.yaml."""

import numpy as np

FEATURES = {"strided"}
ELEMENTS = {"fp32": "float", "fp16": "__half"}
TILE = 16


def instances(problem):
    """Yields (name, function) for each way to run the problem, best first. None makes it `unsupported`."""
    if problem.op == "gemm" and problem.dtype in ELEMENTS and problem.batch < 1 << 16 and problem.n < TILE << 15:
        yield "tiled", run


def pack_strides(tensor):
    """gemm.cu's Strides, by value."""
    return np.array([([stride // tensor.dtype.itemsize for stride in tensor.strides],)], [("strides", np.int64, 3)])


def run(problem, t, device):
    """t.a is (batch, m, k), t.b is (batch, k, n) and t.y is (batch, m, n). Their strides hold any transposition."""
    kernel = device.kernel("gemm.cu", "gemm", defines={"ELEMENT": ELEMENTS[problem.dtype], "TILE": TILE})
    grid = (problem.m + TILE - 1) // TILE, (problem.n + TILE - 1) // TILE, problem.batch
    sizes = map(np.int32, (problem.m, problem.n, problem.k))
    kernel(grid, (TILE, TILE), (t.a, t.b, t.y, *sizes, *map(pack_strides, (t.a, t.b, t.y))))
