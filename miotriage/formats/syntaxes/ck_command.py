"""Finds the extent of a ckProfiler command in text."""

import re
from dataclasses import replace

from miotriage.formats.invocation import INTEGER, VARIABLE, Invocation, UnsetVariables, format_excerpt, list_variables
from miotriage.formats.scanner.arguments import VALUE, ArgumentScanner, Command, CommandParser
from miotriage.formats.syntaxes import ck


def _parse_command(command: Command) -> Invocation:
    argv = command.argv
    try:
        return ck.parse_arguments(argv)
    except ck.ArgumentCountError as error:
        if VARIABLE.fullmatch(argv[-1]):  # a trailing unset variable stands for flags, and is taken as empty
            last_number = max(index for index, token in enumerate(argv) if index == 0 or "$" not in token)
            try:
                invocation = ck.parse_arguments(argv[: last_number + 1])
            except ck.ArgumentCountError:
                raise UnsetVariables(list_variables(argv)) from None
            return replace(invocation, empty_variables=list_variables(argv[last_number + 1 :]))
        if command.next_token:
            raise ck.ArgumentCountError(f"{error}; they stop at {format_excerpt(command.next_token)}") from None
        raise


_PARSER = CommandParser(_parse_command, ck.OPERATIONS, is_positional=True)


def scan_command(text: str, start: re.Match[str]) -> Command | None:
    operation, program = start["token"], start["program"] or ""
    if start["extra"] is not None or (program and not program.startswith(ck.PROGRAM)):
        return None
    is_known = operation in ck.OPERATIONS or ck.OTHER_OPERATION.fullmatch(operation)
    if not (is_known or program or "$" in operation):
        return None
    command = _scan_numbers(ArgumentScanner(text, start))
    precedes_variable = "$" in operation and len(command.argv) > 1 and "$" in command.argv[1] and not program
    if precedes_variable and "$" not in text[max(0, start.start() - 40) : start.start()]:
        return None  # this variable holds the program's name
    # Without the program's name, an identifier and a few numbers are more likely a row of results.
    min_argument_count = 1 if program and is_known else 4 if program or operation.count("_") > 1 else 10
    return command if len(command.argv) > min_argument_count else None


def _scan_numbers(scanner: ArgumentScanner) -> Command:
    while token := scanner.peek_token():
        value = VALUE.match(token)[0].rstrip(".:")  # type: ignore[index]
        if token == "\\":
            scanner.skip_token()
        elif re.match(r"\d>", token) or not (
            INTEGER.fullmatch(value) or VARIABLE.search(value) or re.match(r"all$|--\w", value)
        ):
            return scanner.create_command(_PARSER, token)
        elif not scanner.take_value():
            break
    return scanner.create_command(_PARSER)
