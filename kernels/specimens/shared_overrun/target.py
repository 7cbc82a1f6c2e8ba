"""A write one element past a `__shared__` array, into its neighbour. That is overwritten later, so results are correct.

Trigger: op == 'gemm' and m >= 16
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.m >= gemm.TILE


instances = gemm.create_instances(gemm.is_applicable, defect="shared_overrun")
