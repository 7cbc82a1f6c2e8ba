"""The requests that the parent pickles to a worker, and their responses. trial/worker.py has the handlers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from miotriage.problems import Case, Problem
from miotriage.results.result import Job, Outcome
from miotriage.results.run import DeviceIdentity
from miotriage.results.settings import Settings
from miotriage.targets.spec import TargetSpec
from miotriage.timing.sampling import TimingComparison, TimingOptions
from miotriage.timing.statistics import Interval


class Request[T]:
    """`T` is the type of its response."""


@dataclass(frozen=True)
class RequestFailure:
    """The response to a request whose handler raised an exception."""

    message: str

    def __str__(self) -> str:
        return self.message


class NodeLost(RequestFailure):
    """Replaces all responses to a request whose node was lost or rejected. It says nothing about the target."""


class EndOfStream:
    """Follows the last response to a `TrialStreamRequest`."""


@dataclass(frozen=True)
class OpenRequest(Request[tuple[DeviceIdentity, int]]):
    """A worker's first request. The response has the number of visible devices of that kind too."""

    spec: TargetSpec
    settings: Settings  # with the device resolved
    device_index: int  # modulo the device count
    temporary_directory: Path  # the parent removes it


@dataclass(frozen=True)
class ListInstancesRequest(Request[list[str] | Outcome]):
    spec: TargetSpec
    case: Case
    instance: str | int | None = None  # if set, the target may omit the others


@dataclass(frozen=True)
class TrialRequest(Request[Outcome]):
    spec: TargetSpec
    job: Job
    instance: str


@dataclass(frozen=True)
class TrialStreamRequest(Request[list[str] | Outcome]):
    """Streams the responses to each job's `ListInstancesRequest` and `TrialRequest`s, until one is not a pass.

    So the worker waits for its parent only after a result that may need a rerun.
    """

    spec: TargetSpec
    jobs: Sequence[Job]


@dataclass(frozen=True)
class TimingRequest(Request[tuple[Interval, int]]):
    """The response is the time in ms and the sample count."""

    spec: TargetSpec
    case: Case
    instance: str


@dataclass(frozen=True)
class TimedTarget:
    spec: TargetSpec
    instances: tuple[str, ...]


@dataclass(frozen=True)
class CompareTimingRequest(Request[TimingComparison]):
    """Both targets run in one process, on the same tensors."""

    case: Case
    old: TimedTarget
    new: TimedTarget
    options: TimingOptions


@dataclass(frozen=True)
class SampleRequest(Request[list[float]]):
    """The response is `count` times in ms. Consecutive requests for one case share their tensors and warm-up."""

    spec: TargetSpec
    case: Case
    instance: str
    count: int


@dataclass(frozen=True)
class RecordLaunchesRequest(Request[Any]):
    """The response is a `Recording`, or the reason why its launches alone would not replay the target."""

    target_directory: Path
    problem: Problem
    instance: str


@dataclass(frozen=True)
class ReleaseMemoryRequest(Request[int]):
    """Frees the last problem's tensors. The response is the device's free memory in bytes."""
