"""Expands a script's variables and unrolls its loops, without executing anything.

A variable without a value stays in the line as `${NAME}`, for the command's parser to validate.
"""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import chain

from miotriage.errors import UsageError
from miotriage.formats.collector import Collector
from miotriage.formats.invocation import InvalidCommand
from miotriage.formats.line_reader import Line
from miotriage.formats.scanner.arithmetic import evaluate_expression
from miotriage.formats.scanner.commands import PROGRAM_PATTERN
from miotriage.formats.scanner.lines import LOG_MARK
from miotriage.formats.scanner.text import MAX_LINE_LENGTH

MAX_UNROLLED_LINES = 1_000_000
_MAX_BODY_LINES = 10_000  # a longer loop is treated as unterminated
_MAX_LOOP_DEPTH = 32
_MAX_VALUE_LENGTH = 1 << 16
_MAX_VARIABLES = 10_000
MAX_MIOPEN_VARIABLES = 1000  # a command keeps a copy of them, so their number bounds the time for each line

_PROMPT = r"[ \t\n]{0,80}(?:\(\S+\) )?(?:(?:\[[^\]]{1,80}\]|[^\s$#%>]{0,200})[$#%>] +)?"
_DECLARE = r"(?:(?:export|local|readonly|declare(?: -\w)?|set) +)?"
_KEYWORDS = "for|while|until|if|case|fi|esac|unset"
_STATEMENT = re.compile(rf"{_PROMPT}(?:(?P<keyword>{_KEYWORDS})\b|(?P<assignment>{_DECLARE}\w+\+?=))")
_FOR = re.compile(r"for +(\w+) +in\s([^;]*);\s*do\b")
_WHILE = re.compile(r"(?:while|until) +(?:\[|\(\(|(?:IFS=\S* +)?read |test |true\b|:)")
_BODY_ASSIGNMENT = re.compile(r"(?<![^\s;&])(\w+)\+?=")
_FUNCTION = re.compile(r"\s*(?:function +[\w-]+ *(?:\(\))? *\{|[\w-]+ *\(\) *(?:\{|$))")
_MAY_BE_COMMAND = re.compile(rf"conv|gemm|{PROGRAM_PATTERN}| -[ncHWk] ")
_LOOP_KEYWORD = re.compile(r"(?:^|[;&])\s*(do|done)(?=[\s;)]|$)")
_TOKEN = r"""(?:"[^"]*"|'[^']*'|`[^`]*`|\((?:[^()]|\([^()]*\))*\)|[^\s;&"'`()])*(?![^\s;&])"""
_ASSIGNMENT = re.compile(rf"([A-Za-z_]\w*)(\+?)=({_TOKEN})")
_ASSIGNMENTS = re.compile(rf"{_DECLARE}(?P<all>(?:[A-Za-z_]\w*\+?={_TOKEN}\s*)+)(?:;|&&|#.*|$)")
# Changes whose result is not computed: ((n++)), let, read, and an assignment after another command.
_CHANGE = re.compile(r'(?:(?<!\$)\(\(|\blet ) ?"?(?:\+\+|--)?(\w+)|\bread((?: +-?\w+)+)|\b(?:then|else) +(\w+)\+?=')
_LATE_ASSIGNMENT = re.compile(r"[&|;)] {0,9}(\w+)\+?=")
_REFERENCE = re.compile(r"\$(?:\{(\w+)(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}|([A-Za-z_]\w*|\d))")
_OPEN_ARRAY = re.compile(r"(?<!\w)(\w+)\+?=\(")  # its items continue on the following lines
_QUOTED_ARRAY = re.compile(r'"(\$\{\w+\[@\]\})"')  # expands to one token per item
_ARITHMETIC = re.compile(r"\$\(\(((?:[^()]|\([^()]*\)){1,200})\)\)")
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})(?:\.\.(\d{1,9}))?\}")
_SEQ = re.compile(r"(?:\$\(|`)seq +(\d{1,9})(?: +(\d{1,9}))?(?: +(\d{1,9}))? *[)`]")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")


