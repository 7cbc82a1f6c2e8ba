from argparse import Namespace

from miotriage.cli.bisect import format_bisect_summary
from miotriage.cli.options import EXECUTION_OPTIONS, Parser, create_request
from miotriage.cli.output import Console
from miotriage.commands.explore import ExploreRequest, explore_problems


def add_arguments(parser: Parser) -> None:
    add_option = parser.add_option
    budget_help = "For trying problems. It excludes the time for bisecting."
    add_option("--budget", "SECONDS", budget_help, type=float, default=30.0, dest="budget_seconds")
    add_option("--count", "N", "Stop after that many problems.", type=int, dest="max_problems")
    parser.add_flag("--first", "Stop at the first failure.", dest="stop_at_first_failure")
    add_option("--within", "RULE", "Try only problems that match. --where selects the inputs.")
    parser.add_flag("--tiny", "Also try subnormal values, to show that they are flushed.", dest="use_subnormals")
    parser.add_flag("--bisect", "Shrink and explain what fails.", default=True)
    add_option("--max-faults", "N", "How many real GPU faults it may cause in all.", type=int, default=12)
    memory_help = "For one neighbour's tensors. By default a third of what is free."
    add_option("--max-memory", "GB", memory_help, type=float, dest="max_gigabytes")
    parser.add_shared_options(*EXECUTION_OPTIONS)


def handle_command(arguments: Namespace, console: Console) -> int:
    result = explore_problems(create_request(ExploreRequest, arguments), console)
    console.write_result(format_bisect_summary(result.bisect_result), result.to_json)
    return result.bisect_result.exit_status
