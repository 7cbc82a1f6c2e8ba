"""The problems that an exploration tried, and why it ended."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from miotriage.problems import Problem
from miotriage.results.run import Run

INPUT_ORIGIN = "given"  # in `Attempt.how` of an input problem


class Attempt(NamedTuple):
    problem: Problem
    how: tuple[str, ...]
    verdict: str  # the most severe of its instances


@dataclass
class Exploration:
    """`run` leaves out the neighbours that the target does not support or the device cannot hold."""

    run: Run
    input_count: int  # the input problems that `ExploreOptions.within` matches
    attempts: list[Attempt] = field(default_factory=list)
    seconds: float = 0.0
    stalled_seconds: float = 0.0  # in trials that took far longer than estimated, as those that compile do
    oversized_bytes: list[int] = field(default_factory=list)  # of each neighbour that was skipped for its size
    first_failure_seconds: float | None = None
    real_faults: int = 0
    excluded_directions: list[str] = field(default_factory=list)  # after a hang or a real fault
    end_reason: str = "the budget was spent"

    @property
    def untested_input_count(self) -> int:
        return self.input_count - sum(INPUT_ORIGIN in attempt.how for attempt in self.attempts)

    @property
    def has_judged_neighbour(self) -> bool:
        return any(INPUT_ORIGIN not in each.how and each.problem in self.run.finished for each in self.attempts)

    def to_json(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "stalled_seconds": self.stalled_seconds,
            "first_failure_seconds": self.first_failure_seconds,
            "real_faults": self.real_faults,
            "closed": self.excluded_directions,
            "ended": self.end_reason,
            "given": self.input_count,
            "given_not_run": self.untested_input_count,
            "too_big": len(self.oversized_bytes),
            "verdicts": Counter(attempt.verdict for attempt in self.attempts),
            "changes": Counter(change for attempt in self.attempts for change in set(attempt.how)),
        }
