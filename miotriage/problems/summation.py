"""The length of a problem's sums, and the error that the order of their terms explains. See docs/checks.md."""

import functools
import math
from math import prod

from miotriage.problems.dtypes import DTYPES
from miotriage.problems.kinds import Problem
from miotriage.problems.reduction import Reduction

U32 = 2.0**-24  # fp32's unit roundoff
_NEAREST_RMS = 0.43  # the relative RMS error of rounding to nearest, in unit roundoffs; truncation has twice that
_MEASURED_NEAREST_RMS = 0.37  # as `rms_relative`, to which small results contribute less
_SAMPLING_DEVIATIONS = 4.5


@functools.lru_cache(maxsize=16)  # a trial asks many times
def count_terms(reduction: Reduction) -> int:
    """An upper bound on the number of non-padding terms in a sum."""
    image, weights, response = reduction.image.shape, reduction.weights.shape, reduction.response.shape
    axes = zip(image[3:], weights[3:], response[3:], reduction.stride, reduction.dilation, strict=True)
    if reduction.direction == "fwd":
        return image[2] * prod(min(taps, math.ceil(size / dilation)) for size, taps, _, _, dilation in axes)
    if reduction.direction == "bwd_weight":
        return image[0] * prod(min(out, math.ceil(size / step)) for size, _, out, step, _ in axes)
    return response[2] * prod(
        min(out, math.ceil(taps * math.gcd(step, dilation) / step)) for _, taps, out, step, dilation in axes
    )


def count_nonzero_sums(reduction: Reduction) -> int:
    """An estimate of the number of outputs that have any term."""
    return max(min(prod(reduction.result.shape), reduction.flops // (2 * count_terms(reduction))), 1)


def compute_storage_precision(dtype: str) -> int:
    """The significant bits of an output of type `dtype`."""
    return DTYPES["fp32" if dtype == "tf32" else dtype].precision


def compute_explained_error(problem: Problem, baseline: float) -> float:
    """The largest `rms_relative` that reordering the sums of a kernel with `rms_relative == baseline` can give."""
    uses_tensor_cores = problem.dtype != "fp32" or bool(problem.compute)
    return max(_compute_explained_error(reduction, baseline, uses_tensor_cores) for reduction in problem.reductions)


def _compute_explained_error(reduction: Reduction, baseline: float, uses_tensor_cores: bool) -> float:
    terms = count_terms(reduction)
    # Sequential order is the worst: the i-th rounding is 0.43 U32 of a partial sum of sigma sqrt(i / K), which totals
    # 0.3 U32 sigma sqrt(K). Products and an epilogue add up to 16 roundings.
    noise = U32 * _NEAREST_RMS * math.sqrt(terms / 2 + 16)
    # A tensor core truncates by 0.72 U32 of the partial sum per 4 to 16 terms. The mean partial sum is sigma / sqrt(3).
    drift = U32 * 0.72 * terms / 4 / math.sqrt(3) if uses_tensor_cores else 0.0
    # Both are per sigma, and errors are relative to at least sigma / 2. An activation can halve that magnitude.
    activation = reduction.epilogue.activation if reduction.epilogue else "none"
    gain = 2 if activation == "none" else 4
    rounding = _MEASURED_NEAREST_RMS * 2.0 ** -compute_storage_precision(reduction.result.dtype)
    # A quantile of the ratio of two RMS values. It counts half of the samples, as errors have heavy tails.
    samples = count_nonzero_sums(reduction) / (2 if activation == "relu" else 1)
    sampling = math.exp(math.acosh(math.exp(_SAMPLING_DEVIATIONS**2 / max(samples - 1, 1))))
    return sampling * math.hypot(max(baseline, rounding), gain * noise, gain * drift)
