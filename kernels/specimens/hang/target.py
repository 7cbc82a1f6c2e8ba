"""A search for a pixel's first filter tap that never ends where there is none.

Trigger: bwd_data whose stride and dilation along the width share a factor, on any column that no tap can reach.
It loops forever on the CPU device only. On a GPU it times out after about 3 seconds and leaves the column unwritten.
"""

from math import gcd

from miotriage import kit


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "bwd_data" and not problem.transposed


def fails(problem):
    if not is_applicable(problem):
        return False
    shared_factor = gcd(problem.stride[-1], problem.dilation[-1])
    return any((column + problem.pad[-1]) % shared_factor for column in range(min(problem.input[-1], 2)))


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "bwd_data")


instances = kit.borrow("direct").override_instances("first_tap", run, is_applicable)
