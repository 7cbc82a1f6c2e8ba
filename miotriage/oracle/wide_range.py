"""Data that spans the range of each type. See docs/checks.md.

For floats it is the integer data times powers of two that factor out of every sum, so it needs no reference of its own.
Along the summed channels the factors' exponents add up to a constant. Rows and columns are then scaled down or zeroed.
"""

import math
from collections.abc import Iterable, Iterator
from operator import mul

from miotriage.oracle import values
from miotriage.oracle.data_specs import HEADROOM, DataSpecFactory, get_active_range
from miotriage.oracle.regions import FREE_AXES, has_distinct_groups
from miotriage.oracle.values import ONES, DataSpec, NumericRange, Values
from miotriage.problems import DTYPES, Epilogue, Reduction
from miotriage.problems.summation import count_terms

_ZERO = 255  # in a table, as in kernels/layout.cuh
_FP32_EXPONENTS = -126, 127
# Binades left unused at each end of a range. A 16-bit F(2x2, 3x3) grows inputs by 4, and fp32 FFTs by their length.
_TRANSFORM_BINADES_16_BIT, _TRANSFORM_BINADES_FP32 = 3, 32
_MAX_ALPHA_BINADES = 4  # that a factor leaves free in its own type, for a kernel that scales it before the sum
_MAX_MEAN_SUM = 2**29


