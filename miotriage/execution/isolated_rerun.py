"""Distinguishes a problem's own failure from one that depends on earlier problems in the same process."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from miotriage.results.result import Job, Result
from miotriage.results.verdict import Verdict
from miotriage.workers.pool import JobCoroutine, WorkerSlot

ISOLATED_TRIALS = 3  # nine launches; a failure of every launch of a trial is unlikely to miss all of them by chance
# After this many isolated failures, a signature is not rerun. A rerun is expensive if it needs a new GPU context, a
# real fault or a timeout. Even on the CPU, its new process costs as much as twenty small trials.
EXPENSIVE_CONFIRMATIONS = 1
CHEAP_CONFIRMATIONS = 20


class IsolatedRerun:
    def __init__(self, run_trial: Callable[[WorkerSlot, Job, str], JobCoroutine[Result]]) -> None:
        self._run_trial = run_trial
        self._confirmed: Counter[tuple[object, ...]] = Counter()
        self._order_dependent: set[tuple[object, ...]] = set()

    def confirm_failure(self, slot: WorkerSlot, job: Job, failure: Result, *, is_gpu: bool) -> JobCoroutine[Result]:
        signature = failure.signature
        required = EXPENSIVE_CONFIRMATIONS if is_gpu or failure.verdict == Verdict.HANG else CHEAP_CONFIRMATIONS
        is_confirmed = self._confirmed[signature] >= required and signature not in self._order_dependent
        if failure.verdict == Verdict.FLAKY or failure.turn == 0 or is_confirmed:
            return failure
        assert failure.instance is not None
        slot.reset_worker()
        for pass_count in range(ISOLATED_TRIALS):
            rerun = yield from self._run_trial(slot, job, failure.instance)
            if not rerun.judged:
                return failure
            if rerun.failed and pass_count == 0:
                self._confirmed[signature] += 1
                return rerun
            if rerun.failed:
                return _mark_unrepeatable(failure, "comes and goes", intermittent=True)
        self._order_dependent.add(signature)
        return _mark_unrepeatable(failure, "passes alone, fails after earlier problems", needs_earlier=True)


def _mark_unrepeatable(failure: Result, prefix: str, **fields: bool) -> Result:
    detail = failure.detail.prefix_message(prefix).replace_fields(**fields, seen_as=failure.verdict)
    verdict = Verdict.FLAKY if failure.verdict == Verdict.MISMATCH else failure.verdict
    return replace(failure, verdict=verdict, detail=detail)
