"""Failures that need earlier problems in the same process: the shortest sequence, and its smallest problems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from miotriage.problems import Case, Problem
from miotriage.problems.neighbours import compute_size_key, get_parameters, replace_parameters
from miotriage.results.finding_state import FindingState
from miotriage.results.result import Job, Result
from miotriage.results.verdict import Verdict
from miotriage.triage.bisect.probing import Prober
from miotriage.triage.bisect.shrinking import shrink_problem

Step = tuple[Problem, str | None]  # a problem and the instance that ran it
MAX_CANDIDATES = 40  # of each shrinking pass, because each costs a new process


def reduce_sequence(prober: Prober, results: Sequence[Result], cases: Mapping[Problem, Case]) -> None:
    """Stores each improvement in the finding, so that BudgetExhaustedError loses none."""
    finding = prober.finding
    failure = min(finding.results, key=lambda result: result.turn)
    before = (result for result in results if result.process == failure.process and result.turn < failure.turn)
    history: list[Step] = [
        (result.problem, result.instance) for result in sorted(before, key=lambda result: result.turn)
    ]

    def get_case(problem: Problem) -> Case:
        return cases.get(problem) or finding.create_case(problem)

    @cache
    def find_failure_after(earlier: tuple[Step, ...], last: Problem) -> Result | None:
        jobs = [
            Job(get_case(problem), instance, prober.context.seed)
            for problem, instance in (*earlier, (last, failure.instance))
        ]
        return next(
            (result for result in prober.run_after_jobs(jobs[:-1], jobs[-1]) if _is_same_failure(finding, result)), None
        )

    def store_sequence(earlier: Sequence[Step], result: Result) -> None:
        finding.earlier, finding.smallest = [get_case(problem) for problem, _ in earlier], result

    store_sequence(history, failure)
    if not find_failure_after(tuple(history), failure.problem):
        finding.notes.append("it did not fail again after the same earlier problems, so it may be intermittent")
        return
    for history in _minimize_list(history, lambda steps: bool(find_failure_after(tuple(steps), failure.problem))):  # noqa: B020
        store_sequence(history, failure)

    start = failure.problem

    def adapt_history(last: Problem) -> tuple[Step, ...]:
        return tuple((_adapt_problem(problem, start, last), instance) for problem, instance in history)

    def find_first_failure(candidates: list[Problem]) -> Problem | None:
        """The problem must still pass in isolation; otherwise it fails because of another bug."""
        distinct = [each for each in candidates if all(problem != each for problem, _ in adapt_history(each))]
        failing = (each for each in distinct[:MAX_CANDIDATES] if find_failure_after(adapt_history(each), each))
        return next((each for each in failing if not find_failure_after((), each)), None)

    for smaller in shrink_problem(start, find_first_failure):
        store_sequence(adapt_history(smaller), find_failure_after(adapt_history(smaller), smaller) or failure)


def _is_same_failure(finding: FindingState, result: Result) -> bool:
    """A run reports such a mismatch as `flaky`; within a sequence it has its original verdict."""
    seen_as = replace(finding.first, verdict=Verdict(finding.first.detail.seen_as or finding.first.verdict))
    return result.signature in (seen_as.signature, finding.first.signature)


def _adapt_problem(earlier: Problem, start: Problem, current: Problem) -> Problem:
    """An earlier problem keeps sharing the sizes that it shared with the last one: they may be a cache's key."""
    if earlier.op != start.op:
        return earlier
    earlier_values, original = get_parameters(earlier), get_parameters(start)
    shared = {
        name: value for name, value in get_parameters(current).items() if earlier_values.get(name) == original.get(name)
    }
    return min(replace_parameters(earlier, shared) or earlier, earlier, key=compute_size_key)


def _minimize_list[T](items: list[T], fails: Callable[[list[T]], bool]) -> Iterator[list[T]]:
    """Delta debugging: yields shorter failing lists, ending with one from which no single item can be removed."""
    parts = 2
    while len(items) > 1:
        edges = [len(items) * part // parts for part in range(parts + 1)]
        pieces = [items[edges[part] : edges[part + 1]] for part in range(parts)]
        complements = [items[: edges[part]] + items[edges[part + 1] :] for part in range(parts)]
        shorter = next((each for each in (*pieces, *complements) if fails(each)), None)
        if shorter:
            parts = 2 if shorter in pieces else min(max(parts - 1, 2), len(shorter))
            items = shorter
            yield items
        elif parts >= len(items):
            return
        else:
            parts = min(2 * parts, len(items))
