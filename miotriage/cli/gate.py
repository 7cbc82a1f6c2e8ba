from argparse import Namespace
from pathlib import Path

from miotriage.cli.options import WORKER_OPTIONS, Parser, read_environment, read_settings
from miotriage.cli.output import Console
from miotriage.commands.gate import GateRequest, run_checklist
from miotriage.render.report.text import render_text
from miotriage.render.report.view_gate import create_gate_report


def add_arguments(parser: Parser) -> None:
    parser.add_option("path", "CHECKLIST", "A YAML file of checks and waivers.", type=Path)
    parser.add_option("--only", "TEXT", "Run only the checks whose name contains TEXT.", action="append")
    parser.add_shared_options("--seed", *WORKER_OPTIONS)


def handle_command(arguments: Namespace, console: Console) -> int:
    settings = read_settings(arguments)
    request = GateRequest(
        arguments.path, arguments.only or (), settings, arguments.build, arguments.out, read_environment(arguments)
    )
    result = run_checklist(request, console)
    console.write_result(render_text(create_gate_report(result.record), result.directory), lambda: result.document)
    return result.record.exit_status
