"""Decides which of the planner's candidates fit in the remaining time and the device's memory."""

import time
from collections.abc import Callable

from miotriage.execution.executor import JobExecutor
from miotriage.results.exploration import INPUT_ORIGIN
from miotriage.results.limits import ALWAYS_FITS_BYTES
from miotriage.triage.explore.planner import Candidate, CostModel

MEMORY_SHARE = 1 / 3  # of the free memory, for one neighbour's tensors: the device may be shared
HUGE_TIME_SHARE = 1 / 2
COMPILED_TIME_SHARE = 1 / 4  # the end of the budget, if compiling took most of the time before it
_LARGE_OVERHEAD_FACTOR = 4  # a problem that costs less than this many overheads starts regardless of the time left
_PRIOR_SECONDS = 0.5  # so that one compilation does not make every large problem seem too slow
_STALL_SECONDS, _STALL_FACTOR = 0.3, 10  # a trial that exceeds its estimate by both was compiling


class Budget:
    def __init__(
        self,
        executor: JobExecutor,
        cost_model: CostModel,
        seconds: float,
        max_bytes: float | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._executor, self._cost_model, self._seconds, self._max_bytes = executor, cost_model, seconds, max_bytes
        self._clock = clock
        self._started = self._last_finished = clock()
        self._large_measured = self._large_modelled = _PRIOR_SECONDS
        self._huge_seconds = 0.0
        self.stalled_seconds = 0.0
        self.oversized_bytes: list[int] = []  # the bytes of each neighbour that was skipped for its size

    @property
    def elapsed(self) -> float:
        return self._clock() - self._started

    @property
    def is_exhausted(self) -> bool:
        return self.elapsed >= self._seconds

    @property
    def is_dominated_by_compilation(self) -> bool:
        return self.elapsed > (1 - COMPILED_TIME_SHARE) * self._seconds and self.stalled_seconds > self.elapsed / 2

    def can_run(self, candidate: Candidate) -> bool:
        expected = candidate.seconds * self._large_measured / self._large_modelled
        if self._is_large(candidate) and expected > self._seconds - self.elapsed:
            return False
        if INPUT_ORIGIN in candidate.mutation_names:
            return True
        if self._is_huge(candidate) and self._huge_seconds + expected > HUGE_TIME_SHARE * self._seconds:
            return False
        if not (fits := self._has_memory_for(candidate.case.problem.nbytes)):
            self.oversized_bytes.append(candidate.case.problem.nbytes)
        return fits

    def record_duration(self, candidate: Candidate, trial_count: int, *, hung: bool = False) -> None:
        """Records the time since the previous call. `trial_count` is the number of judged instances."""
        now = self._clock()
        seconds, self._last_finished = now - self._last_finished, now
        if trial_count and self._is_large(candidate):
            self._large_measured += seconds
            self._large_modelled += candidate.seconds
        if self._is_huge(candidate):
            self._huge_seconds += seconds
        elif not hung and seconds > _STALL_SECONDS + _STALL_FACTOR * trial_count * candidate.seconds:
            self.stalled_seconds += seconds
        if candidate.case.problem.nbytes > ALWAYS_FITS_BYTES:
            self._executor.release_memory()

    def _is_large(self, candidate: Candidate) -> bool:
        return candidate.seconds > _LARGE_OVERHEAD_FACTOR * self._cost_model.overhead

    def _is_huge(self, candidate: Candidate) -> bool:
        return self._cost_model.estimate_effort(candidate.case.problem) > self._cost_model.tiers[-1]

    def _has_memory_for(self, nbytes: int) -> bool:
        if self._max_bytes is not None:
            return nbytes <= self._max_bytes
        return nbytes <= ALWAYS_FITS_BYTES or nbytes <= MEMORY_SHARE * self._executor.release_memory()
