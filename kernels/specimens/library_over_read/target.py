"""A read past the end of w in library code. Only the guard page sees it, unless CUDA traces prebuilt kernels.

Trigger: direction == 'bwd_data' and 0 < w_bytes % 64 <= 48. A read that is shorter still ends within the 16 bytes
that w is aligned to, short of the guard page. On a GPU each such problem is a real page fault. The tracer of
prebuilt kernels finds the shorter reads too, and causes no fault.
"""

import importlib

from miotriage import kit

CHUNK_BYTES = 64
ALIGNMENT = 16

direct = kit.borrow("direct")


def is_applicable(problem):
    return problem.op == "conv" and problem.direction == "bwd_data"


def fails(problem):
    return is_applicable(problem) and 0 < problem.tensors["w"].nbytes % CHUNK_BYTES <= CHUNK_BYTES - ALIGNMENT


def run(problem, t, device):
    xp = importlib.import_module("numpy" if device.name == "cpu" else "cupy")
    staged = device.scratch(kit.ceil_div(t.w.nbytes, CHUNK_BYTES) * CHUNK_BYTES)
    elements = staged.size // t.w.itemsize
    in_whole_chunks = xp.lib.stride_tricks.as_strided(t.w, (elements,), (t.w.itemsize,))  # BUG: longer than w
    xp.positive(in_whole_chunks.view(xp.uint8), out=staged)  # a kernel: a plain copy would be refused by the driver
    direct.run(problem, t, device)


instances = direct.override_instances("staged", run, is_applicable)
