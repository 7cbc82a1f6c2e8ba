"""A 32-bit offset into y, which wraps to a write before its start.

Trigger: direction == 'fwd' and y_size > 2147483648 (2^31)

    miotriage run "convfp16 -n 1 -c 1 -H 1025 -W 1024 -k 2048 -y 1 -x 1 -F 1" --target specimens/offset_32_bit
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "fwd"


def fails(problem):
    return is_applicable(problem) and problem.tensors["y"].size > 2**31


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "fwd")


instances = kit.borrow("direct").override_instances("int_offsets", run, is_applicable)
