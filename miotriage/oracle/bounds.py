"""Error bounds: the maximum difference between a correct kernel and the reference. See also docs/checks.md.

K is the number of terms in a sum, and sigma the root of the sum of their squares. It comes from K and the data's
distribution, so it is the same for a whole tensor, as is the noise of a Winograd or FFT kernel.
"""

import math
from math import prod

from miotriage.oracle.reference import compute_sum_step
from miotriage.oracle.structs import EXPECTATION
from miotriage.oracle.values import ONES, DataSpec, NumericRange
from miotriage.problems import DTYPES, Epilogue, Reduction
from miotriage.problems.summation import U32, count_terms

INTEGER_MARGIN = 0.25  # of one term
# A random walk of signs exceeds this many sigma once in 3e9 sums.
MAX_WALK_SIGMAS = 6.4
# In U32 * sigma * sqrt(K). Summing in order gives at most 3 (K roundings of 0.43 U32 of a partial sum near sigma,
# at 5 deviations). cuDNN's Winograd kernels reach 14 on integer data.
INTEGER_NOISE = 24
REAL_NOISE = 32
# In U32 * sigma, whatever K: the transforms of F(6x6, 3x3) amplify roundings a few hundred times. Factors
# rounded to tf32 are off by 5,000 at one deviation.
TRANSFORM_FLOOR = 1024
# In U32 * K * (|sum| + sigma). A tensor core truncates its sum towards zero, by 0.72 U32 of it on average, once per 8
# or 16 terms. Those errors add up rather than cancel. cuDNN's worst is 1/13.
TRUNCATION = 1 / 4

_ACTIVATIONS = ("none", "relu", "tanh", "sigmoid", "leaky_relu", "hard_sigmoid")  # as in kernels/expectation.cuh
_BOUNDED_ACTIVATIONS = ("tanh", "sigmoid", "hard_sigmoid")
IDENTITY_EPILOGUE = Epilogue()


def is_integer_preserving(epilogue: Epilogue) -> bool:
    """Whether sums of small integers come out of the epilogue as small integers, up to a power of two."""
    power_of_two_scales = all(math.frexp(abs(scale))[0] in (0, 0.5) for scale in (epilogue.alpha, epilogue.beta))
    return power_of_two_scales and epilogue.activation in ("none", "relu")


def count_exact_terms(reduction: Reduction, min_precision: int = 0) -> float:
    """How many terms of +-1 keep partial sums exact in the output's type, or in `min_precision` bits if larger."""
    dtype = DTYPES[reduction.result.dtype]
    if dtype.integer:
        return math.inf  # wrapping loses no low bits
    # Where the result is rounded anyway, two more bits keep one term above the rounding error.
    max_exact_sum = 2.0**dtype.precision / (1 if is_integer_preserving(reduction.epilogue or IDENTITY_EPILOGUE) else 4)
    max_exact_sum = max(max_exact_sum, 2.0**min_precision, 2)
    exact = max((max_exact_sum / MAX_WALK_SIGMAS) ** 2, max_exact_sum)
    noise = _estimate_transform_noise(reduction)
    return min(exact, (INTEGER_MARGIN / noise) ** 2) if noise else exact


def _estimate_transform_noise(reduction: Reduction) -> float:
    """Per sigma. Only a filter of several taps at stride 1 has a fast algorithm with inexact transforms."""
    if prod(reduction.weights.shape[3:]) == 1 or max(reduction.stride) > 1:
        return 0.0
    return INTEGER_NOISE * U32 * math.sqrt(count_terms(reduction))


