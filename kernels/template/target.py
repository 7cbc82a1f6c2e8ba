"""A target for miotriage. Put your own kernels here, then: miotriage run smoke --target THIS_DIRECTORY"""

import numpy as np

ELEMENTS = {"fp32": "float", "fp16": "__half"}
BLOCK = 128


def instances(problem):
    """Yields (name, function) for each way to run the problem, best first. None makes it `unsupported`."""
    if problem.op != "conv" or problem.transposed:
        return
    if problem.dtype in ELEMENTS and problem.layout in ("NCHW", "NHWC"):
        yield "naive", run


def run(problem, t, device):
    """t.x, t.w and t.y name the forward problem's tensors, in every direction."""
    kernel = device.kernel("conv.cu", problem.direction, defines={"ELEMENT": ELEMENTS[problem.dtype]})
    sizes = (problem.n, problem.c, problem.k, problem.groups, *problem.input, *problem.filter, *problem.output)
    steps = (*problem.stride, *problem.dilation, *problem.pad, problem.layout == "NHWC")
    shape = np.array([((*sizes, *steps),)], [("fields", np.int32, 17)])  # conv.cu's Shape, by value
    written = {"fwd": t.y, "bwd_data": t.x, "bwd_weight": t.w}[problem.direction]
    kernel(((written.size + BLOCK - 1) // BLOCK,), (BLOCK,), (t.x, t.w, t.y, shape))
