"""Whether the correct instances of one problem have a larger error than before."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from miotriage.problems import DTYPES
from miotriage.problems.summation import compute_explained_error
from miotriage.results.details import Accuracy
from miotriage.results.result import Result
from miotriage.results.verdict import Verdict

DEFAULT_ERROR_RATIO = 1.5


class AccuracyChange(NamedTuple):
    old: Result
    new: Result
    old_accuracy: Accuracy
    new_accuracy: Accuracy

    def exceeds_limit(self, max_error_ratio: float = DEFAULT_ERROR_RATIO) -> bool:
        old_error, new_error = self.old_accuracy.rms_relative, self.new_accuracy.rms_relative
        if new_error <= max_error_ratio * old_error:
            return False
        return new_error > compute_explained_error(self.new.problem, old_error)

    def describe_growth(self) -> str:
        old, new = self.old_accuracy, self.new_accuracy
        ratio = f" ({new.rms_relative / old.rms_relative:.3g} times)" if old.rms_relative else ""
        return (
            f"RMS relative error {old.rms_relative:.2e} → {new.rms_relative:.2e}{ratio}, "
            f"at most {old.max_ulp:.3g} → {new.max_ulp:.3g} ULP"
        )


def pair_accuracies(old_results: Sequence[Result], new_results: Sequence[Result]) -> Iterator[AccuracyChange]:
    """Pairs each new pass with the old pass of the same name, or else with the least accurate old pass.

    An instance that failed before has been fixed, which is no regression whatever its error.
    """
    old_passes = {result.instance: (result, accuracy) for result, accuracy in _list_measured_passes(old_results)}
    if not old_passes:
        return
    least_accurate = max(old_passes.values(), key=lambda pair: pair[1].rms_relative)
    fixed_instances = {result.instance for result in old_results if result.failed}
    for new, new_accuracy in _list_measured_passes(new_results):
        if new.instance not in fixed_instances:
            old, old_accuracy = old_passes.get(new.instance, least_accurate)
            yield AccuracyChange(old, new, old_accuracy, new_accuracy)


def lacks_accuracy(old_results: Sequence[Result], new_results: Sequence[Result]) -> bool:
    """Whether both sides pass a floating-point problem, but one did not record its error."""
    if not all(any(result.verdict == Verdict.PASS for result in results) for results in (old_results, new_results)):
        return False
    is_measured = _list_measured_passes(old_results) and _list_measured_passes(new_results)
    return not is_measured and not DTYPES[new_results[0].problem.dtype].integer


def _list_measured_passes(results: Sequence[Result]) -> list[tuple[Result, Accuracy]]:
    return [(result, accuracy) for result in results if (accuracy := result.pass_detail.accuracy)]
