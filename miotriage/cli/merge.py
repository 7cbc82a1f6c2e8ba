from argparse import Namespace
from pathlib import Path

from miotriage.cli.options import Parser
from miotriage.cli.output import Console
from miotriage.commands.merge import merge_shards
from miotriage.render.terminal.run_summary import format_run_summary


def add_arguments(parser: Parser) -> None:
    parser.add_option("directories", "RUN_DIRECTORY", "One for each shard.", nargs="+", type=Path)
    parser.add_shared_options("--out", "--json")


def handle_command(arguments: Namespace, console: Console) -> int:
    run = merge_shards(arguments.directories, arguments.out)
    console.write_result(format_run_summary(run), run.to_json)
    return run.exit_status
