"""The host sizes dynamic shared memory without the padding of its rows.

Trigger: op == 'gemm' and m >= 16 and n >= 2
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.m >= gemm.TILE and problem.n >= 2


instances = gemm.create_instances(
    gemm.is_applicable, shared_bytes=gemm.TILE * gemm.TILE * 4
)  # BUG: a row has TILE + 1 sums
