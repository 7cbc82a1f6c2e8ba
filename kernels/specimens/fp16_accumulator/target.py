"""A path for long sums that keeps them in fp16. Integer data passes; real data shows the lost precision.

Trigger: an unpadded fp16 forward convolution with c / g * y * x >= 4096 and y_size >= 32.
A few sums may be within the bound by chance; 32 are not.
"""

from miotriage import kit


def is_applicable(problem):
    return (
        problem.op == "conv"
        and (problem.direction, problem.dtype, problem.transposed) == ("fwd", "fp16", False)
        and kit.plans(problem)[0].terms >= 4096
        and problem.tensors["y"].size >= 32
        and not any(problem.pad)
    )


fails = is_applicable


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "fwd")


instances = kit.borrow("direct").override_instances("long_sums", run, is_applicable)
