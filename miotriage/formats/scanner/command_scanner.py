"""Reads the commands and database keys in a line, and counts each problem's calls."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from miotriage.errors import UsageError
from miotriage.formats.collector import CaseCounter, Collector
from miotriage.formats.invocation import InvalidCommand, Invocation, UnsetVariables, list_variables
from miotriage.formats.scanner.arguments import Command
from miotriage.formats.scanner.commands import COMMAND_FORMATS, PROGRAM_PATTERN, find_commands
from miotriage.formats.scanner.lines import LOG_MARK
from miotriage.formats.scanner.text import REPLACEMENT, UNDECODABLE
from miotriage.formats.scanner.undecodable import has_damaged_command
from miotriage.formats.syntaxes import db_keys, miopen
from miotriage.formats.syntaxes.unsupported import (
    KEYWORDS,
    LAUNCH_SUFFIXES,
    MIOPEN_CALL,
    MIOPEN_DESCRIPTOR,
    UnsupportedSyntax,
    find_unsupported,
)
from miotriage.problems import Conv, Problem
from miotriage.problems.settings import PIN_VARIABLE

# A log repeats a few hundred commands a million times, so the results for short lines are kept in bounded caches.
_CACHE_SIZE = 20_000
_MAX_CACHED_LENGTH = 1000

_COMMAND_TRIGGERS = dict.fromkeys(trigger for row in COMMAND_FORMATS for trigger in row.triggers)
# A line without any of these needs no scan.
TRIGGERS = (
    *_COMMAND_TRIGGERS,
    *KEYWORDS,
    *db_keys.LAYOUT_PREFIXES,
    "miopenStatus_t",
    "Desc = ",
    "\\n",
    "<br",
    REPLACEMENT,
)
# Lookarounds that exclude a trigger in prose or as a flag's value.
_TRIGGER_CONTEXTS = {"conv": r"(?<!-m conv)(?<!mode conv)(?! [a-z])", "gemm": r"(?! [a-z])", " -n ": r"\d"}
# No command starts before the token that contains the first match.
_TRIGGER = re.compile("|".join(re.escape(text) + _TRIGGER_CONTEXTS.get(text, "") for text in _COMMAND_TRIGGERS))
_PROGRAM = re.compile(PROGRAM_PATTERN)
# Precedes an operation that is the value of another program's flag, as in `bench -f gemm -m 8`.
_FOREIGN_FLAG = re.compile(r"""(?<![^\s'"])(?:-f|--?(?:function|op|operation|kernels?|type|routine))[\s=,'"]+$""")
_UP_TO_LAST_PAIR = re.compile(r"(.* --?[A-Za-z]\w* \w+)\s(?:[\s\d%()|=>+,]++|[-.]\d|[mu]s\b|[GT]F\w+\b)*")
_MEANINGFUL = re.compile(r" -|-[NC]|MIOPEN_|miopenConv|LogCmd|conv|gemm|\$\{|\n")
_LAYOUT_IN_KEY = re.compile("|".join(db_keys.LAYOUT_PREFIXES))
_SETTING = re.compile(r"""\b(MIOPEN_\w+)=("[^"]*"|'[^']*'|[^\s`'"]*)""")
# `uniq -c` indents its counts; MIOpen does not indent the thread id that it can print at the same position.
_COUNT = re.compile(r'(?:[\s|>"]+|(?!\d+ MIOpen\())(\d{1,9})(?:x| x| times| calls|")?[\s|,;]+(?=[^\d\s|,;:-]|$)')
_OLD_LOG = re.compile(r"miopenConvolution(Forward|BackwardData|BackwardWeights):")
_OLD_DIRECTIONS = {"Forward": "1", "BackwardData": "2", "BackwardWeights": "4"}
_PATH_OR_PROMPT = re.compile(r"""[/\\$#%'"]\s*$|MIOPEN_""")
_INVOKED = re.compile(r"[/\\]$|^\s*\S*[$#%>] ")  # with a path or at a prompt, and not only with variables
# A line break escaped for JSON, Python or HTML, optionally after a continuation backslash.
_ESCAPED_BREAK = re.compile(r"(?:(?:\\\\)?(?:\\r)?\\n|\\?<br ?/?>)(?P<continues>(?=\s*-))?")
_AMBIGUOUS_LOG_MESSAGE = (
    "MIOpen's log does not determine this transposed convolution: it omits the output padding, and -k repeats -c "
    "(up to ROCm 5.7) or is divided by the groups (from 6.0). Check -k, -Y and -X, and remove the log's prefix"
)


class _Role(Enum):
    TYPED = auto()  # with a path or a prompt; the driver's echo may follow
    BARE = auto()  # as the driver echoes it, though a list of commands may look the same
    LOGGED = auto()


_Settings = tuple[Mapping[str, str], tuple[str, ...], Mapping[str, str]]  # the environment, solvers and options


class _Mention(NamedTuple):
    counters: Sequence[CaseCounter] = ()
    calls: int = 0
    role: _Role = _Role.LOGGED
    error: UsageError | None = None
    line_breaks: int = 0  # before it, in a line that was joined from several
    settings: _Settings | None = None
    echo_key: tuple[str, ...] | None = None  # its arguments, if it may be an echo or be followed by one


class CommandScanner:
    def __init__(self, collector: Collector, unknown_names: Container[str] = ()) -> None:
        """`unknown_names` are the variables that a script has assigned a value which could not be determined."""
        self._unknown_names = unknown_names
        self._collector = collector
        self._awaiting_echo: Sequence[CaseCounter] = ()
        self._key_problems: set[Problem] = set()  # the problems of commands' keys, where they differ from the commands'
        self._mention_cache: dict[str, list[_Mention]] = {}
        self._environment: Mapping[str, str] = {}
        self._number = 0
        self._rows_are_numbered = False
        self._first_api_call = 0  # a line number
        self._api_launch_count = self._logged_command_count = 0
        self._is_in_api_launch = False
        self._api_shapes: dict[tuple[int, ...], int] = {}  # the sorted sizes of a descriptor, and its first line number
        self._command_problems: set[Conv] = set()
        self._has_damaged_variable = False
        self._expected_echo: tuple[tuple[str, ...] | None, Mapping[str, str]] | None = None
        self._find_cached_commands = lru_cache(_CACHE_SIZE)(lambda text: tuple(find_commands(text)))
        self._parse_cached_command = lru_cache(_CACHE_SIZE)(self._parse_command)
        self._parse_cached_key = lru_cache(_CACHE_SIZE)(self._parse_key)

    def scan_line(self, number: int, line: str, environment: Mapping[str, str]) -> bool:
        """Whether the line holds a command or a key. `environment` is a new object whenever it has changed."""
        if environment is not self._environment:
            self._environment, self._mention_cache = environment, {}
            self._has_damaged_variable = REPLACEMENT in "".join(environment.values())
        cache_key = _normalize_line(line)
        mentions = self._mention_cache.get(cache_key)
        if mentions is None:
            self._number = number
            mentions = self._find_mentions(line)
            if mentions and len(cache_key) < _MAX_CACHED_LENGTH and "${" not in line:  # see unknown_names
                if len(self._mention_cache) >= _CACHE_SIZE:
                    self._mention_cache.clear()
                self._mention_cache[cache_key] = mentions
        for counters, calls, role, error, line_breaks, settings, echo_key in mentions:
            if error:
                self._collector.skip_line(number + line_breaks, error)
            if role is _Role.LOGGED:
                self._logged_command_count += bool(counters)
            else:
                if role is _Role.BARE and counters == self._awaiting_echo:
                    calls = 0
                    if self._expected_echo == (echo_key, environment):  # else it may be a command of its own
                        settings = None
                self._expected_echo = (echo_key, environment) if role is _Role.TYPED else None
                self._awaiting_echo = counters if role is _Role.TYPED else ()
            for counter in counters:
                counter.weight += calls
                if settings:
                    counter.add_settings(*settings)
        return bool(mentions)

    def expect_row_numbers(self, numbered: bool) -> None:
        """Below a heading such as `id`, a number before a command is a row number, not a call count."""
        if numbered != self._rows_are_numbered:
            self._rows_are_numbered, self._mention_cache = numbered, {}

    def finish_input(self) -> None:
        for problem in self._key_problems:
            self._collector.drop_mention(problem)
        # With MIOPEN_ENABLE_LOGGING_CMD, the log states the same calls as commands too.
        covered = (
            {shape for problem in self._command_problems for shape in _list_shapes(problem)} if self._api_shapes else ()
        )
        number = next((number for shape, number in self._api_shapes.items() if shape not in covered), 0)
        if self._logged_command_count < max(1, self._api_launch_count):
            number = self._first_api_call
        if number:
            description = "a call in MIOpen's API log (set MIOPEN_ENABLE_LOGGING_CMD=1 to log commands)"
            self._collector.skip_line(number, UnsupportedSyntax(description))

    def _find_mentions(self, line: str) -> list[_Mention]:
        if REPLACEMENT in line and has_damaged_command(line):
            return [_Mention(error=InvalidCommand(f"the command {UNDECODABLE}"))]
        if "miopenStatus_t" in line:
            if call := MIOPEN_CALL.search(line):
                self._first_api_call = self._first_api_call or self._number
            self._is_in_api_launch = bool(call and call[1] in LAUNCH_SUFFIXES)
            self._api_launch_count += self._is_in_api_launch
        elif self._is_in_api_launch and (descriptor := MIOPEN_DESCRIPTOR.search(line)):
            self._api_shapes.setdefault(tuple(sorted(map(int, descriptor[1].split(",")))), self._number)
        if (LOG_MARK not in line or " -" in line) and (unsupported := find_unsupported(line)):
            offset, error = unsupported
            # Its own arguments may resemble a command, so only one with a program's name is read after it.
            program = _PROGRAM.search(line, offset)
            mentions = [*self._find_supported(line[:offset]), _Mention(error=error)]
            return mentions + self._find_supported(line[program.start() :]) if program else mentions
        return self._find_supported(line)

    def _find_supported(self, line: str) -> list[_Mention]:
        if "\\n" in line or "<br" in line:
            line = _ESCAPED_BREAK.sub(lambda match: " ; " if match["continues"] is None else " ", line)
        # Log messages name kernels and solvers, but hold a command only with its flags.
        trigger = _TRIGGER.search(line) if LOG_MARK not in line or " -" in line else None
        mentions = list(self._find_commands(line, trigger)) if trigger else []
        if layout := _LAYOUT_IN_KEY.search(line):
            mentions += map(self._parse_cached_key, db_keys.KEY.findall(line, line.rfind(" ", 0, layout.start()) + 1))
        return mentions

    def _parse_key(self, key: str) -> _Mention:
        try:
            self._collector.get_counter(db_keys.parse_key(key), self._number)
        except InvalidCommand as error:
            return _Mention(error=error.with_traceback(None))
        return _Mention()

    def _find_commands(self, line: str, trigger: re.Match[str]) -> Iterator[_Mention]:
        offset = trigger.start()
        if not _PROGRAM.match(line, offset):
            offset = max(line.rfind(" ", 0, offset), line.rfind("\t", 0, offset)) + 1
        text = line[offset:]
        names = list_variables([text]) if "$" in text else ()
        unknown = tuple(name for name in names if name.isdecimal() or name in self._unknown_names)
        first, start, end = self._number, 0, 0
        for command in self._find_cached_commands(text) if len(text) < _MAX_CACHED_LENGTH else find_commands(text):
            self._number += line.count("\n", start, offset + command.start)
            start = offset + command.start
            mention = self._create_mention(command, line[end:start], line.startswith(miopen.PROGRAM, start), unknown)
            yield mention._replace(line_breaks=self._number - first) if self._number > first else mention
            end = offset + command.end
        self._number = first

    def _create_mention(self, command: Command, before: str, names_driver: bool, unknown: tuple[str, ...]) -> _Mention:
        """`before` is the text that precedes the command, which determines its role."""
        is_logged = "LogCmd" in before
        if not names_driver and not command.parser.is_positional and (flag := _FOREIGN_FLAG.search(before[-40:])):
            return _Mention(error=UnsupportedSyntax(f"another program's `{flag[0]}{command.argv[0]}`"))
        if is_logged and "-F" not in command.argv and "-t" not in command.argv:
            command = command._replace(error="the logged command is cut off: MIOpen ends it with -F and -t")
        elif "miopenConv" in before and "-F" not in command.argv and (old := _OLD_LOG.search(before)):
            is_logged = True
            command = command._replace(argv=(*command.argv, "-F", _OLD_DIRECTIONS[old[1]]))
        if self._has_damaged_variable or (REPLACEMENT in before and REPLACEMENT in str(_SETTING.findall(before))):
            return _Mention(error=InvalidCommand(f"a MIOPEN_* variable of the command {UNDECODABLE}"))
        counters, invocation = self._parse_cached_command(command._replace(start=0, end=0), unknown)
        if isinstance(invocation, UsageError):
            return _Mention(error=invocation)
        settings = self._get_settings(invocation, before)
        # A log line without settings does not imply default settings.
        mention = _Mention(counters, 1, settings=None if is_logged and not any(settings) else settings)
        if is_logged and any(map(_is_logged_lossily, invocation.problems)):
            mention = mention._replace(error=InvalidCommand(_AMBIGUOUS_LOG_MESSAGE))
        if not self._rows_are_numbered and (count := _COUNT.match(before)):
            self._collector.add_note("a number in front of a command is taken as its call count", self._number)
            return mention._replace(calls=int(count[1]))
        if is_logged:
            return mention._replace(calls=0) if "LogCmdFind" in before else mention  # the call follows Find
        is_bare = names_driver and not _PATH_OR_PROMPT.search(before[-200:])
        echo_key = command.argv if is_bare or _INVOKED.search(before[-200:]) else None
        return mention._replace(role=_Role.BARE if is_bare else _Role.TYPED, echo_key=echo_key)

    def _get_settings(self, invocation: Invocation, before: str) -> _Settings:
        environment = self._environment
        if "MIOPEN_" in before:
            environment = {**environment, **{name: value.strip("'\"") for name, value in _SETTING.findall(before)}}
        solvers = [invocation.solver] if invocation.solver and invocation.solver != "0" else []
        solvers += filter(None, environment.get(PIN_VARIABLE, "").split(";"))
        return environment, tuple(solvers), invocation.options

    def _parse_command(
        self, command: Command, unknown: tuple[str, ...]
    ) -> tuple[list[CaseCounter], Invocation | UsageError]:
        try:
            invocation = command.parse_invocation()
            if names := [name for name in invocation.empty_variables if name in unknown]:
                raise UnsetVariables(names)
        except UsageError as error:
            return [], error.with_traceback(None)
        for note in invocation.notes:
            self._collector.add_note(note, self._number)
        return [self._get_counter(problem) for problem in invocation.problems], invocation

    def _get_counter(self, problem: Problem) -> CaseCounter:
        counter = self._collector.get_counter(problem, self._number)
        counter.has_command = True
        if isinstance(problem, Conv):
            if (keyed := db_keys.convert_to_key_problem(problem)) is not problem:
                self._key_problems.add(keyed)
            self._command_problems.add(problem)
        return counter


def _list_shapes(conv: Conv) -> list[tuple[int, ...]]:
    """The sizes of the tensors, sorted because a descriptor's order depends on the layout."""
    channels = (conv.c, conv.k // conv.groups) if conv.transposed else (conv.k, conv.c // conv.groups)
    shapes = (conv.n, conv.c, *conv.input), (conv.n, conv.k, *conv.output), (*channels, *conv.filter)
    return [tuple(sorted(shape)) for shape in shapes]


def _is_logged_lossily(problem: Problem) -> bool:
    if not (isinstance(problem, Conv) and problem.transposed):
        return False
    return max(*problem.stride, problem.groups) > 1 or problem.k == problem.c


def _normalize_line(line: str) -> str:
    """The cache key of a line: without a leading time stamp and trailing timings, which vary between repeats."""
    if LOG_MARK in line:
        margin, mark, message = line.partition(LOG_MARK)
        has_meaning = margin and (" -" in margin or "MIOPEN_" in margin or _COUNT.match(margin + mark))
        return line if has_meaning else mark + message
    margin, mark, arguments = line.partition(miopen.PROGRAM)
    if not mark:
        return line
    if len(margin) > len("./bin/") and not (_MEANINGFUL.search(margin) or _COUNT.match(margin)):
        line = margin.rstrip()[-1:] + mark + arguments  # the last character marks a path or a prompt
    if " -" not in line[-5:] and (command := _UP_TO_LAST_PAIR.fullmatch(line, 0, _MAX_CACHED_LENGTH)):
        return command[1] if command.end() == len(line) else line
    return line
