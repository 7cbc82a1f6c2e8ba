"""Finds commands in a line that may contain other text too."""

import re
from collections.abc import Callable, Iterator

from miotriage.errors import UsageError
from miotriage.formats.registry import Phase, list_formats, list_programs, load_syntax
from miotriage.formats.scanner.arguments import MAX_COMMAND_LENGTH, QUOTES, Command

COMMAND_FORMATS = list_formats(Phase.COMMAND)
PROGRAM_PATTERN = "|".join(map(re.escape, list_programs()))

# A `token` followed by flags, numbers or variables, possibly as the items of a `list`. After a `program`, one `extra`
# token may precede the flags.
_START = re.compile(
    rf"""(?P<program>(?:{PROGRAM_PATTERN})(?:\.exe)?[{QUOTES}*`]*[:,]?\s+[{QUOTES}*`]*)?
    (?<![\w$])(?<!\S-)(?<!-m\s)(?<!mode\s)(?P<token>{PROGRAM_PATTERN}|[A-Za-z$](?:[\w$]|\{{\w+\}})*)(?:\.exe)?
    (?:(?P<list>[{QUOTES}],\s*)|[{QUOTES}*]*\s+(?:\\\s+)?)
    (?:(?=[{QUOTES}\\]?[-$\d])|(?(program)(?P<extra>(?=[A-Za-z]\w*\s+-))|(?!)))""",
    re.VERBOSE,
)
_MAX_POSITIONAL_ARGUMENTS = 80  # more than any command has, so further numbers are output such as a printed tensor


def find_commands(text: str) -> Iterator[Command]:
    position = 0
    scanners: list[Callable[[str, re.Match[str]], Command | None]] | None = None
    while start := _START.search(text, position):
        position = start.end("token")
        if scanners is None:
            scanners = [load_syntax(row.module).scan_command for row in COMMAND_FORMATS if row.has_trigger(text)]
        for scan_command in scanners:
            if command := scan_command(text, start):
                yield command
                position = command.end
                break


def find_number_separator(above: str, below: str) -> str | None:
    """The separator that joins a line of numbers to the positional command above: "" if the wrap split a number."""
    above = above[-MAX_COMMAND_LENGTH:]
    joined = [command for command in find_commands(f"{above}\n{below}") if command.start < len(above)]
    if not joined or not joined[-1].parser.is_positional or joined[-1].end < len(above.rstrip("- ")):
        return None
    if len(joined[-1].argv) > _MAX_POSITIONAL_ARGUMENTS:
        return None
    text = above[joined[-1].start :]
    # An older form may be complete at the end of the line, so the longer form is tried first.
    if _are_commands_valid(f"{text}\n{below}"):
        return "\n"
    if list(find_commands(text)) and _are_commands_valid(text):
        return None
    return "" if _are_commands_valid(text + below) else "\n"


def _are_commands_valid(text: str) -> bool:
    try:
        for command in find_commands(text):
            command.parse_invocation()
    except UsageError:
        return False
    return True
