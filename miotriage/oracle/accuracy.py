"""Converts the totals of kernels/accuracy.cuh to an `Accuracy`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from miotriage.oracle.structs import ACCURACY_COUNTERS, MEASUREMENT
from miotriage.oracle.values import round_down_pow2
from miotriage.results.details import Accuracy

_SIGNIFICANT_DIGITS = 4


class AccuracyScale(NamedTuple):
    min_magnitude: float  # errors are relative to the expected value, or to this if it is larger
    precision: int  # of the output's storage

    def pack_measurement(self, counters_address: int) -> bytes:
        unit = round_down_pow2(self.min_magnitude)
        return MEASUREMENT.pack(counters_address, 1 / unit, self.min_magnitude / unit)


def decode_accuracy(counters: bytes, scales: Sequence[AccuracyScale]) -> Accuracy | None:
    """Each figure is the maximum over the outputs. None if an element is not finite, or is off by a factor of 2^56."""
    figures = []
    for index, (min_magnitude, precision) in enumerate(scales):
        *bins, count, max_error, max_binade_error = ACCURACY_COUNTERS.unpack_from(
            counters, index * ACCURACY_COUNTERS.size
        )
        if bins[-1]:
            return None
        squares = sum([math.ldexp(total, 16 * number - 150) for number, total in enumerate(bins) if total])
        rms = math.sqrt(squares / max(count, 1))
        figures.append((max_error * round_down_pow2(min_magnitude), rms, max_binade_error * 2 ** (precision - 1)))
    max_abs, rms, max_ulp = [float(f"{max(each):.{_SIGNIFICANT_DIGITS}g}") for each in zip(*figures, strict=True)]
    return Accuracy(max_abs=max_abs, rms_relative=rms, max_ulp=max_ulp)