def pack_expectation(reduction: Reduction, spec: DataSpec, min_precision: int, tolerance: float) -> bytes:
    """The `Expectation` struct. `min_precision` is the lowest precision among the problem's types."""
    epilogue, dtype = reduction.epilogue or IDENTITY_EPILOGUE, DTYPES[reduction.result.dtype]
    first, second = (spec.values[factor.tensor] for factor in reduction.factors)
    bias, residual = spec.values.get("bias", ONES), spec.values.get("residual", ONES)
    sum_scale = epilogue.alpha * first.scale * second.scale * spec.term_scale
    bias_scale = epilogue.beta * bias.scale if reduction.bias else 0.0
    residual_scale = residual.scale if reduction.residual else 0.0

    exact_up_to = -1.0
    if dtype.integer:
        # The sum is exact. An epilogue works in fp32 and rounds to the nearest integer.
        absolute, relative, floor = 0.0, 0.0, 0.5
        inner_rounding = rounding = 4 * U32 if reduction.epilogue else 0.0
    else:
        inner_rounding, rounding, floor = _compute_rounding_bounds(reduction)
        absolute, relative = INTEGER_MARGIN * abs(sum_scale), 0.0
        if spec.name == "real":
            terms = count_terms(reduction)
            absolute, relative = _compute_summation_bounds(terms, min_precision)
            # Where a product is below fp32's range, it is rounded to a multiple of 2^-149.
            absolute = absolute * _compute_sigma(reduction, spec) + terms * 2.0**-149 * abs(epilogue.alpha)
            absolute, relative, inner_rounding, rounding, floor = (
                tolerance * error for error in (absolute, relative, inner_rounding, rounding, floor)
            )
        elif spec.name == "wide_range":
            floor += dtype.smallest_normal  # an epilogue's subnormal result may be flushed
        elif (
            is_integer_preserving(epilogue)
            and {abs(bias_scale), abs(residual_scale)} <= {abs(sum_scale), 0.0}
            and abs(sum_scale) >= dtype.smallest_normal
        ):
            exact_up_to = 2.0**dtype.precision - bool(bias_scale) - bool(residual_scale)
            floor = 0.0
    step = compute_sum_step(reduction, first, second)
    return EXPECTATION.pack(
        *(*bias.generator, bias.tables[0], bias_scale, *residual.generator, residual.tables[0], residual_scale),
        *(sum_scale * step, epilogue.activation_alpha or 0.0, epilogue.activation_beta or 0.0),
        *(absolute, relative, exact_up_to / step, inner_rounding, rounding, floor, dtype.largest),
        _ACTIVATIONS.index(epilogue.activation),
        bool(reduction.bias or reduction.residual) or epilogue.activation != "none",
    )


def estimate_result_rms(reduction: Reduction, spec: DataSpec) -> float:
    epilogue = reduction.epilogue or IDENTITY_EPILOGUE
    bias, residual = (
        spec.values[addend.tensor].scale * spec.values[addend.tensor].rms if addend else 0.0
        for addend in (reduction.bias, reduction.residual)
    )
    argument = math.hypot(_compute_sigma(reduction, spec), epilogue.beta * bias)
    return math.hypot(0.5 if epilogue.activation in _BOUNDED_ACTIVATIONS else argument, residual)


def _compute_sigma(reduction: Reduction, spec: DataSpec) -> float:
    """After alpha."""
    first, second = (spec.values[factor.tensor] for factor in reduction.factors)
    scale = (reduction.epilogue or IDENTITY_EPILOGUE).alpha * first.scale * second.scale
    return abs(scale) * first.rms * second.rms * math.sqrt(count_terms(reduction))


def _compute_summation_bounds(terms: int, min_precision: int) -> tuple[float, float]:
    """Per sigma, and per |sum|."""
    drift = U32 * TRUNCATION * terms
    noise = U32 * (TRANSFORM_FLOOR + REAL_NOISE * math.sqrt(terms))
    # A kernel for narrow types may round a few intermediate values to 16 bits. An fp16 accumulator does so once per
    # 1 to 16 terms, which at 2,000 terms is 13 to 3.3 times 2^-11 sigma at one deviation.
    intermediates = 2.0 ** -max(min_precision - 1, 8) if min_precision < 24 else 0.0
    return intermediates + noise + drift, drift


def _compute_rounding_bounds(reduction: Reduction) -> tuple[float, float, float]:
    """Relative errors of the activation's argument and of the result, and an absolute one of the result."""
    dtype = DTYPES[reduction.result.dtype]
    roundoff = 2.0**-dtype.precision
    floor = NumericRange.compute_intersection(reduction.result.dtype).smallest
    if (reduction.epilogue or IDENTITY_EPILOGUE).activation in ("tanh", "sigmoid"):
        floor += min(max(roundoff, 2.0**-20), 2.0**-11)  # fast exponentials; for narrow types, a hardware tanh
    if dtype.itemsize == 1:
        return 4 * U32, roundoff + 4 * U32, floor  # 8-bit floats are defined to round once, to nearest
    # Either adjacent value is accepted, as some kernels truncate; so is an epilogue that rounds after each step.
    return 2 * roundoff + 4 * U32, 2 * roundoff + 4 * U32, floor
