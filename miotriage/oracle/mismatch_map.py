"""Locates the mismatched elements of an output: per axis, and on a downsampled 2-D grid."""

from math import prod

import numpy as np

from miotriage.devices.base import Device
from miotriage.oracle.structs import MISMATCH_MAP, ceil_div, pack_layout, pad_axes
from miotriage.problems import Tensor
from miotriage.results.details import GridAxis, MismatchGrid, WorstElement

_MAX_ROWS, _MAX_COLUMNS = 24, 64
_MARK_BITS = 24  # longer axes are marked in buckets
_WORST_BYTES = 24
# The axes that map to grid rows. The others map to grid columns.
_VERTICAL_AXES = ("matrix", "filter", "group", "channel")


class MismatchMap:
    """Holds the device memory that kernels/check.cu marks when it is given `arguments`."""

    def __init__(self, device: Device, tensor: Tensor, worst_offset: int) -> None:
        self._device, self._tensor, self._worst_offset = device, tensor, worst_offset
        rank = len(tensor.shape)
        down: tuple[str, ...] = _VERTICAL_AXES[:3] if tensor.name == "w" else _VERTICAL_AXES
        if tensor.axes[0] == "matrix":
            down = (*_VERTICAL_AXES, "row")
        self._sides = [[axis for axis in range(rank) if (tensor.axes[axis] in down) == side] for side in (True, False)]
        self._lengths = [prod(tensor.shape[axis] for axis in side) for side in self._sides]
        self._per_cell = [ceil_div(*pair) for pair in zip(self._lengths, (_MAX_ROWS, _MAX_COLUMNS), strict=True)]
        self._cells = [ceil_div(*pair) for pair in zip(self._lengths, self._per_cell, strict=True)]
        weights = {
            axis: sign * prod(tensor.shape[later] for later in side if later > axis)
            for sign, side in zip((1, -1), self._sides, strict=True)
            for axis in side
        }
        self._order = sorted((axis for axis in range(rank) if tensor.shape[axis] > 1), key=lambda a: -tensor.strides[a])
        self._shifts = [max((tensor.shape[axis] - 1).bit_length() - _MARK_BITS, 0) for axis in self._order]
        self._starts = [2 * prod(self._cells)]
        for axis, shift in zip(self._order, self._shifts, strict=True):
            self._starts.append(self._starts[-1] + ceil_div(tensor.shape[axis], 1 << shift))

        self._memory = device.allocate_memory(_WORST_BYTES + self._starts[-1])
        address = device.get_address(self._memory)
        device.fill_bytes(address, 0, _WORST_BYTES + self._starts[-1])
        self.arguments = MISMATCH_MAP.pack(
            pack_layout([(tensor.strides[axis], tensor.shape[axis], weights[axis], 0, 0) for axis in self._order]),
            *(*pad_axes(self._starts[:-1]), *pad_axes(self._shifts)),
            *(*self._per_cell, self._cells[1], prod(self._cells), worst_offset, address, address + _WORST_BYTES),
        )

    def read_results(self) -> tuple[WorstElement, dict[int, np.ndarray], MismatchGrid]:
        """The worst element, the indices with a wrong element by axis, and the grid."""
        memory = self._device.copy_to_host(self._memory)
        got, expected, bound = (_encode_float(float(value)) for value in memory[:_WORST_BYTES].view(np.float64))
        worst = WorstElement(index=self._compute_worst_index(), got=got, expected=expected, bound=bound)
        marks = memory[_WORST_BYTES:].astype(bool)
        marked = {
            axis: np.flatnonzero(marks[start:end]) << shift
            for axis, shift, start, end in zip(self._order, self._shifts, self._starts, self._starts[1:], strict=False)
        }
        return worst, dict(sorted(marked.items())), self._render_grid(marks)

    def _compute_worst_index(self) -> list[int]:
        index, offset = [0] * len(self._tensor.shape), self._worst_offset
        for axis in self._order:
            index[axis], offset = divmod(offset, self._tensor.strides[axis])
        return index

    def _render_grid(self, marks: np.ndarray) -> MismatchGrid:
        wrong, unwritten = marks[: self._starts[0]].reshape(2, *self._cells)
        down, across = (
            GridAxis(
                axes=[self._tensor.axes[axis] for axis in side],
                shape=[self._tensor.shape[axis] for axis in side],
                length=length,
                per_cell=per_cell,
            )
            for side, length, per_cell in zip(self._sides, self._lengths, self._per_cell, strict=True)
        )
        cells = ["".join(row) for row in np.where(wrong, "x", np.where(unwritten, "u", "."))]
        return MismatchGrid(version=1, down=down, across=across, cells=cells)


def _encode_float(value: float) -> float | str:
    """JSON has no NaN or infinity."""
    return value if np.isfinite(value) else str(value)
