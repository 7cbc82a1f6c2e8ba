"""An output that is added to without having been cleared. It works on fresh memory that happens to hold zeros.

Trigger: direction == 'bwd_weight' and n > 1
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "bwd_weight"


def fails(problem):
    return is_applicable(problem) and problem.n > 1


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "bwd_weight")


instances = kit.borrow("direct").override_instances("by_image", run, is_applicable)
