"""Runs one command line of MIOpenDriver or ckProfiler."""

from dataclasses import dataclass
from pathlib import Path

from miotriage.commands.plan import report_cpu_estimate, report_target_notes
from miotriage.commands.run import InstanceList, query_instances
from miotriage.execution.executor import JobExecutor
from miotriage.execution.run import run_cases
from miotriage.formats.invocation import Invocation
from miotriage.problems import Case
from miotriage.results.events import Listener, PartialOutput
from miotriage.results.result import parse_instance
from miotriage.results.run import Run
from miotriage.results.settings import Settings
from miotriage.targets.environment import Environment
from miotriage.targets.spec import resolve_target


@dataclass(frozen=True)
class InvocationRequest:
    invocation: Invocation
    echo_line: str  # output once the target is resolved, as MIOpenDriver echoes its arguments
    target: str
    settings: Settings
    instance: str | None
    list_only: bool
    output_directory: Path | None  # None: nothing is stored
    environment: Environment


def run_invocation(request: InvocationRequest, listener: Listener) -> tuple[InstanceList, Run | None]:
    """The run is None if `request.list_only`."""
    invocation = request.invocation
    variants = (invocation.options,) if invocation.options else ()
    cases = [Case(problem, variants=variants) for problem in invocation.problems]
    with JobExecutor(resolve_target(request.target, environment=request.environment), request.settings) as executor:
        listener.report_event(PartialOutput(request.echo_line))
        instance_list = query_instances(cases, executor)
        if request.list_only:
            return instance_list, None
        report_target_notes(cases, executor, listener)
        report_cpu_estimate(cases, executor, listener)
        instance = _select_instance(request, max(map(len, instance_list.instances.values())))
        return instance_list, run_cases(
            cases, executor, request.output_directory, instance=instance, time=invocation.time
        )


def _select_instance(request: InvocationRequest, solution_count: int) -> str | int | None:
    """-S numbers the solutions from 1, as the printed list does, and -S 0 selects the best one."""
    if request.instance is not None:
        return None if request.instance == "-1" else parse_instance(request.instance)
    solver = request.invocation.solver
    return max(0, int(solver) - 1) if solver and solver.isdecimal() and int(solver) <= solution_count else solver
