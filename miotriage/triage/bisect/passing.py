"""Finds the passing problem nearest to a finding's minimal problem."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, combinations, islice

from miotriage.problems import Problem
from miotriage.problems.neighbours import compute_size_key, estimate_work, get_parameters, replace_parameters
from miotriage.problems.rules import Rule
from miotriage.results.result import Job
from miotriage.results.verdict import Verdict
from miotriage.triage.bisect.probing import BudgetExhaustedError, Prober
from miotriage.triage.rules.sampling import CHEAP_WORK

_MAX_PROBES = 120
_STEPS = (*range(1, 17), 31, 63, 127, 255)


def find_nearest_passing(prober: Prober) -> Problem | None:
    """Skips problems that match the finding's rule. Without a rule, expensive failures restrict it to known passes."""
    finding = prober.finding
    text = finding.inferred_rule and finding.inferred_rule.rule
    rule = Rule(text) if text else None
    neighbours = (each for each in _list_neighbours(finding.minimal) if not (rule and rule.matches(each)))
    if prober.is_costly and not rule:
        neighbours = (each for each in neighbours if prober.seen.get(each) is False)
    for problem in chain(islice(neighbours, _MAX_PROBES), _list_nearest_known_passes(prober)):
        if _is_passing(prober, problem):
            return _approach_minimal(prober, problem, rule) if rule or not prober.is_costly else problem
    return None


def _is_passing(prober: Prober, problem: Problem) -> bool:
    ((_, reproduces),) = prober.probe_problems([problem])
    is_partial_trial = prober.finding.site or prober.traced_only
    if reproduces is not False or problem in prober.otherwise_failing:
        return False
    return not is_partial_trial or _is_passing_all_checks(prober, problem)


def _approach_minimal(prober: Prober, passing: Problem, rule: Rule | None) -> Problem:
    """Moves each parameter towards the minimal problem's: as far as `rule` allows, or without one all the way."""
    with suppress(BudgetExhaustedError):
        for name, value in get_parameters(prober.finding.minimal).items():
            distance = get_parameters(passing).get(name, value) - value
            steps = (step if distance > 0 else -step for step in (0, *_STEPS) if step < abs(distance))
            candidates = filter(None, (replace_parameters(passing, {name: value + step}) for step in steps))
            nearer = next((each for each in candidates if not (rule and rule.matches(each))), None)
            if nearer and _is_cheap(nearer, passing) and _is_passing(prober, nearer):
                passing = nearer
    return passing


def _is_cheap(problem: Problem, start: Problem) -> bool:
    return estimate_work(problem) <= max(CHEAP_WORK, 4 * estimate_work(start))


def _list_nearest_known_passes(prober: Prober) -> Iterator[Problem]:
    passed = [each for each, reproduces in prober.seen.items() if reproduces is False]
    yield from sorted(passed, key=lambda each: _compute_distance(prober.finding.minimal, each))[:3]


def _list_neighbours(start: Problem) -> Iterator[Problem]:
    """One parameter changed by increasing steps; then two parameters incremented."""
    values = get_parameters(start)
    changes = [{name: value + sign * step} for step in _STEPS for sign in (-1, 1) for name, value in values.items()]
    changes += [{name: values[name] + 1 for name in pair} for pair in islice(combinations(values, 2), _MAX_PROBES)]
    for change in changes:
        problem = replace_parameters(start, change)
        if problem and get_parameters(problem) == values | change and _is_cheap(problem, start):
            yield problem


def _compute_distance(start: Problem, other: Problem) -> tuple[object, ...]:
    start_fields, other_fields = start.to_json(), other.to_json()
    return sum(start_fields[key] != other_fields.get(key) for key in start_fields), compute_size_key(other)


def _is_passing_all_checks(prober: Prober, problem: Problem) -> bool:
    if prober.finding.site and prober.context.remaining_faults <= 0:
        return False
    job = Job(prober.finding.create_case(problem), prober.finding.smallest.instance, prober.context.seed)
    return all(result.verdict == Verdict.PASS for _, results in prober.context.run_jobs([job]) for result in results)
