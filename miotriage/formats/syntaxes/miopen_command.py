"""Finds the extent of a MIOpenDriver command in text."""

import re

from miotriage.formats.invocation import VARIABLE, Invocation, format_excerpt
from miotriage.formats.scanner.arguments import (
    QUOTES,
    SIZE_FLAGS,
    TOKEN,
    ArgumentScanner,
    Command,
    CommandParser,
    is_problem_flag,
    reject_unknown_flags,
)
from miotriage.formats.syntaxes import miopen
from miotriage.formats.syntaxes.miopen_flags import ATTACHED_VALUE, CONV_FLAGS, FLAG, GEMM_FLAGS

_EXTRA_TOKEN = re.compile(r"[\w./=+:,()-]*\w[\w./=+:,()-]*|\\")
_SIMPLE_PAIRS = re.compile(r"(?:-[A-Za-z]|--\w+) \w+(?: (?:-[A-Za-z]|--\w+) \w+)*(?=\s+(?:-[A-Za-z]|--\w+) \w+\s)")
# The text after a command, up to a definite terminator. Flags in it may have been intended for the command.
_UP_TO_TERMINATOR = re.compile(rf"(?:(?!MIOpen|conv\w* -|[.:!?]\s|&&|\s\d?>|\s\#)[^|;`{QUOTES}])*")


def _parse_command(command: Command) -> Invocation:
    invocation = miopen.parse_arguments(command.argv)
    table = GEMM_FLAGS if command.argv[0].startswith("gemm") else CONV_FLAGS
    reject_unknown_flags(command.argv, table.names, table)
    return invocation


_PARSER = CommandParser(_parse_command, miopen.BASE_ARGUMENTS)


def scan_command(text: str, start: re.Match[str]) -> Command | None:
    base, program = start["token"], start["program"] or ""
    if start["extra"] is not None:
        command = _FlagScanner(text, start).scan_flags()
        return command if base in miopen.BASE_ARGUMENTS and len(SIZE_FLAGS.intersection(command.argv)) >= 2 else None
    if program and not program.startswith(miopen.PROGRAM):
        return None
    if (
        program
        or base in miopen.BASE_ARGUMENTS
        or "$" in base
        or base == miopen.PROGRAM
        or miopen.OTHER_BASE_ARGUMENT.fullmatch(base)
    ):
        command = _FlagScanner(text, start).scan_flags()
        if _is_miopen_command(command, bool(program)):
            return command
    return None


def _is_miopen_command(command: Command, has_program: bool) -> bool:
    base, *arguments = command.argv
    if base in miopen.BASE_ARGUMENTS:
        if not arguments or arguments[0] in ("-h", "-?", "--help"):
            return False
        return has_program or (len(arguments) > 1 and not FLAG.fullmatch(arguments[1]))
    if has_program and miopen.OTHER_BASE_ARGUMENT.fullmatch(base):
        return len(arguments) > 1
    # `sum -r file`, `make MIOpenDriver -j 8` and "MIOpenDriver with -V 0" are no commands.
    return len(SIZE_FLAGS.intersection(arguments)) >= (1 if has_program and base.startswith("conv") else 2)


class _FlagScanner(ArgumentScanner):
    def scan_flags(self) -> Command:
        self._take_simple_pairs()
        while token := self.peek_token():
            if FLAG.fullmatch(token):
                if not self.take_flag():
                    break
            elif (
                token in ("-", "--")
                and token + self.peek_token(1) in CONV_FLAGS.names
                and self.peek_token(2).isdecimal()
            ):
                self.argv.append(token + self.peek_token(1))  # a line wrap inside the flag became a space
                self.skip_token()
                self.skip_token()
                if not self.take_value():
                    break
            elif self._is_malformed_flag(token):
                if not self.take_value():
                    break
            elif VARIABLE.fullmatch(token):
                self.report_empty_variable(token)
                self.skip_token()
            elif not self._skip_extra_tokens():
                break
        self._check_remaining_text()
        return self.create_command(_PARSER)

    def _check_remaining_text(self) -> None:
        """Reports flags after the command's end that would change the problem."""
        rest = _UP_TO_TERMINATOR.match(self._text[self._end - self._offset :][:200])[0]  # type: ignore[index]
        if "-" not in rest:
            return
        argv = rest.split()
        names = {CONV_FLAGS.names.get(token) for token in self.argv} | CONV_FLAGS.run_control | {None}
        unread_flags = [token for token in argv[:-1] if CONV_FLAGS.names.get(token) not in names]
        # Prose has text before its flag ("but not with -g 2"), and rarely several consecutive flags.
        is_prose = (
            unread_flags and re.search(r"[^\W\d_]{2}", rest.partition(unread_flags[0])[0]) and len(unread_flags) < 3
        )
        if unread_flags and (not is_prose or re.match(r"\s*(?:\$|<\w+>\s+-)|\(", rest)):
            self.error = (
                self.error or f"{format_excerpt(argv[0])} interrupts the command, and {unread_flags[0]} follows it"
            )
        elif unread_flags:
            self.notes.append(
                f"the text after a command has {' '.join(unread_flags)}, which is not taken as part of it"
            )

    def _take_simple_pairs(self) -> None:
        """Fast path: consumes the leading alphanumeric flag-value pairs with one match."""
        if pairs := _SIMPLE_PAIRS.match(self._text):
            self.argv += pairs[0].split()
            self._tokens = TOKEN.finditer(self._text, pairs.end())

    def _is_malformed_flag(self, token: str) -> bool:
        """Such a token is passed to the parser, because ending the command here would drop the following flags."""
        if not token.strip("-"):
            return len(token) < 3 and not self.peek_token(1)
        return bool(re.match(r"--?[A-Za-z]", token)) and (len(self.argv) > 1 or bool(ATTACHED_VALUE.fullmatch(token)))

    def _skip_extra_tokens(self) -> bool:
        for count in range(1, 5):
            token = self.peek_token(count - 1)
            is_base = token in miopen.BASE_ARGUMENTS or miopen.OTHER_BASE_ARGUMENT.fullmatch(token)
            repeats_a_flag = any(
                FLAG.fullmatch(flag) and flag in self.argv
                for flag in map(self.peek_token, (count, count + 2, count + 4))
            )
            if "MIOpen" in token or (is_base and (repeats_a_flag or count > 1)) or not _EXTRA_TOKEN.fullmatch(token):
                return False
            flag = self.peek_token(count)
            if FLAG.fullmatch(flag):
                # Several tokens before a flag are prose ("fails with -g 2"), unless more flags follow.
                if count > 1 and (flag in self.argv or not FLAG.fullmatch(self.peek_token(count + 2))):
                    return False
                if self.peek_token().isdecimal() and len(self.argv) > 2 and is_problem_flag(self.argv[-2]):
                    self.error = f"{self.argv[-2]} has two values, {self.argv[-1]} and {self.peek_token()}"
                for _ in range(count):
                    if self.peek_token() != "\\":
                        self.notes.append(f"the extra token {format_excerpt(self.peek_token())} is ignored")
                    self.skip_token()
                return True
        return False
