from argparse import Namespace
from typing import TYPE_CHECKING

from miotriage.cli.options import EXECUTION_OPTIONS, Parser, create_request
from miotriage.cli.output import Console
from miotriage.commands.bisect import BisectRequest, bisect_problems
from miotriage.formats.printing import format_problem_command
from miotriage.render.terminal.run_summary import describe_target, format_run_summary, format_unjudged_results
from miotriage.render.text import format_count

if TYPE_CHECKING:  # it imports NumPy, which would delay the start of the workers
    from miotriage.commands.findings import BisectResult

_MAX_PRINTED_UNEXPLORED = 5


def add_arguments(parser: Parser) -> None:
    add_option = parser.add_option
    add_option("--good", "REV", "Also find the first commit after REV that shows each bug.", dest="good_revision")
    add_option("--bad", "REV", "The revision that fails. By default HEAD.", dest="bad_revision")
    add_option("--max-faults", "N", "How many real GPU faults the probes may cause.", type=int, default=12)
    budget_help = "For shrinking each finding, and again for its rule."
    add_option("--budget", "SECONDS", budget_help, type=float, default=60.0, dest="budget_seconds")
    parser.add_flag("--rules", "Infer the rule of each finding.", default=True, dest="infer_rules")
    parser.add_shared_options(*EXECUTION_OPTIONS)


def handle_command(arguments: Namespace, console: Console) -> int:
    result = bisect_problems(create_request(BisectRequest, arguments), console)
    console.write_result(format_bisect_summary(result), result.stored.to_json)
    return result.exit_status


def format_bisect_summary(result: "BisectResult") -> str:
    """The text after the findings, which the listener has printed."""
    run, bisection = result.run, result.bisection
    if not bisection.findings:
        return format_run_summary(run)
    unexplored = [
        f"Also found while testing rules, and not bisected: {failure.verdict}: {failure.detail.message}\n"
        f"    {format_problem_command(failure.problem)}"
        for failure in bisection.unexplored[:_MAX_PRINTED_UNEXPLORED]
    ]
    trials = f"{format_count(bisection.trials, 'more trial')} in {bisection.seconds:.1f} s"
    faults = f", {format_count(bisection.real_faults, 'real GPU fault')} among them" if bisection.real_faults else ""
    return "\n".join(
        [
            "",
            *unexplored,
            *format_unjudged_results(run),
            f"{format_count(len(bisection.findings), 'finding')} from {trials}{faults}.",
            *describe_target(run.header)[:2],
            f"Results: {run.directory} (each finding's directory has a bug report and a regression set)",
        ]
    )
