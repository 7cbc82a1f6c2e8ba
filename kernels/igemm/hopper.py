"""hopper.cu: its tile shapes with their estimated times, and its launch."""

from collections.abc import Iterator
from functools import cache
from math import inf
from typing import NamedTuple

from miotriage.kit import ceil_div

from . import partitioning
from .indexing import Addressing, count_indices, encode_divisor
from .launches import Context, Launch
from .lowering import VECTOR, Factor, Product, find_min_stride
from .packing import Copies, Copy
from .partitioning import KernelCandidate, Partition, encode_product, estimate_finish_time, list_split_counts

_PANEL = 64
_THREADS = 384
_SHARED_BYTES = 227 << 10
_LEADING_BYTES: dict[object, int] = {32: 34 << 10, 64: 36 << 10}  # before the ring, by word size in bits
_PANEL_BYTES = 2 * _PANEL**2
# Indexed by the number of factors copied in 8-byte vectors. Those copies are buffered in the L1 cache, which gets the
# capacity that shared memory does not use.
_RING_PANELS = 24, 20, 16
_MAX_OVERLAP_DISTANCE = 24  # elements between lines that the L1 cache should serve
_MAX_COLUMNS_IN_HALF_VECTORS = 128
_WAVE_COUNTS = 0.25, 0.5, 1, 2, 3  # candidate wave counts for split-K

# Microseconds, fitted to sweeps on an H100.
_STEP_TIMES = {(128, 256): 0.74, (128, 192): 0.61, (128, 128): 0.51, (128, 64): 0.37, (64, 256): 0.55, (64, 128): 0.4}
_HALF_VECTOR_TIME = 0.002  # added per step, for each row that is copied in 8-byte vectors
_TILE_TIME = 0.5
# For each element of a tile, by how it is written.
_VECTOR_TIME, _ELEMENT_TIME, _PARTIAL_SUM_TIME, _SCATTER_TIME = 4.4e-5, 1.1e-4, 1.4e-4, 5.3e-4


class HopperParameters(NamedTuple):
    pieces: int  # sub-tiles per tile in the last wave
    rounded_vector: int  # the elements in each store of a RoundedPanel; 0 where that cannot write the result


