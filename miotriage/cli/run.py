from argparse import Namespace

from miotriage.cli.options import EXECUTION_OPTIONS, Parser, create_request
from miotriage.cli.output import Console
from miotriage.commands.run import InstanceList, RunRequest, list_instances, run_problems
from miotriage.formats.printing import format_problem_command
from miotriage.render.terminal.listener import print_note
from miotriage.render.terminal.run_summary import format_run_summary
from miotriage.results.verdict import ExitStatus


def add_arguments(parser: Parser) -> None:
    parser.add_flag("--list-instances", "List the instances; run nothing.")
    parser.add_flag("--time", "Time every instance that passes.")
    parser.add_flag("--resume", "Continue --out, or the last run of this input.")
    parser.add_option("--ray", "ADDRESS", "Run on that Ray cluster.", dest="ray_address")
    parser.add_shared_options(*EXECUTION_OPTIONS)


def handle_command(arguments: Namespace, console: Console) -> int:
    request = create_request(RunRequest, arguments)
    if arguments.list_instances:
        instance_list = list_instances(request, console)
        console.write_result(_format_instances(instance_list), instance_list.to_json)
        return instance_list.exit_status
    run = run_problems(request, console)
    console.write_result(format_run_summary(run), run.to_json)
    if reason := run.header.stopped:
        print_note(f"stopped: {reason}. The same command with --resume continues.")
    return ExitStatus.INTERRUPTED if reason == "interrupted" else run.exit_status


def _format_instances(instance_list: InstanceList) -> str:
    lines = []
    for problem, names in instance_list.instances.items():
        lines += [format_problem_command(problem), *(f"  [{index}] {name}" for index, name in enumerate(names))]
        if error := instance_list.errors.get(problem):
            lines.append(f"  {error.verdict}: {error.detail.message}")
    return "\n".join(lines)
