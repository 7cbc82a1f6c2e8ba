"""YAML and JSON inside other text: one problem in braces, a whole set, or a list of FusedGemm cases."""

import re
from collections.abc import Sequence

from miotriage.formats.collector import Collector
from miotriage.formats.invocation import InvalidCommand
from miotriage.formats.line_reader import Line, LineReader, ScanContext
from miotriage.formats.registry import list_programs
from miotriage.formats.scanner.text import MAX_DOCUMENT_LENGTH, DocumentError, require_document_size

_YAML_SET = re.compile(r"(?:[ \t]*(?:#.*|---.*|%YAML.*)?\n)*(?:version|defaults|problems):")
_PROBLEM_LIST = re.compile(r"^problems:(?:\s|#.*\n)*[-\[]", re.MULTILINE)
_JSON_START = re.compile(r"\s*(?:\[\s*)?\{")
_INLINE_PROBLEM = re.compile(r"""\{\s*["']?op["']?:\s*["']?(?:conv|gemm)\b""")
_KEY = re.compile(r"""[{,]\s*["']?(\w+)["']?:""")
_CASES = re.compile(r'"cases"\s*:\s*(?:\[|[\s|]*$)')
_BRACKET = re.compile(r'"(?:\\.|[^"\\])*"?|[{}\[\]]')  # strings are matched so that their brackets are skipped
_SET_START = re.compile(
    r"""(?P<margin>[ \t>]*)(?:version: +["']?1(?:\.0)?["']?|(?:defaults|problems):(?: +[\[{&].*)?)\s*(?:#.*)?$"""
)
_SET_CONTENT = re.compile(r"""(?<![\w-])(?:version|defaults|op|k)["']?:\s""")
_JSON_LINE = re.compile(r"""\s*(?:["\[\]{}\d-]|true|false|null|$)""")
_JSON_KEYS = re.compile(
    r"""\b(?:problems|origins|inputs)["']?\s*:\s*[\[{]|"(?:op|direction)"\s*:\s*"(?:conv|gemm|fwd|bwd_)"""
)
# A stream of objects, a run's results and a list of cases are read one object at a time instead.
_JSON_FRAGMENTS = re.compile(r'\}[ \t]*\n\{|"(?:cases|command|verdict|nodes)"\s*:')


# A multi-line construct in text. `take_line` returns False if the block ended before that line. `close_block` parses
# the block, and returns its lines if it was not a document of problems.
type Block = SetBlock | JsonBlock | CasesBlock


class _DocumentReader(LineReader):
    def __init__(self, context: ScanContext) -> None:
        self._context = context
        self._block: Block | None = None
        self._is_rescanning = False  # the lines of a rejected block must not start it again

    def read_line(self, number: int, line: str) -> str:
        collector = self._context.collector
        if not self._is_rescanning and (block := _start_block(number, line, collector)):
            self._block, self.is_active = block, True
            return ""
        if '"cases"' in line and (cases := _CASES.search(line)):
            self._block, self.is_active = CasesBlock(collector), True
            self._block.take_line(number, line[cases.end() :])
            return line[: cases.start()]
        return _read_inline_problems(number, line, collector) if "{" in line and ":" in line else line

    def continue_block(self, number: int, line: str) -> bool:
        while self._block and not self._block.take_line(number, line):
            self._close_block(self._block)
        return self.is_active

    def finish_input(self) -> None:
        while self._block:
            self._close_block(self._block)

    def _close_block(self, block: Block) -> None:
        self._block, self.is_active = None, False
        was_rescanning, self._is_rescanning = self._is_rescanning, True
        for number, line in block.close_block():
            self._context.rescan_line(number, line)
        self._is_rescanning = was_rescanning


create_line_reader = _DocumentReader


def _start_block(number: int, line: str, collector: Collector) -> Block | None:
    """The block for a line that may be the first of a YAML set or of indented JSON."""
    if line.startswith(("{", "[")) and line.rstrip() in ("{", "["):
        return JsonBlock(number, line, collector)
    if ("version:" in line or "defaults:" in line or "problems:" in line) and (start := _SET_START.match(line)):
        return SetBlock(number, line, len(start["margin"]), collector)
    return None


def is_document(head: str, suffix: str) -> bool:
    """Whether text that starts with `head` is one YAML or JSON document of problems, not text that embeds some."""
    if head.lstrip().startswith("```"):
        return False
    if suffix in (".yaml", ".yml"):  # unless it is, for example, a CI job that runs the drivers
        return "problems:" in head or not any(program in head for program in list_programs())
    if _JSON_START.match(head):
        return bool(_JSON_KEYS.search(head)) and not _JSON_FRAGMENTS.search(head)
    return bool(_YAML_SET.match(head) and _PROBLEM_LIST.search(head))


def read_document(text: str, first_line: int, collector: Collector) -> None:
    # PyYAML is imported only for input that needs it.
    from miotriage.formats.scanner.yaml_document import load_yaml
    from miotriage.formats.syntaxes.problem_set import read_set

    read_set(load_yaml(text, collector.source, first_line=first_line, defer_repeats=True), collector)


