"""`compare`, and the comparison of two targets that `gate` shares."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from miotriage.commands.inputs import InputSelection, read_selection, select_cases
from miotriage.commands.plan import RunPlan, create_plan, execute_plan, prepare_run_directory, report_phase
from miotriage.commands.requests import ExecutionOptions, create_settings, require_positive, require_revision
from miotriage.errors import RunStoppedError, UsageError
from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import ParsedInput, Skipped
from miotriage.output_files import COMPARE, JOURNAL
from miotriage.problems import Case
from miotriage.render.terminal.run_summary import format_selection
from miotriage.results.comparison import Comparison
from miotriage.results.events import JobFinished, Listener
from miotriage.results.record import JsonRecord
from miotriage.results.result import Result, parse_instance
from miotriage.results.run import Run
from miotriage.results.settings import Settings
from miotriage.results.verdict import Verdict
from miotriage.storage.documents import VERSION, require_unused_directory, write_document
from miotriage.storage.journal import Journal, read_run
from miotriage.targets.environment import INHERITED, Environment
from miotriage.targets.registry import find_kind
from miotriage.targets.spec import TargetSpec, resolve_target
from miotriage.timing.sampling import DEFAULT_BUDGET as DEFAULT_BUDGET
from miotriage.timing.sampling import TimingOptions
from miotriage.triage.compare.changes import ComparedRuns
from miotriage.triage.compare.comparison import (
    compare_runs,
    compare_speeds,
    compare_stored,
    describe_device_difference,
    describe_missing_checks,
)
from miotriage.triage.compare.libraries import have_conflicting_libraries, require_search_paths_used
from miotriage.triage.compare.summary import summarize_comparison


@dataclass(frozen=True)
class CompareRequest:
    options: ExecutionOptions
    old: str  # a target or a run directory
    new: str
    time: bool
    budget_seconds: float | None  # for timing one problem
    # These two replace the values in `options.settings`. None: the stored run's value, or the default.
    seed: int | None
    tolerance: float | None
    # These two override `options.environment`.
    old_environment: Environment = INHERITED
    new_environment: Environment = INHERITED

    def __post_init__(self) -> None:
        require_positive("--budget", self.budget_seconds)


@dataclass(frozen=True)
class StoredDocument[Record]:
    """The result of `compare` or `gate`."""

    record: Record
    document: dict[str, Any]  # `record` as JSON
    directory: Path


@dataclass(frozen=True)
class ComparePlan:
    run_plan: RunPlan
    settings: Settings
    timing: TimingOptions | None  # None: verdicts only
    output_directory: Path | None


def compare_versions(request: CompareRequest, listener: Listener) -> StoredDocument[Comparison]:
    options, selection = request.options, request.options.selection
    require_unused_directory(options.output_directory)
    old = resolve_side(request.old, options.build_command, options.environment, request.old_environment)
    new = resolve_side(request.new, options.build_command, options.environment, request.new_environment)
    if options.environment and isinstance(old, Run) and isinstance(new, Run):
        raise UsageError("both sides are stored runs, whose interpreter and variables cannot change now")
    require_revision(options.build_command, old, new)
    stored_runs = [side for side in (old, new) if isinstance(side, Run)]
    values = {"seed": request.seed, "tolerance": request.tolerance}
    requested: dict[str, Any] = {key: value for key, value in values.items() if value is not None}
    if options.instance is not None:
        requested["instance"] = parse_instance(options.instance)
    shared = select_shared_options(stored_runs, requested)
    settings = create_settings(**asdict(options.settings) | {key: shared[key] for key in values})
    has_inputs = selection.inputs is not None
    parsed = read_selection(selection, listener) if has_inputs else _select_stored_cases(stored_runs, selection)
    timing = TimingOptions(budget=request.budget_seconds or DEFAULT_BUDGET, seed=settings.seed)
    run_plan = replace(create_plan(options, parsed), instance=shared["instance"])
    plan = ComparePlan(run_plan, settings, timing if request.time else None, options.output_directory)
    if isinstance(old, TargetSpec) and isinstance(new, TargetSpec):
        compared, directory = compare_targets(old, new, plan, listener)
    else:
        compared, directory = _compare_with_stored(old, new, plan, listener)
    unfinished_count, selections = 0, [format_selection(selection.where, selection.shard)]
    if not has_inputs:  # the problems that a stored run excluded, or never started, are not in its journal
        unfinished_count = max(0, *(run.planned_count - len(run.cases) for run in stored_runs))
        selections += [format_selection(run.header.where, run.header.shard) for run in stored_runs]
    selection_text = ", ".join(filter(None, dict.fromkeys(selections)))
    comparison = summarize_comparison(compared, run_plan.header_fields["skipped"], unfinished_count, selection_text)
    return store_record(comparison, directory, COMPARE)


def store_record[Record: JsonRecord](record: Record, directory: Path, name: str) -> StoredDocument[Record]:
    document = {"version": VERSION, **record.to_json()}
    write_document(directory, name, document)
    return StoredDocument(record, document, directory)


def resolve_side(
    text: str, build_command: str | None, shared: Environment = INHERITED, overrides: Environment = INHERITED
) -> Run | TargetSpec:
    directory = Path(text).expanduser()
    if not (directory / "target.py").is_file():
        if not find_kind(text).prefix and (directory / JOURNAL).is_file():
            if overrides:
                raise UsageError(f"{directory} is a stored run, whose interpreter and variables cannot change now")
            return read_run(directory)
        if journals := sorted(directory.glob(f"*/{JOURNAL}")):
            raise UsageError(f"{directory} is not a single run; name one inside it, such as {journals[0].parent}")
    return resolve_target(text, build=build_command, environment=shared.apply_overrides(overrides))


def select_shared_options(runs: Sequence[Run], requested: Mapping[str, Any]) -> dict[str, Any]:
    """Both sides use the same options, so that no difference between options is attributed to the versions."""
    for run in runs:
        for key, value in requested.items():
            if (stored_value := getattr(run.header, key)) != value:
                text = "all" if stored_value is None else stored_value
                raise UsageError(f"{run.directory} was run with --{key} {text}, which cannot change now: omit it")
    return runs[0].header.to_json() if runs else {"seed": 0, "tolerance": 1.0, "instance": None, **requested}


def _select_stored_cases(runs: Sequence[Run], selection: InputSelection) -> ParsedInput:
    """Selects from the union of the runs' problems."""
    if not runs:
        raise UsageError("compare needs an INPUT, such as smoke, unless --old or --new is a stored run")
    cases = {problem: case for run in runs for problem, case in run.cases.items()}
    if not cases:
        raise UsageError("the stored runs hold no result")
    skipped = dict.fromkeys(Skipped(**entry) for run in runs for entry in run.header.skipped)
    return ParsedInput(select_cases(list(cases.values()), selection.where, selection.shard), list(skipped))


