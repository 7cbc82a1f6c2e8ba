import shlex
from argparse import Namespace
from pathlib import Path

from miotriage.cli.options import Parser
from miotriage.cli.output import Console
from miotriage.commands.init import TEMPLATES, create_target
from miotriage.results.verdict import ExitStatus


def add_arguments(parser: Parser) -> None:
    parser.add_option("directory", "DIRECTORY", "Created if missing. No file in it is overwritten.", type=Path)
    description = "A convolution kernel, a GEMM kernel, a GEMM with its own launcher, or a Triton GEMM."
    parser.add_option("--template", "|".join(TEMPLATES), description, choices=list(TEMPLATES), default="conv")


def handle_command(arguments: Namespace, console: Console) -> int:
    names = create_target(arguments.directory, arguments.template)
    problems = str(arguments.directory / "problems.yaml") if "problems.yaml" in names else "smoke"
    command = shlex.join(["miotriage", "run", problems, "--target", str(arguments.directory)])
    console.print_text(f"Wrote {', '.join(names[:-1])} and {names[-1]} in {arguments.directory}. Try it:\n  {command}")
    return ExitStatus.PASSED
