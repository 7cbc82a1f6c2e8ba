"""Runs the selected cases on an executor, and reports the progress to a listener."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import psutil

from miotriage.commands.directories import create_run_directory
from miotriage.commands.inputs import encode_skipped_lines
from miotriage.commands.requests import ExecutionOptions
from miotriage.execution.executor import JobExecutor
from miotriage.execution.run import run_cases
from miotriage.formats.reading import ParsedInput
from miotriage.locations import KERNELS
from miotriage.problems import Case
from miotriage.render.text import format_count
from miotriage.results.events import Listener, Note, PhaseFinished, PhaseStarted
from miotriage.results.result import parse_instance
from miotriage.results.run import HeaderFields, Run

# A problem's FLOPs per core-second, over the complete trial of one instance.
_TILED_FLOPS = 5e9  # measured with igemm
_NAIVE_FLOPS = 1.2e8  # measured with direct
_MIN_REPORTED_ESTIMATE_SECONDS = 30


@dataclass(frozen=True)
class RunPlan:
    cases: list[Case]
    instance: str | int | None
    header_fields: HeaderFields


def create_plan(options: ExecutionOptions, parsed: ParsedInput, **header_fields: Unpack[HeaderFields]) -> RunPlan:
    """An explicit `options.instance` overrides the solver pins of `parsed`."""
    cases = (parsed if options.instance is None else parsed.remove_solver_pins()).cases
    header_fields |= {"build": options.build_command, "skipped": encode_skipped_lines(parsed)}
    if (selection := options.selection).record_in_header:
        header_fields |= {
            "inputs": [*map(str, selection.inputs or ())],
            "where": selection.where,
            "shard": selection.shard,
        }
    return RunPlan(cases, parse_instance(options.instance), header_fields)


def prepare_run_directory(output_directory: Path | None, command: str, *executors: JobExecutor) -> Path:
    """Opens the executors' devices first, so that an unusable device leaves no empty directory."""
    _ = [executor.device for executor in executors]
    return output_directory or create_run_directory(command)


def execute_plan(
    plan: RunPlan,
    executor: JobExecutor,
    directory: Path | None,
    listener: Listener,
    *,
    resume: bool = False,
    time: bool = False,
) -> Run:
    report_target_notes(plan.cases, executor, listener)
    with report_phase(listener, "", len(plan.cases)):
        return run_cases(
            plan.cases,
            executor,
            directory,
            instance=plan.instance,
            resume=resume,
            time=time,
            header_fields=plan.header_fields,
            on_pending=lambda cases: report_cpu_estimate(cases, executor, listener),
        )


@contextmanager
def report_phase(listener: Listener, description: str, job_count: int | None = None) -> Iterator[None]:
    listener.report_event(PhaseStarted(description, job_count))
    try:
        yield
    finally:
        listener.report_event(PhaseFinished())


def report_target_notes(cases: Sequence[Case], executor: JobExecutor, listener: Listener) -> None:
    """Also makes `listener` receive the executor's later events."""
    executor.listener, spec = listener, executor.spec
    if text := spec.describe_unapplied_settings(cases):
        listener.report_event(Note(f"note: {text}"))
    if spec.uses_work_tree_launcher:
        text = f"note: {spec.label} has no target.py of its own, and is launched by the work tree's"
        listener.report_event(Note(text))


def report_cpu_estimate(cases: Sequence[Case], executor: JobExecutor, listener: Listener) -> None:
    if executor.device.name != "cpu":
        return
    memory_bytes = psutil.virtual_memory().total  # a larger problem is rejected without running
    flops = sum(case.problem.flops for case in cases if case.problem.nbytes < memory_bytes)
    tiled, naive = (flops / (rate * len(os.sched_getaffinity(0))) for rate in (_TILED_FLOPS, _NAIVE_FLOPS))
    if executor.spec.directory == KERNELS / "igemm":
        max_seconds, estimate = tiled, f"about {_format_duration(tiled)}"
    else:
        max_seconds = naive
        estimate = f"from {_format_duration(tiled)} (tiled kernels) to {_format_duration(naive)} (naive ones)"
    if max_seconds > _MIN_REPORTED_ESTIMATE_SECONDS:
        text = (
            f"estimate: {estimate} for each instance, for {flops / 1e9:,.0f} GFLOP on the CPU device. Ctrl-C stops, "
            "and --resume continues.\nProblems are never scaled down. Use a GPU, select fewer "
            '(--where "flops < 1e9" --instance 0), or try the set `smoke`, which takes seconds.'
        )
        listener.report_event(Note(text))


def _format_duration(seconds: float) -> str:
    unit, unit_seconds = ("hour", 3600) if seconds > 7200 else ("minute", 60) if seconds > 120 else ("second", 1)
    return format_count(round(seconds / unit_seconds), unit)
