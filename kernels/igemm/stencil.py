"""stencil.cu: the supported products, the patch of a block, and its launch.

Additional loop variables:    N, O  a block's images and band of rows    m, v  a pixel's images within those
                                   h, w  a pixel of the patch
"""

from math import prod

from miotriage.kit import ceil_div

from . import indexing
from .indexing import Access, Addressing, Coordinate, Extents, Field, compute_range, count_indices, make_coordinate
from .launches import SUM_BYTES, Context, Launch, create_output_defines, encode_output_fields
from .lowering import HEIGHT, PHASES, TAPS, WIDTH, Factor, Product
from .partitioning import create_factor_defines

_THREADS = 128
_IMAGES = 4  # in a pixel
_MAX_PIXELS = 2048
_BLOCKS_PER_MULTIPROCESSOR = 8  # patches shrink to reach this, down to one output per thread
_BLOCK = "N", "O", "g"


def create_launch(product: Product, context: Context) -> Launch | None:
    """Returns None if the product is unsupported or the patch of one row exceeds _MAX_PIXELS."""
    weights, source = (product.a, product.b) if "n" in product.b.rows else (product.b, product.a)
    phases = tuple(name for name in PHASES if name in product.extents)
    if not _is_supported(product, source, phases) or context.split_k > 1:
        return None
    extents = _add_patch_extents(product.extents, source.access, context.device.multiprocessors)
    if extents is None:
        return None

    # The source's two spatial coordinates are split in two: the patch's origin, and the offset within it.
    parts = {"n": {"N": extents["m"] * _IMAGES, "m": _IMAGES, "v": 1}, "o1": {"O": extents["o1"], "o1": 1}}
    *leading, row, column = source.access.coordinates
    top, left = compute_range(*row, extents)[0], compute_range(*column, extents)[0]
    corner = Coordinate(top, {"O": row.steps["o1"] * extents["o1"], "h": 1}), Coordinate(left, {"w": 1})
    patch = source.access.replace_coordinates((*leading, *corner)).split_variables(parts)
    within = (make_coordinate("m"), row._replace(start=row.start - top), column._replace(start=column.start - left))
    shape = extents["m"], extents["h"], extents["w"]
    window = Access(None, context.staged, shape, indexing.get_dense_strides(shape), within)

    outputs = "m", "o1", "o2"
    axes = _BLOCK, (*phases, "v"), outputs
    blocked = product._replace(extents=extents, bias=product.bias and product.bias.split_variables(parts))
    fields: list[Field] = [
        Addressing(patch, extents).create_view(_BLOCK, ("v",), ("m", "h", "w")),
        Addressing(weights.access, extents).create_view(_BLOCK, phases, TAPS),
        Addressing(window, extents).create_view((), outputs, TAPS),
        *encode_output_fields(
            Addressing(product.result.split_variables(parts), extents).create_view(*axes), blocked, axes, context
        ),
        indexing.encode_divisor(count_indices(TAPS, extents)),
    ]
    words, defines = context.encode_fields(fields)
    defines |= {"THREADS": _THREADS, "IMAGES": _IMAGES}
    defines |= create_factor_defines(weights, source) | create_output_defines(product, context)
    arguments = words, weights.access.tensor, source.access.tensor, product.result.tensor, *context.epilogue_tensors
    shared_bytes = prod(shape) * _IMAGES * SUM_BYTES
    return Launch("stencil", defines, count_indices(_BLOCK, extents), (_THREADS,), arguments, shared_bytes)


def _is_supported(product: Product, source: Factor, phases: tuple[str, ...]) -> bool:
    extents = product.extents
    return (
        "n" in source.rows
        and all(extents.get(name, 1) == 1 for name in ("k", "c", "o0", "f0", "r0"))
        and source.access.strides[WIDTH] == 1
        and 1 < count_indices((*phases, *TAPS), extents) <= _THREADS
    )


def _add_patch_extents(extents: Extents, source: Access, multiprocessors: int) -> Extents | None:
    """A patch holds complete images if one fits, and otherwise a band of rows."""

    def measure_axis(axis: int, rows: int) -> int:
        first, last = compute_range(*source.coordinates[axis], extents | {"o1": rows})
        return last - first + 1

    width, rows, stacks = measure_axis(WIDTH, 1), extents["o1"], ceil_div(extents["n"], _IMAGES)
    unused_rows = _MAX_PIXELS // width - measure_axis(HEIGHT, 1)
    if unused_rows < 0:
        return None
    all_rows = extents["g"] * stacks * rows
    rows_per_block = max(all_rows // (multiprocessors * _BLOCKS_PER_MULTIPROCESSOR), ceil_div(_THREADS, extents["o2"]))
    bands = ceil_div(rows, min(rows_per_block, 1 + unused_rows // source.coordinates[HEIGHT].steps["o1"]))
    band = ceil_div(rows, bands)
    height = measure_axis(HEIGHT, band)
    blocks = ceil_div(stacks, max(1, min(rows_per_block // rows, _MAX_PIXELS // (height * width))))
    patch = {"m": ceil_div(stacks, blocks), "v": _IMAGES, "o1": band, "h": height, "w": width}
    return extents | patch | {"N": blocks, "O": bands}
