"""Common launch types, and the auxiliary kernels' launches. Field order mirrors the structs in the .cu files."""

import struct
from math import prod
from typing import Any, NamedTuple

import numpy as np

from miotriage.kit import ACTIVATIONS, DTYPES, Epilogue, ceil_div

from . import indexing
from .indexing import Access, Addressing, Coordinate, Field, Variables, View, encode_divisor, get_dense_strides
from .lowering import BATCH, VECTOR, Product, sort_by_stride
from .packing import PackJob

PARTIAL_SUMS = "partial_sums"  # the name of the split-K scratch buffer
SUM_BYTES = 4
STORE_VECTOR = 4

_THREADS = 256
_PACK_TILE_VECTORS = 2 * _THREADS
_PACK_MAX_ACROSS = 8
_NO_BIAS, _ANY_BIAS, _BIAS_BY_COLUMN = range(3)
_FINISH_ROWS = 4  # of one thread
_FINISH_SPLITS_PER_ITERATION = 4
_FINISH_MAX_LANES = 8
_FINISH_MAX_THREADS = 1024  # per multiprocessor, all lanes included

Arguments = tuple[Any, ...]  # a NumPy value, then the names of tensors and scratch, or None for null
Defines = dict[str, object]


class Launch(NamedTuple):
    kernel: str  # and the stem of its file
    defines: Defines
    blocks: int
    block: tuple[int, ...]
    arguments: Arguments
    shared_bytes: int = 0


class DeviceProperties(NamedTuple):
    matrix_multiplier: str | None  # the multiplier for 16-bit floats, if the device has matrix units
    default_multiplier: str
    multiprocessors: int
    min_carries: int = 2  # enough for GEMMs and 2-D convolutions, which then share compilations
    shared_bytes: int = 99 << 10  # per block of tiled.cu; available on every NVIDIA GPU from sm_80 on


class Context(NamedTuple):
    """The settings common to every launch of one reduction."""

    device: DeviceProperties
    multiplier: str
    staged: str  # the type in shared memory
    epilogue: Epilogue | None
    wide: bool
    split_k: int
    second_best: bool  # selects the second best kernel or tile shape

    def encode_fields(self, fields: list[Field], max_index: int = 0) -> tuple[np.ndarray, Defines]:
        """`max_index` is the largest index that the kernel computes, if `fields` do not imply it."""
        return indexing.encode_struct(fields, self.device.min_carries, wide=self.wide or max_index >= 2**31)

    @property
    def epilogue_tensors(self) -> Arguments:
        if self.epilogue is None:
            return None, None
        return "bias" if self.epilogue.bias else None, "residual" if self.epilogue.residual else None


