"""A reduction as a batched matrix product over loop variables.

g  group            n  image              k, c  channels of the response and of the image
o0 o1 o2  position  f0 f1 f2  tap         r0 r1 r2  stride phase, or which of a pair        j  tap within a fold
"""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from math import gcd, inf
from typing import NamedTuple

from miotriage.kit import Operand, Reduction, Triple, ceil_div

from .indexing import Access, Coordinate, Extents, Variables, count_indices, make_coordinate

POSITIONS, TAPS, PHASES = ("o0", "o1", "o2"), ("f0", "f1", "f2"), ("r0", "r1", "r2")
BATCH = ("g",)
HEIGHT, WIDTH = 4, 5  # axes of an operand
VECTOR = 8  # 16-bit elements in the widest copy

# Phases with unequal tap counts can be merged into one launch by multiplying some zeros. These are the flops up to
# which that is faster than separate launches, and the channels up to which it fills tiles better.
_TENSOR_CORE_MERGE_LIMITS, _DEFAULT_MERGE_LIMITS = (16e9, 64), (2e9, 32)


class Factor(NamedTuple):
    access: Access
    rows: Variables  # the result's variables that it depends on
    channels: Variables  # what a packed copy makes contiguous
    compute: str  # the type that it is rounded to


class Product(NamedTuple):
    """result[BATCH, a.rows, b.rows] = sum over depth of a * b. The result is most nearly contiguous along b.rows."""

    extents: Extents
    a: Factor
    b: Factor
    depth: Variables
    result: Access
    bias: Access | None

    @property
    def sizes(self) -> tuple[int, ...]:
        """Batch, m, n and k."""
        extents, a, b, depth = self[:4]
        return extents["g"], *[count_indices(axis, extents) for axis in (a.rows, b.rows, depth)]


def lower_reduction(reduction: Reduction, compute: tuple[str, ...], *, channels_last: bool) -> Product:
    """With `channels_last` the channels run fastest, as vector copies need; otherwise variables follow memory."""
    if reduction.direction == "bwd_data":
        extents, image, weights, response = _map_by_phase(reduction)
    else:
        extents, image, weights, response = _map_by_position(reduction, fold=channels_last)
    pixels, patch = ("n", *POSITIONS), (*TAPS, "j", "c")

    def create_factor(
        operand: Operand, coordinates: tuple[Coordinate, ...], rows: Variables, channels: Variables, index: int
    ) -> Factor:
        return Factor(Access(*operand, coordinates), rows, channels, compute[index])

    depth: Variables
    if reduction.direction == "fwd":
        a = create_factor(reduction.image, image, pixels, ("j", "c"), 0)
        b = create_factor(reduction.weights, weights, ("k",), ("j", "c"), 1)
        depth, written = patch, response
    elif reduction.direction == "bwd_data":
        a = create_factor(reduction.response, response, pixels, ("k",), 0)
        b = create_factor(reduction.weights, weights, (*PHASES, "c"), ("k",), 1)
        depth, written = (*TAPS, "k"), image
    else:
        a = create_factor(reduction.response, response, ("k",), ("k",), 0)
        b = create_factor(reduction.image, image, patch, ("j", "c"), 1)
        depth, written = pixels, weights

    result = Access(*reduction.result, written)
    strides = result.compute_strides()
    if not channels_last:
        depth = sort_by_stride(depth, (a if reduction.direction == "bwd_weight" else b).access.compute_strides())
    if not (channels_last and reduction.direction == "bwd_weight"):
        a, b = (factor._replace(rows=sort_by_stride(factor.rows, strides)) for factor in (a, b))
    if find_min_stride(a.rows, strides, extents) < find_min_stride(b.rows, strides, extents):
        a, b = b, a
    return Product(extents, a, b, depth, result, reduction.bias and Access(*reduction.bias, written))


def sort_by_stride(variables: Variables, strides: dict[str, int]) -> Variables:
    return tuple(sorted(variables, key=lambda name: -abs(strides.get(name, 0))))


def find_min_stride(variables: Variables, strides: dict[str, int], extents: Extents) -> float:
    """Ignores phases: there are too few of them to fill a cache line."""
    return min([strides.get(name, 0) for name in variables if extents[name] > 1 and name not in PHASES], default=inf)


def _create_leading_coordinates(
    reduction: Reduction,
) -> tuple[Extents, list[Coordinate], list[Coordinate], list[Coordinate]]:
    """Common to all directions: the extents of n, g, k and c, and the first coordinates of the three operands."""
    n, g, k = reduction.response.shape[:3]
    extents = {"n": n, "g": g, "k": k, "c": reduction.image.shape[2]}
    return (extents, [*map(make_coordinate, "ngc")], [*map(make_coordinate, "kgc")], [*map(make_coordinate, "ngk")])


def _map_by_position(reduction: Reduction, *, fold: bool) -> tuple:
    """image[o * stride + f * dilation - pad] * weights[f] ~ response[o].

    A vector of very few channels would be mostly padding, so `fold` fills it with neighbouring taps of a row.
    """
    extents, image, weights, response = _create_leading_coordinates(reduction)
    extents["j"] = 1
    if fold and extents["c"] <= VECTOR // 2 and reduction.weights.shape[5] > 1:
        extents["c"] = 1 << (extents["c"] - 1).bit_length()
        extents["j"] = VECTOR // extents["c"]
    extents |= zip(POSITIONS, reduction.response.shape[3:], strict=True)
    extents |= zip(TAPS, reduction.weights.shape[3:], strict=True)
    extents["f2"] = ceil_div(extents["f2"], extents["j"])
    window = reduction.stride, reduction.dilation, reduction.pad
    in_image, in_weights, in_response = _create_spatial_coordinates(*window, extents["j"])
    return extents, (*image, *in_image), (*weights, *in_weights), (*response, *in_response)


