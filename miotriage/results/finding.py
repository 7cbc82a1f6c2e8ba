"""A finding and a bisection, as bisect.json stores them. Every report about a finding is made from these."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from miotriage.problems import Problem, decode_problem
from miotriage.results.details import Detail, decode_detail
from miotriage.results.record import JsonRecord
from miotriage.results.result import Result
from miotriage.results.run import RunHeader
from miotriage.results.verdict import Verdict

_Decoders = Mapping[str, Callable[[Any], object]]  # by field name; applied to each item of a list


class Rate(NamedTuple):
    failed: int
    trials: int


class RuleScore(NamedTuple):
    """A rule's accuracy on problems that were drawn after it was fitted."""

    agreed: int = 0
    tested: int = 0
    failing: int = 0  # of those tested


class _CompositeRecord(JsonRecord):
    """A record with fields whose types have no `from_json`."""

    _decoders: ClassVar[_Decoders] = {}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        record = super().from_json(document)
        for name, decode in cls._decoders.items():
            if (value := document.get(name)) is not None:
                setattr(record, name, list(map(decode, value)) if isinstance(value, list) else decode(value))
        return record

    def to_json(self) -> dict[str, Any]:
        return {
            name: _encode_value(value) if name in self._decoders else value for name, value in super().to_json().items()
        }


def _encode_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_encode_value, value))
    if isinstance(value, Rate | RuleScore):
        return value._asdict()
    return value.to_json() if hasattr(value, "to_json") else value


class ProblemCommand(_CompositeRecord):
    problem: Problem
    command: str

    _decoders: ClassVar[_Decoders] = {"problem": decode_problem}


class CommitReport(JsonRecord):
    commit: str | None = None  # only in `Finding.other_commits`
    note: str = ""  # the commit's subject, or why there is no commit
    suspects: Sequence[str] = ()
    reproducer: ProblemCommand | None = None  # the problem that was tested at each commit
    run_command: str | None = None


class Finding(_CompositeRecord):
    """One distinct bug. A stored finding may lack any field that has a default."""

    verdict: Verdict
    detail: Detail
    problems: Sequence[Problem]  # the failing input problems; none if it was found while shrinking another finding
    minimal: Problem
    rule: str | None
    commit: str | None  # a hash, or the range GOOD..BAD
    instances: Sequence[str] = ()
    source_line: str | None = None
    other_source_line: str | None = None  # at `detail.other_where`
    command: str  # `minimal` as a line of input
    reproducer: str | None = None  # a `miotriage run` command for the work tree
    revision_reproducer: str | None = None  # the same for the bisected revision
    minimal_detail: Detail | None = None
    also_minimal: Sequence[ProblemCommand] = ()
    earlier: Sequence[ProblemCommand] = ()  # must run before `minimal` in the same process
    passing: ProblemCommand | None = None
    rate: Rate | None = None
    required_passes: int = 1
    data_dependent: bool = False
    rule_score: RuleScore | None = None
    rule_search_finished: bool | None = None
    necessary: str | None = None
    commit_search: CommitReport | None = None
    other_commits: Sequence[CommitReport] = ()
    notes: Sequence[str] = ()
    folder: str | None = None  # the name of its directory
    script: str | None = None
    no_script: str | None = None  # the reason

    _decoders: ClassVar[_Decoders] = {
        "verdict": Verdict,
        "problems": decode_problem,
        "minimal": decode_problem,
        "rate": lambda fields: Rate(**fields),
        "rule_score": lambda fields: RuleScore(**fields),
    }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        verdict = Verdict(document["verdict"])
        details = {
            key: decode_detail(verdict, document[key]) for key in ("detail", "minimal_detail") if key in document
        }
        return super().from_json({**document, **details})


class BisectDocument(JsonRecord):
    """bisect.json. `explore --no-bisect` sets only `run` and `findings`."""

    version: int | None = None
    run: RunHeader | None = None
    findings: Sequence[Finding]
    unexplored: Sequence[Result] = ()  # other failures that occurred during rule inference
    trials: int = 0
    real_faults: int = 0
    seconds: float = 0
    interrupted: bool = False
