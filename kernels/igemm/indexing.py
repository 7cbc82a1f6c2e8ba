"""Tensors indexed by loop variables, and their encoding as the Views of view.cuh."""

import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from miotriage.kit import ceil_div, struct_argument

Extents = dict[str, int]  # how many values each loop variable takes
Variables = tuple[str, ...]  # of one matrix axis, slowest first

# 32-bit words must divide any index exactly, up to a tile past an axis's end.
_MAX_32_BIT_INDEX = 2**31 - 2**13
_NO_CARRY = 1, 0, 0, 0, 0
_PAST_THE_END_BITS = 2
_PAST_THE_END_GUARD = 1 << _PAST_THE_END_BITS - 1


class BoundsOverflowError(Exception):
    """The bounds-checked coordinates do not fit one 64-bit word."""


class Coordinate(NamedTuple):
    """start + the sum of step * variable."""

    start: int
    steps: dict[str, int]


@cache
def make_coordinate(name: str) -> Coordinate:
    return Coordinate(0, {name: 1})


def compute_range(start: int, steps: dict[str, int], extents: Extents) -> tuple[int, int]:
    """The minimum and maximum of a coordinate."""
    lowest = highest = start
    for name, step in steps.items():
        if step < 0:
            lowest += step * (extents[name] - 1)
        else:
            highest += step * (extents[name] - 1)
    return lowest, highest


class Access(NamedTuple):
    """tensor[coordinates]. Outside the tensor's shape, reads give 0 and writes are dropped."""

    tensor: str | None
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    coordinates: tuple[Coordinate, ...]

    def compute_strides(self) -> dict[str, int]:
        """A variable moves along one axis of a tensor, if any."""
        axes = zip(self.strides, self.coordinates, strict=True)
        return {name: stride * step for stride, (_, steps) in axes for name, step in steps.items()}

    def replace_coordinates(self, coordinates: Sequence[Coordinate]) -> "Access":
        return Access(*self[:4], tuple(coordinates))

    def replace_coordinate(self, axis: int, coordinate: Coordinate) -> "Access":
        return self.replace_coordinates((*self.coordinates[:axis], coordinate, *self.coordinates[axis + 1 :]))

    def shift_variables(self, starts: dict[str, int]) -> "Access":
        """Offsets each variable in `starts` by its value."""
        moved = [
            Coordinate(start + sum(step * starts.get(name, 0) for name, step in steps.items()), steps)
            for start, steps in self.coordinates
        ]
        return self.replace_coordinates(moved)

    def split_variables(self, parts: dict[str, dict[str, int]]) -> "Access":
        """Substitutes a linear combination of other variables for each variable in `parts`."""
        coordinates = []
        for start, steps in self.coordinates:
            terms = ((step, parts.get(name, {name: 1})) for name, step in steps.items())
            coordinates.append(Coordinate(start, {new: step * n for step, sums in terms for new, n in sums.items()}))
        return self.replace_coordinates(coordinates)


def get_dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(accumulate(shape[:0:-1], mul, initial=1))[::-1][: len(shape)]


def count_indices(variables: Variables, extents: Extents) -> int:
    size = 1
    for name in variables:
        size *= extents[name]
    return size


@lru_cache(maxsize=1024)
def encode_divisor(value: int) -> tuple[int, int, int]:
    """The words of view.cuh's Divisor."""
    shift = (value - 1).bit_length()
    return value, ceil_div(1 << 31 + shift, value), shift


class Axis(NamedTuple):
    size: int
    offset: int  # the step of the fastest variable
    position: int = 0
    carries: tuple[int, ...] = ()  # per carry: the period as a divisor, an offset and a position


_UNIT_AXIS = Axis(1, 0)


class View(NamedTuple):
    axes: tuple[Axis, Axis, Axis]  # batch, rows, columns
    bounds: tuple[int, ...]  # origin, low, high, guards
    max_offset: int  # no index and no part of an offset has a larger magnitude

    @classmethod
    def create_unchecked(cls, axes: tuple[Axis, Axis, Axis]) -> "View":
        """A view of a dense array, without bounds checks."""
        return cls(axes, (0, *[_PAST_THE_END_GUARD] * 3), prod(axis.size for axis in axes))

    @property
    def is_unchecked(self) -> bool:
        return self.bounds[3] == _PAST_THE_END_GUARD


