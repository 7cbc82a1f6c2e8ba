"""Partitions a product into work items, and encodes the result as the Product struct of product.cuh."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from miotriage.kit import ceil_div

from . import launches
from .indexing import Addressing, Axis, View, encode_divisor
from .launches import PARTIAL_SUMS, STORE_VECTOR, Arguments, Context, Defines, get_kernel_type
from .lowering import BATCH, Factor, Product

_STORE_ELEMENTS, _STORE_INTERLEAVED, _STORE_VECTORS, _STORE_PARTIAL_SUMS = range(4)
_MAX_BAND_ROWS = 16
# Microseconds for finish.cu: to start, for each result, and for each partial sum, written and read.
_FINISH_TIME, _RESULT_TIME, _PARTIAL_SUM_TIME = 4.2, 2e-6, 1.5e-6


class Partition(NamedTuple):
    rows: int  # of a tile
    columns: int
    terms: int  # in a step
    splits: int
    swapped: bool = False  # the kernel's first factor is the product's second

    def order_factors(self, first: Any, second: Any) -> tuple[Any, Any]:
        return (second, first) if self.swapped else (first, second)

    def count_work_items(self, m: int, n: int) -> int:
        """Per matrix of the batch."""
        rows, columns = self.order_factors(m, n)
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns) * self.splits


class KernelCandidate(NamedTuple):
    time: float  # an estimate, in microseconds
    partition: Partition
    parameters: Any  # specific to the kernel


def list_split_counts(requested: Iterable[float], steps: int, context: Context) -> set[int]:
    """Returns 1 and the `requested` counts, or only `split_k` if set, reduced so that no split is empty."""
    counts = (context.split_k,) if context.split_k > 1 else (1, *[int(count) for count in requested if count >= 2])
    return {ceil_div(steps, ceil_div(steps, count)) for count in counts}


def estimate_finish_time(results: int, splits: int) -> float:
    return _FINISH_TIME + results * (_RESULT_TIME + splits * _PARTIAL_SUM_TIME) if splits > 1 else 0


def encode_product(
    product: Product,
    partition: Partition,
    context: Context,
    extra_words: tuple[int, ...] = (),
    *,
    transposed: bool = False,
) -> tuple[Arguments, Defines]:
    """For a kernel whose struct is a Product followed by `extra_words`. `transposed` swaps the output's axes."""
    sizes = product.sizes
    a, b = partition.order_factors(product.a, product.b)
    views = [Addressing(f.access, product.extents).create_view(BATCH, f.rows, product.depth) for f in (a, b)]
    axes = (BATCH, product.b.rows, product.a.rows) if transposed else (BATCH, product.a.rows, product.b.rows)
    target: str | None
    if partition.splits > 1:
        output = _create_partial_sum_view(sizes, transposed=transposed)
        store, target = _STORE_PARTIAL_SUMS, PARTIAL_SUMS
    else:
        addressing = Addressing(product.result, product.extents)
        output, target = addressing.create_view(*axes), product.result.tensor
        store = _STORE_INTERLEAVED if is_interleaved(*output.axes[1:]) else _STORE_ELEMENTS
        if addressing.can_vectorize(axes[2], STORE_VECTOR):
            store = _STORE_VECTORS

    m, n = partition.order_factors(*sizes[1:3])
    row_tiles, column_tiles = ceil_div(m, partition.rows), ceil_div(n, partition.columns)
    steps = ceil_div(sizes[3], partition.terms)
    band_rows = ceil_div(row_tiles, ceil_div(row_tiles, _MAX_BAND_ROWS))
    last_band, last_row = divmod(row_tiles - 1, band_rows)
    divisors = row_tiles * column_tiles, partition.splits, band_rows * column_tiles, band_rows, last_row + 1
    stride = launches.count_partial_sums(sizes)
    schedule = last_band, steps, ceil_div(steps, partition.splits), stride, store
    output_fields = launches.encode_output_fields(output, product, axes, context)
    fields = [*views, *output_fields, *map(encode_divisor, divisors), schedule, extra_words]
    words, defines = context.encode_fields(fields, partition.splits * stride if partition.splits > 1 else 0)
    # An operand of all ones has no memory and strides of 0, so any readable address is valid.
    first, second = a.access.tensor, b.access.tensor
    arguments = words, first or second, second or first, target, *context.epilogue_tensors
    return arguments, defines | launches.create_output_defines(product, context)


def create_factor_defines(a: Factor, b: Factor) -> Defines:
    defines: Defines = {}
    for prefix, factor in (("A", a), ("B", b)):
        defines[f"{prefix}_STORED"] = get_kernel_type(factor.access.dtype) if factor.access.tensor else "ones"
        defines[f"{prefix}_COMPUTE"] = get_kernel_type(factor.compute) if factor.access.tensor else "ones"
    return defines


def _create_partial_sum_view(sizes: tuple[int, ...], *, transposed: bool) -> View:
    batch, m, n, _ = sizes
    pitch = n + -n % STORE_VECTOR
    matrices, rows, columns = Axis(batch, m * pitch), Axis(m, pitch), Axis(pitch, 1)
    return View.create_unchecked((matrices, columns, rows) if transposed else (matrices, rows, columns))


def is_interleaved(rows: Axis, columns: Axis) -> bool:
    """Whether the rows are two stride phases whose elements alternate in memory."""
    return (rows.offset, columns.offset) == (1, 2)
