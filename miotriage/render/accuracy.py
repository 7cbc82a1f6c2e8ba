"""The error of floating-point results as text."""

from collections import defaultdict
from collections.abc import Iterable

from miotriage.results.details import Accuracy
from miotriage.results.result import Result


def format_accuracy(accuracy: Accuracy) -> str:
    return f"RMS relative {accuracy.rms_relative:.2e}, max {accuracy.max_ulp:.3g} ULP, max abs {accuracy.max_abs:.3g}"


def describe_accuracy(results: Iterable[Result], label: str = "Largest errors") -> list[tuple[str, str]]:
    """A labelled line with each figure's maximum over the passes of each output type, if any has one."""
    by_dtype: dict[str, list[Accuracy]] = defaultdict(list)
    for result in results:
        if accuracy := result.pass_detail.accuracy:
            by_dtype[_get_output_dtype(result)].append(accuracy)
    parts = [f"{dtype} {format_accuracy(_compute_maximum(by_dtype[dtype]))}" for dtype in sorted(by_dtype)]
    return [(label, "; ".join(parts))] if parts else []


def _get_output_dtype(result: Result) -> str:
    """Avoids `problem.reductions`, which is slow for a journal of many problems."""
    problem = result.problem
    field = {"bwd_data": "dtype", "bwd_weight": "w_dtype"}.get(getattr(problem, "direction", ""), "y_dtype")
    return str(getattr(problem, field))


def _compute_maximum(accuracies: list[Accuracy]) -> Accuracy:
    return Accuracy(
        max_abs=max(each.max_abs for each in accuracies),
        rms_relative=max(each.rms_relative for each in accuracies),
        max_ulp=max(each.max_ulp for each in accuracies),
    )
