from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from miotriage.commands.compare import ComparePlan, StoredDocument, compare_targets, run_to_completion, store_record
from miotriage.commands.directories import create_run_directory
from miotriage.commands.inputs import encode_skipped_lines
from miotriage.commands.plan import RunPlan
from miotriage.commands.requests import require_revision
from miotriage.execution.executor import JobExecutor
from miotriage.output_files import GATE
from miotriage.results.events import Listener, Note
from miotriage.results.gate import GateResult
from miotriage.results.settings import Settings
from miotriage.storage.documents import require_unused_directory
from miotriage.targets.environment import INHERITED, Environment
from miotriage.timing.sampling import TimingOptions
from miotriage.triage.gate.checklist import Check, read_checklist
from miotriage.triage.gate.decision import CheckRun, evaluate_checklist


@dataclass(frozen=True)
class GateRequest:
    checklist_path: Path
    name_filters: Sequence[str]  # if any, only the checks whose name contains one of them run
    settings: Settings
    build_command: str | None
    output_directory: Path | None
    environment: Environment = INHERITED  # of every target and baseline, unless a check overrides it


def run_checklist(request: GateRequest, listener: Listener) -> StoredDocument[GateResult]:
    require_unused_directory(request.output_directory)
    checklist = read_checklist(request.checklist_path, request.name_filters, request.build_command, request.environment)
    checks = checklist.checks
    if not request.name_filters:  # an excluded check may be the one with a revision
        require_revision(request.build_command, *(spec for check in checks for spec in (check.target, check.baseline)))
    directory = request.output_directory or create_run_directory("gate")
    check_runs = []
    for number, check in enumerate(checks, start=1):
        lines = [
            f"check {number} of {len(checks)}: {check.name}",
            *(f"note: {text}" for text in check.parsed_input.notes),
        ]
        lines += [
            f"{each.source}:{each.line}: skipped: {each.reason}"
            for each in check.parsed_input.skipped
            if not each.invalid
        ]
        listener.report_event(Note("\n".join(lines)))
        check_runs.append(_run_check(check, request.settings, directory / f"check-{number}", listener))
    return store_record(evaluate_checklist(checklist, check_runs, date.today()), directory, GATE)


def _run_check(check: Check, settings: Settings, directory: Path, listener: Listener) -> CheckRun:
    settings = replace(settings, timeout=check.timeout or settings.timeout, tolerance=check.tolerance)
    skipped = encode_skipped_lines(check.parsed_input)
    cases = check.parsed_input.cases
    run_plan = RunPlan(cases, check.instance, {"build": check.build, "where": check.where, "skipped": skipped})
    if check.baseline:
        timing = TimingOptions(budget=check.budget, limit=check.max_slowdown_percent / 100, seed=settings.seed)
        plan = ComparePlan(run_plan, settings, timing, directory)
        compared, _ = compare_targets(check.baseline, check.target, plan, listener)
        return CheckRun(check, compared.new, compared.old, compared.changes)
    with JobExecutor(check.target, settings) as executor:
        return CheckRun(check, run_to_completion(run_plan, executor, directory, listener))
