"""Elements of the input gradient that no filter tap reaches are never written; they should be zero.

Trigger: an undilated bwd_data whose filter is smaller than its stride (y < u or x < v), on an image that is
large enough to have such an element.
"""

from miotriage import kit


def is_applicable(problem):
    return (
        problem.op == "conv"
        and problem.direction == "bwd_data"
        and not problem.transposed
        and max(problem.dilation) == 1
    )


def fails(problem):
    if not is_applicable(problem):
        return False
    axes = zip(problem.input, problem.pad, problem.stride, problem.filter, strict=True)
    return any((at + pad) % stride >= taps for size, pad, stride, taps in axes for at in range(min(size, stride)))


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "bwd_data")


instances = kit.borrow("direct").override_instances("phases", run, is_applicable)
