"""Launches the kernels as built, with guard pages behind and then before the tensors, and reports any mismatch."""

from miotriage.devices.registry import Instrumentation
from miotriage.results.result import Outcome
from miotriage.results.verdict import Verdict
from miotriage.trial.checks.base import CheckResult
from miotriage.trial.checks.stale_state import find_cache_key
from miotriage.trial.context import INTEGER_DATA, LaunchOptions, TrialContext

_REVERSED_LAUNCH = LaunchOptions(INTEGER_DATA, "front", reverse=True)


class OutputCheck:
    def run_check(self, trial: TrialContext) -> CheckResult:
        # After a mismatch only a fault matters, and complete tracing has excluded one.
        if trial.untraced_reason or not _find_failed_launch(trial):
            trial.launch_target(LaunchOptions(trial.real_data_index, "rear"))
            trial.launch_target(_REVERSED_LAUNCH)
        if failed := _find_failed_launch(trial):
            return CheckResult(_classify_mismatch(trial, failed))
        return CheckResult(metrics={"density": trial.verifiers[INTEGER_DATA].density})


def _find_failed_launch(trial: TrialContext) -> LaunchOptions | None:
    """The first one on the earliest data set."""
    failed = [options for options, mismatch in trial.mismatches.items() if mismatch and not options.misaligned]
    return min(failed, key=lambda options: options.data_index, default=None)


def _classify_mismatch(trial: TrialContext, failed: LaunchOptions) -> Outcome:
    """Repeats the launch on the same data and addresses, as built and in the other thread order."""
    first = trial.mismatches[failed]
    assert first is not None
    trial.launch_target(failed._replace(instrumentation=Instrumentation.NONE, reverse=not failed.reverse))
    if key := find_cache_key(trial, failed.data_index):
        detail = first.prefix_message(f"stale state, keyed by the address of {key}")
        return Outcome(Verdict.MISMATCH, detail.replace_fields(cache_key=key))
    repeats = [
        mismatch
        for options, mismatch in trial.mismatches.items()
        if (options.data_index, options.placement) == (failed.data_index, failed.placement)
    ]
    if not all(repeats):
        return Outcome(Verdict.FLAKY, first.prefix_message("the same data passed and failed"))
    varies = any((first.count, first.map) != (repeat.count, repeat.map) for repeat in filter(None, repeats))
    return Outcome(Verdict.MISMATCH, first.replace_fields(varies=varies))
