"""Tests whether a mismatch comes from state that the target keeps for an address whose contents have changed."""

from itertools import count

from miotriage.trial.context import INTEGER_DATA, TrialContext

_OFFSET_STEP = 4096  # the largest ALIGNMENT
_OFFSET_COUNT = 2048
_offset_indexes = count(1)


def find_cache_key(trial: TrialContext, failed_data_index: int) -> str | None:
    """The tensor whose address keys such state, or None. Another kind of mismatch normally costs one launch.

    At new addresses, whichever of two data sets comes first must always pass, and the other must always fail.
    """
    other_data_index = trial.real_data_index if failed_data_index == INTEGER_DATA else INTEGER_DATA
    tensor_names = list(trial.job.case.problem.tensors)
    for first, second in ((failed_data_index, other_data_index), (other_data_index, failed_data_index)):
        offsets = dict.fromkeys(tensor_names, _allocate_offset())
        for data_index in (first, second, second, first):
            if bool(trial.launch_at_offsets(data_index, offsets)) != (data_index == second):
                return None
    for name in tensor_names:
        if not trial.launch_at_offsets(failed_data_index, offsets | {name: _allocate_offset()}):
            return name
    return "several tensors"


def _allocate_offset() -> int:
    """One that this process has not used recently."""
    return next(_offset_indexes) % _OFFSET_COUNT * _OFFSET_STEP
