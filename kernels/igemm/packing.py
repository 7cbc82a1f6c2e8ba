"""Selects how factors are copied to shared memory: directly, or for tensor cores from packed copies in scratch."""

from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from .indexing import Access, Addressing, Coordinate, Extents, View, compute_range, get_dense_strides, make_coordinate
from .lowering import BATCH, VECTOR, Factor, Product

_MAX_ALIGNMENT = 64  # elements in a cache line
_MAX_PADDING = 1.04
_MAX_BORDER = 1.25
_FMA_VECTOR = 4
_COPY_AXES = "u0", "g", "u2", "u3", "u4", "u5"  # the variables of a packed copy, by the axis of its source


class Copy(NamedTuple):
    """The direction and vector width of a factor's copy to shared memory."""

    along_depth: bool
    vector: int


Copies = tuple[Copy, Copy]


class PackJob(NamedTuple):
    source: Factor
    view: View
    along_rows: bool
    target: str
    elements: int


def find_direct_copy(product: Product, factor: Factor, staged: str, widths: tuple[int, ...]) -> Copy | None:
    if factor.access.dtype != staged or factor.compute != staged:
        return None
    addressing = Addressing(factor.access, product.extents)
    for width in widths:
        for along_depth in (True, False):
            if addressing.can_vectorize(product.depth if along_depth else factor.rows, width):
                return Copy(along_depth, width)
    return None


def select_fma_copy(product: Product, factor: Factor, staged: str) -> Copy:
    """Multiply-adds read shared memory along the rows, so only copies along the rows can be vectorized."""
    if find_direct_copy(product, factor, staged, (_FMA_VECTOR,)) == Copy(False, _FMA_VECTOR):
        return Copy(False, _FMA_VECTOR)
    rows, depth = map(Addressing(factor.access, product.extents).create_axis, (factor.rows, product.depth))
    return Copy(rows.size == 1 or (depth.size > 1 and abs(depth.offset) < abs(rows.offset)), 1)


def pack_factors(product: Product, staged: str, widths: tuple[int, ...]) -> tuple[Product, Copies, list[PackJob]]:
    """Returns the product that the kernel reads, each factor's copy mode, and the pack jobs to run first."""
    factors = product.a, product.b
    copies = [find_direct_copy(product, factor, staged, widths) for factor in factors]
    # Padding one factor's channels can misalign the other's vectors, so iterate until stable.
    while padding := _compute_channel_padding(product.extents, factors, copies):
        product, before = product._replace(extents=product.extents | padding), copies
        copies = [copy and find_direct_copy(product, factors[i], staged, widths) for i, copy in enumerate(copies)]
        if copies.count(None) == before.count(None):
            break

    jobs, read, final_copies = [], [], []
    for name, factor, copy in zip(("packed_0", "packed_1"), factors, copies, strict=True):
        if copy is None:
            access, job = _create_packed_copy(factor, product.extents, name, staged)
            jobs.append(job)
        read.append(factor if copy else Factor(access, factor.rows, factor.channels, staged))
        final_copies.append(copy or Copy(factor.channels[-1] in product.depth, VECTOR))
    return Product(product.extents, read[0], read[1], *product[3:]), (final_copies[0], final_copies[1]), jobs


def _compute_channel_padding(extents: Extents, factors: tuple[Factor, Factor], copies: list[Copy | None]) -> Extents:
    """The padded channel extents of the packed factors. Folded channels already fill a vector."""
    packed = [factor.channels for factor, copy in zip(factors, copies, strict=True) if copy is None]
    names = [channels[-1] for channels in packed if "j" not in channels or extents["j"] == 1]
    return {name: _pad_channels(extents[name]) for name in names if _pad_channels(extents[name]) > extents[name]}


@lru_cache(maxsize=256)
def _pad_channels(channels: int) -> int:
    """Rounds up to a vector, or to a sector or cache line if the growth is within _MAX_PADDING."""
    alignment = _MAX_ALIGNMENT
    while alignment > VECTOR and channels + -channels % alignment > channels * _MAX_PADDING:
        alignment //= 2
    return channels + -channels % alignment


def _create_packed_copy(factor: Factor, extents: Extents, name: str, staged: str) -> tuple[Access, PackJob]:
    """The copy has the factor's channels innermost, and along each other axis only the elements that are used."""
    source, channels = factor.access, factor.channels
    copy_extents, coordinates, read = {"g": 1}, [make_coordinate("g")], list(source.coordinates)
    for axis, (start, steps) in enumerate(source.coordinates):
        outer = {key: step for key, step in steps.items() if extents[key] > 1 and key not in channels}
        inner = {key: steps[key] for key in channels if key in steps}
        if not outer:
            read[axis] = Coordinate(start, inner)
            continue
        spacing = gcd(*outer.values())
        if spacing > 1:
            outer = {key: step // spacing for key, step in outer.items()}
        (first, last), (lowest, highest) = compute_range(0, outer, extents), compute_range(start, inner, extents)
        inside = max(first, -(highest // spacing)), min(last, (source.shape[axis] - 1 - lowest) // spacing)
        # A zero border within _MAX_BORDER is copied too, which removes the product's bounds checks.
        if last - first + 1 > _MAX_BORDER * (inside[1] - inside[0] + 1):
            first, last = inside
        variable = _COPY_AXES[axis]
        copy_extents[variable] = max(1, last - first + 1)
        read[axis] = Coordinate(start + first * spacing, {variable: spacing, **inner})
        if variable != "g":
            coordinates.append(Coordinate(-first, outer))

    rows = tuple(copy_extents)[1:]
    for channel in channels:
        copy_extents[channel] = extents[channel]
        coordinates.append(make_coordinate(channel))
    view = Addressing(source.replace_coordinates(read), copy_extents).create_view(BATCH, rows, channels)
    shape = tuple(copy_extents.values())
    job = PackJob(factor, view, view.axes[1].offset < view.axes[2].offset, name, prod(shape))
    return Access(name, staged, shape, get_dense_strides(shape), tuple(coordinates)), job
