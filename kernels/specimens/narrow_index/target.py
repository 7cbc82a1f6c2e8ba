"""A 16-bit offset into y, which wraps to a write before its start.

Trigger: direction == 'fwd' and y_size > 32768
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "fwd"


def fails(problem):
    return is_applicable(problem) and problem.tensors["y"].size > 2**15


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "fwd")


instances = kit.borrow("direct").override_instances("short_offsets", run, is_applicable)
