"""A target as a worker uses it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from miotriage.problems import Case, Problem
from miotriage.results.result import Job, Outcome, create_outcome
from miotriage.results.verdict import Verdict

LaunchFunction = Callable[[Problem, Any, Any], None]  # (problem, tensors, device)


class TrialSkippedError(Exception):
    """Ends a request with the verdict `unsupported` or `error`."""

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message)
        self.outcome = create_outcome(verdict, message)


class LoadContext(NamedTuple):
    timeout: float | None  # the value of --timeout
    temporary_directory: Path
    restart_watchdog: Callable[[float], None]  # takes the seconds until the worker is killed


class Launcher(Protocol):
    """Launches kernels on the worker's device and tensors, so it receives every check."""

    features: frozenset[str]
    declared_alignment: int
    alignment: int  # of the launches that do not exercise a smaller `declared_alignment`

    def list_instances(
        self, problem: Problem, device: Any = None, requested: str | int | None = None
    ) -> Mapping[str, LaunchFunction]:
        """Those that apply, best first. The list may end at `requested`."""

    def activate_modules(self) -> AbstractContextManager[None]:
        """Surrounds every call of a `LaunchFunction`."""


class LoadedTarget(Protocol):
    """Gives verdicts: an adapted `Launcher`, or a program that verifies itself."""

    def list_instances(self, case: Case, requested: str | int | None = None) -> list[str]:
        """Those that apply, best first. With `requested` the list may be partial. Raises TrialSkippedError if empty."""

    def run_trial(self, job: Job, instance: str) -> Outcome: ...

    def create_sampler(self, case: Case, instance: str, seed: int) -> Callable[[int], Iterable[float]]:
        """A function that takes `count` samples of device time, in ms. Samplers of one case share their tensors."""