def _read_part(text: str, first_line: int, collector: Collector) -> None:
    """Records a syntax error as an invalid line, so that the rest of the input is still read."""
    try:
        read_document(text, first_line, collector)
    except DocumentError as error:
        collector.skip_line(min(error.line, first_line + text.count("\n")), error)


def _is_one_problem(line: str) -> bool:
    """Whether the line is one problem, as in JSON Lines, determined by its keys in any order."""
    if not (line.startswith("{") and ('"k":' in line or " k:" in line)):
        return False
    keys = set(_KEY.findall(line))
    return "problem" not in keys and (keys >= {"n", "k", "m"} or keys >= {"n", "k", "input", "filter"})


def _read_inline_problems(number: int, line: str, collector: Collector) -> str:
    """Returns the rest of the line."""
    if _is_one_problem(entry := line.lstrip("-> \t").rstrip(", ")):
        _read_part(entry, number, collector)
        return ""
    if "defaults" in line and re.search(r"""defaults["']?:""", line) and _INLINE_PROBLEM.search(line):
        collector.skip_line(number, InvalidCommand("a set with `defaults` must be on lines of its own"))
        return ""
    rest, position = [], 0
    while start := _INLINE_PROBLEM.search(line, position):
        rest.append(line[position : start.start()])
        depth, position = 0, len(line)
        for bracket in _BRACKET.finditer(line, start.start()):
            depth += (bracket[0] == "{") - (bracket[0] == "}")
            if depth == 0:
                position = bracket.end()
                break
        _read_part(line[start.start() : position], number, collector)
    return " ".join([*rest, line[position:]])


class SetBlock:
    """Extends from a top-level key of a set to the last line that can belong to it."""

    def __init__(self, number: int, line: str, margin: int, collector: Collector) -> None:
        self._lines, self._margin, self._collector = [(number, line)], margin, collector
        self._has_section = not line.startswith("version:", margin)
        self._size = 0

    def take_line(self, number: int, line: str) -> bool:
        text = line[self._margin :]
        self._has_section |= text.startswith(("defaults:", "problems:"))
        starts = ("#", "version:", "defaults:", "problems:", *((" ", "\t", "- ", "]") if self._has_section else ()))
        if line[: self._margin].strip(" \t>") or (text.strip() and not text.startswith(starts)):
            return False
        self._lines.append((number, line))
        self._size += len(line) + 1
        require_document_size(self._collector.source, self._size)
        return True

    def close_block(self) -> Sequence[Line]:
        text = "\n".join(line[self._margin :] for _, line in self._lines)
        if not (re.search(r"^problems:", text, re.MULTILINE) and _SET_CONTENT.search(text)):
            if re.match(r"(?:version:.*\s+)?defaults:\s+\{?\s*(?:op|dtype|layout|direction|[nck]):", text):
                self._collector.skip_line(
                    self._lines[0][0], InvalidCommand("these defaults have no `problems:` below them")
                )
            return self._lines
        _read_part(text, self._lines[0][0], self._collector)
        return ()


class JsonBlock:
    """From an unindented bracket on a line of its own to the bracket that closes it."""

    def __init__(self, number: int, line: str, collector: Collector) -> None:
        self._lines, self._collector = [(number, line)], collector
        self._depth, self._size = 1, 0

    def take_line(self, number: int, line: str) -> bool:
        if self._depth <= 0 or self._size > MAX_DOCUMENT_LENGTH or not _JSON_LINE.match(line):
            return False
        self._lines.append((number, line))
        self._size += len(line) + 1
        self._depth += sum((bracket in ("{", "[")) - (bracket in ("}", "]")) for bracket in _BRACKET.findall(line))
        if _JSON_FRAGMENTS.search(line):
            self._depth = 0
        return True

    def close_block(self) -> Sequence[Line]:
        text = "\n".join(line for _, line in self._lines)
        keys = set(_KEY.findall(text))
        if _JSON_FRAGMENTS.search(text) or not (keys >= {"n", "k", "m"} or keys >= {"k", "input", "filter"}):
            return self._lines
        _read_part(text, self._lines[0][0], self._collector)
        return ()


class CasesBlock:
    """The objects of a `"cases"` list, each read as it ends. Copied from a web page, lines have bars around them."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._case: list[str] = []
        self._first = self._last = self._depth = self._size = 0
        self._ended = False

    def take_line(self, number: int, line: str) -> bool:
        line = line.strip("|> \t")
        if self._ended or line.startswith("```"):
            return False
        start = 0
        for bracket in _BRACKET.finditer(line):
            if bracket[0] == "{":
                if self._depth == 0:
                    start, self._first = bracket.start(), number
                self._depth += 1
            elif bracket[0] == "}" and self._depth:
                self._depth -= 1
                if self._depth == 0:
                    _read_part("\n".join([*self._case, line[start : bracket.end()]]), self._first, self._collector)
                    self._case, self._size = [], 0
            elif bracket[0] == "]" and self._depth == 0:
                self._ended = True
                break
        if self._depth:
            self._case.append(line[start:])
            self._size += len(line) + 1
            require_document_size(self._collector.source, self._size)
        self._last = number
        return True

    def close_block(self) -> Sequence[Line]:
        if not self._ended:
            line = self._first if self._depth else self._last
            self._collector.skip_line(line, InvalidCommand("the list of cases is cut off, or a brace is missing"))
        return ()
