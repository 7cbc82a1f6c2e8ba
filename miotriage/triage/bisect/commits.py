"""Finds the first commit with a finding's failure. Git selects the commits; the user's checkout is only read."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from miotriage.errors import UsageError
from miotriage.problems import Problem
from miotriage.problems.neighbours import estimate_work
from miotriage.results.details import SYNCHRONIZATION_KINDS
from miotriage.results.events import CommitTested, Listener
from miotriage.results.finding_state import CommitSearchResult, FindingState
from miotriage.results.result import Executor, Job, Result, Signature
from miotriage.results.verdict import WRONG_OUTPUT_VERDICTS, Verdict
from miotriage.targets.revision import resolve_commit, run_git
from miotriage.triage.bisect.repeats import compute_repeat_count

MAX_FAILURE_FORMS = 4  # each costs a binary search; beyond that, every similar failure counts as the same
GOOD, BAD, UNSUPPORTED, SKIP = "good", "bad", "unsupported", "skip"
_VARIABLE_TEXT = re.compile(r"(?: at | \([^()]*block |\n).*|0x[0-9a-f]+|\d+", re.DOTALL)

OpenRevision = Callable[[str], AbstractContextManager[Executor]]  # raises UsageError if it cannot build or start


@dataclass(frozen=True)
class History:
    """The commits after `good` up to `bad`, in the repository that contains `directory`."""

    directory: Path
    good: str
    bad: str
    uses_merge_base: bool = False  # `good` is not the revision that was given

    @classmethod
    def from_revisions(cls, directory: Path, good: str, bad: str) -> "History":
        """If `good` is on another branch, as releases often are, the merge base replaces it."""
        good_commit, bad_commit = resolve_commit(directory, good), resolve_commit(directory, bad)
        try:
            base = run_git(directory, "merge-base", good_commit, bad_commit)
        except UsageError:
            raise UsageError(f"{good} and {bad} share no history; is this a shallow clone?") from None
        if base == bad_commit:
            reason = "are the same commit" if good_commit == bad_commit else "are the wrong way round"
            raise UsageError(f"--good {good} and --bad {bad} {reason}: the good one must come first")
        return cls(directory, base, bad_commit, uses_merge_base=base != good_commit)

    def find_first_bad(self, test: Callable[[str], str]) -> CommitSearchResult:
        """`test` returns GOOD, BAD or SKIP."""
        good_commits, bad, skipped = [self.good], self.bad, set[str]()
        while True:
            # Sorted by how evenly each commit divides the remaining range.
            listing = run_git(self.directory, "rev-list", "--bisect-all", bad, "--not", *good_commits, "--")
            suspects = [line.split()[0] for line in listing.splitlines()]
            untested = [commit for commit in suspects if commit != bad and commit not in skipped]
            if not untested:
                return self._create_result(bad, good_commits, suspects)
            # Unbuildable commits are usually consecutive, so each skipped suspect increases the offset.
            commit = untested[min(len(skipped.intersection(suspects)) ** 2, len(untested) // 2)]
            outcome = test(commit)
            if outcome == BAD:
                bad = commit
            elif outcome == GOOD:
                good_commits.append(commit)
            else:
                skipped.add(commit)

    def list_parents(self, commits: Sequence[str]) -> list[str]:
        """The parents of `commits` that are not among them and come after `good`."""
        listing = run_git(self.directory, "rev-list", "--parents", self.bad, "--not", self.good, "--")
        parents = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
        return [
            parent for commit in commits for parent in parents[commit] if parent in parents and parent not in commits
        ]

    def _create_result(self, bad: str, good_commits: list[str], suspects: list[str]) -> CommitSearchResult:
        if len(suspects) == 1:
            return CommitSearchResult(
                bad, run_git(self.directory, "log", "-1", "--no-show-signature", "--format=%s", bad, "--"), (bad,)
            )
        oldest_first = run_git(
            self.directory, "rev-list", "--topo-order", "--reverse", bad, "--not", *good_commits, "--"
        ).split()
        # The range must hold every suspect, which the oldest one's own parent ensures also across merges.
        start = run_git(self.directory, "rev-list", "--parents", "-1", oldest_first[0], "--").split()[1:] or [self.good]
        note = f"one of {len(suspects)} commits; those before the last do not build, or fail in another way"
        return CommitSearchResult(f"{start[0]}..{bad}", note, tuple(oldest_first))


class Observation(NamedTuple):
    outcome: str
    failures: Sequence[Result] = ()  # those that make the outcome BAD


@dataclass
class CommitSearch:
    history: History
    open_revision: OpenRevision
    findings: Sequence[FindingState]  # at `history.bad`
    instance: str | int | None = None
    seed: int = 0
    listener: Listener | None = None

    def find_first_commit(self, finding: FindingState) -> CommitSearchResult:
        if finding.smallest.is_launcher_error:
            return CommitSearchResult(None, "the launcher fails, so no kernel was tested; fix it and bisect again")
        good_end = "the merge base of --good and --bad" if self.history.uses_merge_base else "the good end"
        try:
            failure, at_good_end = self._select_reproducer(finding)
        except UsageError as error:
            return CommitSearchResult(None, f"it cannot be judged at {good_end}: {error}")
        if failure is None:
            reason = f"it fails at {good_end} too" if at_good_end == BAD else f"it cannot be judged at {good_end}"
            return CommitSearchResult(None, reason)

        @cache
        def test_commit(commit: str) -> Observation:
            try:
                with self.open_revision(commit) as executor:
                    observation = self._observe_problem(executor, finding, failure.problem)
            except UsageError:
                observation = Observation(SKIP)
            if observation.outcome == UNSUPPORTED:  # harmless where the bug came with the support for such problems
                observation = Observation(GOOD if at_good_end == UNSUPPORTED else SKIP)
            if self.listener:
                self.listener.report_event(CommitTested(commit, observation.outcome))
            return observation

        return _trace_failure(self.history, failure, test_commit)._replace(reproducer=failure)

    def list_other_commits(self, finding: FindingState) -> Iterator[CommitSearchResult]:
        """A mismatch has no source line, so two bugs can share a finding, as the alternatives of its rule."""
        commits = {None, finding.commit_search and finding.commit_search.commit}
        for result in finding.also_smallest:
            search_result = self.find_first_commit(replace(finding, smallest=result, results=[]))
            if search_result.commit not in commits:
                commits.add(search_result.commit)
                yield search_result

    def _select_reproducer(self, finding: FindingState) -> tuple[Result | None, str]:
        """The smallest problem may fail at `history.good` too, so the input problems are tried after it."""
        others = [] if finding.earlier else sorted(finding.results, key=lambda result: estimate_work(result.problem))
        outcomes: dict[Problem, str] = {}
        with self.open_revision(self.history.good) as executor:
            for failure in (finding.smallest, *others):
                if failure.problem not in outcomes:
                    outcomes[failure.problem] = self._observe_problem(executor, finding, failure.problem).outcome
                    if outcomes[failure.problem] == GOOD:
                        return failure, GOOD
        new = next((each for each in (finding.smallest, *others) if outcomes[each.problem] == UNSUPPORTED), None)
        return (new, UNSUPPORTED) if new else (None, BAD if BAD in outcomes.values() else SKIP)

    def _observe_problem(self, executor: Executor, finding: FindingState, problem: Problem) -> Observation:
        jobs = [
            Job(case, self.instance, self.seed, finding.site)
            for case in (*finding.earlier, finding.create_case(problem))
        ]
        for _ in range(compute_repeat_count(finding.rate) if finding.rate else 1):
            results = executor.run_sequence(jobs)[-1] if finding.earlier else next(iter(executor.run_jobs(jobs)))[1]
            # The failing instances may have other names at this commit.
            results = [result for result in results if result.instance in finding.instances] or results
            if failures := [result for result in results if self._is_same_failure(finding, result)]:
                return Observation(BAD, failures)
            if all(result.verdict == Verdict.UNSUPPORTED for result in results):
                return Observation(UNSUPPORTED)
            if any(_can_hide_failure(result, finding) for result in results):
                return Observation(SKIP)
        return Observation(GOOD)

    def _is_same_failure(self, finding: FindingState, result: Result) -> bool:
        """Line numbers change between commits, so only a line's text distinguishes otherwise equal faults."""
        if result.is_launcher_error:
            return False
        known_failures = finding.smallest, *finding.results
        if result.verdict == Verdict.CRASH and _get_crash_cause(result) not in map(_get_crash_cause, known_failures):
            return False
        line = result.source_line
        if line and line != finding.first.source_line and any(line == each.first.source_line for each in self.findings):
            return False
        return any(_is_compatible(result.signature, known) for known in finding.signatures)


