"""`explore`. Modules that need NumPy are imported after the executor is created, while the workers start."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from miotriage.commands.inputs import read_selection
from miotriage.commands.plan import create_plan, prepare_run_directory, report_phase, report_target_notes
from miotriage.commands.requests import ExecutionOptions, require_positive, resolve_single_target, select_target
from miotriage.execution.executor import JobExecutor
from miotriage.problems.rules import Rule
from miotriage.render.terminal.exploration import format_exploration
from miotriage.results.events import Listener, PartialOutput
from miotriage.results.exploration import Exploration
from miotriage.results.finding import BisectDocument
from miotriage.storage.documents import require_unused_directory

if TYPE_CHECKING:
    from miotriage.commands.findings import BisectResult

_MIN_BISECT_SECONDS, _MAX_BISECT_SECONDS = 10.0, 60.0  # each bisect step gets explore's budget, clamped to this range


@dataclass(frozen=True, kw_only=True)
class ExploreRequest:
    options: ExecutionOptions
    target: str | None
    budget_seconds: float
    max_problems: int | None
    stop_at_first_failure: bool
    within: str | None  # a rule that every tried problem matches
    use_subnormals: bool
    bisect: bool
    max_faults: int
    max_gigabytes: float | None

    def __post_init__(self) -> None:
        require_positive("--budget", self.budget_seconds)
        require_positive("--count", self.max_problems)
        require_positive("--max-faults", self.max_faults)
        require_positive("--max-memory", self.max_gigabytes)


@dataclass(frozen=True)
class ExploreResult:
    exploration: Exploration
    bisect_result: "BisectResult"

    def to_json(self) -> dict[str, Any]:
        attempts = self.exploration.attempts
        tried = [{"problem": each.problem.to_json(), "how": each.how, "verdict": each.verdict} for each in attempts]
        return self.bisect_result.stored.to_json() | {
            "tried": tried,
            "results": self.exploration.run.to_json()["results"],
        }


def explore_problems(request: ExploreRequest, listener: Listener) -> ExploreResult:
    options, seconds = request.options, request.budget_seconds
    rule = None if request.within is None else Rule(request.within)
    require_unused_directory(options.output_directory)
    spec = resolve_single_target(select_target(request.target, listener), options.build_command, options.environment)
    with JobExecutor(spec, options.settings) as executor:
        from miotriage.commands.findings import BisectResult, BisectSession, get_work_tree_fields
        from miotriage.triage.bisect.bisection import Limits
        from miotriage.triage.explore.exploration import ExploreOptions, explore_cases

        plan = create_plan(options, read_selection(options.selection, listener), **get_work_tree_fields(spec))
        explore_options = ExploreOptions(
            seconds,
            request.max_problems or math.inf,
            rule,
            request.use_subnormals,
            request.stop_at_first_failure,
            request.max_faults,
            request.max_gigabytes and request.max_gigabytes * 1e9,
        )
        directory = prepare_run_directory(options.output_directory, "explore", executor)
        report_target_notes(plan.cases, executor, listener)
        with report_phase(listener, f"exploring for {seconds:g} s"):
            exploration = explore_cases(
                plan.cases,
                executor,
                directory,
                explore_options,
                instance=plan.instance,
                header_fields=plan.header_fields,
                listener=listener,
            )
        listener.report_event(PartialOutput(format_exploration(exploration)))
        run = exploration.run
        session = BisectSession(run, executor, listener)
        if not request.bisect:
            document = BisectDocument(run=run.header, findings=[])
            return ExploreResult(exploration, BisectResult(run, session.bisection, document))
        bisect_seconds = min(max(seconds, _MIN_BISECT_SECONDS), _MAX_BISECT_SECONDS)
        session.bisect_failures(Limits(bisect_seconds, max(0, request.max_faults - exploration.real_faults)))
    return ExploreResult(exploration, session.store_findings())
