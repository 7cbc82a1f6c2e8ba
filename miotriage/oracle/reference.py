"""Computes and caches the reference sums: 32-bit fixed-point numbers, laid out like the output, a slice at a time."""

import math
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from miotriage.devices.base import Array, Device, struct_argument
from miotriage.devices.source import Source
from miotriage.oracle.structs import KERNELS, KEY_MASK, PRODUCT, PRODUCT_GEOMETRY, ceil_div
from miotriage.oracle.values import Values, round_down_pow2
from miotriage.problems import Operand, Reduction
from miotriage.problems.summation import count_terms

SLICE_ELEMENTS = 1 << 28
_MIN_POOL_BYTES = 1 << 24
_SUM_BYTES = 4
# Longer sums are split among blocks, whose parts are added exactly. That keeps the reference's own error, tensor cores'
# truncation included, under a tenth of the bound.
_MAX_TERMS_PER_PART = 1 << 14
_MAX_BIASED_TERMS_PER_PART = 1 << 10  # products of -128 stay exact in fp32
_MIN_TERMS_PER_PART = 1 << 9
_MAX_BLOCKS = 1 << 20
_MIN_RANGE_SIGMAS = 32  # one product reaches 12.3 sigma, and longer sums less


def compute_sum_step(reduction: Reduction, first: Values, second: Values) -> float:
    """The resolution of the sums, in unit values. Fixed point makes them independent of the order of their parts."""
    if first.is_biased:
        return 1.0  # integers
    sigma = max(math.sqrt(count_terms(reduction)) * first.rms * second.rms, 1.0)
    return round_down_pow2(_MIN_RANGE_SIGMAS * sigma) * 2.0**-30


class Tiling(NamedTuple):
    source: Source
    rows: int
    columns: int
    run: int
    threads: int

    @classmethod
    def create_for_shape(cls, rows: int, columns: int, run: int, threads: int, sum_type: str) -> "Tiling":
        """Runs of several terms are for tensor cores."""
        defines = {"TILE_ROWS": rows, "TILE_COLUMNS": columns, "RUN": run, "THREADS": threads, "SUM": sum_type}
        source = Source(KERNELS / "reference.cu", tuple((name, str(value)) for name, value in defines.items()))
        return cls(source, rows, columns, run, threads)


def select_tilings(device: Device) -> tuple[Tiling, Tiling]:
    """For unit values of up to 11 significant bits, whose products are exact in fp32, and for wider ones."""
    if device.name == "cpu":
        return (Tiling.create_for_shape(64, 64, 1, 1, "double"),) * 2
    wide = Tiling.create_for_shape(64, 64, 1, 256, "double")
    if device.name == "cuda" and int("".join(filter(str.isdigit, device.arch))) >= 80:
        return Tiling.create_for_shape(256, 128, 8, 256, "float"), wide
    return Tiling.create_for_shape(64, 64, 1, 256, "float"), wide


class Sweep(NamedTuple):
    """One spatial axis: the result's index for row r, and b's for term t, are `first + index * step`.

    a's index is `origin + r * per_row + t * per_term`.
    """

    first_row: int
    row_step: int
    rows: int
    first_term: int
    term_step: int
    terms: int
    origin: int
    per_row: int
    per_term: int


class Product(NamedTuple):
    """One launch of the reference kernel, for any data set."""

    a_origin: int  # added to the generator's
    b_origin: int
    geometry: bytes
    work_items: int
    stored_sums: int  # 0 if it adds to them


