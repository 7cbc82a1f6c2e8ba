"""Exercises an `ALIGNMENT` below the default."""

from miotriage.devices.registry import Instrumentation
from miotriage.results.limits import DEFAULT_ALIGNMENT
from miotriage.results.result import Outcome
from miotriage.results.verdict import Verdict
from miotriage.trial.checks.base import CheckResult
from miotriage.trial.context import INTEGER_DATA, LaunchOptions, TrialContext


class AlignmentCheck:
    def run_check(self, trial: TrialContext) -> CheckResult:
        if trial.declared_alignment >= DEFAULT_ALIGNMENT:
            return CheckResult()
        names = tuple(trial.job.case.problem.tensors)
        # One misaligned tensor exposes a test that omits it. A library would select and compile a plan for each.
        single_names = [(name,) for name in names] if trial.has_launched else []
        for misaligned in (names, *single_names):
            # For a failure that ends the trial.
            trial.session.annotations.add_values({"alignment": trial.declared_alignment})
            # Traced, so that a misaligned vector access is reported with its line instead of ending a GPU context.
            options = LaunchOptions(INTEGER_DATA, "padded", Instrumentation.BOUNDS, misaligned=misaligned)
            mismatch = trial.launch_target(options)
            del trial.session.annotations.values["alignment"]
            if mismatch:
                subject = "" if misaligned == names else f" for {misaligned[0]} alone"
                detail = mismatch.prefix_message(f"with ALIGNMENT = {trial.declared_alignment}{subject}")
                return CheckResult(Outcome(Verdict.MISMATCH, detail.replace_fields(alignment=trial.declared_alignment)))
        return CheckResult()
