"""thin.cu: the supported products, the thread layout, and its launch."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from miotriage.kit import Reduction, ceil_div

from . import partitioning
from .indexing import Addressing
from .launches import SUM_BYTES, Context, Launch
from .lowering import BATCH, Product
from .partitioning import KernelCandidate, Partition, encode_product, estimate_finish_time, list_split_counts

_THREAD_BITS = 8
_THREADS = 1 << _THREAD_BITS
_WARP_BITS = 5
_MAX_GROUP_CHANNELS = 4
_INSTRUCTION_TIME = 0.0015  # microseconds, for all threads of a block
_WAIT_TIME = 0.5  # in each step, shared by the resident blocks
_RESIDENT = 4


class Shape(NamedTuple):
    """One thread's part of a step."""

    rows: int
    columns: int
    terms: int


_SHAPES = Shape(1, 9, 3), Shape(1, 2, 8), Shape(3, 3, 4), Shape(4, 4, 2), Shape(5, 5, 2)  # odd sizes match filters


class ThreadLayout(NamedTuple):
    """The number of thread index bits for matrices, columns and terms."""

    shape: Shape
    matrices: int
    columns: int
    terms: int
    terms_first: bool
    matrices_first: bool


def is_supported(reduction: Reduction) -> bool:
    """Whether the product is a single row, or a grouped one with few channels per group."""
    k, groups, c, *taps = reduction.weights.shape
    pixels = reduction.response.shape[0] * prod(reduction.response.shape[3:])
    sides = {"fwd": (k, pixels), "bwd_data": (c,), "bwd_weight": (k, c * prod(taps))}[reduction.direction]
    return min(sides) == 1 or (groups > 1 and max(k, c) <= _MAX_GROUP_CHANNELS)


def list_candidates(product: Product, context: Context) -> Iterator[KernelCandidate]:
    """Each candidate's `parameters` is a ThreadLayout."""
    batch, m, n, k = product.sizes
    processors, swapped = context.device.multiprocessors, n < m
    m, n, longer = (n, m, product.a) if swapped else (m, n, product.b)
    axes = Addressing(longer.access, product.extents).create_view(BATCH, longer.rows, product.depth).axes
    batch_stride, column_stride, term_stride = (abs(axis.offset) if axis.size > 1 else float("inf") for axis in axes)
    matrix_bits = min(_WARP_BITS, (batch - 1).bit_length()) if batch_stride < min(column_stride, term_stride) else 0
    terms_first = term_stride < column_stride or n < 2 << _WARP_BITS <= k

    for shape in _SHAPES:
        if shape.rows != (m if m in (1, 3, 5) else 4):
            continue
        for term_bits in range(min(_THREAD_BITS - matrix_bits, ((k - 1) // shape.terms).bit_length()) + 1):
            # Threads without a column process further matrices, as long as a warp stays within one.
            remaining_bits = _THREAD_BITS - matrix_bits - term_bits
            column_bits = remaining_bits
            if not matrix_bits and term_bits > _WARP_BITS:
                column_bits = min(remaining_bits, ((n - 1) // shape.columns).bit_length())
            all_matrix_bits = matrix_bits + remaining_bits - column_bits
            layout = ThreadLayout(shape, all_matrix_bits, column_bits, term_bits, terms_first, matrix_bits > 0)
            columns, terms = shape.columns << layout.columns, shape.terms << term_bits
            blocks = ceil_div(batch, 1 << layout.matrices) * ceil_div(m, shape.rows) * ceil_div(n, columns)
            steps = ceil_div(k, terms)
            for splits in list_split_counts([count * processors / blocks for count in (2, 4, 8, 16)], steps, context):
                split_steps, waves = ceil_div(steps, splits), ceil_div(blocks * splits, processors)
                time = waves * _estimate_instructions(layout, split_steps) * _INSTRUCTION_TIME
                finish_time = estimate_finish_time(batch * m * n, splits)
                time += ceil_div(waves, _RESIDENT) * split_steps * _WAIT_TIME + finish_time
                yield KernelCandidate(time, Partition(shape.rows, columns, terms, splits, swapped), layout)


def create_launch(product: Product, candidate: KernelCandidate, context: Context) -> Launch:
    _, partition, (shape, matrices, columns, terms, terms_first, matrices_first) = candidate
    batch, m, n, _ = product.sizes
    first = matrices if matrices_first else 0
    shifts = (first + terms, first) if terms_first else (first, first + columns)
    lanes = 0 if matrices_first else columns + terms, matrices, shifts[0], columns, shifts[1], terms
    arguments, defines = encode_product(product, partition, context, lanes, transposed=partition.swapped)
    defines |= {"ROWS": shape.rows, "COLUMNS": shape.columns, "TERMS": shape.terms, "THREADS": _THREADS}
    defines |= partitioning.create_factor_defines(*partition.order_factors(product.a, product.b))
    shared_bytes = shape.rows * shape.columns * _THREADS * SUM_BYTES if terms else 0
    blocks = ceil_div(batch, 1 << matrices) * partition.count_work_items(m, n)
    return Launch("thin", defines, blocks, (_THREADS,), arguments, shared_bytes)


def _estimate_instructions(layout: ThreadLayout, steps: int) -> int:
    """Per thread. A load is weighted more if the warp's loads are not coalesced."""
    rows, columns, terms = layout.shape
    neighbours = layout.matrices if layout.matrices_first else layout.terms if layout.terms_first else layout.columns
    read = 7 * (1 + max(0, _WARP_BITS - 1 - neighbours))
    in_steps = steps * terms * (24 + read * (rows + columns) + rows * columns)
    return in_steps + 60 + 30 * (rows + columns) + 10 * rows * columns + 20 * layout.terms
