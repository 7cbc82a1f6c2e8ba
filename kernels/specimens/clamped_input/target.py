"""Inputs are clamped to [-64, 64].

Trigger: op == 'gemm' and dtype != 'int8'
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.dtype != "int8"


instances = gemm.create_instances(gemm.is_applicable, defect="clamped_input")
