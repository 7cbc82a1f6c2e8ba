"""A read before the start of x, in the left padding, whose value is multiplied by zero.

Trigger: direction == 'fwd' and q > 0 and not transposed
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "fwd" and not problem.transposed


def fails(problem):
    return is_applicable(problem) and problem.pad[-1] > 0


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "fwd")


instances = kit.borrow("direct").override_instances("branchless", run, is_applicable)
