"""Intermittent failures: their rate, and the number of repeats that confirms a pass."""

import math
from itertools import takewhile

from miotriage.results.finding import Rate
from miotriage.results.verdict import WRONG_OUTPUT_VERDICTS
from miotriage.triage.bisect.probing import Prober
from miotriage.triage.bisect.shrinking import is_expensive

RATE_TRIALS = 40
FALSE_PASS_PROBABILITY = 0.005  # that a failing problem passes all of its repeats; a rule is tested on hundreds
MAX_REPEATS = 100
OTHER_SEED_COUNT = 8


def measure_rate(prober: Prober, trials: int) -> Rate | None:
    """Reruns the smallest problem. None if every trial fails; after one pass, up to RATE_TRIALS are run."""
    finding = prober.finding
    failed, judged = _rerun_minimal(prober, trials)
    if failed == judged and not finding.first.detail.intermittent:
        return None
    more_failed, more_judged = _rerun_minimal(prober, RATE_TRIALS - judged)
    return Rate(failed + more_failed, judged + more_judged) if judged + more_judged else None


def compute_repeat_count(rate: Rate) -> int:
    """Assumes a rate one standard error below the measured one."""
    share = (rate.failed + 1) / (rate.trials + 2)
    lower_bound = max(share - math.sqrt(share * (1 - share) / (rate.trials + 2)), 1e-3)
    return min(math.ceil(math.log(FALSE_PASS_PROBABILITY) / math.log(1 - lower_bound)), MAX_REPEATS)


def check_data_dependence(prober: Prober) -> None:
    """Reruns the smallest problem with other seeds, and records in the finding whether one of them passes."""
    finding = prober.finding
    if finding.other_seed_result:
        return
    if prober.is_costly or is_expensive(finding.minimal):  # for these, only the rule's test uses another seed
        return
    for seed in range(prober.context.seed + 1, prober.context.seed + 1 + OTHER_SEED_COUNT):
        with prober.override_seed(seed):
            # One trial at a time, so that an intermittent failure is repeated only until it shows.
            results = (each for _ in range(2 * prober.repeats) for (each,) in prober.run_trials(finding.minimal, 1))
            excluding = list(takewhile(finding.is_excluded_by, results))
        if len(excluding) == 2 * prober.repeats:
            finding.is_data_dependent, finding.other_seed_result = True, excluding[0]
            outcome = "fails in another way" if excluding[0].failed else "passes"
            finding.notes.append(
                f"the failure depends on the data, so no rule on the shape describes it: the smallest problem "
                f"fails with --seed {prober.context.seed} and {outcome} with --seed {seed}"
            )
            return


def _rerun_minimal(prober: Prober, trials: int) -> tuple[int, int]:
    finding = prober.finding
    failed = judged = 0
    for (result,) in prober.run_trials(finding.minimal, trials):
        # A race may corrupt every launch of one trial and only some of the next.
        if result.verdict in WRONG_OUTPUT_VERDICTS and finding.first.verdict in WRONG_OUTPUT_VERDICTS:
            finding.signatures.add(result.signature)
        judged += result.judged
        failed += finding.is_reproduced_by(result)
    return failed, judged
