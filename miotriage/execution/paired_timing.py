"""Interleaves the timing of two targets that no one process can load, since their environments or libraries differ."""

from collections.abc import Sequence
from functools import partial

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case
from miotriage.timing.sampling import Sampler, TimingComparison, TimingOptions, compare_samplers
from miotriage.workers.local import WorkerFailure
from miotriage.workers.protocol import SampleRequest

# Two processes can differ steadily, by their cores or their memory. A change of speed must show in this many new pairs.
PROCESS_PAIRS = 3


class _SamplingError(Exception):
    def __init__(self, failure: WorkerFailure) -> None:
        self.failure = failure


def compare_times_across(
    old: JobExecutor,
    new: JobExecutor,
    case: Case,
    old_names: Sequence[str],
    new_names: Sequence[str],
    options: TimingOptions,
) -> TimingComparison | WorkerFailure:
    """Each sample has ended before the next is requested, so the two workers never compete for the device."""
    try:
        return compare_samplers(_create_samplers(old, case, old_names), _create_samplers(new, case, new_names), options)
    except _SamplingError as error:
        return error.failure


def _create_samplers(executor: JobExecutor, case: Case, names: Sequence[str]) -> dict[str, Sampler]:
    samplers: dict[str, Sampler] = {name: partial(_take_samples, executor, case, name) for name in names}
    for sampler in samplers.values():
        sampler(0)  # warms up, outside the budget
    return samplers


def _take_samples(executor: JobExecutor, case: Case, instance: str, count: int) -> list[float]:
    response = executor.submit_request(SampleRequest(executor.spec, case, instance, count))
    if isinstance(response, WorkerFailure):
        raise _SamplingError(response)
    return response
