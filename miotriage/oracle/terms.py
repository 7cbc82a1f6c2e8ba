"""Selects terms of a reduction that are not padding."""

from miotriage.oracle.structs import ceil_div
from miotriage.problems import Reduction

# The first factor, the second and the result, as indices into (image, weights, response).
OPERAND_ORDER = {"fwd": (0, 1, 2), "bwd_data": (2, 1, 0), "bwd_weight": (2, 0, 1)}

Fraction = tuple[int, int]  # of the way from an axis's first index to its last
Coordinates = tuple[int, ...]


class TermLocator:
    """All of its terms have the same tap."""

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction
        self._axes = [_select_tap(reduction, axis) for axis in range(3)]

    def count_rows(self) -> int:
        """How many evenly spaced rows of the result share no element of the first factor."""
        reduction = self._reduction
        counts = [reduction.result.shape[0]]
        if reduction.direction != "bwd_weight":
            for axis, (_, _, positions) in enumerate(self._axes):
                reach = (reduction.weights.shape[3 + axis] - 1) * reduction.dilation[axis] // reduction.stride[axis]
                counts.append(ceil_div(len(positions), reach + 1))
        return max(counts)

    def locate_term(self, group: Fraction, row: Fraction, column: Fraction, is_last: bool) -> list[Coordinates]:
        """The coordinates in the first factor, the second and the result. `row` also selects the spatial position."""
        reduction = self._reduction
        rows, groups, columns = reduction.result.shape[:3]
        g, i, j = (
            (groups - 1) * group[0] // group[1],
            (rows - 1) * row[0] // row[1],
            (columns - 1) * column[0] // column[1],
        )
        if reduction.direction == "fwd":
            n, k, c = i, j, is_last * (reduction.image.shape[2] - 1)
        elif reduction.direction == "bwd_data":
            n, k, c = i, is_last * (reduction.response.shape[2] - 1), j
        else:
            n, k, c = is_last * (reduction.image.shape[0] - 1), i, j
        image, weights, response = [n, g, c], [k, g, c], [n, g, k]
        for stride, (tap, shift, positions) in zip(reduction.stride, self._axes, strict=True):
            position = positions[(len(positions) - 1) * row[0] // row[1]]
            image.append(position * stride + shift)
            weights.append(tap)
            response.append(position)
        operands = image, weights, response
        return [tuple(operands[index]) for index in OPERAND_ORDER[reduction.direction]]


def _select_tap(reduction: Reduction, axis: int) -> tuple[int, int, range]:
    """A central tap, the image position that it reads for response position 0, and the positions that avoid padding."""
    size, taps, outputs = (operand.shape[3 + axis] for operand in reduction[1:4])
    stride, dilation, pad = reduction.stride[axis], reduction.dilation[axis], reduction.pad[axis]
    low, high = max(ceil_div(pad - (outputs - 1) * stride, dilation), 0), min((size - 1 + pad) // dilation, taps - 1)
    # Whether a tap between them meets the image repeats with a period of at most `stride`.
    count = min(high - low + 1, stride)
    first = low + (high - low + 1 - count) // 2
    for tap in range(first, first + count):
        shift = tap * dilation - pad
        if positions := range(max(ceil_div(-shift, stride), 0), min((size - 1 - shift) // stride + 1, outputs)):
            return tap, shift, positions
    return 0, 0, range(1)  # every term is padding
