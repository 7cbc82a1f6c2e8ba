from argparse import Namespace

from miotriage.cli.options import SELECTION_OPTIONS, Parser, read_input_selection
from miotriage.cli.output import Console
from miotriage.commands.inputs import encode_skipped_lines, read_selection
from miotriage.commands.parse import encode_parsed_input
from miotriage.formats.printing import format_cases
from miotriage.formats.reading import NoProblemsError
from miotriage.formats.registry import list_output_formats
from miotriage.render.terminal.problem_table import format_problem_table
from miotriage.results.verdict import ExitStatus


def add_arguments(parser: Parser) -> None:
    formats = ("table", *list_output_formats())
    parser.add_option("--to", "|".join(formats), "The output format.", choices=formats, default="table")
    parser.add_shared_options("inputs", *SELECTION_OPTIONS, "--json")


def handle_command(arguments: Namespace, console: Console) -> int:
    try:
        parsed = read_selection(read_input_selection(arguments), console)
    except NoProblemsError as error:
        skipped = encode_skipped_lines(error.reading)
        console.write_result("", lambda: {"problems": [], "skipped": skipped})
        raise
    text = ""
    if arguments.json != "-":
        is_table = arguments.to == "table"
        text = format_problem_table(parsed.cases) if is_table else format_cases(parsed.cases, arguments.to).rstrip("\n")
    console.write_result(text, lambda: encode_parsed_input(parsed))
    return ExitStatus.from_flags(is_incomplete=parsed.invalid_lines)
