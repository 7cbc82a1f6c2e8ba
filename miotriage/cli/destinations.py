"""The file that `--json` or `report --output` names. It is cleared before anything else, so no exit leaves it stale."""

import re
from collections.abc import Sequence
from pathlib import Path

from miotriage.errors import UsageError
from miotriage.output_files import JOURNAL, REPORT_PATTERN, RESULT_FILES, is_same_file, remove_stale_file

_RESULT_PATTERN = re.compile(rb'\{\s*".*"(?:results|findings|exit_status|instances|proofs)": ', re.DOTALL)
# Only `parse` removes its document: in `run --json problems.json` that is more likely a misplaced INPUT.
_RESULT_OR_PARSE_PATTERN = re.compile(_RESULT_PATTERN.pattern + rb'|\{".*"skipped": ', re.DOTALL)


def clear_destination(arguments: Sequence[str]) -> None:
    """Removes what an earlier command wrote there. Raises UsageError if the file is an input or a stored result."""
    if not arguments or {"-h", "--help"} & set(arguments):
        return
    command = arguments[0]
    options = ("--output", "-o") if command == "report" else ("--json",)
    destination, other_values = _split_option(arguments, options)
    if not destination or destination == "-":
        return
    path = Path(destination)
    is_regular_file = is_same_file(path, [path]) and path.is_file()
    if is_regular_file and is_same_file(path, [0 if value == "-" else value for value in other_values]):
        raise UsageError(f"{options[0]} {path} is also an input of this command; name another file")
    if is_regular_file and (
        path.name == JOURNAL or (path.name in RESULT_FILES and is_same_file(path.parent, other_values))
    ):
        raise UsageError(f"{options[0]} {path} would overwrite the results stored in {path.parent}; name another file")
    patterns = {"report": REPORT_PATTERN, "parse": _RESULT_OR_PARSE_PATTERN}
    remove_stale_file(path, patterns.get(command, _RESULT_PATTERN))


def _split_option(arguments: Sequence[str], options: Sequence[str]) -> tuple[str | None, list[str]]:
    """The last value of `options`, and all other values. Unlike the option parser, it accepts any command line."""
    destination = None
    other_values: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        name, separator, value = argument.partition("=")
        if argument == "--":
            other_values += remaining
        elif argument in options:
            destination = next(remaining, destination)
        elif argument[:2] in options:  # -oFILE or -o=FILE
            destination = argument[2:].removeprefix("=")
        elif name in options:
            destination = value
        else:
            other_values.append(value if separator and name.startswith("--") else argument)
    return destination, other_values
