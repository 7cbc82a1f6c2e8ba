"""`bisect`. Slow modules are imported after the executor is created, while the workers start."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from miotriage.commands.inputs import read_selection
from miotriage.commands.requests import ExecutionOptions, require_positive, require_revision, select_target
from miotriage.errors import UsageError
from miotriage.execution.executor import JobExecutor
from miotriage.results.events import Listener, Note
from miotriage.storage.documents import require_unused_directory
from miotriage.targets.revision import has_edits
from miotriage.targets.spec import resolve_target
from miotriage.triage.bisect.commits import History

if TYPE_CHECKING:
    from miotriage.commands.findings import BisectResult


@dataclass(frozen=True)
class BisectRequest:
    options: ExecutionOptions
    target: str | None
    good_revision: str | None
    bad_revision: str | None
    budget_seconds: float
    max_faults: int
    infer_rules: bool

    def __post_init__(self) -> None:
        if self.bad_revision and not self.good_revision:
            raise UsageError("--bad needs --good; to bisect one revision's failures, use --target DIRECTORY@REVISION")
        require_positive("--budget", self.budget_seconds)
        if self.max_faults < 0:
            raise UsageError(f"max_faults must be at least 0, not {self.max_faults}")


def bisect_problems(request: BisectRequest, listener: Listener) -> "BisectResult":
    options, target = request.options, select_target(request.target, listener)
    build_command, settings = options.build_command, options.settings
    require_unused_directory(options.output_directory)
    spec = work_tree = resolve_target(target, build=build_command, environment=options.environment)
    history = None
    if request.good_revision:
        if work_tree.trees:
            raise UsageError(f"with --good, give the target without its revision, and that as --bad: not {target}")
        history = History.from_revisions(
            work_tree.repository_directory, request.good_revision, request.bad_revision or "HEAD"
        )
        work_tree.check_out_revision(history.good, build_command)  # reports a build failure before anything runs
        spec = work_tree.check_out_revision(history.bad, build_command)
        has_other_sources = not spec.capabilities.runs_in_subprocess and spec.files != work_tree.files
        if not request.bad_revision and (has_other_sources or has_edits(work_tree.repository_directory)):
            listener.report_event(Note("note: this bisects HEAD; what is not committed is left out"))
        spec = replace(spec, label=work_tree.format_revision_label(history.bad[:12]))
    require_revision(build_command, spec)
    with JobExecutor(spec, settings) as executor:
        from miotriage.commands.findings import BisectSession, get_work_tree_fields
        from miotriage.commands.plan import create_plan, execute_plan, prepare_run_directory
        from miotriage.triage.bisect.bisection import Limits

        plan = create_plan(options, read_selection(options.selection, listener), **get_work_tree_fields(work_tree))
        directory = prepare_run_directory(options.output_directory, "bisect", executor)
        session = BisectSession(execute_plan(plan, executor, directory, listener), executor, listener)
        session.bisect_failures(Limits(request.budget_seconds, request.max_faults, request.infer_rules))
    if history:
        session.search_commits(
            history, lambda commit: JobExecutor(work_tree.check_out_revision(commit, build_command), settings)
        )
    return session.store_findings()
