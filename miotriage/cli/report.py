import gc
import sys
from argparse import Namespace
from pathlib import Path

from miotriage.cli.options import Parser
from miotriage.cli.output import Console
from miotriage.commands.report import render_report
from miotriage.output_files import write_file
from miotriage.render.terminal.listener import print_note, write_stream
from miotriage.results.verdict import ExitStatus


def add_arguments(parser: Parser) -> None:
    parser.epilog = "The report is written into the directory, and to standard output too unless that is a terminal."
    parser.add_option("directory", "RUN_DIRECTORY", "From run, bisect, explore, compare or gate.", type=Path)
    parser.add_option("--format", "html|markdown|junit", "One page, a comment, or XML for CI.", default="html")
    output_help = "Write to FILE, not into RUN_DIRECTORY; - is standard output."
    parser.add_argument("--output", "-o", metavar="FILE", help=output_help)


def handle_command(arguments: Namespace, console: Console) -> int:
    gc.disable()  # no object here is garbage, and collections take a third of a large report's time
    content, path = render_report(arguments.directory, arguments.format.lower(), arguments.output)
    if not path or (arguments.output is None and not sys.stdout.isatty()):
        write_stream(sys.stdout, content)
    if path:
        write_file(path, content)
        print_note(f"Report: {path}")
    return ExitStatus.PASSED
