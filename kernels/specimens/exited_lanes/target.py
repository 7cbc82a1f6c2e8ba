"""Lanes past the last column exit before a shuffle that names and reads them. Results are correct.

Trigger: op == 'gemm' and n % 16 != 0
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.n % gemm.TILE != 0


instances = gemm.create_instances(gemm.is_applicable, defect="exited_lanes")
