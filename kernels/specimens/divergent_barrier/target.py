"""A warp without rows skips a barrier. It is a whole warp and it exits soon after, so no GPU hangs.

Trigger: op == 'gemm' and 0 < m % 16 <= 8
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and 0 < problem.m % gemm.TILE <= gemm.WARP_ROWS


instances = gemm.create_instances(gemm.is_applicable, defect="divergent_barrier")
