"""The mutable state of a finding while it is bisected."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from miotriage.problems import Case, Problem
from miotriage.results.details import BOUNDS_KINDS, SYNCHRONIZATION_KINDS
from miotriage.results.finding import Rate, RuleScore
from miotriage.results.result import SPECIAL_DATA, Result, Signature
from miotriage.results.verdict import Verdict


class InferredRule(NamedTuple):
    rule: str | None  # None if there is no simple rule
    score: RuleScore = RuleScore()  # of the best rule found, even if it is too inaccurate to report
    necessary: str | None = None  # a condition that every observed failure satisfies
    finished: bool = True  # False if a budget was exhausted, so a simple rule may still exist


class CommitSearchResult(NamedTuple):
    commit: str | None  # a hash, or the range GOOD..BAD if commits were skipped
    note: str  # the commit's subject, or why `commit` is None
    suspects: tuple[str, ...] = ()  # every commit that may be the first bad one
    reproducer: Result | None = None  # the failure that was searched for


@dataclass(eq=False)
class FindingState:
    first: Result  # the representative failure
    case: Case  # supplies the settings and data of every probe
    results: list[Result]  # the input's failures; empty if it was found while shrinking another finding
    smallest: Result
    signatures: set[Signature]  # several if one problem fails differently from trial to trial
    instances: list[str] = field(default_factory=list)  # those that failed
    site: tuple[str, str] | None = None  # the tensor and side, if they were found by guarding one at a time
    rate: Rate | None = None  # set if the failure is intermittent
    earlier: list[Case] = field(default_factory=list)  # must run before `smallest` in the same process
    also_smallest: list[Result] = field(default_factory=list)  # for the rule's other alternatives
    passing: Problem | None = None
    inferred_rule: InferredRule | None = None
    commit_search: CommitSearchResult | None = None
    other_commits: list[CommitSearchResult] = field(default_factory=list)  # for `also_smallest`
    notes: list[str] = field(default_factory=list)  # about steps that were stopped or impossible
    input_cases: dict[Problem, Case] = field(default_factory=dict)  # of `results`: each keeps its own settings
    other_seed_result: Result | None = None  # of `minimal` with a seed on which this failure does not show
    is_data_dependent: bool = False  # the smallest problem passes with another seed

    @property
    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(result.problem for result in self.results))

    @property
    def minimal(self) -> Problem:
        return self.smallest.problem

    @property
    def needs_earlier(self) -> bool:
        return self.first.detail.needs_earlier

    @property
    def is_intermittent(self) -> bool:
        return self.first.verdict == Verdict.FLAKY or bool(self.first.detail.intermittent)

    def create_case(self, problem: Problem) -> Case:
        case = self.input_cases.get(problem, self.case)
        return replace(case, problem=problem, name=None, flops=None, bytes_moved=None)

    def is_reproduced_by(self, result: Result) -> bool:
        return result.signature in self.signatures

    def is_excluded_by(self, result: Result) -> bool:
        """Whether `result` is a pass, or a failure that a trial reports only in the absence of this one."""
        if result.verdict == Verdict.PASS or self.precedes_data_of(result):
            return True
        fault = self.first.fault_detail
        is_first_traced_launch = fault.where and fault.data in (None, "integer") and not fault.alignment
        is_bounds_fault = self.first.verdict == Verdict.FAULT and fault.get_kind() in BOUNDS_KINDS
        return bool(is_bounds_fault and is_first_traced_launch and result.fault_detail.kind in SYNCHRONIZATION_KINDS)

    def precedes_data_of(self, result: Result) -> bool:
        """Whether `result` is wrong only on a special data set that a trial reports after this failure."""
        order = ("reused_address", "", *SPECIAL_DATA)
        own, other = self.first.signature.special_input, result.signature.special_input
        return other in SPECIAL_DATA and own in order[: order.index(other)]

    def add_instance(self, instance: str | None) -> None:
        if instance is not None and instance not in self.instances:
            self.instances.append(instance)

    def merge_finding(self, other: "FindingState") -> None:
        self.results += other.results
        self.signatures |= other.signatures
        self.input_cases |= other.input_cases
        for instance in other.instances:
            self.add_instance(instance)


def format_settings(case: Case) -> str:
    """A key for every field of `case` that can change a trial, including fields that are added to `Case`."""
    ignored = {"problem", "source", "line", "name", "preset", "weight", "flops", "bytes_moved"}
    return repr([value for name, value in vars(case).items() if name not in ignored])
