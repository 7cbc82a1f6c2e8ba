"""The kernels' argument structs, field for field as kernels/ declares them. A nested struct is packed as bytes."""

from collections.abc import Sequence
from pathlib import Path
from struct import Struct

import numpy as np

KERNELS = Path(__file__).resolve().parent / "kernels"
MAX_AXES = 6
OFFSET_BITS = 40  # of `ErrorCounters.worst`
KEY_MASK = 2**64 - 1
FILLED_PASSES, CHECKED_INPUTS, CHECKED_SCRATCH = 5, 4, 8  # per launch


def _define_struct(*fields: str | Struct | tuple[Struct, int]) -> Struct:
    """A (struct, count) is an array, whose unused items are zero."""
    arrays = ((field, 1) if isinstance(field, Struct) else field for field in fields)
    codes = (field if isinstance(field, str) else f"0q{field[0].size * field[1]}s" for field in arrays)
    return Struct("".join(codes) + "0q")


_GENERATOR = "2Q 3I 2f I f 0q"
GENERATOR_PARAMETERS = _define_struct(_GENERATOR)

# reference.cu
PRODUCT_GEOMETRY = _define_struct("2I2Q" * 8, "6I 3Q 4q 8Q")
PRODUCT = _define_struct(_GENERATOR, _GENERATOR, PRODUCT_GEOMETRY, "d")

# layout.cuh and region.cuh
_AXIS = _define_struct("3q 2I")
_LAYOUT = _define_struct((_AXIS, MAX_AXES), "i")
REGION = _define_struct(_LAYOUT, "q d 5i 2I")
OVERRIDE = _define_struct("q I")
CONTENTS = _define_struct(_GENERATOR, "2Q f i", (OVERRIDE, 4))
SPAN = _define_struct("2Q 2q 3I")
_PASS = _define_struct(REGION, CONTENTS, SPAN)
ERROR_COUNTERS = np.dtype([(name, "u8") for name in ("before", "after", "inside", "wrong", "unwritten", "worst")])

# expectation.cuh, non_finite.cuh and accuracy.cuh
EXPECTATION = _define_struct(f"{_GENERATOR} Q d" * 2, "10d 2i")
FACTOR_SOURCE = _define_struct("i I 2i 12q")
ADDEND_SOURCE = _define_struct("q 2i")
SOURCES = _define_struct("8q 3i", (FACTOR_SOURCE, 8), (ADDEND_SOURCE, 6))
MEASUREMENT = _define_struct("Q d f")
ACCURACY_COUNTERS = _define_struct("16Q Q f4x f4x")

# fill.cu and check.cu
FILL = _define_struct("3Q", (_PASS, FILLED_PASSES))
MISMATCH_MAP = _define_struct(_LAYOUT, "6q 6i 5q 2Q")
OUTPUT_CHECK = _define_struct(_PASS, EXPECTATION, SOURCES, MEASUREMENT, "Q q", MISMATCH_MAP)
SCRATCH = _define_struct("2Q q 2i")
CHECK = _define_struct("Q I", OUTPUT_CHECK, (_PASS, CHECKED_INPUTS), (SCRATCH, CHECKED_SCRATCH))


def pad_axes(values: list[int]) -> list[int]:
    return values + [0] * (MAX_AXES - len(values))


def pack_layout(axes: Sequence[Sequence[int]]) -> bytes:
    """From (stride, length, weight, first pattern step, second pattern step), widest stride first."""
    return _LAYOUT.pack(b"".join([_AXIS.pack(*axis) for axis in axes]), len(axes))


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
