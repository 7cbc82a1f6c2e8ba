"""A write of two bytes past the end of y, whose 16-bit elements are stored in pairs.

Trigger: direction == 'fwd' and dtype in ('fp16', 'bf16') and y_size % 2 != 0
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "fwd" and problem.dtype in ("fp16", "bf16")


def fails(problem):
    return is_applicable(problem) and problem.tensors["y"].size % 2 != 0


def run(problem, t, device):
    (plan,) = kit.plans(problem)
    kernel = device.kernel("conv.cu", "fwd", defines=plan.defines)
    kit.launch(kernel, kit.ceil_div(plan.elements, 2), plan.arguments(t)[:4])


instances = kit.borrow("direct").override_instances("pairs", run, is_applicable)
