"""Shared memory is read before the threads that fill it are known to have finished.

Trigger: direction == 'bwd_weight' and n * Ho * Wo >= 64 and not transposed
"""

from miotriage import kit

PARTS = 64  # whole warps on every GPU, so that the adding thread is not in lockstep with the others


def is_applicable(problem):
    return (
        problem.op == "conv"
        and problem.direction == "bwd_weight"
        and not problem.transposed
        and kit.plans(problem)[0].terms >= 64
    )


fails = is_applicable


def run(problem, t, device):
    (plan,) = kit.plans(problem)
    kernel = device.kernel("conv.cu", "bwd_weight", defines={**plan.defines, "PARTS": PARTS})
    kernel((plan.elements,), (PARTS + 1,), plan.arguments(t)[:4])


instances = kit.borrow("direct").override_instances("block_sum", run, is_applicable)
