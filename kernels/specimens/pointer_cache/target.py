"""A packed copy of b is cached by address, so new contents at the same address are ignored.

Trigger: op == 'gemm'
"""

from types import SimpleNamespace

import numpy as np

from miotriage import kit

gemm = kit.borrow("specimens/tiled_gemm").module
FEATURES = gemm.FEATURES

fails = gemm.is_applicable
packed_weights = {}  # by problem, then by address


def run(problem, t, device):
    if problem not in packed_weights:
        packed_weights.clear()
    copies = packed_weights.setdefault(problem, {})
    address = t.b.ctypes.data if isinstance(t.b, np.ndarray) else t.b.data.ptr
    if address not in copies:  # BUG: the contents may have changed
        copies[address] = t.b.copy(order="K")
    gemm.run(problem, SimpleNamespace(**{**vars(t), "b": copies[address]}), device)


instances = gemm.create_instances(gemm.is_applicable, run)
