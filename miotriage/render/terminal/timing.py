"""A run's times, for a terminal."""

from miotriage.render.text import format_count, format_number, format_omitted_count
from miotriage.results.result import Result
from miotriage.results.run import Run
from miotriage.timing.rates import compute_totals

_MAX_ROWS = 1000


def format_timing_sections(run: Run) -> list[str]:
    """Empty for a run that was not timed."""
    if not (fastest := _list_fastest_results(run)):
        return []
    from tabulate import tabulate

    rows = [
        (
            *map(format_number, (result.ms, result.detail.tflops, result.detail.gbps)),
            result.instance,
            run.cases[result.problem].name or result.command,
        )
        for result in fastest[:_MAX_ROWS]
    ]
    titles = ("ms", "TFLOP/s", "GB/s", "fastest instance", "problem")
    lines = [tabulate(rows, titles, disable_numparse=True, colalign=("right",) * 3)]
    lines += format_omitted_count(len(fastest) - _MAX_ROWS)
    return ["\n".join([*lines, f"Time: {format_totals(run)}."])]


def format_totals(run: Run) -> str | None:
    total = compute_totals((run.cases[result.problem], result.ms or 0) for result in _list_fastest_results(run))
    return total and (
        f"geometric mean {format_number(total.geometric_mean_ms)} ms, "
        f"total weighted by calls {format_number(total.weighted_ms)} ms, "
        f"over the fastest correct instance of {format_count(total.problems, 'problem')}"
    )


def _list_fastest_results(run: Run) -> list[Result]:
    timed = ([result for result in results.values() if result.ms] for results in run.by_problem.values())
    return [min(results, key=lambda result: result.ms or 0) for results in timed if results]
