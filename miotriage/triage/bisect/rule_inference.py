"""Infers a finding's rule: fits one, probes where the alternatives disagree, refits, and tests on new problems."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import chain, islice, zip_longest
from random import Random

import numpy as np

from miotriage.problems import Problem
from miotriage.problems.neighbours import estimate_work
from miotriage.problems.operations import get_operation
from miotriage.problems.rules import Rule
from miotriage.results.finding import RuleScore
from miotriage.results.finding_state import InferredRule
from miotriage.results.verdict import Verdict
from miotriage.triage.bisect.probing import BudgetExhaustedError, Prober
from miotriage.triage.bisect.shrinking import EXHAUSTIVE_SEARCH_WORK, is_expensive, shrink_problem
from miotriage.triage.rules.fitting import Fit, Fitter, format_rule
from miotriage.triage.rules.sampling import CHEAP_WORK, Sampler

TEST_PROBLEMS = 200
TEST_SECONDS, MIN_TEST_PROBLEMS = 5, 50  # with slow trials, a test ends once both are reached
REQUIRED_SHARE = 0.95  # of the test problems, and of the input's failures
# Where mainly aligned problems pass, passes are rare, and a wrong rule that is true almost everywhere reaches 95%.
REQUIRED_SHARE_IF_ALIGNED = 0.99
MAX_EXCEPTION_SHARE = 0.15  # among the examples, which are sought where the rule is weakest
MAX_RULE_LENGTH = 7  # conditions, besides the direction
MIN_TESTED_COUNT = 10
MAX_ROUNDS = 12
MAX_OVERLONG_ROUNDS = 2  # consecutive rounds whose rule exceeds MAX_RULE_LENGTH
MAX_TESTS = 3  # a test with mispredictions becomes examples, and a new one is drawn
ROUND_PROBLEMS = 60
POOL_PROBLEMS = 300  # drawn in each round, to choose from
THRESHOLD_TRIES = 60
REFUTING_PROBLEMS = 12
INPUT_EXAMPLES = 300  # of each outcome; other input problems are added only if they are mispredicted
ROUNDED_WORK = 1 << 26  # allows several sizes of a complete tile each
ALIGNED_PROBLEM_COUNT = 6  # of at most EXHAUSTIVE_SEARCH_WORK each
BOUNDARY_SHARE = 0.25  # of a test
MAX_MINIMA = 3
COSTLY_PER_ROUND, COSTLY_PER_TEST = 2, 4
FITTING_SHARE = 0.65  # of the budget; the rest is kept for the test

_LARGE_THRESHOLD = re.compile(r" [<>]=? [\d*]{3,}$")
_parse_rule = cache(Rule)


def _create_predictor(problems: list[Problem]) -> Callable[[list[list[str]]], np.ndarray]:
    """Returns a function that evaluates a rule's clauses on `problems`. It caches each condition's values."""
    known: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(problems), -1))

    def evaluate_clause(clause: list[str]) -> np.ndarray:
        holds = np.ones(len(problems), bool)
        for condition in sorted(clause, key=lambda condition: condition not in known):
            truths, matches = known[condition], _parse_rule(condition).matches
            unknown_indices = np.flatnonzero(holds & (truths < 0))
            truths[unknown_indices] = [matches(problems[index]) for index in unknown_indices.tolist()]
            holds &= truths > 0
        return holds

    return lambda clauses: np.logical_or.reduce(list(map(evaluate_clause, clauses)))


class RuleInference:
    def __init__(self, prober: Prober, passing_inputs: list[Problem]) -> None:
        self._prober = prober
        self._finding = finding = prober.finding
        self._inputs = dict.fromkeys(finding.problems, True)
        if prober.repeats == 1:  # one pass is weak evidence for an intermittent failure
            self._inputs = dict.fromkeys(passing_inputs, False) | self._inputs
        self._excluded: set[Problem] = set()
        for outcome in (False, True):
            same_outcome = [problem for problem, fails in self._inputs.items() if fails == outcome]
            self._excluded.update(Random(0).sample(same_outcome, max(len(same_outcome) - INPUT_EXAMPLES, 0)))
        self._sampler = Sampler([*passing_inputs, *finding.problems, finding.minimal], prober.context.seed)
        self._fitter = Fitter()
        self._untried: list[Problem] = []
        self._minima: list[Problem] = []
        self._aligned_passes: list[Problem] = []  # tile-aligned problems that passed against a fit's prediction
        self._add_minimum(finding.minimal)
        self._limits_probes = prober.is_costly or is_expensive(finding.minimal)
        self._rounds_left: float = MAX_ROUNDS
        repeated = prober.repeats > 1  # then each pass takes many trials
        self._round_size = ROUND_PROBLEMS // 2 if repeated else ROUND_PROBLEMS
        self._test_size = MIN_TEST_PROBLEMS if repeated else TEST_PROBLEMS

    def infer_rule(self, seconds: float, max_costly: float) -> InferredRule:
        """`max_costly` limits the number of real faults, hangs and large trials."""
        prober = self._prober
        test_reserve = min(math.ceil(max_costly / 3), COSTLY_PER_TEST)
        prober.set_budget(seconds * FITTING_SHARE, max_costly=max_costly - test_reserve, count_large=True)
        fit, stop_reason = self._refine_rule()
        prober.set_budget(
            seconds * (1 - FITTING_SHARE),
            max_costly=max(prober.remaining_costly_count, 0) + test_reserve,
            count_large=True,
        )
        score = self._score_rule(fit)
        for _ in range(MAX_TESTS - 1):
            if score.agreed == score.tested or stop_reason or self._limits_probes or self._rounds_left <= 0:
                break
            fit, stop_reason = self._refine_rule()
            score = self._score_rule(fit)
        if score.agreed < score.tested or not self._is_acceptable(fit, score):
            fit, score = self._refit_with_exceptions(fit, score)
        inferred_rule = self._create_result(fit, score)
        if self._has_experimented and all(self._collect_examples().values()):
            self._finding.notes.append(
                f"all {len(prober.failures):,} problems judged fail, so no condition could be tested against a pass"
            )
            return InferredRule(None, finished=not (stop_reason or prober.is_costly))
        if stop_reason and not inferred_rule.rule:
            self._finding.notes.append(f"the search for a rule stopped {stop_reason}")
            return inferred_rule._replace(finished=False)
        failures = len(prober.failures)
        if inferred_rule.rule and prober.is_costly:
            self._finding.notes.append(
                f"the rule rests on {failures} failures, as each is expensive: it may be too wide"
            )
        return inferred_rule

    def _refit_with_exceptions(self, fit: Fit, score: RuleScore) -> tuple[Fit, RuleScore]:
        """If no rule is exact, a shorter one may be as accurate as one with a condition for each exception."""
        simpler = self._fit_rule(tolerant=True)
        was_acceptable = self._is_acceptable(fit, score)
        if simpler.text == fit.text or (was_acceptable and simpler.length >= fit.length):
            return fit, score
        retested = self._score_rule(simpler)
        if retested.tested <= score.tested / 4 or (was_acceptable and not self._is_acceptable(simpler, retested)):
            return fit, score
        return simpler, retested

    def _is_acceptable(self, fit: Fit, score: RuleScore) -> bool:
        rule, examples, problems = Rule(fit.text), self._collect_examples(), self._finding.problems
        required_share = REQUIRED_SHARE_IF_ALIGNED if self._aligned_passes else REQUIRED_SHARE
        return (
            self._has_experimented
            and 0 < fit.length <= MAX_RULE_LENGTH
            and score.tested >= MIN_TESTED_COUNT
            and 0 < score.failing < score.tested
            and 2 * sum(map(rule.matches, self._aligned_passes)) <= len(self._aligned_passes)
            and score.tested - score.agreed <= (1 - required_share) * min(score.tested, 4 * score.failing)
            and sum(map(rule.matches, problems)) >= REQUIRED_SHARE * len(problems)
            and rule.matches(self._finding.minimal)
            and sum(rule.matches(each) != fails for each, fails in examples.items())
            <= MAX_EXCEPTION_SHARE * len(examples)
        )

    @property
    def _has_experimented(self) -> bool:
        return not self._collect_examples().keys() <= self._inputs.keys()

    def _create_result(self, fit: Fit, score: RuleScore) -> InferredRule:
        rule, scope = Rule(fit.text), get_operation(self._finding.minimal).format_rule_scope(self._finding.minimal)
        if not self._is_acceptable(fit, score):
            necessary = (
                self._confirm_conditions(self._fit_rule(tolerant=True).necessary) if self._has_experimented else []
            )
            return InferredRule(None, score, format_rule([necessary], scope) if necessary else None)
        covered = self._list_matching_clauses(fit, self._minima[:1])
        for problem in self._minima[1:]:
            if rule.matches(problem) and not any(clause.matches(problem) for clause in covered):
                self._finding.also_smallest.append(self._prober.failures[problem])
                covered += self._list_matching_clauses(fit, [problem])
        return InferredRule(format_rule(fit.clauses, scope), score)

    def _confirm_conditions(self, necessary: list[str]) -> list[str]:
        """The conditions for which probes confirmed that a problem passes if it violates only that one."""
        prober, rules = self._prober, [Rule(condition) for condition in necessary]
        breaking: dict[Rule, list[Problem]] = {rule: [] for rule in rules}
        for problem in self._draw_pool(POOL_PROBLEMS if rules else 0):
            broken = [rule for rule in rules if not rule.matches(problem)]
            if len(broken) == 1 and not is_expensive(problem):
                breaking[broken[0]].append(problem)
        with suppress(BudgetExhaustedError):
            for problems in breaking.values():
                prober.find_first_failure(problems[:REFUTING_PROBLEMS])
        return [
            rule.text
            for rule, problems in breaking.items()
            if sum(prober.seen.get(each) is False for each in problems) >= REFUTING_PROBLEMS // 2
            and all(map(rule.matches, prober.failures))
        ]

    def _refine_rule(self) -> tuple[Fit, str | None]:
        """Probes until a round has no misprediction. Also returns the reason if a budget was exhausted."""
        overlong_count = 0
        try:
            if self._rounds_left == MAX_ROUNDS and not self._limits_probes:
                list(self._prober.probe_problems(self._draw_pool(self._round_size)))
            while True:
                fit = self._fit_rule()
                overlong_count = overlong_count + 1 if fit.length > MAX_RULE_LENGTH else 0
                if overlong_count == MAX_OVERLONG_ROUNDS:
                    self._rounds_left = 0
                if self._rounds_left <= 0:
                    return fit, None
                self._rounds_left -= 0.5 if self._limits_probes else 1  # such rounds end early
                steps = (
                    self._shrink_uncovered_failure,
                    self._probe_disagreements,
                    self._has_false_positive,
                    self._probe_aligned,
                )
                if not any(step(fit) for step in steps):
                    return self._fit_rule() if self._limits_probes else fit, None
        except BudgetExhaustedError as error:
            return self._fit_rule(), str(error)

    def _fit_rule(self, *, tolerant: bool = False) -> Fit:
        while True:
            fit = self._fitter.fit_rule(self._collect_examples(), tolerant=tolerant)
            rule = Rule(fit.text)
            mispredicted = [
                each for each, fails in self._inputs.items() if each in self._excluded and rule.matches(each) != fails
            ]
            if not mispredicted or len(self._inputs) - len(self._excluded) > 4 * INPUT_EXAMPLES:
                return fit
            self._excluded.difference_update(mispredicted[:: math.ceil(len(mispredicted) / ROUND_PROBLEMS)])

    def _collect_examples(self) -> dict[Problem, bool]:
        seen: Mapping[Problem, bool | None] = self._inputs | self._prober.seen
        return {
            problem: fails for problem, fails in seen.items() if fails is not None and problem not in self._excluded
        }

    def _shrink_uncovered_failure(self, fit: Fit) -> bool:
        """Shrinks an input failure that matches no clause of the known minima, to learn its trigger."""
        if self._limits_probes or len(self._minima) >= MAX_MINIMA:
            return False
        known = self._list_matching_clauses(fit, self._minima)

        def is_new(problem: Problem) -> bool:
            return problem not in self._minima and not any(clause.matches(problem) for clause in known)

        start = min(filter(is_new, self._finding.problems), key=estimate_work, default=None)
        if start:
            steps = shrink_problem(
                start, lambda candidates: self._prober.find_first_failure(list(filter(is_new, candidates)))
            )
            self._add_minimum([start, *steps][-1])
        return bool(start)

    def _add_minimum(self, problem: Problem) -> None:
        self._minima.append(problem)
        self._excluded.discard(problem)
        max_work = 3 * estimate_work(problem) // 2 if is_expensive(problem) else 4 * estimate_work(problem)
        self._sampler.max_work = max(self._sampler.max_work, CHEAP_WORK, max_work)

    def _list_matching_clauses(self, fit: Fit, problems: list[Problem]) -> list[Rule]:
        clauses = [Rule(format_rule([clause])) for clause in fit.clauses]
        return [clause for clause in clauses if any(map(clause.matches, problems))]

    def _has_false_positive(self, fit: Fit) -> bool:
        """Whether a problem that `fit` matches passes: a rule from a few costly failures is often too wide."""
        prober = self._prober
        if not prober.is_costly:
            return False
        failing = list(prober.failures)
        # A hang's timeout grows with the work.
        max_work = CHEAP_WORK if self._finding.first.verdict == Verdict.HANG else ROUNDED_WORK
        rounded = (
            self._sampler.draw_aligned_problem(self._sampler.choose_problem(failing), max_work)
            for _ in range(POOL_PROBLEMS // 3)
        )
        pool = [*filter(None, rounded), *self._draw_pool(POOL_PROBLEMS)]
        predicted_failures = [each for each in filter(Rule(fit.text).matches, pool) if each not in prober.seen]
        candidates = islice(self._fitter.select_counterexample_candidates(failing, predicted_failures), ROUND_PROBLEMS)
        return any(self._find_passes(candidates, COSTLY_PER_ROUND))

    def _find_passes(self, candidates: Iterable[Problem], max_judged: int) -> Iterator[Problem]:
        """Probes one problem at a time, until `max_judged` of them have a conclusive result."""
        probes = chain.from_iterable(self._prober.probe_problems([problem]) for problem in candidates)
        judged = ((problem, fails) for problem, fails in probes if fails is not None)
        return (problem for problem, fails in islice(judged, max_judged) if not fails)

    def _probe_aligned(self, fit: Fit) -> bool:
        """Whether a problem of whole tiles passes although `fit` matches it.

        Random sizes are almost never all aligned, so a bug in the handling of partial tiles would seem unconditional.
        """
        prober, sampler, rule = self._prober, self._sampler, Rule(fit.text)
        if self._limits_probes:
            return False
        failing = list(prober.failures)
        drawn = (
            sampler.draw_aligned_problem(sampler.choose_problem(failing), EXHAUSTIVE_SEARCH_WORK, prefer_channels=True)
            for _ in range(POOL_PROBLEMS // 3)
        )
        candidates = [each for each in dict.fromkeys(drawn) if each and each not in prober.seen and rule.matches(each)]
        if passes := list(self._find_passes(candidates, ALIGNED_PROBLEM_COUNT)):
            self._aligned_passes += passes
            sampler.max_work = max(sampler.max_work, 2 * min(map(estimate_work, passes)))
        return bool(passes)

    def _probe_disagreements(self, fit: Fit) -> bool:
        """Probes one batch. Returns whether `fit` mispredicted any outcome."""
        # Most of a pool is not probed, so the next round reuses it.
        kept = [each for each in self._untried if each not in self._prober.seen][: POOL_PROBLEMS // 2]
        drawn = self._draw_pool(POOL_PROBLEMS - len(kept), Rule(fit.text))
        pool = self._untried = list(dict.fromkeys([*drawn, *self._draw_near_thresholds(fit), *kept]))
        predict = _create_predictor(pool)
        predicted = predict(fit.clauses)
        predictions = dict(zip(pool, predicted.tolist(), strict=True))
        disputes = [
            [pool[index] for index in np.flatnonzero(predict(alternative) != predicted)[:3]]
            for alternative in fit.alternatives
        ]
        disputed = list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*disputes)))))
        chosen = [*disputed[: self._round_size * 2 // 3], *self._interleave_predictions(pool, predictions.__getitem__)]
        # Costly failures are reserved for `_has_false_positive`.
        max_costly = 0 if self._prober.is_costly else COSTLY_PER_ROUND
        chosen = self._select_within_budget(
            list(dict.fromkeys(chosen)), predictions.__getitem__, self._round_size, max_costly
        )
        has_misprediction = False
        for tried, (problem, fails) in enumerate(self._prober.probe_problems(chosen)):
            has_misprediction |= fails is not None and fails != predictions[problem]
            if has_misprediction and (self._limits_probes or tried >= self._round_size // 2):
                break
        return has_misprediction

    def _draw_near_thresholds(self, fit: Fit) -> Iterator[Problem]:
        """Many problems near each large threshold: few equal a product's exactly and so distinguish `<` from `<=`."""
        sampler = self._sampler
        failing = [problem for problem in self._prober.failures if estimate_work(problem) <= sampler.max_work]
        for condition in filter(_LARGE_THRESHOLD.search, dict.fromkeys(chain.from_iterable(fit.clauses))):
            for _ in range(THRESHOLD_TRIES):
                edge = sampler.find_boundary_pair(sampler.choose_problem(failing), _parse_rule(condition).matches)
                yield from filter(self._is_untried, edge)

    def _score_rule(self, fit: Fit) -> RuleScore:
        """Scores `fit` on new problems with another seed. It predicts a failure for about half of them."""
        rule, outcomes, mispredicted = Rule(fit.text), dict[Problem, bool](), 0
        deadline = time.monotonic() + TEST_SECONDS
        with suppress(BudgetExhaustedError), self._prober.override_seed(self._prober.context.seed + 1):
            for problem, fails in self._probe_test_problems(rule) if 0 < fit.length <= MAX_RULE_LENGTH else ():
                if fails is not None:
                    outcomes[problem] = fails
                    mispredicted += rule.matches(problem) != fails
                if mispredicted > (1 - REQUIRED_SHARE) * TEST_PROBLEMS:
                    break
                if len(outcomes) >= (MIN_TEST_PROBLEMS if time.monotonic() > deadline else self._test_size):
                    break
        return RuleScore(len(outcomes) - mispredicted, len(outcomes), sum(outcomes.values()))

    def _probe_test_problems(self, rule: Rule) -> Iterator[tuple[Problem, bool | None]]:
        for _ in range(1 if self._limits_probes else 4):  # a target may support only some of them
            drawn = self._draw_pool(5 * self._test_size // 2)
            # Interleaved, since a test may end early.
            for index, problem in enumerate(self._draw_boundary_problems(rule)):
                drawn.insert(round(index / BOUNDARY_SHARE), problem)
            pool = self._interleave_predictions(list(dict.fromkeys(drawn)), rule.matches)
            max_count = self._test_size // 2 if self._limits_probes else self._test_size
            max_costly = min(max(self._prober.remaining_costly_count, 0), COSTLY_PER_TEST)
            yield from self._prober.probe_problems(
                self._select_within_budget(pool, rule.matches, max_count, max_costly)
            )

    def _draw_boundary_problems(self, rule: Rule) -> list[Problem]:
        """Untried pairs that differ by 1 in one size, of which `rule` matches exactly one."""
        sampler, seen = self._sampler, self._prober.seen
        models = [each for each, fails in seen.items() if fails is not None and estimate_work(each) <= sampler.max_work]
        pairs = sampler.draw_boundary_pairs(models, rule.matches, 3 * self._test_size)
        return list(islice(filter(self._is_untried, pairs), round(BOUNDARY_SHARE * self._test_size)))

    def _draw_pool(self, size: int, rule: Rule | None = None) -> list[Problem]:
        """Untried problems: random ones, neighbours of failures, and those near `rule`'s boundary or errors."""
        sampler, examples = self._sampler, self._collect_examples()
        cheap = {problem: fails for problem, fails in examples.items() if estimate_work(problem) <= sampler.max_work}
        failing = [problem for problem, fails in cheap.items() if fails]
        mispredicted = [problem for problem, fails in cheap.items() if rule and rule.matches(problem) != fails]
        pool: list[Problem | None] = []
        for index in range(size):
            model = sampler.choose_problem(
                mispredicted if mispredicted and index % 5 == 0 else self._minima if index % 7 == 0 else failing
            )
            if self._aligned_passes and index % 2:
                vary = sampler.draw_neighbour if index % 4 == 1 else sampler.scale_sizes
                pool.append(vary(sampler.choose_problem(self._aligned_passes)))
            elif rule and index % 3 == 1:
                pool += sampler.find_boundary_pair(model, rule.matches)
            else:
                pool.append(sampler.draw_problem(model) if index % 3 == 2 else sampler.draw_neighbour(model))
        return [problem for problem in dict.fromkeys(pool) if problem and self._is_untried(problem)]

    def _is_untried(self, problem: Problem) -> bool:
        return problem not in self._prober.seen and problem not in self._inputs

    def _interleave_predictions(self, pool: list[Problem], predict: Callable[[Problem], bool]) -> list[Problem]:
        """Alternates predicted failures and predicted passes."""
        sides = [[problem for problem in pool if predict(problem) == side] for side in (True, False)]
        return list(filter(None, chain.from_iterable(zip_longest(*sides))))

    def _select_within_budget(
        self, problems: list[Problem], predict: Callable[[Problem], bool], max_count: int, max_costly: float
    ) -> list[Problem]:
        """At most `max_count` problems. The `max_costly` costly ones are last, since they may exhaust the budget."""
        is_costly = {each: is_expensive(each) or (self._prober.is_costly and predict(each)) for each in problems}
        costly_problems = [each for each in problems if is_costly[each]][: int(max_costly)]
        return [each for each in problems if not is_costly[each]][: max_count - len(costly_problems)] + costly_problems