class ReferenceCache:
    """A pool of slices. When full it is reset, which is safe because launches run in order."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._narrow, self._wide = select_tilings(device)
        self._pool: Array = None
        self._capacity = self._used = 0
        self._starts: dict[object, int] = {}
        self._products: dict[object, list[Product]] = {}

    @staticmethod
    def compute_pool_bytes(elements: int) -> int:
        """Powers of two, so that a list of problems rarely reallocates."""
        nbytes = _SUM_BYTES * min(elements, 2 * SLICE_ELEMENTS)
        return max(1 << (nbytes - 1).bit_length(), _MIN_POOL_BYTES)

    def reset_pool(self, elements: int) -> None:
        self._starts.clear()
        self._products.clear()
        self._used = 0
        if (needed := self.compute_pool_bytes(elements)) > self._capacity:
            self._pool, self._capacity = None, 0  # frees the old pool before allocating
            self._pool, self._capacity = self._device.allocate_memory(needed), needed

    def compute_sums(self, reduction: Reduction, first: Values, second: Values, offsets: range) -> int:
        """The address of the sums at `offsets` of the result. It is valid until the next call."""
        key = reduction, first.generator, second.generator, offsets
        if (start := self._starts.get(key)) is None:
            nbytes = _SUM_BYTES * len(offsets)
            if self._used + nbytes > self._capacity:
                self.reset_pool(len(offsets))
            self._launch_reference(reduction, first, second, offsets, self._device.get_address(self._pool) + self._used)
            self._starts[key] = start = self._used
            self._used += nbytes + -nbytes % 256
        return self._device.get_address(self._pool) + start

    def copy_to_host(self, address: int, count: int) -> np.ndarray:
        return self._device.copy_to_host(self._device.create_view(address, np.dtype(np.int32), (count,), (1,)))

    def _launch_reference(
        self, reduction: Reduction, first: Values, second: Values, offsets: range, address: int
    ) -> None:
        tiling = self._narrow if max(first.precision, second.precision) <= 11 else self._wide
        kernel = self._device.get_kernel(tiling.source, "reference")
        steps_per_unit = 1 / compute_sum_step(reduction, first, second)
        max_terms = _MAX_BIASED_TERMS_PER_PART if first.is_biased else _MAX_TERMS_PER_PART
        # The image is the windowed factor.
        a, b = (
            (second.generator, first.generator)
            if reduction.direction == "bwd_weight"
            else (first.generator, second.generator)
        )
        key = reduction, offsets, tiling is self._wide, max_terms  # a tensor's key step is the same in every data set
        if (products := self._products.get(key)) is None:
            box = _compute_bounding_box(reduction.result, offsets)
            products = self._products[key] = [
                self._pack_product(reduction, a.step, b.step, offsets, box, sweeps, tiling, max_terms)
                for sweeps in product(*[_iterate_sweeps(reduction, axis, box[3 + axis]) for axis in range(3)])
            ]
        is_slice = offsets.start or len(offsets) == SLICE_ELEMENTS  # whose products also cover other sums
        if is_slice or sum([each.stored_sums for each in products]) < len(offsets):
            self._device.fill_bytes(address, 0, _SUM_BYTES * len(offsets))
        for a_origin, b_origin, geometry, work_items, _ in products:
            generators = (a.origin + a_origin) & KEY_MASK, *a[1:], (b.origin + b_origin) & KEY_MASK, *b[1:]
            arguments = struct_argument(PRODUCT.pack(*generators, geometry, steps_per_unit))
            kernel((min(work_items, _MAX_BLOCKS),), (tiling.threads,), (arguments, np.uint64(address)))

    def _pack_product(
        self,
        reduction: Reduction,
        a_key_step: int,
        b_key_step: int,
        offsets: range,
        box: list[range],
        sweeps: tuple[Sweep, ...],
        tiling: Tiling,
        max_terms: int,
    ) -> Product:
        (a, b), result = reduction.factors, reduction.result
        # Which of the axes 0 (outer) and 2 (channel) rows and columns run along; terms take the factors' other one.
        axes_by_direction = {"fwd": (0, 2, 0), "bwd_data": (0, 2, 2), "bwd_weight": (2, 0, 2)}
        row_axis, column_axis, b_column_axis = axes_by_direction[reduction.direction]
        if reduction.direction == "bwd_weight":
            a, b = b, a
        a_steps = [stride * a_key_step for stride in a.strides]
        b_steps = [stride * b_key_step for stride in b.strides]
        outer, groups, columns = box[row_axis], box[1], box[column_axis]

        rows = [(len(outer), 0, a_steps[row_axis], result.strides[row_axis])]
        terms = [(a.shape[2 - row_axis], 0, a_steps[2 - row_axis], b_steps[2 - b_column_axis])]
        a_origin = outer.start * a_steps[row_axis] + groups.start * a_steps[1]
        b_origin = columns.start * b_steps[b_column_axis] + groups.start * b_steps[1]
        result_origin = sum(box[axis].start * result.strides[axis] for axis in range(3)) - offsets.start
        for sweep, a_step, b_step, stride in zip(sweeps, a_steps[3:], b_steps[3:], result.strides[3:], strict=True):
            rows.append((sweep.rows, sweep.per_row, sweep.per_row * a_step, sweep.row_step * stride))
            terms.append((sweep.terms, sweep.per_term, sweep.per_term * a_step, sweep.term_step * b_step))
            a_origin += sweep.origin * a_step
            b_origin += sweep.first_term * b_step
            result_origin += sweep.first_row * stride

        row_count = prod(axis[0] for axis in rows)
        run_count = ceil_div(terms[0][0], tiling.run) * prod(sweep.terms for sweep in sweeps)
        row_tiles, column_tiles = ceil_div(row_count, tiling.rows), ceil_div(len(columns), tiling.columns)
        tiles = row_tiles * column_tiles * len(groups)
        runs_per_part = self._compute_runs_per_part(tiles, run_count, tiling, max_terms)
        parts = ceil_div(run_count, runs_per_part)
        geometry = PRODUCT_GEOMETRY.pack(
            *[
                field
                for length, step, key, other in rows + terms
                for field in (length, step % 2**32, key & KEY_MASK, other & KEY_MASK)
            ],
            *[sweep.origin % 2**32 for sweep in sweeps],
            *(*a.shape[3:], a_steps[1] & KEY_MASK, b_steps[1] & KEY_MASK, b_steps[b_column_axis] & KEY_MASK),
            *(result_origin, result.strides[1], result.strides[column_axis], len(offsets)),
            *(row_count, len(columns), run_count, row_tiles, column_tiles, parts, runs_per_part, tiles * parts),
        )
        stored_sums = row_count * len(columns) * len(groups) if parts == 1 else 0
        return Product(a_origin, b_origin, geometry, tiles * parts, stored_sums)

    def _compute_runs_per_part(self, tiles: int, run_count: int, tiling: Tiling, max_terms: int) -> int:
        to_fill_device = ceil_div(run_count, ceil_div(4 * self._device.multiprocessors, tiles))
        longest = ceil_div(run_count, ceil_div(run_count * tiling.run, max_terms))
        runs = min(max(to_fill_device, _MIN_TERMS_PER_PART // tiling.run), longest)
        return runs + -runs % 8


def _compute_bounding_box(result: Operand, offsets: range) -> list[range]:
    """Index ranges, per axis, that hold every element at `offsets`."""
    box = [range(length) for length in result.shape]
    first, last = offsets[0], offsets[-1]
    for stride, axis in sorted(((result.strides[axis], axis) for axis in range(6) if len(box[axis]) > 1), reverse=True):
        low, high = (min(offset // stride, result.shape[axis] - 1) for offset in (first, last))
        box[axis] = range(low, high + 1)
        if low < high:
            break
        first, last = first - low * stride, last - low * stride
    return box


def _iterate_sweeps(reduction: Reduction, axis: int, rows: range) -> Iterator[Sweep]:
    stride, dilation, pad = reduction.stride[axis], reduction.dilation[axis], reduction.pad[axis]
    taps, outputs = reduction.weights.shape[3 + axis], reduction.response.shape[3 + axis]
    if reduction.direction == "fwd":
        yield Sweep(rows.start, 1, len(rows), 0, 1, taps, rows.start * stride - pad, stride, dilation)
    elif reduction.direction == "bwd_weight":
        yield Sweep(rows.start, 1, len(rows), 0, 1, outputs, rows.start * dilation - pad, dilation, stride)
    else:
        # Image position i takes tap f from response (i + pad - f * dilation) / stride, where that is an integer.
        # Positions a stride apart share their taps, so each residue class has its own sweep. Classes without a tap stay
        # zero.
        common = math.gcd(stride, dilation)
        period = stride // common
        for tap in range(min(taps, period)):
            first = rows.start + (tap * dilation - pad - rows.start) % stride
            if first < rows.stop:
                count, origin = ceil_div(rows.stop - first, stride), (first + pad - tap * dilation) // stride
                terms = ceil_div(taps - tap, period)
                yield Sweep(first, stride, count, tap, period, terms, origin, 1, -dilation // common)