def run_to_completion(
    plan: RunPlan, executor: JobExecutor, directory: Path, listener: Listener, *, time: bool = False
) -> Run:
    run = execute_plan(plan, executor, directory, listener, time=time)
    if reason := run.header.stopped:
        message = f"stopped: {reason}. There is no verdict; the results so far are in {directory}."
        raise RunStoppedError(message, is_interrupted=reason == "interrupted")
    return run


def compare_targets(
    old: TargetSpec, new: TargetSpec, plan: ComparePlan, listener: Listener
) -> tuple[ComparedRuns, Path]:
    with JobExecutor(new, plan.settings) as executor, ExitStack() as stack:
        with JobExecutor(old, plan.settings) as old_executor:  # its workers exit before anything is timed
            directory = prepare_run_directory(plan.output_directory, "compare", old_executor)
            old_run, old_paths = _run_side("old", old_executor, new, plan, directory, listener)
        new_run, new_paths = _run_side("new", executor, old, plan, directory, listener)
        cases = plan.run_plan.cases
        changes = compare_runs(cases, old_run, new_run)
        compared = ComparedRuns(old_run, new_run, changes, describe_missing_checks(cases, old_run, new_run))
        if device_note := describe_device_difference(old_run, new_run):
            compared.notes.append(device_note)
        elif plan.timing:
            compared.changes = []
            is_shared = old.environment == new.environment and not have_conflicting_libraries(old_paths, new_paths)
            old_side = old if is_shared else stack.enter_context(JobExecutor(old, plan.settings))
            with report_phase(listener, "timing", len(changes)):
                for change in compare_speeds(
                    changes, old_run, new_run, old_side, executor, plan.timing, _record_result
                ):
                    compared.changes.append(change)
                    listener.report_event(JobFinished())
        else:
            compared.notes.append("Speed was not compared.")
    return compared, directory


def _run_side(
    side: str, executor: JobExecutor, other: TargetSpec, plan: ComparePlan, directory: Path, listener: Listener
) -> tuple[Run, list[str]]:
    """Also returns the paths that its workers loaded."""
    run = run_to_completion(plan.run_plan, executor, directory / side, listener)
    loaded_paths = executor.dependencies.list_inputs()
    if any(result.verdict == Verdict.PASS for result in run.results):  # otherwise its results explain more
        require_search_paths_used(side, executor.spec, other, loaded_paths)
    return run, loaded_paths


def _record_result(run: Run, case: Case, result: Result) -> None:
    assert run.directory
    run.add_result(case, result)
    with Journal(run.directory) as journal:
        journal.write_result(case, result)


def _compare_with_stored(
    old: Run | TargetSpec, new: Run | TargetSpec, plan: ComparePlan, listener: Listener
) -> tuple[ComparedRuns, Path]:
    stored_runs = [side for side in (old, new) if isinstance(side, Run)]
    time = plan.timing is not None and all(any(result.ms for result in run.results) for run in stored_runs)
    settings = replace(plan.settings, timeout=plan.settings.timeout or stored_runs[0].header.timeout)
    with ExitStack() as stack:
        sides = [
            side if isinstance(side, Run) else stack.enter_context(JobExecutor(side, settings)) for side in (old, new)
        ]
        executors = [side for side in sides if isinstance(side, JobExecutor)]
        directory = prepare_run_directory(plan.output_directory, "compare", *executors)
        old_run, new_run = (
            side
            if isinstance(side, Run)
            else run_to_completion(plan.run_plan, side, directory / name, listener, time=time)
            for name, side in zip(("old", "new"), sides, strict=True)
        )
    return compare_stored(plan.run_plan.cases, old_run, new_run, time=plan.timing is not None), directory
