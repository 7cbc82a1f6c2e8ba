"""The interface of a check."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from miotriage.results.result import Outcome
from miotriage.trial.context import TrialContext


class CheckResult(NamedTuple):
    failure: Outcome | None = None
    metrics: Mapping[str, Any] = {}  # fields of `PassDetail`, reported if the trial passes


class TrialCheck(Protocol):
    def run_check(self, trial: TrialContext) -> CheckResult:
        """A fault ends the trial with an exception. Other failures do not, since a later launch may show a fault."""
