"""The sizes of a problem that overflow 32-bit counts and offsets."""

from typing import NamedTuple

from miotriage.problems.dtypes import DTYPES
from miotriage.problems.kinds import Problem

POWERS = (31, 32)  # the first values that a signed and an unsigned 32-bit integer cannot hold


class IndexOverflow(NamedTuple):
    tensor: str  # or "im2col"
    unit: str  # "elements" or "bytes"
    power: int  # the higher of POWERS that it reaches
    size: int


def compute_extents(problem: Problem) -> dict[str, tuple[int, int]]:
    """The element count, gaps included, and the item size of each tensor and implicit buffer."""
    buffers = {name: (tensor.extent, tensor.dtype) for name, tensor in problem.tensors.items()}
    return {
        name: (size, DTYPES[dtype].itemsize) for name, (size, dtype) in (buffers | problem.implicit_buffers).items()
    }


def list_index_overflows(problem: Problem) -> list[IndexOverflow]:
    overflows = []
    for name, (elements, itemsize) in compute_extents(problem).items():
        for unit, size in (("elements", elements), ("bytes", elements * itemsize)):
            if size >> POWERS[0]:
                overflows.append(IndexOverflow(name, unit, min(size.bit_length() - 1, POWERS[-1]), size))
    return overflows
