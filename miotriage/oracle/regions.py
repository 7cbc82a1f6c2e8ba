"""Describes a problem's tensors and their contents to kernels/region.cuh."""

import functools
import math
from typing import NamedTuple

import numpy as np

from miotriage.oracle.structs import CONTENTS, OVERRIDE, REGION, pack_layout
from miotriage.oracle.values import ONES, Values
from miotriage.problems import DTYPES, Operand, Reduction

# Negative signalling NaNs. Arithmetic turns them quiet, so an element that was added to no longer looks unwritten.
# fp8 has only one NaN, with either sign.
_NAN_POISON = {"fp32": 0xFFA5C3E1, "tf32": 0xFFA5C3E1, "fp16": 0xFD5BFD5B, "bf16": 0xFFA5FFA5}
_NAN_POISON |= {"fp8": 0xFFFFFFFF, "bf8": 0xFDFDFDFD}
# Of each factor, the axis (0 is outer, 2 is channel) that the result shares. The sum runs along the other one.
FREE_AXES = {"fwd": (0, 0), "bwd_data": (0, 2), "bwd_weight": (2, 2)}
_NO_STEPS = (0,) * 6


class Encoding(NamedTuple):
    """How a float type's codes relate to fp32's."""

    shift: int
    largest_code: int
    infinity_code: int  # 0 if the type has no infinity
    from_code: float

    def encode_special(self, value: float) -> int:
        """The code of 0, of either infinity or of a positive quiet NaN."""
        if not math.isnan(value):
            sign_bit = int(value < 0) << self.infinity_code.bit_length()
            return sign_bit | self.infinity_code if value else 0
        return self.largest_code + 1 + (1 << 22 - self.shift if self.infinity_code else 0)


@functools.cache
def compute_encoding(dtype: str) -> Encoding:
    element_type = DTYPES["fp32" if dtype == "tf32" else dtype]
    if element_type.integer:
        return Encoding(0, 0, 0, 1.0)
    shift, from_code = 24 - element_type.precision, element_type.smallest_normal * 2.0**126
    largest_code = int(np.float32(element_type.largest / from_code).view(np.uint32)) >> shift
    return Encoding(shift, largest_code, 0 if dtype == "fp8" else largest_code + 1, from_code)


def get_poison_pattern(dtype: str, launch: int) -> int:
    """The pattern as 32 bits. For integers it is odd, hence nonzero, and distinct over 128 consecutive launches."""
    return _NAN_POISON.get(dtype) or (0x5B + 0x4A * launch) % 256 * 0x01010101


def count_columns_per_group(reduction: Reduction) -> int:
    """Column indices continue from one group to the next, unless the groups share the second factor."""
    return reduction.result.shape[2] if reduction.factors[1].strides[1] else 0


def has_distinct_groups(reduction: Reduction) -> bool:
    return all(factor.strides[1] for factor in reduction.factors)


def pack_regions(reductions: tuple[Reduction, ...]) -> dict[str, bytes]:
    """By tensor. The pattern indices of a factor are its row or column, and its term; of a result, row and column."""
    main = reductions[0]
    regions = {}
    for factor, axis, per_group in zip(
        main.factors, FREE_AXES[main.direction], (0, count_columns_per_group(main)), strict=True
    ):
        free_steps = int(axis == 0), per_group, int(axis == 2), 0, 0, 0
        term_steps = int(axis == 2), int(has_distinct_groups(main)), int(axis == 0), 0, 0, 0
        regions[str(factor.tensor)] = _pack_region(factor, True, _NO_STEPS, free_steps, term_steps)
    for addend in filter(None, (main.bias, main.residual)):
        regions[str(addend.tensor)] = _pack_region(addend, True, _NO_STEPS, addend.strides, _NO_STEPS)
    for reduction in reductions:
        bias_strides = reduction.bias.strides if reduction.bias else _NO_STEPS
        steps = (1, 0, 0, 0, 0, 0), (0, count_columns_per_group(reduction), 1, 0, 0, 0)
        regions[str(reduction.result.tensor)] = _pack_region(reduction.result, False, bias_strides, *steps)
    return regions


def _pack_region(operand: Operand, is_input: bool, *weights: tuple[int, ...]) -> bytes:
    merged: list[list[int]] = []  # each axis costs a division
    elements, extent, outer_steps = 1, 1, None
    axes = [axis for axis in zip(operand.strides, operand.shape, *weights, strict=True) if axis[0] and axis[1] > 1]
    for stride, length, weight, first_step, second_step in sorted(axes, reverse=True):
        elements *= length
        extent += stride * (length - 1)
        if outer_steps == (stride * length, weight * length, first_step * length, second_step * length):
            length *= merged.pop()[1]
        outer_steps = stride, weight, first_step, second_step
        merged.append([stride, length, weight, first_step % 2**32, second_step % 2**32])
    element_type = DTYPES[operand.dtype]
    shift, largest_code, infinity_code, from_code = compute_encoding(operand.dtype)
    return REGION.pack(
        *(pack_layout(merged), extent, from_code, is_input, elements != extent),
        *(element_type.itemsize, element_type.integer, shift, largest_code, infinity_code),
    )


def pack_input_contents(dtype: str, values: Values) -> bytes:
    encoding = compute_encoding(dtype)
    overrides = [OVERRIDE.pack(offset, encoding.encode_special(value)) for offset, _, value in values.overrides]
    to_code = values.scale / encoding.from_code
    return CONTENTS.pack(*values.generator, *values.tables, to_code, len(overrides), b"".join(overrides))


def pack_output_contents(first: Values, second: Values) -> bytes:
    return CONTENTS.pack(*ONES.generator, first.tables[0], second.tables[0], 0.0, 0, b"")
