"""Parses the subset of PTX that tracing needs: functions, their statements, and the source line of each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple

from miotriage.devices.dependencies import unescape_path

_COMMENT_OR_STRING = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_HEADER = re.compile(
    r"^[ \t]*(?:\.(?:visible|weak|extern)\s+)?\.(?P<kind>entry|func)\s+(?:\.attribute\(.*?\)\)\s*)?(?:\([^)]*\)\s*)?"
    r"(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?(?:\.pragma[^;]*;|[^{;])*(?=[{;])",
    re.MULTILINE,
)
# A brace that starts a statement opens a scope; those of vector operands come later in theirs.
_STATEMENT = re.compile(r"\s*([{}]|\.loc\s[^\n]*|[\w$%]+\s*:(?!:)|[^;]*;)")
_INSTRUCTION = re.compile(r"(?:@\s*(!?)\s*([\w$%]+)\s+)?([a-z][\w.:]*)\s*(.*);", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|[^,])+")
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"((?:[^"\\]|\\.)*)"', re.MULTILINE)
_POSITION = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)")
_VARIABLE = re.compile(
    r"^(?:\.(?:visible|weak)\s+)?\.global\s[^;=]*?([\w$]+)\s*(?:\[\d*\]\s*)*(=[^;]*)?;", re.MULTILINE
)
_ARRAY = re.compile(r"\.(?P<space>shared|local)\s(?P<type>[^;]*?)(?P<name>[\w$%]+)\s*(?P<shape>(?:\[\d*\]\s*)*);")
_REGISTERS = re.compile(r"\.reg\s*((?:\.v\d\s*)?\.\w+)\s+(.*);", re.DOTALL)
_CONSTANT = re.compile(r"(?:[+-]*(?:0[xX][\da-fA-F]+|[1-9]\d*|0)U?(?=[+-]|$))+")
REGISTER_NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$%][\w$]*")  # or that of a variable
_REFERENCES = re.compile(r"(?:=|\.alias\b)([^;]*);")  # such as a table of functions, in any memory space
_NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$][\w$]*+(?!\.)")  # not an opcode, which a kernel may be named after
_TYPE = re.compile(r"(?:[busf]|bf|tf)(\d+)(?:x(\d+))?")


class Variable(NamedTuple):
    """A declaration in shared or local memory."""

    space: str
    name: str
    size: int | None  # None for dynamic shared memory
    declaration: str


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    parameter_sizes: tuple[int, ...]
    header: str
    statements: tuple[str, ...]  # with the braces around them; none for a declaration

    @property
    def text(self) -> str:
        return "\n".join((self.header, *(self.statements or ";")))

    @cached_property
    def instructions(self) -> "tuple[Instruction | None, ...]":
        """One entry for each statement."""
        return tuple(map(Instruction.parse_statement, self.statements))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(_parse_variable(match) for match in map(_ARRAY.match, self.statements) if match)


@dataclass(frozen=True)
class Instruction:
    guard: str | None  # `%p1` or `!%p1`
    opcode: str
    operands: tuple[str, ...]

    @staticmethod
    def parse_statement(statement: str) -> "Instruction | None":
        match = _INSTRUCTION.fullmatch(statement)
        if match is None:
            return None
        negation, predicate, opcode, operands = match.groups()
        guard = negation + predicate if predicate else None
        return Instruction(guard, opcode, tuple(operand.strip() for operand in _OPERAND.findall(operands)))

    @property
    def mnemonic(self) -> str:
        return self.opcode.partition(".")[0]

    def list_destinations(self) -> list[str]:
        """The registers that it assigns. For the few instructions whose first operand is a source, also those."""
        first = self.operands[0] if self.operands else "["
        return [] if first.startswith("[") else REGISTER_NAME.findall(first)

    def __str__(self) -> str:
        return f"{f'@{self.guard} ' if self.guard else ''}{self.opcode} {', '.join(self.operands)};"


class Module:
    def __init__(self, text: str) -> None:
        text = _COMMENT_OR_STRING.sub(lambda match: match[1] or "", text)
        self.parts = list(_split_module(text))  # functions, and the text between them
        self.functions = {part.name: part for part in self.parts if isinstance(part, Function) and part.statements}
        self._module_scope_text = "".join(part for part in self.parts if isinstance(part, str))
        self.files = {int(number): Path(unescape_path(name)) for number, name in _FILE.findall(self._module_scope_text)}
        self.initial_values: dict[str, str] = dict(
            _VARIABLE.findall(self._module_scope_text)
        )  # of every global variable
        self.shared_variables = list(map(_parse_variable, _ARRAY.finditer(_FILE.sub("", self._module_scope_text))))

    def find_reachable_names(self, kernel: str) -> set[str]:
        """Every name that the kernel or a function that it may call references."""
        in_tables = (name for text in _REFERENCES.findall(self._module_scope_text) for name in _NAME.findall(text))
        names, worklist = set(), [kernel, *in_tables]
        while worklist:
            name = worklist.pop()
            if name not in names:
                names.add(name)
                if name in self.functions:
                    worklist += set(_NAME.findall(self.functions[name].text))
        return names

    def list_variables(self, kernel: str) -> tuple[str, ...]:
        """The `__device__` variables that the kernel uses, without literals and tables of the module's addresses."""
        used = self.find_reachable_names(kernel)
        return tuple(
            name
            for name, initial in self.initial_values.items()
            if name in used and not name.startswith(("$", "__unnamed", "__cudart")) and not _NAME.search(initial)
        )


