"""A vector load checks the row length but not the pointer, although the target declares any alignment.

Trigger: op == 'gemm' and k % 4 == 0 and not trans_a
"""

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
ALIGNMENT = gemm.ALIGNMENT
FEATURES = gemm.FEATURES


def fails(problem):
    return gemm.is_applicable(problem) and problem.k % gemm.STRIP == 0 and problem.tensors["a"].strides[2] == 1


instances = gemm.create_instances(gemm.is_applicable, defect="misaligned_vector")
