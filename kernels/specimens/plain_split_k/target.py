"""Split-K blocks add to y without atomics.

Trigger: op == 'gemm' and dtype == 'fp32' and k > 128 and not epilogue
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and gemm.is_split(problem)


instances = gemm.create_instances(gemm.is_applicable, defect="plain_split_k")