@dataclass(frozen=True)
class Line:
    path: Path
    number: int


class LineTracker:
    """Follows `.loc` directives to the innermost line that is the user's, or else the outermost."""

    def __init__(self, files: dict[int, Path], is_library: Callable[[Path], bool]) -> None:
        self._files = files
        self._libraries = {number for number, path in files.items() if is_library(path)}
        self._lines_by_position: dict[tuple[int, ...], Line] = {}
        self.line: Line | None = None

    def apply_directive(self, directive: str) -> None:
        position, *callers = (tuple(map(int, numbers)) for numbers in _POSITION.findall(directive))
        file, number, _ = position
        # Line 0 marks code that the optimiser merged from several lines.
        if callers and callers[0] in self._lines_by_position and (file in self._libraries or number == 0):
            self.line = self._lines_by_position[callers[0]]
        elif number:
            self.line = Line(self._files[file], number)
        if self.line:
            self._lines_by_position[position] = self.line


def parse_type_bits(qualifier: str) -> int | None:
    """The width of a type such as `f16x2`; None for any other qualifier."""
    match = _TYPE.fullmatch(qualifier)
    return int(match[1]) * int(match[2] or 1) if match else None


def parse_constant(operand: str) -> int | None:
    """The value of an integer, or of a sum such as `0+-16`."""
    if not _CONSTANT.fullmatch(operand):
        return None
    terms = re.findall(r"([+-]*)([^+U-]+)U?", operand)
    return sum((-1) ** signs.count("-") * int(digits, 0) for signs, digits in terms)


def parse_register_types(statement: str) -> dict[str, str]:
    """The type of each register that `statement` declares. The name `%r<` stands for %r0, %r1 and so on."""
    declaration = _REGISTERS.match(statement)
    if declaration is None:
        return {}
    return {re.sub(r"\s*<.*", "<", name.strip()): declaration[1][1:] for name in declaration[2].split(",")}


def _parse_variable(match: re.Match[str]) -> Variable:
    qualifiers = re.findall(r"\.(\w+)", match["type"])
    bits = next(filter(None, map(parse_type_bits, qualifiers)))
    counts = [*re.findall(r"\[(\d*)\]", match["shape"]), *re.findall(r"\.v(\d)", match["type"])]
    size = bits // 8 * prod(map(int, counts)) if all(counts) else None
    return Variable(match["space"], match["name"], size, match[0])


def _split_module(text: str) -> Iterator[str | Function]:
    position = 0
    while header := _HEADER.search(text, position):
        yield text[position : header.start()]
        position = header.end()
        statements: list[str] = []
        if text[position] == ";":
            position += 1
        else:
            depth = 0
            for match in _STATEMENT.finditer(text, position):
                statements.append(match[1])
                depth += (match[1] == "{") - (match[1] == "}")
                position = match.end()
                if depth == 0:
                    break
        is_kernel = header["kind"] == "entry"
        declarations = (header["parameters"] or "").split(",") if is_kernel else ()
        sizes = tuple(_parse_parameter_size(declaration) for declaration in declarations if declaration.strip())
        yield Function(header["name"], is_kernel, sizes, header[0], tuple(statements))
    yield text[position:]


def _parse_parameter_size(declaration: str) -> int:
    bits = next(filter(None, map(parse_type_bits, re.findall(r"\.(\w+)", declaration))))
    count = re.search(r"\[(\d+)\]", declaration)
    return bits // 8 * (int(count[1]) if count else 1)
