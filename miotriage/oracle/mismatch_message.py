"""Formats the message that describes a mismatch."""

from math import isnan, prod

import numpy as np

from miotriage.problems import Tensor
from miotriage.results.details import MismatchDetail, WorstElement

_ORDINALS = {2: "second", 3: "third", 4: "fourth"}
_MAX_PRINTED_RANGES = 3  # disjoint index ranges per axis
_MAX_PERIOD = 256
_EVERYWHERE_FRACTION = 0.9  # some wrong sums of signs are correct by chance
_SIGNIFICANCE_LEVEL = 1e-3  # unaffected indices are a pattern only if less probable than this
_MAX_ROUNDING_RATIO = 64  # times the bound; an fp16 accumulator is off by that much after 100,000 terms


def describe_pattern(tensor: Tensor, marked: dict[int, np.ndarray], count: int, unwritten: int) -> str:
    """`marked` has, for each axis longer than 1, the indices at which some element is wrong."""
    partial = {axis: indices for axis, indices in marked.items() if len(indices) < tensor.shape[axis]}
    if 2 * count <= prod(map(len, marked.values())):
        fractions = {axis: len(indices) / tensor.shape[axis] for axis, indices in partial.items()}
        partial = {axis: partial[axis] for axis, f in fractions.items() if f <= 0.5 or f**count < _SIGNIFICANCE_LEVEL}
    phrases = {axis: _describe_axis(tensor.axes[axis], tensor.shape[axis], partial[axis]) for axis in partial}
    where = ", ".join(phrase for phrase in phrases.values() if phrase)
    covered = prod(len(partial[axis]) if phrases.get(axis) else length for axis, length in enumerate(tensor.shape))
    if not where:
        fraction = count / tensor.size
        where = f"{fraction:.0%}, throughout" if fraction > 0.5 else "scattered"
        if fraction >= _EVERYWHERE_FRACTION:
            where = "everywhere"
    elif 2 * count <= covered:
        where = f"parts of {where}"
    if unwritten == count:
        return f"never written: {where}"
    return f"{where}; {unwritten:,} never written" if unwritten else where


def _describe_axis(name: str, length: int, indices: np.ndarray) -> str | None:
    """None where the indices have no simple form."""
    plural = "matrices" if name == "matrix" else f"{name}s"
    first, last, count = int(indices[0]), int(indices[-1]), len(indices)
    if last - first + 1 == count and (first == 0 or last == length - 1):
        return f"the {'first' if first == 0 else 'last'} {name if count == 1 else f'{count} {plural}'}"
    breaks = np.flatnonzero(np.diff(indices) > 1) + 1
    starts, ends = indices[np.r_[0, breaks]], indices[np.r_[breaks - 1, -1]]
    if count == 2 and (first, last) == (0, length - 1):
        return f"the first and last {name}"
    if len(starts) > 1:
        period, width = int(starts[1] - starts[0]), int(ends[0] - starts[0]) + 1
        periodic = first < period <= _MAX_PERIOD and (len(starts) > 2 or period == 2)
        if periodic and np.array_equal(indices, np.flatnonzero((np.arange(length) - first) % period < width)):
            if width == 1 and period in _ORDINALS:
                return f"every {_ORDINALS[period]} {name} from {first}"
            return f"{name if width == 1 else plural} {_format_range(first, first + width - 1)} of every {period}"
    if len(starts) > _MAX_PRINTED_RANGES:
        return None
    return f"{name if count == 1 else plural} {' and '.join(map(_format_range, starts, ends))}"


def _format_range(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"


def describe_mismatch(mismatch: MismatchDetail, worst: WorstElement, may_be_rounding: bool) -> str:
    summary = f"{mismatch.count:,} of {mismatch.of:,} elements of {mismatch.tensor}"
    verb = "is" if mismatch.count == 1 else "are"
    element = f"{mismatch.tensor}[{', '.join(map(str, worst.index))}]"
    got, expected, bound = (float(str(value)) for value in (worst.got, worst.expected, worst.bound))
    requirement = "be NaN or infinite, like an input" if isnan(expected) else f"be {expected:.8g} within {bound:.2g}"
    message = (
        f"{summary} {verb} wrong on {mismatch.data} data ({mismatch.pattern}); "
        f"the worst, {element}, is {got:.8g} and should {requirement}"
    )
    if may_be_rounding and abs(got - expected) < _MAX_ROUNDING_RATIO * bound:
        return f"{message}; a kernel that rounds partial sums by design needs --tolerance"
    return message
