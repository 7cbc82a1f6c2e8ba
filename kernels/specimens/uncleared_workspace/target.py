"""A workspace whose last few sums are not cleared, because it is cleared four at a time.

Trigger: direction == 'bwd_weight' and w_size % 4 != 0
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "bwd_weight"


def fails(problem):
    return is_applicable(problem) and problem.tensors["w"].size % 4 != 0


def run(problem, t, device):
    (plan,) = kit.plans(problem)
    arguments = (*plan.arguments(t)[:4], device.scratch(plan.elements * 4))
    for step in ("clear", "accumulate", "convert"):
        kit.launch(device.kernel("conv.cu", step, defines=plan.defines), plan.elements, arguments)


instances = kit.borrow("direct").override_instances("workspace", run, is_applicable)
