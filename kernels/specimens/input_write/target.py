"""A write to w, an input: the idle threads of the last block store their unused results there.

Trigger: direction == 'bwd_data' and x_size % 32 != 0
"""

from miotriage import kit

BLOCK = 32


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "bwd_data"


def fails(problem):
    return is_applicable(problem) and problem.tensors["x"].size % BLOCK != 0


def run(problem, t, device):
    (plan,) = kit.plans(problem)
    kernel = device.kernel("conv.cu", "bwd_data", defines=plan.defines)
    kit.launch(kernel, plan.elements, plan.arguments(t)[:4], BLOCK)


instances = kit.borrow("direct").override_instances("branchless", run, is_applicable)
