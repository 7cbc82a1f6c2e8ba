"""A NaN in an input is read as 0.

Trigger: op == 'gemm' and dtype != 'int8' and not epilogue
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.dtype != "int8" and not problem.epilogue


instances = gemm.create_instances(fails, defect="dropped_nan")
