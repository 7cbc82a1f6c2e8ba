"""A table that is indexed by exponent ends at 32, so only large inputs read past it.

Trigger: op == 'gemm' and dtype != 'int8'
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.dtype != "int8"


instances = gemm.create_instances(gemm.is_applicable, table_bytes=127 + 5)  # BUG: there are 256 exponents
