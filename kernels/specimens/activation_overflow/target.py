"""tanh and sigmoid divide two exponentials, which overflow for a large argument.

Trigger: op == 'gemm' and activation in ('tanh', 'sigmoid')
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and gemm.get_activation(problem) in ("tanh", "sigmoid")


instances = gemm.create_instances(gemm.is_applicable, defect="activation_overflow")