@lru_cache(maxsize=64)
def _create_spatial_coordinates(
    stride: Triple, dilation: Triple, pad: Triple, fold: int
) -> tuple[list[Coordinate], ...]:
    image, weights = [], []
    for axis, (position, tap) in enumerate(zip(POSITIONS, TAPS, strict=True)):
        taps = {tap: fold, "j": 1} if axis == 2 else {tap: 1}
        dilated = {name: step * dilation[axis] for name, step in taps.items()}
        image.append(Coordinate(-pad[axis], {position: stride[axis], **dilated}))
        weights.append(Coordinate(0, taps))
    return image, weights, [*map(make_coordinate, POSITIONS)]


def _compute_period(reduction: Reduction, axis: int) -> int:
    """Taps at this distance access the same elements of the image."""
    return reduction.stride[axis] // gcd(reduction.stride[axis], reduction.dilation[axis])


def _count_phases(reduction: Reduction, axis: int) -> int:
    """Counts the phases that have at least one tap."""
    return min(_compute_period(reduction, axis), reduction.weights.shape[3 + axis])


def _count_leading_zeros(reduction: Reduction, axis: int) -> int:
    """The zero taps that pad the filter to a multiple of the period, if prepending them aligns all phases; else 0."""
    taps, period = reduction.weights.shape[3 + axis], _compute_period(reduction, axis)
    zeros = -taps % period
    aligned = (reduction.pad[axis] + zeros * reduction.dilation[axis]) % reduction.stride[axis] == 0
    return zeros if aligned and taps > period else 0


def _map_by_phase(reduction: Reduction) -> tuple:
    """image[o * stride + r * dilation - pad] ~ weights[f * period + r] * response[o - f * period * dilation / stride].

    So each element of the image is multiplied only by the taps of its own phase, and none of the zeros between strides.
    """
    extents, image, weights, response = _create_leading_coordinates(reduction)
    for axis, (position, tap, phase) in enumerate(zip(POSITIONS, TAPS, PHASES, strict=True)):
        stride, dilation = reduction.stride[axis], reduction.dilation[axis]
        leading_zeros = _count_leading_zeros(reduction, axis)
        pad = reduction.pad[axis] + leading_zeros * dilation
        period, taps = _compute_period(reduction, axis), reduction.weights.shape[3 + axis]
        extents[phase], extents[tap] = _count_phases(reduction, axis), ceil_div(taps, period)
        first = ceil_div(pad - (extents[phase] - 1) * dilation, stride)
        last = (reduction.image.shape[3 + axis] - 1 + pad) // stride
        extents[position] = max(1, last - first + 1)
        image.append(Coordinate(first * stride - pad, {position: stride, phase: dilation}))
        weights.append(Coordinate(-leading_zeros, {tap: period, phase: 1}))
        response.append(Coordinate(first, {position: 1, tap: -(period * dilation // stride)}))
    return extents, tuple(image), tuple(weights), tuple(response)


def has_unwritten_elements(reduction: Reduction) -> bool:
    """Whether some of the result belongs to no phase, so that the product never writes it."""
    return reduction.direction == "bwd_data" and any(
        _count_phases(reduction, axis) < reduction.stride[axis] for axis in range(3)
    )


def split_phases(product: Product, reduction: Reduction, *, tensor_cores: bool) -> Iterator[Product]:
    """Products that together write the same result, without zero taps if that is faster."""
    max_flops, max_channels = _TENSOR_CORE_MERGE_LIMITS if tensor_cores else _DEFAULT_MERGE_LIMITS
    if (
        reduction.direction != "bwd_data"
        or reduction.flops <= max_flops
        or product.extents["c"] <= max_channels
        # Separating interleaved phases writes each sector twice, which is slower than zero taps on tensor cores.
        or (tensor_cores and _has_interleaved_phases(product))
    ):
        yield product
        return
    choices = []
    for axis, (tap, phase) in enumerate(zip(TAPS, PHASES, strict=True)):
        taps, phases = product.extents[tap], product.extents[phase]
        # The number of phases with one tap fewer.
        short = -reduction.weights.shape[3 + axis] % _compute_period(reduction, axis)
        if _count_leading_zeros(reduction, axis):
            choices.append([(tap, 1, taps - 1, phase, 0, short), (tap, 0, taps, phase, short, phases - short)])
        elif short and taps > 1:
            full = phases - short
            choices.append([(tap, 0, taps, phase, 0, full), (tap, 0, taps - 1, phase, full, short)])
    for choice in itertools.product(*choices):
        extents, starts = dict(product.extents), {}
        for tap, first_tap, taps, phase, first_phase, phases in choice:
            starts[tap], extents[tap], starts[phase], extents[phase] = first_tap, taps, first_phase, phases
        a, b = (factor._replace(access=factor.access.shift_variables(starts)) for factor in (product.a, product.b))
        yield product._replace(extents=extents, a=a, b=b, result=product.result.shift_variables(starts))


def _has_interleaved_phases(product: Product) -> bool:
    strides = product.result.compute_strides()
    return any(product.extents[name] > 1 == strides[name] for name in PHASES)


def create_empty_product(reduction: Reduction) -> Product:
    """A product without factors that covers every element of the result."""
    names = ("n", "g", "c", *POSITIONS)
    coordinates = tuple(make_coordinate(name) for name in names)
    result = Access(*reduction.result, coordinates)
    a, b = (Factor(result, rows, (), result.dtype) for rows in (("n", "c"), POSITIONS))
    extents = dict(zip(names, result.shape, strict=True))
    return Product(extents, a, b, (), result, reduction.bias and Access(*reduction.bias, coordinates))