def _trace_failure(history: History, failure: Result, test_commit: Callable[[str], Observation]) -> CommitSearchResult:
    """Finds where the exact form of `failure` began, and continues from there while a parent has a similar one.

    A similar failure is either an earlier form of this bug or another bug that was fixed before this one came.
    Only a passing commit between the two tells them apart, and a plain binary search can step over that commit.
    """

    def classify_commit(commit: str, fingerprint: tuple[object, ...]) -> str:
        outcome, failures = test_commit(commit)
        return GOOD if outcome == BAD and fingerprint not in map(_get_fingerprint, failures) else outcome

    for _ in range(MAX_FAILURE_FORMS):
        search_result = history.find_first_bad(partial(classify_commit, fingerprint=_get_fingerprint(failure)))
        parents = history.list_parents(search_result.suspects)
        bad_parent = next((commit for commit in parents if test_commit(commit).outcome == BAD), None)
        if bad_parent is None:
            return search_result
        history, failure = replace(history, bad=bad_parent), test_commit(bad_parent).failures[0]
    return history.find_first_bad(lambda commit: test_commit(commit).outcome)


def _get_fingerprint(failure: Result) -> tuple[object, ...]:
    """What a commit that does not affect the bug leaves unchanged, for one problem and seed."""
    if failure.verdict == Verdict.MISMATCH:
        return failure.mismatch_detail.count, failure.mismatch_detail.data
    return (failure.signature.where if failure.verdict == Verdict.CRASH else failure.source_line,)


