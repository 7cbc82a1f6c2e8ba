"""Padding a partial strip writes one element past a local array.

Trigger: op == 'gemm' and (m % 16 != 0 or k % 16 != 0)
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and (problem.m % gemm.TILE != 0 or problem.k % gemm.TILE != 0)


instances = gemm.create_instances(gemm.is_applicable, defect="local_overrun")
