"""Selects the command or the drop-in form. Only the selected command's module is imported."""

import difflib
import importlib
import sys
from collections.abc import Sequence

from miotriage.cli.options import Parser
from miotriage.cli.output import Console
from miotriage.errors import JournalWriteError, RunStoppedError, UsageError
from miotriage.render.terminal.listener import print_note
from miotriage.results.verdict import ExitStatus

# Each is a module of this package with `add_arguments(parser)` and `handle_command(arguments, console) -> int`.
COMMANDS = {
    "parse": "List the problems in the input, or convert them.",
    "run": "Run every problem under guard pages, check each element, and give it a verdict.",
    "bisect": "Find each distinct bug's source line, smallest reproducer, rule and first commit.",
    "compare": "List what is broken, fixed, dropped, added, less accurate, slower and faster between two versions.",
    "explore": "Test the inputs' neighbours at the boundaries where kernels often fail, and bisect the failures.",
    "gate": "Run a release checklist, and fail unless every check passes.",
    "report": "Render a run directory as an HTML page, Markdown or JUnit XML.",
    "merge": "Merge the run directories of shards into one, with one verdict.",
    "doctor": "List the installed and missing dependencies, and test that the device detects faults.",
    "init": "Write a minimal working target to edit.",
}
_COMMAND_LIST = "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())
_HELP = f"""usage: miotriage COMMAND [ARGUMENT ...]

Regression triage for GPU convolution and GEMM kernels.

{_COMMAND_LIST}

MIOpenDriver's and ckProfiler's own arguments work too: see `miotriage conv --help`.

Exit status: 0 all passed, 1 something failed, 2 bad usage or input, 125 something was not judged."""


def dispatch_command(argv: Sequence[str]) -> int:
    """Returns the exit status."""
    if not argv or argv[0] in ("-h", "--help"):
        print(_HELP, file=sys.stdout if argv else sys.stderr)
        return ExitStatus.PASSED if argv else ExitStatus.USAGE_ERROR
    try:
        return _run_command(argv[0], argv[1:]) if argv[0] in COMMANDS else _run_drop_in(argv)
    except RunStoppedError as error:
        print_note(str(error))
        return ExitStatus.INTERRUPTED if error.is_interrupted else ExitStatus.INCOMPLETE
    except UnicodeEncodeError as error:
        excerpt = error.object[max(0, error.start - 60) : error.end + 20]
        raise UsageError(f"a path or argument is not valid UTF-8: {excerpt!a}") from None
    except JournalWriteError as error:
        raise UsageError(str(error)) from None


def _run_command(name: str, argv: Sequence[str]) -> int:
    module, parser = importlib.import_module(f"miotriage.cli.{name}"), Parser(name, COMMANDS[name])
    module.add_arguments(parser)
    arguments = parser.parse_arguments(argv)
    return module.handle_command(arguments, Console(vars(arguments).get("json")))


def _run_drop_in(argv: Sequence[str]) -> int:
    from miotriage.cli.compat import handle_drop_in, is_drop_in

    if is_drop_in(argv):
        return handle_drop_in(argv)
    matches = difflib.get_close_matches(argv[0], COMMANDS, n=1)
    hint = f"did you mean {matches[0]}?" if matches else "see `miotriage --help`"
    raise UsageError(f"no such command: {argv[0]!r}; {hint}")
