"""One trial: the checks that give one instance its verdict on one problem."""

from miotriage.devices.memory import Placement
from miotriage.results.result import Outcome, create_outcome, sort_by_severity
from miotriage.results.verdict import Verdict
from miotriage.targets.faults import create_fault_outcome
from miotriage.trial.checks.races import RaceCheck
from miotriage.trial.checks.registry import TRACED_CHECKS, UNTRACED_CHECKS
from miotriage.trial.context import InvalidAccessError, LaunchOptions, TrialContext


def run_trial(trial: TrialContext) -> Outcome:
    """Errors of the device and of the target's own code propagate to the caller."""
    session, job = trial.session, trial.job
    session.require_memory(job.case.problem.nbytes + session.oracle.compute_required_bytes(job.case.problem))
    trial.verifiers = session.oracle.get_verifiers(job.case, job.seed)
    try:
        outcome = _probe_guard_page(trial, *job.guard_only) if job.guard_only else _run_checks(trial)
    except InvalidAccessError as error:
        outcome = create_fault_outcome(*error.accesses)
    if trial.accuracy:
        outcome.detail.accuracy = trial.accuracy
    return outcome


def _run_checks(trial: TrialContext) -> Outcome:
    results = [check.run_check(trial) for check in TRACED_CHECKS]
    if not trial.job.traced_only or trial.untraced_reason or any(trial.mismatches.values()):
        results += [check.run_check(trial) for check in UNTRACED_CHECKS]
    results.append(RaceCheck().run_check(trial))
    if failures := [result.failure for result in reversed(results) if result.failure]:
        return sort_by_severity(failures)[0]
    metrics = {name: value for result in results for name, value in result.metrics.items()}
    message, reason = f"every {'global ' if trial.has_traced_prebuilt else ''}access traced", trial.untraced_reason
    if reason:
        message = f"{'partly traced' if trial.has_traced_kernel else 'judged by guard pages alone'}: {reason}"
    if trial.tolerance_skipped:
        metrics["tolerance_skipped"] = trial.tolerance_skipped
    return create_outcome(Verdict.PASS, message, traced=not reason, untraced=reason, **metrics)


def _probe_guard_page(trial: TrialContext, tensor_name: str, side: str) -> Outcome:
    def select_placement(name: str) -> Placement:
        return "loose" if name != tensor_name else "front" if side == "before" else "rear"

    for data_index in range(len(trial.verifiers)):
        trial.launch_target(LaunchOptions(data_index, select_placement))
    return create_outcome(Verdict.PASS, f"no fault with only {tensor_name or 'nothing'} guarded")
