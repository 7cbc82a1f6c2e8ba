"""No barrier lies between the stores to a tile and the loads from it.

Trigger: op == 'gemm'
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem)


instances = gemm.create_instances(gemm.is_applicable, defect="read_after_write")