class Addressing:
    """An access under given extents, reduced to what each variable adds to an offset and a packed position."""

    def __init__(self, access: Access, extents: Extents) -> None:
        self.extents = extents
        self.checked: list[tuple[Coordinate, int]] = []
        # Variables that contribute nothing are omitted.
        offsets: dict[str, int] = {}
        positions: dict[str, int] = {}
        origin = offset_range = 0
        shift = _PAST_THE_END_BITS
        low = high = guards = _PAST_THE_END_GUARD
        for length, stride, coordinate in zip(access.shape, access.strides, access.coordinates, strict=True):
            start, steps = coordinate
            lowest, highest = compute_range(start, steps, extents)
            for name, step in steps.items():
                if extents[name] > 1:
                    offsets[name] = stride * step
            origin += stride * start
            offset_range += stride * (highest - lowest)
            if lowest >= 0 and highest < length:
                continue
            self.checked.append((coordinate, length))
            bits = (max(highest, length - 1) - min(lowest, 0)).bit_length()
            for name, step in steps.items():
                positions[name] = step << shift
            low += (1 << bits) + start << shift
            high += (1 << bits) + length - 1 - start << shift
            guards += 1 << bits + shift
            shift += bits + 1
        if shift > 64:
            raise BoundsOverflowError
        self.offsets, self.positions, self.origin = offsets, positions, origin
        self.bounds, self.max_offset = (origin, low, high, guards), abs(origin) + offset_range

    def create_view(self, batch: Variables, rows: Variables, columns: Variables) -> View:
        axes = self.create_axis(batch), self.create_axis(rows), self.create_axis(columns)
        return View(axes, self.bounds, max(self.max_offset, axes[0].size, axes[1].size, axes[2].size))

    def create_axis(self, variables: Variables) -> Axis:
        extents, offsets, positions = self.extents, self.offsets, self.positions
        size, first, wrapped = 1, (0, 0), (0, 0)  # `wrapped` is what the faster variable would add past its extent
        carries: tuple[int, ...] = ()
        for name in reversed(variables):
            extent = extents[name]
            if extent == 1:
                continue
            step = offset, position = offsets.get(name, 0), positions.get(name, 0)
            if size == 1:
                first = step
            elif step != wrapped:
                carries += (*encode_divisor(size), offset - wrapped[0], position - wrapped[1])
            wrapped = offset * extent, position * extent
            size *= extent
        return Axis(size, *first, carries) if size > 1 else _UNIT_AXIS

    def can_vectorize(self, variables: Variables, width: int) -> bool:
        """Whether each `width` indices along that axis are contiguous, aligned, and inside or outside together."""
        run, members = 1, []
        for name in reversed(variables):
            if self.extents[name] == 1:
                continue
            if self.offsets.get(name) != run:
                return False
            run *= self.extents[name]
            members.append(name)
            if run % width == 0:
                break
        if run % width or self.origin % width:
            return False
        others = [name for name in self.offsets if name not in members]
        if any(self.offsets[name] % width for name in others):
            return False
        for coordinate, length in self.checked:
            if any(name in coordinate.steps for name in members):
                jumps = (length, coordinate.start, *[coordinate.steps.get(name, 0) for name in others])
                if len(members) > 1 or coordinate.steps[members[0]] != 1 or any(jump % width for jump in jumps):
                    return False
        return True


Field = View | tuple[int, ...]  # or raw words


def encode_struct(fields: Sequence[Field], carries: int, *, wide: bool) -> tuple[np.ndarray, dict[str, object]]:
    """A kernel's struct of Words, and the defines that select its layout.

    Each axis is padded to at least `carries` carries.
    """
    words: list[int] = []
    for field in fields:
        if not isinstance(field, View):
            words += field
            continue
        axes, bounds, max_offset = field
        wide = wide or bounds[3] >= 2**32 or max_offset > _MAX_32_BIT_INDEX
        for size, offset, position, axis_carries in axes:
            unused_carries = carries - len(axis_carries) // len(_NO_CARRY)
            if unused_carries < 0:
                return encode_struct(fields, carries - unused_carries, wide=wide)
            words += (size, offset, position) + axis_carries + _NO_CARRY * unused_carries
        words += bounds
    if wide:
        array = np.array([word % 2**64 for word in words], np.uint64)
    else:
        array = np.frombuffer(struct.pack(f"{len(words)}q", *words), np.int64).astype(np.uint32)
    return struct_argument(array.tobytes()), {"WORD_BITS": 8 * array.itemsize, "CARRIES": carries}
