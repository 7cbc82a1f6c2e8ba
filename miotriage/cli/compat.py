"""`miotriage convfp16 ...` and `miotriage grouped_conv_fwd ...`: the original tools' arguments and output."""

from collections.abc import Sequence
from pathlib import Path

from miotriage.cli.compat_output import print_instances, print_run
from miotriage.cli.options import ENVIRONMENT_OPTIONS, Parser, read_environment, read_settings
from miotriage.cli.output import Console
from miotriage.commands.compat import InvocationRequest, run_invocation
from miotriage.formats.invocation import create_operation_error
from miotriage.formats.syntaxes import ck, miopen
from miotriage.render.terminal.listener import print_note
from miotriage.results.verdict import ExitStatus

_OWN_OPTIONS = (
    *("--target", "--device", "--timeout", "--tolerance", "--seed", "--out", "--json", "--instance"),
    *ENVIRONMENT_OPTIONS,
)
HELP = """\
miotriage takes the arguments of MIOpenDriver and of ckProfiler, and prints the lines that scripts read from them:

  miotriage convfp16 -n 36 -c 3 -H 300 -W 300 -k 64 -y 7 -x 7 -p 3 -q 3 -u 2 -v 2 -F 1 -t 1
  miotriage grouped_conv_fwd 1 1 0 1 1 0 1 2 1 4 64 64 3 3 28 28 1 1 1 1 1 1 1 1

Anywhere on the line: --list-instances, and, each with a value, """ + ", ".join(_OWN_OPTIONS)


def is_drop_in(arguments: Sequence[str]) -> bool:
    first = next(iter(_split_arguments(arguments)[1]), "")
    other_operations = (miopen.OTHER_BASE_ARGUMENT, ck.OTHER_OPERATION)
    return (
        first in miopen.BASE_ARGUMENTS
        or first in ck.OPERATIONS
        or any(other.fullmatch(first) for other in other_operations)
    )


def handle_drop_in(arguments: Sequence[str]) -> int:
    own_arguments, tool_arguments = _split_arguments(arguments)
    if {"-h", "-?", "--help"} & set(tool_arguments):
        print(HELP)
        return ExitStatus.PASSED
    parser = Parser("conv")
    parser.add_shared_options(*_OWN_OPTIONS)
    parser.add_flag("--list-instances", "")
    parser.set_defaults(target="igemm")
    options = parser.parse_arguments(own_arguments)
    # Both tools have a `gemm`; only MIOpenDriver's takes flags.
    uses_flags = len(tool_arguments) == 1 or (
        tool_arguments[1].startswith("-") and not tool_arguments[1][1:].isdecimal()
    )
    is_miopen = tool_arguments[0] in miopen.BASE_ARGUMENTS and (tool_arguments[0] not in ck.OPERATIONS or uses_flags)
    if not is_miopen and tool_arguments[0] not in ck.OPERATIONS:
        raise create_operation_error(tool_arguments[0])
    invocation = (miopen if is_miopen else ck).parse_arguments(tool_arguments)
    for text in invocation.notes:
        print_note(f"note: {text}")
    console, settings = Console(options.json), read_settings(options)
    echo_line = " ".join([miopen.PROGRAM, *tool_arguments]) if is_miopen else ""
    request = InvocationRequest(
        invocation,
        echo_line,
        options.target,
        settings,
        options.instance,
        options.list_instances,
        options.out,
        read_environment(options),
    )
    instance_list, run = run_invocation(request, console)
    if run is None:
        print_instances(instance_list.instances, console)
    else:
        print_run(run, instance_list.instances, invocation, None if is_miopen else tool_arguments[0], console)
    result = instance_list if run is None else run
    console.write_result("", result.to_json)
    return result.exit_status


def _split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """miotriage's arguments, and the original tool's."""
    own_arguments: list[str] = []
    tool_arguments: list[str] = []
    for argument in arguments:
        is_own = argument.partition("=")[0] in (*_OWN_OPTIONS, "--list-instances") or (
            own_arguments and own_arguments[-1] in _OWN_OPTIONS
        )
        if is_own:
            own_arguments.append(argument)
        elif tool_arguments or Path(argument).stem not in (miopen.PROGRAM, ck.PROGRAM):  # skips the program name
            tool_arguments.append(argument)
    return own_arguments, tool_arguments
