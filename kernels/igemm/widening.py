"""Products with few rows, rewritten to have more, so that fewer elements are read for the same result."""

from math import prod

from miotriage.kit import Reduction, ceil_div

from .indexing import Coordinate, count_indices, make_coordinate
from .launches import Context
from .lowering import HEIGHT, WIDTH, Product, sort_by_stride

_MIN_TILE_ROWS = 64  # of hopper.cu; the large tile has twice the rows
_MAX_GROWTH = 2  # of the reduction length by crossing taps
_MIN_PAIRED_WIDTH = 6  # outputs in a row
# Outputs per multiprocessor, for pairs that fit the small tile and for pairs that need the large tile.
_MIN_SMALL_TILE_OUTPUTS, _MIN_LARGE_TILE_OUTPUTS = 256, 1024


def widen_product(product: Product, reduction: Reduction, context: Context) -> Product:
    """Returns `product` unchanged if widening is not expected to be faster."""
    on_hopper = context.multiplier == "wgmma"
    if reduction.direction == "bwd_weight":
        crosses = context.multiplier == "thin" or (on_hopper and _should_cross_taps(product))
        return _transpose_row_taps(product) if crosses else product
    pairs = on_hopper and _should_pair_outputs(reduction, context.device.multiprocessors)
    return _group_output_pairs(product) if pairs else product


def _should_cross_taps(product: Product) -> bool:
    extents = product.extents
    k, unfolded = extents["k"], extents["j"] == 1
    return k <= _MIN_TILE_ROWS and unfolded and k * extents["f1"] <= count_indices(("f0", "f2", "c"), extents)


def _should_pair_outputs(reduction: Reduction, multiprocessors: int) -> bool:
    """Adjacent outputs must share most taps. Large tiles are faster only with vector stores along channels."""
    n, groups, channels, *size = reduction.result.shape
    fits_small_tile = 2 * channels <= _MIN_TILE_ROWS
    return (
        (fits_small_tile or (channels <= _MIN_TILE_ROWS and reduction.result.strides[2] == 1))
        and (reduction.direction == "fwd" or set(reduction.stride) == {1})
        and reduction.dilation[-1] == 1
        and reduction.weights.shape[WIDTH] >= 3 * reduction.stride[-1]
        and size[-1] >= _MIN_PAIRED_WIDTH
        and n * groups * prod(size)
        >= multiprocessors * (_MIN_SMALL_TILE_OUTPUTS if fits_small_tile else _MIN_LARGE_TILE_OUTPUTS)
    )


def _transpose_row_taps(product: Product) -> Product:
    """A weight gradient summed over the image's rows, not the response's, if the stride between rows is 1.

    response[o + pad - f * dilation] * image[o]: each factor has the taps of one axis, which makes the result squarer.
    """
    response, image = (product.a, product.b) if "k" in product.a.rows else (product.b, product.a)
    start, steps = image.access.coordinates[HEIGHT]
    extents, height = product.extents, image.access.shape[HEIGHT]
    # The sum grows from the response's rows to the image's, which are many more if the filter is nearly as large as the
    # image.
    if steps["o1"] != 1 or min(extents["f1"], extents["f2"]) == 1 or height > _MAX_GROWTH * extents["o1"]:
        return product
    response_row = Coordinate(-start, {"o1": 1, "f1": -steps["f1"]})
    response = response._replace(access=response.access.replace_coordinate(HEIGHT, response_row), rows=("f1", "k"))
    image_rows = tuple(name for name in image.rows if name != "f1")
    image = image._replace(access=image.access.replace_coordinate(HEIGHT, make_coordinate("o1")), rows=image_rows)
    return product._replace(extents=extents | {"o1": height}, a=response, b=image)


def _group_output_pairs(product: Product) -> Product:
    """Two neighbouring outputs of a row as the phases r2 of one position, each with its own shifted copy of the filter.

    The weights get twice the rows, and the taps that both outputs touch are read once. It needs a dilation of 1, and
    a product without other phases.
    """
    source, weights = (product.a, product.b) if "n" in product.a.rows else (product.b, product.a)
    (start, steps), (_, taps) = source.access.coordinates[WIDTH], weights.access.coordinates[WIDTH]
    stride, backwards = steps["o2"], int(steps["f2"] < 0)
    in_source = Coordinate(start + backwards, steps | {"o2": 2 * stride})
    in_weights = Coordinate(-backwards, taps | {"r2": 1 if backwards else -stride})
    width = ceil_div(weights.access.shape[WIDTH] + stride, taps["f2"])
    extents = product.extents | {"o2": ceil_div(product.extents["o2"], 2), "r2": 2, "f2": width}

    parts = {"o2": {"o2": 2, "r2": 1}}
    result, bias = product.result.split_variables(parts), product.bias and product.bias.split_variables(parts)
    rows = sort_by_stride(("c" if backwards else "k", "r2"), result.compute_strides())
    a = source._replace(access=source.access.replace_coordinate(WIDTH, in_source))
    b = weights._replace(access=weights.access.replace_coordinate(WIDTH, in_weights), rows=rows)
    return Product(extents, *((a, b) if source is product.a else (b, a)), product.depth, result, bias)
