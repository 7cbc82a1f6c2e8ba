"""bf16 inputs are converted to fp16, whose range is smaller.

Trigger: op == 'gemm' and dtype == 'bf16'
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.dtype == "bf16"


instances = gemm.create_instances(fails, defect="bf16_through_fp16")
