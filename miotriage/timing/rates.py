"""From milliseconds to rates and totals."""

import statistics
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from miotriage.problems import Case
from miotriage.results.details import Detail
from miotriage.results.result import Result
from miotriage.results.verdict import Verdict


class Rates(NamedTuple):
    tflops: float
    gbps: float


class Totals(NamedTuple):
    problems: int
    geometric_mean_ms: float
    weighted_ms: float  # the sum of each problem's time times its weight


def compute_rates(case: Case, ms: float) -> Rates:
    flops = case.problem.flops if case.flops is None else case.flops
    moved = case.problem.bytes_moved if case.bytes_moved is None else case.bytes_moved
    return Rates(flops / ms / 1e9, moved / ms / 1e6)


def add_timing(result: Result, case: Case, ms: float, **fields: Any) -> Result:
    return replace(result, ms=ms, detail=result.detail.replace_fields(**compute_rates(case, ms)._asdict(), **fields))


def mark_timing_error(result: Result, error: object) -> Result:
    """A pass is invalid once later launches of the same kernel have failed."""
    return replace(result, verdict=Verdict.ERROR, detail=Detail(message=f"it passed, but timing it failed: {error}"))


def compute_totals(times: Iterable[tuple[Case, float]]) -> Totals | None:
    """`times` has one entry per problem. None if it is empty."""
    pairs = list(times)
    if not pairs:
        return None
    mean = statistics.geometric_mean(ms for _, ms in pairs)
    return Totals(len(pairs), mean, sum(case.weight * ms for case, ms in pairs))
