"""Splits the text after the start of a command into its arguments. Each syntax decides where they end."""

import difflib
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from miotriage.formats.invocation import InvalidCommand, Invocation, format_excerpt, list_variables
from miotriage.formats.syntaxes.miopen_flags import ATTACHED_VALUE, CONV_FLAGS, FLAG, GEMM_FLAGS, FlagTable

MAX_COMMAND_LENGTH = 8192  # characters; a command with every long flag has 900

SIZE_FLAGS = {"-n", "-c", "-H", "-W", "-k", "--batchsize", "--in_channels", "--in_h", "--in_w", "--out_channels"}
QUOTES = "'\"\u2018\u2019\u201c\u201d"
TOKEN = re.compile(r"\S+")
_LIST_PUNCTUATION = re.compile(rf"[{QUOTES},]")
_QUOTED = re.compile(rf"[{QUOTES}]([^{QUOTES}]*)[{QUOTES}]")
# A value ends at shell or Markdown punctuation, and at MIOpen output that follows without whitespace.
VALUE = re.compile(rf"(?:\$\{{\w+\}}|<\d-\d>|(?!(?<=\w)(?:\.?/\S*)?MIOpen[(D])[^{QUOTES}\ufffd|;`<>&,()\[\]}}*\\])*")
_FILE_FLAGS = {flag for flag, name in CONV_FLAGS.names.items() if CONV_FLAGS.defaults[name] == "-"}
_ELISION = re.compile(r"[\[(<{] ?(?:\.\.+|\.*(?:truncated|snip|cut))\W{0,4}$", re.IGNORECASE)
# Text after a command's last argument that adds more arguments when the script runs.
_UNRESOLVED = re.compile(
    r"""\s+["']?\$[(@*{] | \s+`\w[^`]*` | \s+\{[\w.\[\]]*\} | \s+%s\b  # shell expansions and format fields
    | \s*["'\]]\s*\+ | \s+\*\w+\s*\] | (?:\s*["'])?\s+f?["']\ ?--?[A-Za-z]\w*\ \w  # concatenated strings and lists""",
    re.VERBOSE,
)
_TRUNCATED = "the command is cut off"
_PROBLEM_TERM = re.compile(
    r"type|prec|layout|format|stride|pad|dilat|group|trans|batch|bias|activ|alpha|beta|scale|channel|filter|size|shape"
    r"|dim|width|height|depth|forw|backw|direction|fp\d|half|float|int8|^--(?:ld[a-d]|in_|out_|fil_|[a-z]$)",
    re.IGNORECASE,
)


def is_problem_flag(flag: str) -> bool:
    """Whether `flag` is a flag of MIOpenDriver's conv or gemm that affects the problem or its kernel."""
    return any(table.names.get(flag) not in (None, *table.run_control) for table in (CONV_FLAGS, GEMM_FLAGS))


def reject_unknown_flags(argv: Sequence[str], known: Collection[str], table: FlagTable) -> None:
    """Ignoring an unknown flag that may describe the problem would run a different problem."""
    for token in argv[1:]:
        if token[0] == "-" and token not in known:
            attached = ATTACHED_VALUE.fullmatch(token)
            flag = attached[1] or attached[3] if attached else token
            if flag not in known and FLAG.fullmatch(flag):
                problem_flags = [name for name in known if table.names.get(name) not in table.run_control]
                matches = difflib.get_close_matches(flag[:100], problem_flags, n=1, cutoff=0.85)
                if matches or len(flag) == 2 or _PROBLEM_TERM.search(flag):
                    hint = f"did you mean {matches[0]}?" if matches else "correct or remove it"
                    raise InvalidCommand(f"the unknown flag {flag} may change the problem; {hint}")


@dataclass(eq=False)  # hashed by identity, in the cache keys of commands
class CommandParser:
    parse: Callable[["Command"], Invocation]
    operations: Collection[str] | None = None  # the values of argv[0] that can be run; None for all
    is_positional: bool = False  # whether a following line of numbers may continue the command


class Command(NamedTuple):
    start: int  # the offset of the program's name or, without one, of argv[0]
    end: int
    argv: tuple[str, ...]
    parser: CommandParser
    notes: tuple[str, ...] = ()
    error: str = ""  # why the surrounding text makes it invalid
    next_token: str = ""  # the one that ended a positional command
    empty_variables: tuple[str, ...] = ()  # see Invocation

    def parse_invocation(self) -> Invocation:
        """Raises InvalidCommand or OtherOperation."""
        if self.error and (self.parser.operations is None or self.argv[0] in self.parser.operations):
            raise InvalidCommand(self.error)
        invocation = self.parser.parse(self)
        if not self.notes:  # each empty variable has a note
            return invocation
        names = self.empty_variables + invocation.empty_variables
        return replace(invocation, notes=self.notes + invocation.notes, empty_variables=names)


