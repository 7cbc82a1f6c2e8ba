"""Passes each line of a bug report, log, script, database or table to the readers of the registered formats."""

import re
from collections.abc import Iterable, Iterator, Mapping

from miotriage.formats.collector import Collector
from miotriage.formats.invocation import InvalidCommand
from miotriage.formats.line_reader import Line, LineReader, ScanContext
from miotriage.formats.registry import Format, Phase, compile_prefilter, list_formats, load_syntax
from miotriage.formats.scanner.arguments import is_problem_flag
from miotriage.formats.scanner.command_scanner import TRIGGERS, CommandScanner
from miotriage.formats.scanner.lines import LOG_MARK, iter_logical_lines
from miotriage.formats.scanner.shell import Shell
from miotriage.formats.syntaxes.miopen import PROGRAM
from miotriage.formats.syntaxes.miopen_flags import CONV_FLAGS
from miotriage.formats.syntaxes.unsupported import UnsupportedSyntax

_LINE_FORMATS = list_formats(Phase.BEFORE_COMMANDS) + list_formats(Phase.AFTER_COMMANDS)
_PREFILTER = compile_prefilter([*TRIGGERS, *(trigger for row in _LINE_FORMATS for trigger in row.triggers)])
_NOT_LOADED = LineReader()

_FLAG_START = re.compile(r"-(?<!\S-)-?[A-Za-z]")
_LOOSE_FLAGS = re.compile(r"-(?<!\S-)-?[A-Za-z]\w* +\w+\b(?:(?: +--?[A-Za-z]\w* +\w+\b){1,3}|(?P<shape>(?: \d+){3}))")
_GEOMETRY_FLAG = re.compile(r"-[HWkyxpquvljgF] +\d+\b|--\w")  # unlike -n and -c, rare in a job scheduler's command
_LAUNCHER = re.compile(r"\b(?:srun|sbatch|salloc|[bq]sub|mpirun|mpiexec|(?:docker|podman) +(?:run|exec))\b(?!.*\$)")
_GEMM_SIZE_FLAG = re.compile(r"-(?<!\S-)-?(?:size)?([mnkMNK])[ =]\d+(?![A-Za-z_\d])")
_NUMBERED_ROWS = re.compile(r'[\s|>"]*(?:#|id|idx|index|no\.?|row|case|test|layer)[ "]*[,;|\t]|"*[,;\t]', re.IGNORECASE)


class _LazyReader:
    """Imports a format's module and creates its reader at the first line that has a trigger."""

    def __init__(self, row: Format, context: ScanContext) -> None:
        self.triggers = row.triggers
        self.reader = _NOT_LOADED
        self._module, self._context = row.module, context

    def read_line(self, number: int, line: str) -> str:
        if self.reader is _NOT_LOADED:
            self.reader = load_syntax(self._module).create_line_reader(self._context)
        return self.reader.read_line(number, line)

    def watch_lines(self, lines: Iterator[Line]) -> Iterator[Line]:
        for number, line in lines:
            for trigger in self.triggers:
                if trigger in line:
                    self.read_line(number, line)
                    break
            else:
                if self.reader.is_active:
                    self.read_line(number, line)
            yield number, line


class TextScanner:
    """A log may have millions of lines, so the loops below avoid generators and calls where they can."""

    def __init__(self, collector: Collector, variables: Mapping[str, str]) -> None:
        self._collector = collector
        self._shell = Shell(variables, collector)
        self._commands = CommandScanner(collector, self._shell.unknown_names)
        context = ScanContext(collector, self._scan_line, self._shell.list_size_assignments)
        self._before_shell, self._before_commands, self._after_commands = (
            [_LazyReader(row, context) for row in list_formats(phase)]
            for phase in (Phase.BEFORE_SHELL, Phase.BEFORE_COMMANDS, Phase.AFTER_COMMANDS)
        )
        self._block_readers = self._before_commands + self._after_commands
        self._unconditional = [lazy for lazy in self._after_commands if "" in lazy.triggers]
        self._below_command = 0  # the number of the line after the last command
        self._last_command = ""

    def scan_text(self, chunks: Iterable[str], is_script: bool = False) -> None:
        lines = iter_logical_lines(chunks, is_script)
        for lazy in self._before_shell:
            lines = lazy.watch_lines(lines)
        for number, line in self._shell.expand_lines(lines):
            self._scan_line(number, line)
        for lazy in self._block_readers + self._before_shell:
            lazy.reader.finish_input()
        self._commands.finish_input()

    def _scan_line(self, number: int, line: str) -> None:
        for lazy in self._block_readers:
            if lazy.reader.is_active and lazy.reader.continue_block(number, line):
                return
        if LOG_MARK in line:
            self._commands.scan_line(number, line, self._shell.environment)
            return
        terminated = line.rstrip() + "\n"
        readers = self._unconditional
        if PROGRAM in line or _PREFILTER.search(terminated):  # the most frequent trigger is cheaper to test alone
            readers = self._after_commands
            line = _apply_readers(self._before_commands, number, line, terminated)
            if line and self._commands.scan_line(number, line, self._shell.environment):
                self._below_command = number + 1 + line.count("\n")
                self._last_command = line
                return
        if line:
            if number == self._below_command or ("-" in line and _FLAG_START.search(line)):
                self._reject_fragments(number, line)
            if "command" in (lower := line.lower()) or "cmd" in lower:  # possibly a column's heading
                self._commands.expect_row_numbers(bool(_NUMBERED_ROWS.match(line)))
            _apply_readers(readers, number, line, terminated)

    def _reject_fragments(self, number: int, line: str) -> None:
        """Reports a line that resembles part of a command, because that command would be untested."""
        if number == self._below_command and line.strip("> ").isdecimal():
            flag, value = ["", *self._last_command.rsplit(None, 2)][-2:]
            if value.lstrip("-").isdecimal() and (is_problem_flag(flag) or flag.lstrip("-").isdecimal()):
                reason = "a lone number below a command may be the rest of its last value; join or separate the lines"
                self._collector.skip_line(number, InvalidCommand(reason))
        elif "-" not in line:
            return
        elif loose := _LOOSE_FLAGS.search(line):
            flags = [token for token in loose[0].split() if token[0] == "-"]
            follows_text = line[: loose.start()].strip(" \t\n>`.")
            is_prose = len(flags) < 4 and follows_text
            if flags in (["--input"], ["--weights"]) or (not is_prose and set(flags) <= CONV_FLAGS.names.keys()):
                reason = f"{' '.join(flags)}: these flags belong to no command, and are not read"
                is_other_program = follows_text and (
                    _LAUNCHER.search(follows_text) or not _GEOMETRY_FLAG.search(loose[0])
                )
                if is_other_program or not (any(map(is_problem_flag, flags)) or loose["shape"]):
                    self._collector.add_note(reason, number)
                else:
                    self._collector.skip_line(number, InvalidCommand(reason))
                    return
        if len({letter.lower() for letter in _GEMM_SIZE_FLAG.findall(line)}) == 3:
            self._collector.skip_line(number, UnsupportedSyntax("a command with -m, -n and -k"))


def _apply_readers(readers: list[_LazyReader], number: int, line: str, terminated: str) -> str:
    """Returns the part of `line` that no reader consumed. Triggers are searched in `terminated`."""
    for lazy in readers:
        for trigger in lazy.triggers:
            if trigger in terminated:
                line = line and lazy.read_line(number, line)
                break
    return line
