"""Integer data with a NaN and both infinities in each input, and the outputs that depend on them. See docs/checks.md.

Each probe has an output that depends on no other, so that none masks another. Where a problem has too few rows or
columns for that, the probes are divided among several data sets.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from operator import mul
from typing import NamedTuple

from miotriage.oracle.bounds import IDENTITY_EPILOGUE
from miotriage.oracle.data_specs import DataSpecFactory
from miotriage.oracle.regions import FREE_AXES, compute_encoding, count_columns_per_group
from miotriage.oracle.structs import ADDEND_SOURCE, FACTOR_SOURCE, SOURCES
from miotriage.oracle.terms import OPERAND_ORDER, TermLocator
from miotriage.oracle.values import DataSpec, Override
from miotriage.problems import DTYPES, Operand, Reduction

_NO_EFFECT, _MAY_BE_NON_FINITE, _IS_NON_FINITE = range(3)  # as in kernels/non_finite.cuh
_FIRST, _SECOND, _BIAS, _RESIDUAL = range(4)
_MAX_PROBES = 12


class Probe(NamedTuple):
    operand: int
    value: float  # math.nan, or an infinity
    # Whether its outputs are confined to one row, and to one column.
    has_row: bool
    has_column: bool


class Slot(NamedTuple):
    """A probe's output. Each index is a fraction of its axis."""

    probe: Probe
    group: tuple[int, int]
    row: tuple[int, int]
    column: tuple[int, int]


def create_non_finite_specs(factory: DataSpecFactory, integers: DataSpec) -> Iterator[DataSpec]:
    """They share the sums of `integers`."""
    main, locator = factory.main, factory.locator
    operands = *main.factors, main.bias, main.residual
    groups = main.result.shape[1] if factory.is_convolution else 1  # a GEMM's matrices may share an input
    counts = [min(count, _MAX_PROBES + 1) for count in (groups, locator.count_rows(), main.result.shape[2])]
    for slots in _assign_slots(_list_probes(factory, operands), *counts):
        overrides = defaultdict(list)
        for slot in slots:
            for index, override in _locate_probe(slot, locator, operands):
                overrides[operands[index].tensor].append(override)  # type: ignore[union-attr]
        changed = {name: integers.values[name]._replace(overrides=tuple(each)) for name, each in overrides.items()}
        yield DataSpec("non_finite", integers.density, integers.values | changed)


def _list_probes(factory: DataSpecFactory, operands: tuple[Operand | None, ...]) -> tuple[Probe, ...]:
    nans: list[Probe] = []
    infinities: list[Probe] = []
    for index, operand in enumerate(operands):
        if not operand:
            continue
        has_row, has_column = index == _FIRST, index == _SECOND
        if index >= _BIAS:
            has_row, has_column = bool(operand.strides[0]), bool(operand.strides[2])
        nans.append(Probe(index, math.nan, has_row, has_column))
        # The conversion to an 8-bit compute type saturates.
        saturates = index < _BIAS and factory.compute and DTYPES[factory.compute[index]].itemsize == 1
        if compute_encoding(operand.dtype).infinity_code and not saturates:
            infinities += (Probe(index, value, has_row, has_column) for value in (math.inf, -math.inf))
    return *nans, *infinities


