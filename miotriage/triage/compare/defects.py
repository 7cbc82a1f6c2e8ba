"""Whether two failures of one problem show the same defect. Line numbers and kernel names are ignored."""

import math
import re

from miotriage.results.details import MismatchDetail
from miotriage.results.result import SPECIAL_DATA, Result
from miotriage.results.verdict import WRONG_OUTPUT_VERDICTS, Verdict

_ACCESS_KEYS = ("tensor", "array", "access", "side")
# Another summation order or tile size changes a defect's extent a little, so only growth past these factors counts.
_MAX_EXTENT_GROWTH = 2
_MAX_ERROR_GROWTH = 10
_DISTANCE_OR_LOCATION = re.compile(r"\d+ bytes? |(, |; others wait | )at [^:]*:\d+")
_CRASH_LOCATION = re.compile(r" \([^()]*block \(.*| at \S+:\d+|\S*[\d/]\S*")


def find_regression(old: Result, new: Result) -> str | None:
    """How the failure `new` is worse than the failure `old`, or None if it is the same defect."""
    if _is_different_defect(old, new):
        return "a different defect"
    return "more severe" if _is_more_severe(old, new) else None


def _is_different_defect(old: Result, new: Result) -> bool:
    if old.verdict != new.verdict and not {old.verdict, new.verdict} <= set(WRONG_OUTPUT_VERDICTS):
        return True
    if new.verdict == Verdict.FAULT:
        if old.untraced_fault or new.untraced_fault:
            return old.fault_detail.get_kind() != new.fault_detail.get_kind() or _has_conflict(old, new, _ACCESS_KEYS)
        # Repairing the first of several invalid accesses makes another one the first.
        return not _get_accesses(new) <= _get_accesses(old)
    if new.verdict == Verdict.CRASH:
        return old.is_launcher_error != new.is_launcher_error or _get_crash_cause(old) != _get_crash_cause(new)
    if not _are_repeatable_mismatches(old, new):
        return _has_conflict(old, new, ("tensor",))
    if _has_conflict(old, new, ("tensor", "kind", "data")):
        return True
    old_cells, new_cells = _get_wrong_cells(old.mismatch_detail), _get_wrong_cells(new.mismatch_detail)
    return bool(old_cells and new_cells) and old_cells.isdisjoint(new_cells)


def _is_more_severe(old: Result, new: Result) -> bool:
    if _needs_special_input(old) and not _needs_special_input(new) and not _is_intermittent(old, new):
        return True
    if new.verdict == Verdict.FAULT:
        # A guard page stops at whichever access comes first, so only the tracer's distance is repeatable.
        is_comparable = not (old.untraced_fault or new.untraced_fault or _has_conflict(old, new, _ACCESS_KEYS))
        return is_comparable and _has_grown(old.fault_detail.bytes, new.fault_detail.bytes, _MAX_EXTENT_GROWTH)
    return _are_repeatable_mismatches(old, new) and (
        _has_grown(old.mismatch_detail.count, new.mismatch_detail.count, _MAX_EXTENT_GROWTH)
        or _has_grown(
            _compute_worst_error(old.mismatch_detail), _compute_worst_error(new.mismatch_detail), _MAX_ERROR_GROWTH
        )
    )


def _needs_special_input(failure: Result) -> bool:
    """Whether the instance is correct on aligned tensors of ordinary data at new addresses."""
    return bool(failure.detail.alignment or failure.mismatch_detail.cache_key or failure.detail.data in SPECIAL_DATA)


def _is_intermittent(*results: Result) -> bool:
    return any(
        result.verdict == Verdict.FLAKY or result.mismatch_detail.varies or result.detail.intermittent
        for result in results
    )


def _are_repeatable_mismatches(*results: Result) -> bool:
    """A race's wrong elements differ between launches, so their number and position are not comparable."""
    return all(result.verdict == Verdict.MISMATCH and not result.mismatch_detail.varies for result in results)


def _has_conflict(old: Result, new: Result, keys: tuple[str, ...]) -> bool:
    """A value that is unknown on one side, as in a stored run or without the tracer, is no difference."""
    old_fields, new_fields = old.detail.to_json(), new.detail.to_json()
    pairs = ((old_fields.get(key), new_fields.get(key)) for key in keys)
    return any(old_value and new_value and old_value != new_value for old_value, new_value in pairs)


def _has_grown(old_value: float | None, new_value: float | None, factor: float) -> bool:
    return old_value is not None and new_value is not None and new_value > factor * old_value


def _get_accesses(fault: Result) -> set[str]:
    """Every invalid access of a traced fault: its kind and array, but not its distance and source locations."""
    first = fault.fault_detail.describe_access()
    return {_DISTANCE_OR_LOCATION.sub("", text) for text in (first, *fault.fault_detail.others)}


def _get_crash_cause(crash: Result) -> list[str]:
    """The tokens of the message, without locations, numbers and the prefix of an intermittent failure."""
    return _CRASH_LOCATION.sub("", crash.detail.original_message).split()


def _get_wrong_cells(detail: MismatchDetail) -> set[tuple[int, int]]:
    rows = detail.map.cells if detail.map else ()
    return {(row, column) for row, cells in enumerate(rows) for column, cell in enumerate(cells) if cell != "."}


def _compute_worst_error(detail: MismatchDetail) -> float | None:
    if not detail.worst:
        return None
    error = detail.worst.absolute_error
    return math.inf if math.isnan(error) else error
