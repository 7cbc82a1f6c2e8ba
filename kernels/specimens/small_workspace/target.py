"""A workspace that is one slice too small: the host rounds down where the kernel rounds up.

Trigger: direction == 'bwd_weight' and n % 2 != 0 and n > 1
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "bwd_weight"


def fails(problem):
    return is_applicable(problem) and problem.n % 2 != 0 and problem.n > 1


def run(problem, t, device):
    (plan,) = kit.plans(problem)
    slices = max(problem.n // 2, 1)
    workspace = device.scratch(slices * plan.elements * 4)
    kernel = device.kernel("conv.cu", "bwd_weight", defines=plan.defines)
    kit.launch(kernel, plan.elements, (*plan.arguments(t)[:4], workspace))


instances = kit.borrow("direct").override_instances("sliced", run, is_applicable)
