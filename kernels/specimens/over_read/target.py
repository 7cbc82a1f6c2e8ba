"""A read past the end of w whose value is discarded, so that every result is correct.

Trigger: direction == 'fwd' and k % 8 != 0
"""

from miotriage import kit

TILE = 8


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "fwd"


def fails(problem):
    return is_applicable(problem) and problem.k % TILE != 0


def run(problem, t, device):
    (plan,) = kit.plans(problem)
    kernel = device.kernel("conv.cu", "fwd", defines={**plan.defines, "TILE": TILE})
    threads = plan.elements // problem.k * kit.ceil_div(problem.k, TILE)
    kit.launch(kernel, threads, plan.arguments(t)[:4])


instances = kit.borrow("direct").override_instances("tile8", run, is_applicable)
