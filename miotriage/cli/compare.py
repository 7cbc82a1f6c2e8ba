from argparse import Namespace

from miotriage.cli.options import SELECTION_OPTIONS, WORKER_OPTIONS, Parser, create_request
from miotriage.cli.output import Console
from miotriage.commands.compare import DEFAULT_BUDGET, CompareRequest, compare_versions
from miotriage.render.report.text import render_text
from miotriage.render.report.view_compare import create_compare_report


def add_arguments(parser: Parser) -> None:
    add_option = parser.add_option
    add_option("inputs", "INPUT", "As for `run`. With a stored run it is optional.", nargs="*")
    for side in ("--old", "--new"):
        add_option(side, "T", "A target, as for `run --target`, or the directory of a stored run.", required=True)
        add_option(f"{side}-python", "PATH", f"As --python, for {side} only.")
        add_option(f"{side}-env", "NAME=VALUE", f"As --env, for {side} only.", action="append")
    add_option("--instance", "all|N|NAME", "Which instances; by default all, or the stored run's.")
    parser.add_flag("--time", "Compare speed as well as verdicts.", default=True)
    budget_help = "For timing one problem."
    add_option("--budget", "SECONDS", budget_help, type=float, default=DEFAULT_BUDGET, dest="budget_seconds")
    add_option("--tolerance", "FACTOR", "As for `run`; by default 1, or the stored run's.", type=float)
    add_option("--seed", "N", "By default 0, or the stored run's.", type=int)
    parser.add_shared_options(*SELECTION_OPTIONS, *WORKER_OPTIONS)


def handle_command(arguments: Namespace, console: Console) -> int:
    result = compare_versions(create_request(CompareRequest, arguments), console)
    console.write_result(render_text(create_compare_report(result.record), result.directory), lambda: result.document)
    return result.record.exit_status
