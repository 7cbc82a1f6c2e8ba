"""Fits the shortest rule that separates failing examples from passing ones, and lists its alternatives.

A rule is an `or` of clauses, each an `and` of conditions. Its length is its description length: the cost of its
conditions plus a penalty for each misclassified example. Beam search finds the clauses one after another, and then
each threshold is moved to the roundest of its optimal values.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from miotriage.problems import Problem
from miotriage.problems.operations.base import Term
from miotriage.triage.rules.conditions import (
    MISSING,
    Condition,
    Conditions,
    ConditionTable,
    count_bits,
    find_roundest_threshold,
    pack_bits,
    unpack_bits,
)
from miotriage.triage.rules.term_values import TermValues
from miotriage.triage.rules.terms import list_terms, read_categorical_values

STRICT_ERROR_COST = 12.0  # one misclassified example costs more than a simple condition, and less than a clause
# A trigger may have rare exceptions, as when a lost term falls in the padding. They are to be counted, not explained.
TOLERANT_SHARE = 0.02  # of the examples, which a condition must then correct
CLAUSE_COST = 4.0
BEAM_WIDTH = 8
MAX_CLAUSE_LENGTH = 8
MAX_CLAUSES = 4
ALTERNATIVES_PER_CONDITION = 6

Clause = tuple[Condition, ...]
_RANGE = re.compile(r"(?P<quantity>.+) >(?P<or_equal>=?) (?P<minimum>[\d*]+)\n(?P=quantity) <=? [\d*]+")


class Fit(NamedTuple):
    clauses: list[list[str]]  # [[]] holds everywhere
    alternatives: list[list[list[str]]]  # they fit the examples about as well, and differ on other problems
    necessary: list[str]  # one clause that every failing example meets

    @property
    def text(self) -> str:
        return format_rule(self.clauses)

    @property
    def length(self) -> int:
        return len({condition for clause in self.clauses for condition in clause})


def format_rule(clauses: list[list[str]], scope: str = "") -> str:
    """Conditions common to all clauses are written once, after `scope`."""
    shared = [condition for condition in clauses[0] if all(condition in clause for clause in clauses)]
    rests = [_format_conjunction([condition for condition in clause if condition not in shared]) for clause in clauses]
    return _format_conjunction([scope, *shared, f"({' or '.join(rests)})" if all(rests) else ""]) or "True"


def _format_conjunction(conditions: list[str]) -> str:
    """A lower and an upper bound on one quantity are written as a range."""
    parts: list[str] = []
    for condition in filter(None, conditions):
        both = _RANGE.fullmatch(f"{parts[-1]}\n{condition}") if parts else None
        if both:
            parts[-1] = f"{both['minimum']} <{both['or_equal']} {condition}"
        else:
            parts.append(condition)
    return " and ".join(parts)


class Fitter:
    """Keeps the terms' values between fits, since each round only adds a few examples."""

    def __init__(self) -> None:
        self._values = TermValues()
        self._settings = cache(read_categorical_values)
        self._last: tuple[list[Clause], Sequence[Term]] = [], []

    def fit_rule(self, examples: Mapping[Problem, bool], *, tolerant: bool = False) -> Fit:
        """At least one example must fail."""
        fails = np.array(list(examples.values()))
        error_cost = STRICT_ERROR_COST / (max(1, min(TOLERANT_SHARE * len(fails), fails.sum() / 8)) if tolerant else 1)
        conditions = self._create_conditions(examples)
        search = _Search(conditions, fails, error_cost)
        # The beam may miss the last round's rule, though a small change to it would fit the new examples.
        fit, best = search.find_rule(_reindex_clauses(*self._last, conditions.terms))
        self._last = best, conditions.terms
        return fit

    def select_counterexample_candidates(self, failing: list[Problem], candidates: list[Problem]) -> Iterator[Problem]:
        """The candidates likeliest to pass: each violates the most conditions shared by `failing` and earlier ones."""
        examples = dict.fromkeys(failing, True) | dict.fromkeys(candidates, False)
        fails = np.array(list(examples.values()))
        table = self._create_conditions(examples).create_table(fails)
        shared = count_bits(table.bits & pack_bits(fails)) == fails.sum()
        broken = ~unpack_bits(table.bits[shared], len(fails))
        weights = 2.0 ** -table.costs[shared]
        while (scores := weights @ broken).max() > 0:
            yield list(examples)[best := int(scores.argmax())]
            weights[broken[:, best]] = 0

    def _create_conditions(self, examples: Mapping[Problem, bool]) -> Conditions:
        problem_by_settings: dict[tuple[object, ...], Problem] = {}
        representatives = [problem_by_settings.setdefault(self._settings(problem), problem) for problem in examples]
        terms = list_terms([problem for problem, fails in examples.items() if fails], problem_by_settings)
        return Conditions(terms, self._values.evaluate_terms(terms, list(examples), representatives))