def list_candidates(product: Product, copies: Copies, context: Context) -> Iterator[KernelCandidate]:
    """Unless `context.second_best` is set, yields only improvements, so that a lower bound prunes most shapes."""
    batch, m, n, k = product.sizes
    processors, steps = context.device.multiprocessors, ceil_div(k, _PANEL)
    rounded_vector, element_time = _select_store(product, context)
    results, best_time = batch * m * n, inf
    min_finish_time = estimate_finish_time(results, 2)
    for swapped, height, width in ((False, m, n), (True, n, m)):
        times = _estimate_step_times(copies[swapped].vector, copies[not swapped].vector)
        for (rows, columns), step_time in times.items():
            tiles = batch * ceil_div(height, rows) * ceil_div(width, columns)
            min_time = tiles * steps * step_time / processors + _TILE_TIME
            if min_time >= best_time:
                continue
            # Split-K is faster only while it fills idle multiprocessors.
            may_split = tiles < 2 * processors and min_time + min_finish_time < best_time
            requested = [count * processors / tiles for count in _WAVE_COUNTS] if may_split else ()
            for splits in list_split_counts(requested, steps, context):
                split_steps, (waves, tail_tiles) = ceil_div(steps, splits), divmod(tiles * splits, processors)
                pieces = _count_pieces(rows, columns, processors // tail_tiles) if tail_tiles else 1
                column_time = rows * (_PARTIAL_SUM_TIME if splits > 1 else element_time)
                tile_time = split_steps * step_time + columns * column_time + _TILE_TIME
                time = estimate_finish_time(results, splits) + waves * tile_time
                if tail_tiles:
                    time += split_steps * times[rows, columns // pieces] + columns // pieces * column_time + _TILE_TIME
                if time < best_time:
                    best_time = inf if context.second_best else time
                    parameters = HopperParameters(pieces, 0 if splits > 1 else rounded_vector)
                    yield KernelCandidate(time, Partition(rows, columns, _PANEL, splits, swapped), parameters)


def create_launch(product: Product, copies: Copies, candidate: KernelCandidate, context: Context) -> Launch:
    _, partition, (pieces, rounded_vector) = candidate
    batch, m, n, _ = product.sizes
    processors, tiles = context.device.multiprocessors, batch * partition.count_work_items(m, n)
    tail_tiles = tiles % processors
    work_items = tiles + tail_tiles * (pieces - 1)
    (a, b), (first, second) = partition.order_factors(*copies), partition.order_factors(product.a, product.b)
    panels = _RING_PANELS[(a.vector < VECTOR) + (b.vector < VECTOR)]
    panels -= panels % ((partition.rows + partition.columns) // _PANEL)
    copy_fields = *a, _has_overlapping_lines(product, first, a), *b, _has_overlapping_lines(product, second, b)
    layout = *copy_fields, partition.rows, partition.columns, panels, partition.swapped, rounded_vector
    schedule = work_items, tiles - tail_tiles, partition.columns // pieces, *encode_divisor(pieces)
    arguments, defines = encode_product(product, partition, context, (*layout, *schedule))
    leading_bytes = _LEADING_BYTES[defines["WORD_BITS"]]
    defines |= {"STAGED": context.staged, "LEADING_BYTES": leading_bytes}
    shared_bytes = min(_SHARED_BYTES, leading_bytes + panels * _PANEL_BYTES)
    return Launch("hopper", defines, min(work_items, processors), (_THREADS,), arguments, shared_bytes)


def _has_overlapping_lines(product: Product, factor: Factor, copy: Copy) -> bool:
    """Whether adjacent lines overlap in memory, as when pixels have few channels and share most taps."""
    across = factor.rows if copy.along_depth else product.depth
    return find_min_stride(across, factor.access.compute_strides(), product.extents) <= _MAX_OVERLAP_DISTANCE


@cache
def _estimate_step_times(a_vector: int, b_vector: int) -> dict[tuple[int, int], float]:
    """The step time of each tile shape that supports these vector widths."""
    a_is_half, b_is_half = a_vector < VECTOR, b_vector < VECTOR
    return {
        (rows, columns): time + _HALF_VECTOR_TIME * (a_is_half * rows + b_is_half * columns)
        for (rows, columns), time in _STEP_TIMES.items()
        if not b_is_half or columns <= _MAX_COLUMNS_IN_HALF_VECTORS
    }


@cache
def _count_pieces(rows: int, columns: int, max_pieces: int) -> int:
    return max(count for count in range(1, 5) if count <= max_pieces and (rows, columns / count) in _STEP_TIMES)


def _select_store(product: Product, context: Context) -> tuple[int, float]:
    """Returns `rounded_vector` and the store time per element, without split-K."""
    addressing = Addressing(product.result, product.extents)
    rows, columns = addressing.create_axis(product.a.rows), addressing.create_axis(product.b.rows)
    vector = next((width for width in (VECTOR, VECTOR // 2) if addressing.can_vectorize(product.b.rows, width)), 1)
    evenly_spaced = not (rows.carries or rows.position or rows.offset == 1 < rows.size)
    regular = evenly_spaced or (partitioning.is_interleaved(rows, columns) and _has_phase_rows(product, addressing))
    if context.epilogue or product.result.dtype != context.staged or not regular:
        vector = 0
    return vector, _VECTOR_TIME if vector > 1 else _SCATTER_TIME if columns.offset > 2 else _ELEMENT_TIME


def _has_phase_rows(product: Product, result: Addressing) -> bool:
    """Whether the slowest variable is in bounds and has 2 or 4 rows per value, so every fourth row is evenly spaced."""
    first, *others = product.a.rows
    return first not in result.positions and count_indices(tuple(others), product.extents) in (2, 4)
