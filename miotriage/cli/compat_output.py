"""Prints a drop-in form's result in the format of MIOpenDriver or ckProfiler."""

from collections.abc import Mapping

from miotriage.cli.output import Console
from miotriage.formats.invocation import Invocation
from miotriage.problems import Conv, Problem
from miotriage.render.compat import driver_output
from miotriage.render.terminal.listener import print_note
from miotriage.render.terminal.run_summary import describe_target
from miotriage.results.result import Result
from miotriage.results.run import Run


def print_instances(instances: Mapping[Problem, list[str]], console: Console) -> None:
    console.print_text(
        "\n".join(line for names in instances.values() for line in driver_output.format_ck_instances(names))
    )


def print_run(
    run: Run, instances: Mapping[Problem, list[str]], invocation: Invocation, ck_operation: str | None, console: Console
) -> None:
    """`ck_operation` is None for MIOpenDriver."""
    for problem, by_instance in run.by_problem.items():
        results = list(by_instance.values())
        if ck_operation:
            _print_ck_results(results, instances[problem], ck_operation, console)
        else:
            _print_miopen_results(results, instances[problem], invocation, run.header.device.name, console)
    print_note("\n".join(describe_target(run.header)))


def _print_miopen_results(
    results: list[Result], names: list[str], invocation: Invocation, device: str, console: Console
) -> None:
    problem = results[0].problem
    if invocation.solver and isinstance(problem, Conv):
        console.print_text("\n".join(driver_output.format_miopen_solutions(problem, names)))
    for line in filter(None, map(driver_output.format_error_line, results)):
        print_note(line)
    console.print_text(
        "\n".join(driver_output.format_miopen_results(results, names, verify=invocation.verify, device=device))
    )


def _print_ck_results(results: list[Result], names: list[str], operation: str, console: Console) -> None:
    console.print_text(f"found {len(names)} instances")
    for result in results:
        if line := driver_output.format_error_line(result):
            print_note(line)
            continue
        console.print_text(f"Perf: {driver_output.format_ck_performance(result)}")
        if result.failed:
            print_note("\n".join([*driver_output.format_ck_mismatch(result), f"Fail info: {result.detail.message}"]))
    console.print_text("\n".join(driver_output.format_ck_best_result(operation, results, names)))
