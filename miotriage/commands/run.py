"""`run` and `run --list-instances`."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from miotriage.commands.directories import REPORTS
from miotriage.commands.inputs import read_selection, select_cases
from miotriage.commands.plan import create_plan, execute_plan, prepare_run_directory
from miotriage.commands.requests import ExecutionOptions, resolve_single_target, select_target
from miotriage.errors import UsageError
from miotriage.execution.executor import JobExecutor
from miotriage.execution.reusable_executor import ReusableExecutor
from miotriage.execution.run import create_header
from miotriage.formats.parse_cache import read_inputs_cached
from miotriage.problems import Case, Problem
from miotriage.results.events import Listener
from miotriage.results.result import Outcome
from miotriage.results.run import Run
from miotriage.results.verdict import ExitStatus
from miotriage.storage.journal import JOURNAL, read_header


@dataclass(frozen=True)
class RunRequest:
    options: ExecutionOptions
    target: str | None = None
    time: bool = False
    resume: bool = False
    ray_address: str | None = None


@dataclass(frozen=True)
class InstanceList:
    instances: dict[Problem, list[str]]
    errors: dict[Problem, Outcome]  # why a problem's list is empty
    has_invalid_input: bool

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.from_flags(is_incomplete=self.has_invalid_input or not all(self.instances.values()))

    def to_json(self) -> dict[str, Any]:
        entries = [{"problem": problem.to_json(), "instances": names} for problem, names in self.instances.items()]
        return {"instances": entries}


def run_problems(request: RunRequest, listener: Listener) -> Run:
    options, target = request.options, select_target(request.target, listener)
    spec = resolve_single_target(target, options.build_command, options.environment)
    with JobExecutor(spec, options.settings, request.ray_address) as executor:
        executor.listener = listener  # a node may be rejected while the device is opened
        shard = options.selection.shard
        unsharded = read_selection(replace(options.selection, shard=None), listener, read_inputs_cached)
        plan = create_plan(options, replace(unsharded, cases=select_cases(unsharded.cases, None, shard)))
        if shard:  # lets `merge` detect a missing shard
            digest = hashlib.sha256("".join(repr(case.problem) for case in unsharded.cases).encode()).hexdigest()
            plan.header_fields["whole"] = {"digest": digest[:16], "problems": len(unsharded.cases)}
        directory = options.output_directory
        if request.resume and not directory:
            directory = _find_latest_run(
                create_header(executor, None, None, {**plan.header_fields, "target": target}).to_json()
            )
        directory = prepare_run_directory(directory, "run", executor)
        return execute_plan(plan, executor, directory, listener, resume=request.resume, time=request.time)


def list_instances(request: RunRequest, listener: Listener) -> InstanceList:
    options = request.options
    spec = resolve_single_target(select_target(request.target, listener), options.build_command, options.environment)
    with JobExecutor(spec, options.settings) as executor:
        parsed = read_selection(options.selection, listener, read_inputs_cached)
        return query_instances(create_plan(options, parsed).cases, executor, bool(parsed.invalid_lines))


def query_instances(cases: list[Case], executor: JobExecutor, has_invalid_input: bool = False) -> InstanceList:
    responses = {case.problem: executor.list_instances(case) for case in cases}
    errors = {problem: response for problem, response in responses.items() if isinstance(response, Outcome)}
    instances = {problem: response if isinstance(response, list) else [] for problem, response in responses.items()}
    return InstanceList(instances, errors, has_invalid_input)


class TargetSession(ReusableExecutor):
    """Keeps a target's workers alive between runs."""

    def run_problems(self, request: RunRequest, listener: Listener) -> Run:
        """Uses the session's target and settings, and stores nothing if `output_directory` is None."""
        plan = create_plan(request.options, read_selection(request.options.selection, listener))
        with self.acquire_executor() as executor:
            directory = request.options.output_directory
            return execute_plan(plan, executor, directory, listener, resume=request.resume, time=request.time)


def _find_latest_run(header_fields: dict[str, Any]) -> Path:
    def get_key(fields: dict[str, Any]) -> tuple[object, ...]:
        """Compares paths, since a shell completes `mine` to `./mine/`."""
        others = map(fields.get, ("where", "shard", "python", "env"))
        return [*map(Path, fields["inputs"])], Path(fields["target"]), *others

    for journal in sorted(REPORTS.glob(f"*/{JOURNAL}"), key=lambda path: -path.stat().st_mtime):
        if (header := read_header(journal.parent)) and get_key(header.to_json()) == get_key(header_fields):
            return journal.parent
    raise UsageError(
        f"{REPORTS}/ holds no run of this input, target and environment to resume; name its directory with --out"
    )
