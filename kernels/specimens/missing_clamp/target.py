"""The hard sigmoid has no upper limit.

Trigger: op == 'gemm' and activation == 'hard_sigmoid'
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and gemm.get_activation(problem) == "hard_sigmoid"


instances = gemm.create_instances(gemm.is_applicable, defect="missing_clamp")
