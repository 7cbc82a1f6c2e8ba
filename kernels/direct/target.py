"""The simplest kernel that covers every problem: a thread for each element of the result."""

import numpy as np

from miotriage import kit

FEATURES = kit.FEATURES

BLOCK = 128
MAX_BLOCKS = 1 << 22  # HIP counts a grid's threads in 32 bits; the kernels have grid-stride loops
THREADS_PER_MULTIPROCESSOR = 2048
MIN_TERMS_PER_PART = 1024
MAX_PARTS = 4096  # one thread adds them up
SUM_BYTES = 4


def instances(problem):
    yield "direct", run


def run(problem, t, device):
    for plan in kit.plans(problem):
        launch_plan(plan, t, device)


def launch_plan(plan, t, device):
    blocks = min(kit.ceil_div(plan.elements, BLOCK), MAX_BLOCKS)
    parts = choose_parts(plan, device)
    partials = device.scratch(parts * plan.elements * SUM_BYTES) if parts > 1 else kit.NULL
    arguments = plan.arguments(t)
    device.kernel("direct.cu", "sum_parts", defines=plan.defines)((blocks, parts), (BLOCK,), (*arguments, partials))
    if parts > 1:
        add_parts = device.kernel("direct.cu", "add_parts", defines=plan.defines)
        add_parts((blocks,), (BLOCK,), (plan.struct, partials, np.int32(parts), *arguments[3:]))


def choose_parts(plan, device):
    """Few long sums, as in most weight gradients, would leave the device idle unless they are split."""
    if plan.split_k > 1:
        return min(plan.split_k, MAX_PARTS)
    to_fill_device = kit.ceil_div(device.multiprocessors * THREADS_PER_MULTIPROCESSOR, plan.elements)
    return max(1, min(to_fill_device, plan.terms // MIN_TERMS_PER_PART, MAX_PARTS))