def create_wide_range_specs(factory: DataSpecFactory, integers: DataSpec, has_few_sums: bool) -> Iterator[DataSpec]:
    """None if even the smallest factors overflow the output."""
    main, epilogue = factory.main, factory.epilogue
    names = [str(factor.tensor) for factor in main.factors]
    # A bias gradient sums its factor along every axis but one, so that factor has one scale.
    fixed = str(factory.reductions[1].factors[0].tensor) if len(factory.reductions) > 1 else None
    (low_a, high_a), (low_b, high_b) = (_get_factor_exponents(factory, name, name == fixed) for name in names)
    low_product, high_product = _get_product_exponents(factory, main)
    product = min(high_product, high_a + high_b)
    low, high = max(low_a, product - high_b), min(high_a, product - low_b)  # of the first factor's exponent
    if low > high:
        return
    depth = max(product - low_product, 0)
    row_depth, column_depth = low - low_a, product - high - low_b
    row_depth = min(row_depth, depth - min(column_depth, depth // 2))
    line_tables = [
        0 if name == fixed else _create_line_table(factory, line_depth, product)
        for name, line_depth in zip(names, (row_depth, min(column_depth, depth - row_depth)), strict=True)
    ]
    addends: dict[str | None, Values] = {
        name: _scale_addend(factory, name, integers.values[name], weight, product)
        for name, weight in factory.get_addend_weights().items()
    }

    term_count = main.factors[0].shape[2 - FREE_AXES[main.direction][0]]
    has_terms = term_count > 1 or (main.result.shape[1] > 1 and has_distinct_groups(main))
    # Otherwise each factor is large in a data set of its own: in a few sums, the errors of several terms may cancel.
    has_term_pattern = has_terms and not fixed and not has_few_sums
    for start, end in [(low, high)] if has_term_pattern or low == high else [(high, high), (low, low)]:
        span = end - start
        exponents = 0, span, span // 2, 0, span, span // 4, span, span - span // 4
        term_tables = _pack_table(exponents), _pack_table([span - exponent for exponent in exponents])
        factors: dict[str | None, Values] = {
            name: integers.values[name]._replace(scale=2.0**exponent, tables=tables)
            for name, exponent, *tables in zip(names, (end, product - start), line_tables, term_tables, strict=True)
        }
        spec = DataSpec("wide_range", integers.density, {None: ONES, **factors, **addends}, term_scale=2.0**-span)
        yield spec
        if has_few_sums and epilogue.activation != "none":
            yield spec.negate_activation_input(main)


def create_extreme_integer_specs(factory: DataSpecFactory, seed: object) -> Iterator[DataSpec]:
    """Up to half of the values are -128, so sums also grow with their length. None if a type cannot hold -128."""
    if factory.min_precision < DTYPES["int8"].precision:
        return
    longest = max(map(count_terms, factory.reductions)) * max(abs(factory.epilogue.alpha), 1)
    fraction = min(math.sqrt(_MAX_MEAN_SUM / longest) / 128, 0.5)
    coordinates = factory.locator.locate_term((0, 1), (0, 1), (0, 1), False)
    offsets = {
        str(f.tensor): sum(map(mul, at, f.strides)) for f, at in zip(factory.main.factors, coordinates, strict=False)
    }
    drawn: dict[str | None, Values] = {None: ONES}
    for name in (*offsets, *factory.get_addend_weights()):
        drawn[name] = values.create_extreme_integer_values(name, seed, fraction, offsets.get(name, 0))
    if len(factory.reductions) == 1:
        drawn |= {name: drawn[name]._replace(tables=(_pack_table((0, 0, _ZERO)), 0)) for name in offsets}
    yield DataSpec("wide_range", 1.0, drawn)


def _pack_table(exponents: Iterable[int]) -> int:
    return int.from_bytes(bytes(exponents), "little")


def _floor_log2(value: float) -> int:
    return math.frexp(value)[1] - 1


def _get_max_slope(epilogue: Epilogue) -> float:
    return max(abs(epilogue.activation_alpha or 0.0), 1.0) if epilogue.activation == "leaky_relu" else 1.0


def _get_exponents(numeric_range: NumericRange) -> tuple[int, int]:
    return _floor_log2(numeric_range.smallest_normal), _floor_log2(numeric_range.largest)


def _reserve_for_transforms(factory: DataSpecFactory, low: int, high: int, itemsize: int) -> tuple[int, int]:
    if not factory.is_convolution:
        return low, high
    own = _TRANSFORM_BINADES_16_BIT if itemsize == 2 and max(factory.main.weights.shape[3:]) > 1 else 0
    return (
        max(low + own, _FP32_EXPONENTS[0] + _TRANSFORM_BINADES_FP32),
        min(high - own, _FP32_EXPONENTS[1] - _TRANSFORM_BINADES_FP32),
    )


def _get_factor_exponents(factory: DataSpecFactory, name: str, has_bias_gradient: bool) -> tuple[int, int]:
    alpha = math.log2(abs(factory.epilogue.alpha) or 1.0)
    below, above = max(math.ceil(-alpha), 0), max(math.ceil(alpha), 0)
    itemsize = DTYPES[factory.tensors[name].dtype].itemsize
    low, high = _reserve_for_transforms(factory, *_get_exponents(factory.ranges[name]), itemsize)
    own = _MAX_ALPHA_BINADES if itemsize > 1 else 0
    low = max(low + min(below, own), _FP32_EXPONENTS[0] + below)
    high = min(high - min(above, own), _FP32_EXPONENTS[1] - above)
    if has_bias_gradient:
        low_sum, high_sum = _get_product_exponents(factory, factory.reductions[1])
        low, high = max(low, low_sum), min(high, high_sum)
    return low, high


def _get_product_exponents(factory: DataSpecFactory, reduction: Reduction) -> tuple[int, int]:
    """The sum has to fit the output's type both before and after alpha, since an unfused kernel stores it."""
    epilogue, dtype = factory.epilogue, DTYPES[reduction.result.dtype]
    alpha = abs(epilogue.alpha) or 1.0
    # 8-bit results are rounded once, so an activation's argument may exceed their range.
    largest = DTYPES["fp16"].largest if dtype.itemsize == 1 and get_active_range(epilogue) else dtype.largest
    sigma = math.sqrt(max(count_terms(reduction) * factory.density, 1))
    high = _floor_log2(largest / (HEADROOM * sigma) / max(alpha, 1) / _get_max_slope(epilogue))
    low = -_floor_log2(min(alpha, 1)) + _floor_log2(dtype.smallest_normal)
    return _reserve_for_transforms(factory, low, high, dtype.itemsize)


def _create_line_table(factory: DataSpecFactory, depth: int, product: int) -> int:
    """The exponents by which rows, or columns, are scaled down. Those of `depth` reach the bottom of a range."""
    moderate = depth // 2
    if (active_range := get_active_range(factory.epilogue)) and factory.epilogue.alpha:
        # Where the activation begins to saturate.
        sigma = abs(factory.epilogue.alpha) * math.sqrt(count_terms(factory.main) * factory.density)
        moderate = min(max(product + _floor_log2(sigma / active_range / 8), 0), depth)
    return _pack_table((0, moderate, _ZERO, depth, 0, depth // 4, 0, 0))


def _scale_addend(factory: DataSpecFactory, name: str, signs: Values, weight: float, product: int) -> Values:
    """The first element is smaller than a term, so that it does not mask the sum of a problem with one output."""
    low, high = _get_exponents(factory.ranges[name])
    weight_exponent = math.ceil(math.log2(weight))
    high = max(high - 1 - max(weight_exponent, 0) - math.ceil(math.log2(_get_max_slope(factory.epilogue))), low)
    half_term = product + _floor_log2(abs(factory.epilogue.alpha) or 1.0) - 1 - weight_exponent
    depth = high - low
    first = min(max(high - half_term, 0), depth)
    table = _pack_table((first, 0, depth, _ZERO, depth // 2, depth, first, depth))
    return signs._replace(scale=2.0**high, tables=(table, 0))
