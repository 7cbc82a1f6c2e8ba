"""Differences between two runs' settings that can cause, or hide, a change of verdict."""

from dataclasses import replace

from miotriage.problems import Case
from miotriage.problems.settings import get_variants
from miotriage.results.comparison import REGRESSIONS
from miotriage.results.run import Run
from miotriage.results.verdict import WRONG_OUTPUT_VERDICTS, Verdict
from miotriage.triage.compare.changes import Change


def apply_settings(change: Change, old: Run, new: Run) -> Change:
    """Makes `change` undecided if the settings of `old` and `new`, instead of their targets, can explain it."""
    if not change.judged or not (difference := _find_difference(change, old, new)):
        return change
    is_less_accurate = change.change == "less_accurate"
    observation = change.message if is_less_accurate else f"{change.old.verdict} before and {change.new.verdict} now"
    message = f"{observation}, but {difference}"
    return replace(change, change="undecided", message=message, judged=False)


def _find_difference(change: Change, old: Run, new: Run) -> str | None:
    old_case, new_case = old.cases.get(change.case.problem), new.cases.get(change.case.problem)
    if not old_case or not new_case:
        return None
    old_header, new_header = old.header, new.header
    is_same_data = old_header.seed == new_header.seed and old_case.data == new_case.data
    # Whether the new run may have left out an instance that the old run has.
    if change.change != "broken" and new_header.instance not in (None, old_header.instance):
        return "the runs differ in --instance"
    if change.change == "less_accurate":  # the limit allows for another seed, but not for another distribution
        return "the runs differ in data" if old_case.data != new_case.data else None
    if change.change in REGRESSIONS:
        if change.new.verdict not in WRONG_OUTPUT_VERDICTS:
            return None
        if new_header.tolerance < old_header.tolerance:
            return "the new run has a smaller --tolerance"
        is_same_failure_kind = change.old.verdict in WRONG_OUTPUT_VERDICTS
        return "the runs differ in --seed or data" if is_same_failure_kind and not is_same_data else None

    if new_header.tolerance > old_header.tolerance:
        return "the new run has a larger --tolerance"
    if new_header.driver_command and _omits_variants(old_case, new_case):
        return "the new run leaves out some of the problem's solvers or settings"

    if change.change != "fixed":
        return None
    old_verdicts = {result.verdict for result in old.by_problem[change.case.problem].values()}
    if (old_header.device.name, old_header.device.arch) != (new_header.device.name, new_header.device.arch):
        return "the runs differ in device"
    if Verdict.HANG in old_verdicts and old_header.timeout != new_header.timeout:
        return "the runs differ in --timeout"
    if not is_same_data and not old_verdicts.isdisjoint(WRONG_OUTPUT_VERDICTS):
        return "the runs differ in --seed or data"
    return None


def _omits_variants(old: Case, new: Case) -> bool:
    """A case without pinned solvers runs every solver."""
    omits_solvers = bool(new.solvers) and not (old.solvers and set(old.solvers) <= set(new.solvers))
    return omits_solvers or any(variant not in get_variants(new) for variant in old.variants)
