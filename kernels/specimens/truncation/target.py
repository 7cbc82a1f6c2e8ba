"""fp16 results are truncated instead of rounded. They are within the tolerance, so only `compare` fails.

Trigger: op == 'gemm' and dtype == 'fp16' and not epilogue
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES


def loses_accuracy(problem):
    return gemm.is_applicable(problem) and problem.dtype == "fp16" and not problem.epilogue


instances = gemm.create_instances(loses_accuracy, defect="truncation")