def _get_crash_cause(result: Result) -> str:
    """The message without its numbers, its location and the prefix that a rerun in a new process adds."""
    return _VARIABLE_TEXT.sub("", result.detail.original_message)


def _is_compatible(one: Signature, other: Signature) -> bool:
    """Ignores the source line. A field that is None, as for an untraced kernel, matches any value."""
    pairs = zip(_remove_location(one), _remove_location(other), strict=True)
    return all(first == second or None in (first, second) for first, second in pairs)


def _remove_location(signature: Signature) -> Signature:
    verdict = Verdict.MISMATCH if signature.verdict == Verdict.FLAKY else signature.verdict
    return signature._replace(verdict=verdict, where=None, source_line=None)


def _can_hide_failure(result: Result, finding: FindingState) -> bool:
    """Whether `result`, which is not the finding's failure, leaves open that the commit has it."""
    if finding.is_excluded_by(result):
        return False
    verdict = finding.first.detail.seen_as or finding.first.verdict
    if result.verdict == verdict == Verdict.FAULT:
        fault = finding.first.fault_detail
        if fault.kind in SYNCHRONIZATION_KINDS or fault.data not in (None, result.fault_detail.data or fault.data):
            return True  # a fault ends the trial, before its other launches and its race analysis
        outranked = (fault.access, result.fault_detail.access) == ("write", "read")
        return result.untraced_fault or (bool(result.fault_detail.others) and not outranked)
    if result.verdict in WRONG_OUTPUT_VERDICTS:  # every launch completed, so only another wrong result can be hidden
        return verdict in WRONG_OUTPUT_VERDICTS
    return result.failed or result.verdict == Verdict.ERROR
