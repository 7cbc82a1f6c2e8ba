"""The events that a command reports while it runs."""

from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from miotriage.results.finding import Finding
    from miotriage.results.finding_state import FindingState


class Note(NamedTuple):
    """A diagnostic that is not part of the result."""

    text: str


class PartialOutput(NamedTuple):
    """A part of the result's text that is complete before the command returns."""

    text: str


class PhaseStarted(NamedTuple):
    """Also ends the previous phase."""

    description: str
    job_count: int | None = None  # None if unknown


class PhaseFinished(NamedTuple):
    pass


class JobFinished(NamedTuple):
    failed: bool = False


class BisectStepFinished(NamedTuple):
    """From the bisection to its command, which converts the mutable `state` to a record for `FindingUpdated`."""

    step: Literal["found", "shrunk", "explained"]
    state: "FindingState"


class FindingUpdated(NamedTuple):
    step: str  # found, explained or commits_searched
    number: int | None  # from 1; None before the finding is explained, since it may still be merged with another
    record: "Finding"
    problem_count: int  # of the run


class CommitTested(NamedTuple):
    commit: str
    outcome: str


type Event = (
    Note
    | PartialOutput
    | PhaseStarted
    | PhaseFinished
    | JobFinished
    | BisectStepFinished
    | FindingUpdated
    | CommitTested
)


class Listener(Protocol):
    def report_event(self, event: Event) -> None: ...


class SilentListener:
    def report_event(self, event: Event) -> None:
        pass
