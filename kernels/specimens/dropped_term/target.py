"""The last term of each sum is lost, because terms are taken two at a time.

Trigger: a GEMM whose k is odd, or a forward convolution whose c / g * y * x is odd and whose last tap is in bounds.
"""

from miotriage import kit


def is_applicable(problem):
    return problem.op == "gemm" or (problem.direction == "fwd" and not problem.transposed)


def fails(problem):
    if not is_applicable(problem) or kit.plans(problem)[0].terms % 2 == 0:
        return False
    if problem.op == "gemm":
        return True
    axes = zip(problem.input, problem.output, problem.stride, problem.span, problem.pad, strict=True)
    return all(
        any(0 <= at * stride + span - 1 - pad < size for at in range(outputs))
        for size, outputs, stride, span, pad in axes
    )


def run(problem, t, device):
    kit.launch_unfused(problem, t, device, "conv.cu", "fwd")


instances = kit.borrow("direct").override_instances("pairs", run, is_applicable)