class Shell:
    def __init__(self, overrides: Mapping[str, str], collector: Collector) -> None:
        self.environment: dict[str, str] = {}  # the MIOPEN_* variables set so far
        self.unknown_names: set[str] = set()  # assigned by the script, to a value that cannot be determined
        self._overrides = overrides
        self._assigned: dict[str, str] = {}
        self._values = ChainMap(dict(overrides), self._assigned)  # --set overrides the script
        self._unused: dict[str, Line] = {}
        self._collector = collector
        self._condition_depth = 0
        self._unrolled_count = 0
        self._brace_depth: int | None = None  # None outside a function
        self._captured: dict[str, tuple[int, str | None]] = {}  # the line and value of each variable in a function

    def expand_lines(self, lines: Iterator[Line]) -> Iterator[Line]:
        # A command in a variable that is never referenced is read too.
        return chain(self._interpret_lines(lines, 1, 0), self._unused.values())

    def list_size_assignments(self) -> list[str]:
        """A line such as `N=9, K=7` is consumed as an assignment, but may state the sizes of a table below it."""
        return [f"{name}={self._assigned[name]}" for name in "MNK" if name in self._assigned]

    def _interpret_lines(self, lines: Iterator[Line], repeats: int, depth: int) -> Iterator[Line]:
        for number, line in lines:
            if depth > _MAX_LOOP_DEPTH:
                raise self._create_limit_error(number, f"loops are nested deeper than the limit of {_MAX_LOOP_DEPTH}")
            if self._brace_depth is not None or "()" in line or "function " in line:
                self._track_function(number, line)
            if LOG_MARK in line:  # a log line has no statement
                yield number, self._expand_variables(line, number) if "$" in line else line
                continue
            # A line may have several statements; each iteration consumes one.
            while _can_be_statement(line) and (statement := _STATEMENT.match(line)):
                if loop := statement["keyword"] == "for" and _FOR.match(line, statement.start("keyword")):
                    values = self._list_loop_values(loop[2], number)
                    body, (number, line) = _read_loop_body(chain([(number, line[loop.end() :])], lines))
                    yield from self._unroll_loop(loop[1], values, body, repeats, depth + 1)
                elif statement["keyword"] and _WHILE.match(line, statement.start("keyword")):
                    body, rest = _read_loop_body(chain([(number, line[statement.end() :])], lines), depth=0)
                    yield from self._interpret_while(body, repeats, depth + 1)
                    number, line = rest
                elif statement["keyword"]:
                    self._handle_keyword(statement["keyword"], line[statement.start("keyword") :], number)
                    break
                elif assignments := _ASSIGNMENTS.match(line, statement.start("assignment")):
                    for name, appends, value in _ASSIGNMENT.findall(assignments["all"]):
                        yield from self._handle_assignment(
                            name, _format_append(name, value) if appends else value, number
                        )
                    line = line[assignments.end() :]
                else:
                    self._invalidate_variables(_OPEN_ARRAY.findall(line))
                    break  # assignments in front of a command belong to that command alone
            if self._assigned or "read " in line:
                self._invalidate_changed(line)
            yield number, self._expand_variables(line, number) if "$" in line else line

    def _interpret_while(self, body: list[Line], repeats: int, depth: int) -> Iterator[Line]:
        """The body is read once, so a variable that it changes has no known value, in it or after it."""
        for _, line in body:
            self._invalidate_changed(line)
            self._invalidate_variables(_BODY_ASSIGNMENT.findall(line))
        yield from self._interpret_lines(iter(body), repeats, depth)

    def _track_function(self, number: int, line: str) -> None:
        """A function's body is read where it is defined, with the values that its variables have there."""
        if self._brace_depth is None and not _FUNCTION.match(line):
            return
        if _MAY_BE_COMMAND.search(line):
            for braced, _, bare in _REFERENCE.findall(line):
                if (name := braced or bare) not in self._overrides and len(self._captured) < _MAX_VARIABLES:
                    self._captured[name] = number, self._assigned.get(name)
        depth = (self._brace_depth or 0) + line.count("{") - line.count("}")
        self._brace_depth = depth if depth > 0 or "}" not in line else None

    def _assign_variable(self, name: str, value: str, number: int) -> None:
        self._assigned[name] = value
        self.unknown_names.discard(name)
        if self._brace_depth is None and name in self._captured and self._captured[name][1] != value:
            line, _ = self._captured.pop(name)
            reason = f"line {number} changes {name} after this function is defined; add --set {name}=VALUE"
            self._collector.skip_line(line, InvalidCommand(reason))

    def _unroll_loop(self, name: str, values: list[str], body: list[Line], repeats: int, depth: int) -> Iterator[Line]:
        if name in self._overrides:
            values = [self._overrides[name]]
            self._collector.unused_variables.discard(name)
        repeats *= len(values)
        self._unrolled_count += len(values) * len(body)
        if max(self._unrolled_count, repeats * len(body)) > MAX_UNROLLED_LINES:
            raise self._create_limit_error(
                body[0][0], f"loops unroll to more than the limit of {MAX_UNROLLED_LINES:,} lines"
            )
        for value in values:
            self._assign_variable(name, value, body[0][0])
            yield from self._interpret_lines(iter(body), repeats, depth)

    def _create_limit_error(self, number: int, reason: str) -> UsageError:
        return UsageError(f"{self._collector.source}:{number}: {reason}")

    def _list_loop_values(self, text: str, number: int) -> list[str]:
        def format_range(first: str, last: str, step: str | None) -> str:
            sign = -1 if int(last) < int(first) else 1
            values = range(int(first), int(last) + sign, sign * (int(step or 1) or 1))
            if len(values) > MAX_UNROLLED_LINES:
                raise self._create_limit_error(
                    number, f"a range is longer than the limit of {MAX_UNROLLED_LINES:,} lines"
                )
            return " ".join(map(str, values))

        def expand_seq(match: re.Match[str]) -> str:
            first, second, third = match.groups()
            if third:
                return format_range(first, third, second)
            return format_range(first, second, None) if second else format_range("1", first, None)

        text = self._expand_variables(text, number)
        text = _SEQ.sub(expand_seq, _RANGE.sub(lambda match: format_range(*match.groups()), text, count=4), count=4)
        return ["".join(item) for item in _ITEM.findall(text)]

    def _handle_keyword(self, token: str, text: str, number: int) -> None:
        if token == "unset":
            for name in text.split()[1:]:
                self._unset_variable(name)
        elif token in ("fi", "esac") and re.fullmatch(r"\w+\s*;?\s*", text):
            self._condition_depth = max(0, self._condition_depth - 1)
        elif re.match(r"if +\[|if .*; *then\b|case +\S+ +in\s*$", text):
            self._condition_depth += not re.search(r";\s*fi\b", text)
            self._collector.add_note("conditions are not evaluated: the commands of every branch are read", number)

    def _unset_variable(self, name: str) -> None:
        self.unknown_names.discard(name)
        self._assigned.pop(name, None)
        if name in self.environment:
            self.environment = self.environment.copy()
            del self.environment[name]

    def _invalidate_changed(self, line: str) -> None:
        """Marks the variables that `line` changes as unknown, because a stale value would give a different problem."""
        names = _LATE_ASSIGNMENT.findall(line) if "=" in line else []
        if "((" in line or "let " in line or "read " in line or "then " in line or "else " in line:  # fast path
            names += " ".join(chain.from_iterable(_CHANGE.findall(line))).split()
        self._invalidate_variables(names)

    def _invalidate_variables(self, names: list[str]) -> None:
        for name in names:
            self._assigned.pop(name, None)
            if len(self.unknown_names) < _MAX_VARIABLES:
                self.unknown_names.add(name)

    def _handle_assignment(self, name: str, text: str, number: int) -> Iterator[Line]:
        value = self._expand_variables(text, number)
        value = value[1:-1] if value.startswith("(") else re.sub(r"""(["'])(.*?)\1""", r"\2", value, flags=re.DOTALL)
        if name in self._unused:
            yield self._unused.pop(name)
        depends_on_branch = self._condition_depth and self._assigned.get(name) != value
        self._unset_variable(name)
        self._invalidate_variables([name])  # until it is assigned below
        if name.startswith("MIOPEN_"):
            self._collector.unused_variables.discard(name)
            if len(self.environment) >= MAX_MIOPEN_VARIABLES:
                raise self._create_limit_error(
                    number, f"more than the limit of {MAX_MIOPEN_VARIABLES:,} MIOPEN_* variables"
                )
            # An unknown value remains a reference, so that no driver runs without the variable.
            is_unknown = depends_on_branch or "`" in value or "$(" in value
            setting = self._overrides.get(name, f"${{{name}}}" if is_unknown else value)
            self.environment = self.environment | {name: setting}
        if len(self._assigned) >= _MAX_VARIABLES:
            yield number, value
        elif "`" in value or "$(" in value:
            yield number, value  # the output is unknown, but the substitution may contain a command
        # For `NAME=$1`, NAME stays unset, so that the error names NAME rather than 1.
        elif not (depends_on_branch or len(value) > _MAX_VALUE_LENGTH or re.fullmatch(r"\$\{\d+\}", value)):
            self._assign_variable(name, value, number)
            if " " in value:
                self._unused[name] = number, value

    def _expand_variables(self, text: str, number: int) -> str:
        length = len(text)

        def substitute_reference(match: re.Match[str]) -> str:
            nonlocal length
            name = match[1] or match[3]
            self._unused.pop(name, None)
            self._collector.unused_variables.discard(name)
            value = self._values.get(name)
            if match[2] is not None and not value:
                value = _REFERENCE.sub(substitute_reference, match[2])
            length += len(value or "")
            if length > 2 * MAX_LINE_LENGTH:
                raise self._create_limit_error(
                    number, f"variables expand past the limit of {MAX_LINE_LENGTH:,} characters a line"
                )
            return f"${{{name}}}" if value is None else value

        return _ARITHMETIC.sub(
            self._evaluate_arithmetic, _REFERENCE.sub(substitute_reference, _QUOTED_ARRAY.sub(r"\1", text))
        )

    def _evaluate_arithmetic(self, match: re.Match[str]) -> str:
        names = re.findall(r"[A-Za-z_]\w*", match[1])
        self._collector.unused_variables.difference_update(names)
        try:
            return str(evaluate_expression(match[1], self._values))
        except InvalidCommand:
            unset = [name for name in names if name not in self._values]
            return "".join(f"${{{name}}}" for name in unset) or match[0]


def _format_append(name: str, value: str) -> str:
    return f"(${{{name}:-}} {value[1:]}" if value.startswith("(") else f"${{{name}:-}}{value}"


def _can_be_statement(line: str) -> bool:
    """Fast path that avoids the statement pattern for most lines of a log."""
    starts = ("if ", "case ", "fi", "esac", "unset ", "while ", "until ")
    if "=" in line or "for " in line or line.lstrip(" \t\n$").startswith(starts):
        return len(line) <= _MAX_VALUE_LENGTH and LOG_MARK not in line
    return False


def _read_loop_body(lines: Iterator[Line], depth: int = 1) -> tuple[list[Line], Line]:
    """Returns the lines up to the matching `done`, and the remainder of the line that contains it."""
    body: list[Line] = []
    for number, line in lines:
        for token in _LOOP_KEYWORD.finditer(line):
            depth += 1 if token[1] == "do" else -1
            if depth <= 0:
                return [*body, (number, line[: token.start()])], (number, line[token.end() :].lstrip("; "))
        body.append((number, line))
        if len(body) > _MAX_BODY_LINES:
            break
    return body, (body[-1][0], "")
