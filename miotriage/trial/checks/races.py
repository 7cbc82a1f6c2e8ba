"""Reports the races, divergence and uninitialized reads that the analysis of the first traced launch finds."""

from miotriage.devices.errors import RaceReport
from miotriage.targets.faults import create_fault_outcome
from miotriage.trial.checks.base import CheckResult
from miotriage.trial.context import INTEGER_DATA, TrialContext


class RaceCheck:
    """It launches nothing. It runs last, so that the analysis overlaps the other checks' launches."""

    def run_check(self, trial: TrialContext) -> CheckResult:
        if trial.wait_for_races:
            report = trial.wait_for_races()
        else:
            report = RaceReport(unchecked=f"the {trial.session.device.name} device logs no accesses")
        if report.accesses:
            outcome = create_fault_outcome(*report.accesses)
            data_name = trial.verifiers[INTEGER_DATA].name
            return CheckResult(outcome._replace(detail=outcome.detail.replace_fields(data=data_name)))
        prebuilt_reason = "the target launches prebuilt kernels" if trial.has_traced_prebuilt else None
        reason = trial.untraced_reason or prebuilt_reason or report.unchecked
        incomplete = None if reason else report.incomplete
        return CheckResult(
            metrics={"races_checked": not reason, "races_unchecked": reason, "races_incomplete": incomplete}
        )
