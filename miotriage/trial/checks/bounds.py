"""Traces every access, on every data set."""

from miotriage.devices.memory import Placement
from miotriage.devices.registry import Instrumentation
from miotriage.trial.checks.base import CheckResult
from miotriage.trial.context import INTEGER_DATA, LaunchOptions, TrialContext


class BoundsCheck:
    """`OutputCheck` reports the mismatches. The launches share their addresses, which exposes stale caches."""

    def run_check(self, trial: TrialContext) -> CheckResult:
        placement: Placement = "wide" if trial.traces_prebuilt else "rear"
        trial.launch_target(LaunchOptions(INTEGER_DATA, placement, Instrumentation.BOUNDS | Instrumentation.RACES))
        for data_index in range(1, len(trial.verifiers)):
            trial.launch_target(LaunchOptions(data_index, placement, Instrumentation.BOUNDS))
        return CheckResult()
