"""No barrier lies between the loads from a tile and the stores of the next one.

Trigger: op == 'gemm' and k > 16
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.k > gemm.TILE


instances = gemm.create_instances(gemm.is_applicable, defect="write_after_read")