class ArgumentScanner:
    """A cursor over the tokens after argv[0], which is the group `token` of `start`."""

    def __init__(self, text: str, start: re.Match[str]) -> None:
        self._start = start.start()
        self._offset = self._end = start.end()
        self._text = text[self._offset : self._offset + MAX_COMMAND_LENGTH]
        if start["list"]:
            self._text = _LIST_PUNCTUATION.sub(" ", self._text)
        self._tokens = TOKEN.finditer(self._text)
        self._lookahead: list[re.Match[str]] = []
        self.argv = [start["token"]]
        self.notes: list[str] = []
        self.error = ""
        self._empty_variables: tuple[str, ...] = ()

    def peek_token(self, index: int = 0) -> str:
        while len(self._lookahead) <= index:
            match = next(self._tokens, None)
            if match is None:
                return ""
            self._lookahead.append(match)
        token = self._lookahead[index][0]
        token = token.strip("*") or token  # Markdown's emphasis
        if token[0] in QUOTES and (quoted := _QUOTED.match(token)):
            token = quoted[1] + token[quoted.end() :]
        return token.replace("\\", "") if "\\" in token and token.lstrip("\\").startswith("-") else token

    def skip_token(self) -> None:
        self._end = self._offset + self._lookahead.pop(0).end()
        if self._end - self._offset > MAX_COMMAND_LENGTH - 200:
            self.error = f"the command is longer than the limit of {MAX_COMMAND_LENGTH:,} characters"

    def take_value(self) -> bool:
        """Appends the next token's value to `argv`. Returns whether the command can continue."""
        token = self.peek_token()
        value = VALUE.match(token)[0]  # type: ignore[index]
        attached = token[len(value) :]
        more_flags = bool(FLAG.fullmatch(self.peek_token(1)))
        if value.endswith(".."):
            self.error = _TRUNCATED
        if more_flags and self.argv[-1] in _FILE_FLAGS:
            value, attached = token, ""
        elif re.match(r"[,(\[]\w|\*\d" if more_flags else r"\*\d", attached):
            value, attached = token, ""  # 1,024 is an invalid value, not 1 and punctuation
        elif is_problem_flag(self.argv[-1]) and len(value) <= 3 and re.match(r",\d{3}(?!\.?\d)", attached):
            self.error = f"in {self.argv[-1]} {token}, the comma may separate thousands or end the command"
        elif self.argv[-1] in SIZE_FLAGS and re.match(r",\d", attached):
            self.notes.append(f"a comma ends the command, so {self.argv[-1]} {token} is read as {value}")
        sized = not more_flags and re.fullmatch(r"(\d+)(\$\{?\w+\}?)", value)
        if sized and self.argv[-1] not in SIZE_FLAGS:  # after a size, the variable may hold more digits
            value = sized[1]
            self.report_empty_variable(sized[2])
        trimmed = value.rstrip(".:!?") or value
        if trimmed:
            self.argv.append(trimmed)
        self.skip_token()
        self._end -= len(attached)
        return trimmed == value and attached in ("", ",", "\\") and (more_flags or attached != ",")

    def take_flag(self) -> bool:
        """Takes a flag and its value. Returns whether the command can continue."""
        self.argv.append(self.peek_token())
        self.skip_token()
        return bool(self.peek_token()) and self.take_value()

    def report_empty_variable(self, variable: str) -> None:
        self.notes.append(f"{variable} is not set, and taken as empty")
        self._empty_variables += list_variables([variable])

    def create_command(self, parser: CommandParser, next_token: str = "") -> Command:
        token = self.peek_token()
        is_elided = _ELISION.match(token) or (re.match(r"\.\.(?!/)", token) and not self.peek_token(1)[:1].isalpha())
        if is_elided and not self._text[self._end - self._offset : self._lookahead[0].start()].strip():
            self.error = _TRUNCATED
        elif unresolved := _UNRESOLVED.match(self._text, self._end - self._offset):
            rest = format_excerpt(self._text[unresolved.start() :].strip(), 30)
            self.error = self.error or f"{rest} interrupts or extends the command with arguments that cannot be read"
        argv, notes = tuple(self.argv), tuple(self.notes)
        return Command(self._start, self._end, argv, parser, notes, self.error, next_token, self._empty_variables)