class _Search:
    def __init__(self, conditions: Conditions, fails: np.ndarray, error_cost: float) -> None:
        self.error_cost = error_cost
        self.conditions = conditions
        self.fails = fails
        self.evaluate_condition = cache(conditions.evaluate_condition)
        self._format_condition = cache(conditions.format_condition)
        self._evaluate_clause = cache(
            lambda clause: np.logical_and.reduce([np.ones_like(fails), *map(self.evaluate_condition, clause)])
        )
        self.table = conditions.create_table(fails)
        self._thresholds: dict[tuple[Condition, bytes, bool], int] = {}
        self._best: dict[tuple[bytes, bool], list[Condition]] = {}

    def find_rule(self, hint: list[Clause]) -> tuple[Fit, list[Clause]]:
        necessary = self._refine_clauses([self._grow_clause(self.table, self.fails, keep_all=True)], keep_all=True)
        candidates = [necessary, self._refine_clauses(hint)] if hint else [necessary]
        if self._count_errors(necessary):
            candidates.append(self._refine_clauses(necessary))
        if self._count_errors(necessary) or len(necessary[0]) > 2:
            candidates += self._list_covering_rules()
        best, *others = sorted(candidates, key=self._compute_cost)
        alternatives = [*self._list_alternatives(best), *others]
        significant = self._format_clauses([self._keep_significant_conditions(necessary)])[0]
        return Fit(self._format_clauses(best), list(map(self._format_clauses, alternatives)), significant), best

    def _keep_significant_conditions(self, rule: list[Clause]) -> Clause:
        """Drops conditions that hold on every failing example by chance: those exclude few other examples."""
        (clause,) = rule

        def compute_margin(index: int) -> float:
            others = self._find_dependent_examples([clause], 0, index)
            evidence_bits = -self.fails.sum() * np.log2(self.evaluate_condition(clause[index])[others].mean())
            return float(evidence_bits - clause[index].cost)

        while clause and compute_margin(weakest := min(range(len(clause)), key=compute_margin)) < 0:
            (clause,) = _replace_condition([clause], 0, weakest)
        return clause

    def _list_covering_rules(self) -> Iterator[list[Clause]]:
        """Sequential covering: each rule adds a clause for the failures that the previous rule misses."""
        clauses: list[Clause] = []
        uncovered = self.fails
        while uncovered.any() and len(clauses) < MAX_CLAUSES:
            clauses.append(
                self._grow_clause(self.conditions.create_table(uncovered) if clauses else self.table, uncovered)
            )
            clauses = self._refine_clauses(clauses)
            yield list(clauses)
            before, uncovered = uncovered, self.fails & ~self._predict_failures(clauses)
            if uncovered.sum() >= before.sum():
                break
        # An early clause was chosen to cover much; once the others exist, a simpler one may do.
        for index in range(len(clauses) if len(clauses) > 1 else 0):
            own = self.fails & ~self._predict_failures(clauses[:index] + clauses[index + 1 :])
            if own.any():
                simpler = self._grow_clause(self.conditions.create_table(own), own, keep_all=True)
                clauses = min(clauses, [*clauses[:index], simpler, *clauses[index + 1 :]], key=self._compute_cost)
        yield self._refine_clauses(clauses)

    def _grow_clause(self, table: ConditionTable, positives: np.ndarray, *, keep_all: bool = False) -> Clause:
        """The clause that matches the most of `positives` and the fewest passing examples, for its cost."""
        relevant = np.flatnonzero(count_bits(table.bits & pack_bits(positives)) >= (positives.sum() if keep_all else 1))
        relevant = relevant[np.argsort(table.costs[relevant], kind="stable")]
        hit_bits, miss_bits = pack_bits(positives), pack_bits(~self.fails)
        bits = table.bits[relevant] & (hit_bits | miss_bits)
        distinct = np.sort(np.unique(bits.view(f"V{bits.shape[1] * 8}"), return_index=True)[1])
        relevant, bits = relevant[distinct], bits[distinct]
        costs = table.costs[relevant]
        positive_count, passing_count = int(positives.sum()), int((~self.fails).sum())
        base_rate = positive_count / (positive_count + passing_count)
        best: tuple[int, ...] = ()
        best_gain = -passing_count * self.error_cost if keep_all else -np.inf
        beam: list[tuple[tuple[int, ...], np.ndarray, float]] = [((), hit_bits | miss_bits, 0.0)]
        for _ in range(MAX_CLAUSE_LENGTH if len(bits) else 0):
            children = []
            for chosen, covered, used_cost in beam:
                hits, misses = count_bits(bits & (covered & hit_bits)), count_bits(bits & (covered & miss_bits))
                narrows = (hits > 0) & (misses < count_bits(covered & miss_bits))
                # A matched passing example stays an error; a later clause may still match a missed failing one.
                recall_gains = (hits - positive_count) * self.error_cost / 4
                gains = np.where(narrows, recall_gains - misses * self.error_cost - used_cost - costs, -np.inf)
                if gains[top := int(gains.argmax())] > best_gain:
                    best_gain, best = gains[top], (*chosen, top)
                can_improve = narrows & (misses > 0) & (recall_gains - used_cost - costs > best_gain)
                information = hits * np.log2(np.maximum(hits, 1) / np.maximum(hits + misses, 1) / base_rate)
                scores = np.where(
                    can_improve, (-misses if keep_all else information) - (used_cost + costs) / 4, -np.inf
                )
                tops = _find_lowest_indices(-scores, BEAM_WIDTH)
                children += [
                    (scores[index], (*chosen, index), covered & bits[index], used_cost + costs[index])
                    for index in tops
                    if can_improve[index]
                ]
            children.sort(key=lambda child: -child[0])
            by_cover: dict[bytes, tuple[tuple[int, ...], np.ndarray, float]] = {}
            for child in children:
                by_cover.setdefault(child[2].tobytes(), child[1:])
            beam = list(by_cover.values())[:BEAM_WIDTH]
        return tuple(table.get_condition(int(relevant[index])) for index in best)

    def _refine_clauses(self, clauses: list[Clause], *, keep_all: bool = False) -> list[Clause]:
        """Replaces or removes one condition at a time until the cost stops decreasing."""
        clauses = list(clauses)
        while True:
            options = [clauses[:index] + clauses[index + 1 :] for index in range(len(clauses)) if len(clauses) > 1]
            for index, position in _list_condition_indices(clauses):
                options.append(_replace_condition(clauses, index, position))
                options += self._list_substitutes(clauses, index, position, 3, keep_all)
            better = min(options, key=self._compute_cost, default=clauses)
            if self._compute_cost(better) >= self._compute_cost(clauses):
                return clauses
            clauses = better

    def _list_substitutes(
        self, clauses: list[Clause], index: int, position: int, max_count: int, keep_all: bool = False
    ) -> Iterator[list[Clause]]:
        dependent = self._find_dependent_examples(clauses, index, position)
        for condition in (clauses[index][position], *self._find_best_conditions(dependent, keep_all)[:max_count]):
            yield _replace_condition(clauses, index, position, self._round_threshold(condition, dependent, keep_all))

    def _round_threshold(self, condition: Condition, dependent: np.ndarray, keep_all: bool) -> Condition:
        if not self.conditions.is_threshold(condition):
            return condition
        key = condition, dependent.tobytes(), keep_all
        if key not in self._thresholds:
            self._thresholds[key] = find_roundest_threshold(*self._find_threshold_range(condition, dependent, keep_all))
        return self.conditions.replace_threshold(condition, self._thresholds[key])

    def _find_best_conditions(self, dependent: np.ndarray, keep_all: bool) -> list[Condition]:
        """The conditions that best classify `dependent`, one per term to avoid near-duplicate thresholds."""
        key = dependent.tobytes(), keep_all
        if key not in self._best:
            table, failing = self.table, dependent & self.fails
            lost = failing.sum() - count_bits(table.bits & pack_bits(failing))
            errors = lost * (len(self.fails) if keep_all else 1) + count_bits(
                table.bits & pack_bits(dependent & ~self.fails)
            )
            costs = errors * self.error_cost + table.costs
            by_term: dict[tuple[object, ...], Condition] = {}
            for index in _find_lowest_indices(costs, 10 * ALTERNATIVES_PER_CONDITION):
                condition = table.get_condition(index)
                by_term.setdefault((condition.rows, condition.modulus), condition)
            self._best[key] = list(by_term.values())
        return self._best[key]

    def _find_dependent_examples(self, clauses: list[Clause], index: int, position: int) -> np.ndarray:
        """The examples whose prediction depends on the condition `clauses[index][position]`."""
        rest_of_clause = _replace_condition(clauses, index, position)[index]
        return self._predict_failures([rest_of_clause]) & ~self._predict_failures(
            clauses[:index] + clauses[index + 1 :]
        )

    def _find_threshold_range(
        self, condition: Condition, dependent: np.ndarray, keep_all: bool = False
    ) -> tuple[int, int]:
        """The lowest and highest threshold with the fewest errors."""
        left_sides = self.conditions.evaluate_left_side(condition)
        left_sides = left_sides.max(axis=0) if condition.op == ">" else left_sides.min(axis=0)
        dependent = dependent & (left_sides != MISSING)
        levels, level_of = np.unique(left_sides[dependent], return_inverse=True)
        if len(levels) < 2:
            return max(condition.value, 0), max(condition.value, 0)
        weights = np.where(self.fails[dependent], len(self.fails) if keep_all else 1, -1)
        below = np.cumsum(np.bincount(level_of, weights))[:-1]
        best = int(below.argmin() if condition.op == ">" else below.argmax())
        if keep_all and self.fails[dependent][level_of <= best if condition.op == ">" else level_of > best].any():
            return max(condition.value, 0), max(condition.value, 0)
        return int(levels[best]), int(levels[best + 1]) - 1

    def _list_alternatives(self, clauses: list[Clause]) -> Iterator[list[Clause]]:
        allowed = self._count_errors(clauses) + 1
        for index, position in _list_condition_indices(clauses):
            condition = clauses[index][position]
            if self.conditions.is_threshold(condition):
                lowest, highest = self._find_threshold_range(
                    condition, self._find_dependent_examples(clauses, index, position)
                )
                threshold = condition.value
                for other in sorted(
                    {lowest, highest, (lowest + threshold) // 2, (highest + threshold) // 2, max(threshold - 1, lowest)}
                    - {threshold}
                ):
                    yield _replace_condition(clauses, index, position, condition._replace(value=other))
            substitutes = self._list_substitutes(clauses, index, position, ALTERNATIVES_PER_CONDITION)
            yield from (each for each in substitutes if each != clauses and self._count_errors(each) <= allowed)
            yield _replace_condition(clauses, index, position)

    def _predict_failures(self, clauses: list[Clause]) -> np.ndarray:
        predicted = np.zeros_like(self.fails)
        for clause in clauses:
            predicted |= self._evaluate_clause(clause)
        return predicted

    def _count_errors(self, clauses: list[Clause]) -> int:
        return int(np.count_nonzero(self._predict_failures(clauses) != self.fails))

    def _compute_cost(self, clauses: list[Clause]) -> float:
        """A condition shared by several clauses is counted once."""
        conditions = sorted({condition for clause in clauses for condition in clause})
        size = sum(condition.cost for condition in conditions) + sum(CLAUSE_COST + len(clause) for clause in clauses)
        return round(size + self.error_cost * self._count_errors(clauses), 6)

    def _format_clauses(self, clauses: list[Clause]) -> list[list[str]]:
        def get_sort_key(condition: Condition) -> tuple[object, ...]:
            return self.conditions.terms[condition.rows[0]].kind != "flag", condition.rows, condition.value

        return [
            [self._format_condition(condition) for condition in sorted(clause, key=get_sort_key)] for clause in clauses
        ]


def _reindex_clauses(clauses: list[Clause], old: Sequence[Term], new: Sequence[Term]) -> list[Clause]:
    """`clauses` with indices into `new` instead of `old`; empty if `new` lacks one of their terms."""
    try:
        return [
            tuple(each._replace(rows=tuple(new.index(old[row]) for row in each.rows)) for each in clause)
            for clause in clauses
        ]
    except ValueError:
        return []


def _find_lowest_indices(values: np.ndarray, max_count: int) -> list[int]:
    """The indices of the `max_count` lowest values, in stable ascending order."""
    nth = min(max_count, len(values)) - 1
    indices = np.flatnonzero(values <= np.partition(values, nth)[nth]) if len(values) else np.zeros(0, int)
    return list(indices[np.argsort(values[indices], kind="stable")[:max_count]].tolist())


def _list_condition_indices(clauses: list[Clause]) -> list[tuple[int, int]]:
    return [(index, position) for index, clause in enumerate(clauses) for position in range(len(clause))]


def _replace_condition(clauses: list[Clause], index: int, position: int, *replacement: Condition) -> list[Clause]:
    clause = clauses[index]
    return [*clauses[:index], (*clause[:position], *replacement, *clause[position + 1 :]), *clauses[index + 1 :]]