@functools.cache
def _assign_slots(probes: tuple[Probe, ...], groups: int, rows: int, columns: int) -> list[list[Slot]]:
    """The slots of each data set. A probe gets its own row in the last column, or its own column in the last row."""
    batches: list[tuple[list[Probe], list[Probe]]] = []  # those with a row, and those with a column
    exclusive = []

    def has_room(by_row: list[Probe], by_column: list[Probe]) -> bool:
        has_lines = len(by_row) + bool(by_column) <= rows and len(by_column) + bool(by_row) <= columns
        return has_lines or len(by_row) + len(by_column) <= groups

    for probe in probes:
        if not (probe.has_row or probe.has_column):
            exclusive.append([Slot(probe, (0, 1), (0, 1), (0, 1))])
            continue
        has_both = probe.has_row and probe.has_column
        sides = (int(columns >= rows), int(columns < rows)) if has_both else (int(probe.has_column),)
        for batch, side in product(batches, sides):
            batch[side].append(probe)
            if has_room(*batch):
                break
            batch[side].pop()
        else:
            batches.append(([], [probe]) if sides[0] else ([probe], []))
    data_sets = []
    for by_row, by_column in batches:
        last_row, last_column = len(by_row) - (not by_column), len(by_column) - (not by_row)
        cells = [(index, last_column) for index in range(len(by_row))]
        cells += [(last_row, index) for index in range(len(by_column))]
        data_sets.append(
            [
                Slot(probe, (index, len(cells) - 1 or 1), (row, last_row or 1), (column, last_column or 1))
                for index, (probe, (row, column)) in enumerate(zip(by_row + by_column, cells, strict=True))
            ]
        )
    return data_sets + exclusive


def _locate_probe(slot: Slot, locator: TermLocator, operands: tuple[Operand | None, ...]) -> list[tuple[int, Override]]:
    """A factor's NaN is multiplied by a zero, which a kernel must not skip."""
    index, is_nan = slot.probe.operand, math.isnan(slot.probe.value)
    is_last_term = is_nan == (index == _SECOND)
    coordinates = locator.locate_term(slot.group, slot.row, slot.column, is_last_term)
    values = {index: slot.probe.value} | ({1 - index: 0.0} if is_nan and index < _BIAS else {})
    located = []
    for each, value in values.items():
        at, operand = coordinates[min(each, _BIAS)], operands[each]
        assert operand
        located.append((each, Override(sum(map(mul, at, operand.strides)), at, value)))
    return located


def pack_sources(reduction: Reduction, spec: DataSpec, may_spread: bool) -> bytes:
    """The `Sources` struct. `may_spread` lets any output be non-finite, as transforms and zero padding make it."""
    result, epilogue = reduction.result, reduction.epilogue or IDENTITY_EPILOGUE
    # An input with a scale of 0 need not be read.
    slope = epilogue.activation_alpha if epilogue.activation == "hard_sigmoid" else 1
    # Per axis, these coefficients times the positions in image, weights and response add up to `pad`.
    coefficients = [
        (-1, dilation, stride) for dilation, stride in zip(reduction.dilation, reduction.stride, strict=True)
    ]
    *order, result_order = OPERAND_ORDER[reduction.direction]
    factors = []
    for index, factor in enumerate(reduction.factors):
        other_lengths = reduction.factors[1 - index].shape[3:]
        for _, at, value in spec.values[factor.tensor].overrides:
            windows: list[int] = []
            for steps, pad, position, length in zip(coefficients, reduction.pad, at[3:], other_lengths, strict=True):
                divisor = steps[order[1 - index]]
                sign = -1 if divisor < 0 else 1
                windows += (
                    sign * (pad - steps[order[index]] * position),
                    sign * steps[result_order],
                    abs(divisor),
                    length,
                )
            line = at[FREE_AXES[reduction.direction][index]] + index * at[1] * count_columns_per_group(reduction)
            group, effect = at[1] if factor.strides[1] else -1, _get_effect(value, bool(epilogue.alpha and slope))
            factors.append(FACTOR_SOURCE.pack(index, line % 2**32, group, effect, *windows))
    addends = [
        ADDEND_SOURCE.pack(offset, is_residual, _get_effect(value, bool(is_residual or (epilogue.beta and slope))))
        for is_residual, addend in enumerate((reduction.bias, reduction.residual))
        if addend
        for offset, _, value in spec.values[addend.tensor].overrides
    ]
    return SOURCES.pack(
        *(result.strides[1], *result.strides[3:], result.shape[1], *result.shape[3:], len(factors), len(addends)),
        *(_MAY_BE_NON_FINITE if may_spread and factors else _NO_EFFECT, b"".join(factors), b"".join(addends)),
    )


def _get_effect(value: float, is_read: bool) -> int:
    if not value:
        return _NO_EFFECT
    return _IS_NON_FINITE if is_read else _MAY_BE_NON_FINITE