def create_finish_launch(product: Product, splits: int, context: Context) -> Launch:
    """If `splits` is 0, the kernel writes the epilogue of an empty sum."""
    sizes = batch, m, n, _ = product.sizes
    axes = BATCH, product.a.rows, sort_by_stride(product.b.rows, product.result.compute_strides())
    parts = Addressing(create_partial_sum_access(product), product.extents).create_view(*axes)
    result = Addressing(product.result, product.extents).create_view(*axes)
    stride = count_partial_sums(sizes)
    output = encode_output_fields(result, product, axes, context)
    row_groups = ceil_div(m, _FINISH_ROWS)
    fields: list[Field] = [parts, *output, encode_divisor(n), encode_divisor(row_groups), (splits, stride)]
    words, defines = context.encode_fields(fields, max(splits, 1) * stride)
    defines |= {"THREADS": _THREADS, "ROWS": _FINISH_ROWS, **create_output_defines(product, context)}
    threads, lanes = batch * row_groups * n, 1
    max_lanes = min(_FINISH_MAX_LANES, _FINISH_MAX_THREADS * context.device.multiprocessors // threads)
    while 2 * lanes <= max_lanes and lanes * _FINISH_SPLITS_PER_ITERATION < splits:
        lanes *= 2
    block = _THREADS // lanes, lanes
    arguments = words, PARTIAL_SUMS if splits else None, product.result.tensor, *context.epilogue_tensors
    return Launch("finish", defines, ceil_div(threads, block[0]), block, arguments)


def create_clear_launch(result: Access) -> Launch:
    """Only convolutions have unwritten elements, and their tensors are dense."""
    nbytes = prod(result.shape) * DTYPES[result.dtype].itemsize
    return Launch("clear", {}, ceil_div(nbytes, 16 * _THREADS), (_THREADS,), (np.uint64(nbytes), result.tensor))


def create_pack_launch(jobs: list[PackJob], context: Context) -> Launch:
    """A single job is encoded twice, and the grid ends after the first."""
    first, second = jobs[0], jobs[-1]
    tilings = [_encode_pack_tiling(job) for job in jobs]
    fields: list[Field] = [first.view, tilings[0], second.view, tilings[-1]]
    words, defines = context.encode_fields(fields, max(first.elements, second.elements))
    defines |= {"THREADS": _THREADS, "STAGED": context.staged}
    defines |= {"FIRST_STORED": first.source.access.dtype, "FIRST_COMPUTE": first.source.compute}
    defines |= {"SECOND_STORED": second.source.access.dtype, "SECOND_COMPUTE": second.source.compute}
    arguments = words, first.source.access.tensor, first.target, second.source.access.tensor, second.target
    return Launch("pack", defines, sum([tiling[-1] for tiling in tilings]), (_THREADS,), arguments)


def _encode_pack_tiling(job: PackJob) -> tuple[int, ...]:
    """The words of a Job after its View. The last is its block count."""
    batch, rows, columns = job.view.axes
    tile_width = min(_PACK_MAX_ACROSS, 1 << (columns.size // VECTOR - 1).bit_length())
    tile_height = _PACK_TILE_VECTORS // tile_width
    column_tiles, row_tiles = ceil_div(columns.size, tile_width * VECTOR), ceil_div(rows.size, tile_height)
    shape = tile_width.bit_length() - 1, tile_height.bit_length() - 1
    blocks = batch.size * column_tiles * row_tiles
    return *encode_divisor(column_tiles), *encode_divisor(row_tiles), *shape, job.along_rows, blocks


def count_partial_sums(sizes: tuple[int, ...]) -> int:
    batch, m, n, _ = sizes
    return batch * m * (n + -n % STORE_VECTOR)


def create_partial_sum_access(product: Product) -> Access:
    """The partial sums of one split: dense matrices with rows padded to a multiple of STORE_VECTOR."""
    batch, m, n, _ = product.sizes
    shape = batch, m, n + -n % STORE_VECTOR
    coordinates = tuple(
        Coordinate(0, dict(zip(axis, get_dense_strides([product.extents[name] for name in axis]), strict=True)))
        for axis in (BATCH, product.a.rows, product.b.rows)
    )
    return Access(PARTIAL_SUMS, "fp32", shape, get_dense_strides(shape), coordinates)


def encode_output_fields(view: View, product: Product, axes: tuple[Variables, ...], context: Context) -> list[Field]:
    """output.cuh's struct. `axes` are those of the view."""
    if not (epilogue := context.epilogue):
        return [view]
    bias = Addressing(product.bias, product.extents).create_view(*axes) if product.bias else view
    rows = bias.axes[1]
    # Such a bias is read once for all rows, without a preceding bounds check on the output.
    by_column = rows.offset == 0 and not rows.carries and bias.is_unchecked
    kind = _NO_BIAS if product.bias is None else _BIAS_BY_COLUMN if by_column else _ANY_BIAS
    parts = kind, int(epilogue.residual), list(ACTIVATIONS).index(epilogue.activation)
    scales = epilogue.alpha, epilogue.beta, epilogue.activation_alpha or 0, epilogue.activation_beta or 0
    return [view, bias, parts, struct.unpack("4I", np.array(scales, np.float32).tobytes())]


def create_output_defines(product: Product, context: Context) -> Defines:
    return {"RESULT": get_kernel_type(product.result.dtype), "HAS_EPILOGUE": int(context.epilogue is not None)}


def get_kernel_type(dtype: str) -> str:
    """tf32 is multiplied at full precision, so it shares fp32's compilations."""
    return "fp32" if dtype == "tf32" else dtype
