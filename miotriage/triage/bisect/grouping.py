"""Creates findings from failures, and merges those that are the same bug."""

import operator
from collections.abc import Mapping

from miotriage.problems import Case, Problem
from miotriage.problems.neighbours import estimate_work
from miotriage.results.finding import RuleScore
from miotriage.results.finding_state import FindingState, InferredRule
from miotriage.results.result import Result
from miotriage.results.verdict import WRONG_OUTPUT_VERDICTS


def create_finding_state(failures: list[Result], cases: Mapping[Problem, Case]) -> FindingState:
    cheapest = min(failures, key=lambda result: estimate_work(result.problem))
    case = cases.get(cheapest.problem) or Case(cheapest.problem)
    finding = FindingState(failures[0], case, failures, cheapest, {cheapest.signature})
    finding.input_cases = {result.problem: cases[result.problem] for result in failures if result.problem in cases}
    for result in (cheapest, *failures):
        finding.add_instance(result.instance)
    return finding


def is_same_bug(one: FindingState, other: FindingState) -> bool:
    """Whether shrinking has shown two findings to be one.

    Unrelated bugs often share the smallest problem there is, each in its own instance or line. So that counts only
    between failures of the same verdict, or between `flaky` and `mismatch`, which one race can both cause.
    """
    if one.needs_earlier or other.needs_earlier or one.site != other.site:
        return False
    if one.signatures & other.signatures:
        return True
    if one.smallest.is_launcher_error != other.smallest.is_launcher_error:
        return False
    verdicts = {one.smallest.verdict, other.smallest.verdict}
    lines = {(each.smallest.signature.where, each.smallest.source_line) for each in (one, other)}
    return (
        one.minimal == other.minimal
        and len(lines) == 1
        and (len(verdicts) == 1 or verdicts == {*WRONG_OUTPUT_VERDICTS})
    )


def is_same_statement(one: FindingState, other: FindingState) -> bool:
    """Whether both fail in one operand of one statement, as a kernel that several directions share does."""
    key = _get_statement_key(one)
    return key is not None and key == _get_statement_key(other)


def merge_direction(finding: FindingState, other: FindingState) -> None:
    """Adds `other`, the same statement in another direction. Both have been shrunk and explained separately."""
    finding.merge_finding(other)
    for result in (other.smallest, *other.also_smallest):
        finding.also_smallest.append(result)
        finding.input_cases[result.problem] = other.create_case(result.problem)
    finding.notes += [note for note in other.notes if note not in finding.notes]
    first, second = finding.inferred_rule, other.inferred_rule
    if first and second:
        rule = f"{first.rule} or {second.rule}" if first.rule and second.rule else None
        score = RuleScore(*map(operator.add, first.score, second.score))
        finding.inferred_rule = InferredRule(rule, score, finished=first.finished and second.finished)


def _get_statement_key(finding: FindingState) -> tuple[object, ...] | None:
    signature = finding.first.signature
    if not signature.where or finding.needs_earlier:
        return None
    # The same kernel argument is `y` in one direction and `x` in another, so operands are compared by position.
    reduction = finding.first.problem.reductions[0]
    operands = [operand.tensor for operand in (*reduction.factors, reduction.result)]
    operand = (
        operands.index(signature.tensor) if signature.tensor and signature.tensor in operands else signature.tensor
    )
    return signature._replace(direction="", tensor=None), operand
