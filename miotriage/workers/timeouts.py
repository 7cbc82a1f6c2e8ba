"""Default timeouts. The rates are far below any correct kernel's, since a false `hang` costs more than waiting."""

from miotriage.problems import Problem

PREPARING_SECONDS = 1800.0  # compiling, importing a target
OPENING_SECONDS = 120.0  # opening a device
HOST_SECONDS = 30.0  # the target's own Python, which may compile kernels itself, as Triton does
_KERNEL_SECONDS = {"cpu": 1.0, "gpu": 10.0}
_FLOPS = {"cpu": 5e6, "gpu": 5e9}
_BYTES_PER_SECOND = {"cpu": 2e6, "gpu": 2e8}
SECONDS_PER_CPU_THREAD = 5e-5  # tiles that are mostly padding cost by their threads, not by the problem's work


def compute_kernel_timeout(problem: Problem, device: str) -> float:
    kind = "cpu" if device == "cpu" else "gpu"
    return _KERNEL_SECONDS[kind] + problem.flops / _FLOPS[kind] + problem.nbytes / _BYTES_PER_SECOND[kind]
