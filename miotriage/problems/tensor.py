"""A tensor's memory layout."""

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import NamedTuple

from miotriage.problems.dtypes import DTYPES


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]  # in logical order
    strides: tuple[int, ...]  # in elements
    axes: tuple[str, ...]  # the name of an index along each axis, for messages
    written: bool

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def extent(self) -> int:
        """Elements from the first to the last, gaps included."""
        return 1 + sum(map(mul, self.shape, self.strides)) - sum(self.strides)

    @property
    def nbytes(self) -> int:
        return self.extent * DTYPES[self.dtype].itemsize


def compute_packed_strides(shape: Sequence[int], axis_order: Sequence[int]) -> tuple[int, ...]:
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(axis_order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)
