"""Finds the variables that the user's functions and classes declare, in preprocessed source."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

_TOKEN = re.compile(
    r"""^#.*|R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'|\d[\w.']*|\w+|->|::|&&|<<|[<>=!]=|\S""",
    re.MULTILINE,
)
_CLOSING_BY_OPENING = {"(": ")", "[": "]", "{": "}"}
_OPENING, _CLOSING = set(_CLOSING_BY_OPENING), set(_CLOSING_BY_OPENING.values())
_RANGE_ENDS = {*_CLOSING, ""}  # `Tokens.skip` does not pass these
_ATTRIBUTES = {"__attribute__", "alignas"}
_CLASS_KEYS = {"struct", "class", "union"}
_ACCESS_SPECIFIERS = {"public", "protected", "private"}
_NOT_AUTOMATIC = {"static", "extern", "thread_local", "constexpr", "typedef"}
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
_SPECIFIERS = {*_NOT_AUTOMATIC, *_QUALIFIERS, *_CLASS_KEYS, "enum", "typename", "register", "mutable", "inline"}
_BUILTIN_TYPES = {"signed", "unsigned", "bool", "char", "short", "int", "long", "float", "double", "void"}
_TYPE_OPERATORS = {"decltype", "__typeof__", "typeof"}
STATEMENT_KEYWORDS = {
    *("return", "else", "do", "if", "for", "while", "switch", "case", "default", "goto", "break", "continue"),
    *("using", "new", "delete", "template", "operator", "friend", "and", "or", "not", "xor", "sizeof"),
}


class Scope(Enum):
    NAMESPACE = auto()
    CLASS = auto()
    BLOCK = auto()  # or a braced initializer
    CONSTEXPR_BLOCK = auto()


class Tokens:
    """The tokens of some ranges of a text. The last is empty, so that each of the others has two neighbours."""

    def __init__(self, text: str, ranges: Iterable[tuple[int, int]]) -> None:
        matches = [match for start, end in ranges for match in _TOKEN.finditer(text, start, end) if match[0][0] != "#"]
        self.texts = [*(match[0] for match in matches), ""]
        self.starts = [match.start() for match in matches]
        self.partners: dict[int, int] = {}  # of each opening and closing bracket
        self.parents: list[int] = []  # the innermost bracket around each token, or -1
        stack = [-1]
        for index, token in enumerate(self.texts):
            if token in _CLOSING and len(stack) > 1:
                opening = stack.pop()
                if _CLOSING_BY_OPENING[self.texts[opening]] == token:
                    self.partners[opening], self.partners[index] = index, opening
            self.parents.append(stack[-1])
            if token in _OPENING:
                stack.append(index)
        self.is_balanced = len(stack) == 1 and len(self.partners) == 2 * sum(map(_CLOSING.__contains__, self.texts))

    def skip(self, index: int) -> int:
        """The index after a token, or after its partner if it opens a bracket. It never leaves the enclosing one."""
        if self.texts[index] in _OPENING:
            return self.partners[index] + 1
        return index if self.texts[index] in _RANGE_ENDS else index + 1

    def get_end(self, index: int) -> int:
        return self.starts[index] + len(self.texts[index])


class Declaration(NamedTuple):
    name_index: int
    rank: int  # 0 unless it is an array; includes the dimensions of an alias and of std::array
    has_initializer: bool
    is_automatic: bool  # or a non-static member
    end_index: int  # of the statement's semicolon
    scope: Scope
    type_name: str  # unqualified and without template arguments, through aliases; empty for a pointer


class _Type(NamedTuple):
    name: str
    rank: int


_Aliases = dict[str, _Type]  # the latest definition of each name, in any scope


def classify_scopes(tokens: Tokens) -> dict[int, Scope]:
    """The scope inside each opening bracket, and under -1 that of the file."""
    scopes = {-1: Scope.NAMESPACE}
    for index, token in enumerate(tokens.texts):
        if token in _OPENING:
            outer = scopes[tokens.parents[index]]
            scopes[index] = _classify_braces(tokens, index, outer) if token == "{" else outer
    return scopes


def _classify_braces(tokens: Tokens, index: int, outer: Scope) -> Scope:
    header: list[str] = []  # in reverse, without attributes and the contents of brackets
    index -= 1
    while tokens.texts[index] not in ("", ";", "}", *_OPENING):
        if tokens.texts[index] in _CLOSING:
            index = tokens.partners[index]
            if tokens.texts[index - 1] in _ATTRIBUTES:
                index -= 2
                continue
        header.append(tokens.texts[index])
        index -= 1
    if "namespace" in header or header[1:2] == ["extern"]:
        return Scope.NAMESPACE
    key_index = next((position for position, token in enumerate(header) if token in _CLASS_KEYS), None)
    if key_index is not None and not {"(", "["} & set(header[:key_index]):
        return Scope.CLASS
    is_function = outer in (Scope.NAMESPACE, Scope.CLASS)
    is_constexpr = outer == Scope.CONSTEXPR_BLOCK or (is_function and "constexpr" in header)
    return Scope.CONSTEXPR_BLOCK if is_constexpr else Scope.BLOCK


def find_declarations(tokens: Tokens, scopes: dict[int, Scope]) -> Iterator[Declaration]:
    """References are left out."""
    texts = tokens.texts
    aliases: _Aliases = {}
    for index, parent in enumerate(tokens.parents):
        previous = texts[index - 1]
        if texts[index] == "typedef":
            for alias in _parse_declaration(tokens, index, Scope.BLOCK, aliases):
                aliases[texts[alias.name_index]] = _Type(alias.type_name, alias.rank)
        elif texts[index : index + 3 : 2] == ["using", "="]:
            aliases[texts[index + 1]] = _parse_type_id(tokens, index + 3, aliases)
        starts_statement = previous in ("{", ";", "}") or (previous == ":" and texts[index - 2] in _ACCESS_SPECIFIERS)
        if starts_statement and texts[parent] == "{" and scopes[parent] != Scope.NAMESPACE:
            yield from _parse_declaration(tokens, index, scopes[parent], aliases)


def _parse_type_id(tokens: Tokens, start: int, aliases: _Aliases) -> _Type:
    """A type without a declarator's name, as in a `using` or a template argument."""
    index = _skip_specifiers(tokens, start)
    if index is None or tokens.texts[index] not in ("[", ";", ",", ">"):
        return _Type("", 0)
    name, rank = _resolve_type(tokens, start, index, aliases)
    while tokens.texts[index] == "[":
        index, rank = tokens.skip(index), rank + 1
    return _Type(name, rank)


def _resolve_type(tokens: Tokens, index: int, end: int, aliases: _Aliases) -> _Type:
    """The type that the specifiers from `index` to `end` name."""
    texts, name_index, depth = tokens.texts, -1, 0
    while (index := _skip_attributes(tokens, index)) < end:
        depth += (texts[index] == "<") - (texts[index] == ">")
        if not depth and texts[index].isidentifier() and texts[index] not in _SPECIFIERS:
            name_index = index
        index = max(tokens.skip(index), index + 1)
    if texts[name_index] == "array" and texts[name_index + 1] == "<":
        return _Type("array", 1 + _parse_type_id(tokens, name_index + 2, aliases).rank)
    return aliases.get(texts[name_index], _Type(texts[name_index], 0))


def _parse_declaration(tokens: Tokens, start: int, scope: Scope, aliases: _Aliases) -> list[Declaration]:
    texts, index = tokens.texts, _skip_specifiers(tokens, start)
    if index is None:
        return []
    is_automatic = _NOT_AUTOMATIC.isdisjoint(texts[start:index])
    specified_type, variables = _resolve_type(tokens, start, index, aliases), []
    while True:
        type_name, rank = specified_type
        while texts[index] in ("*", "&") or texts[index] in _QUALIFIERS:
            index, type_name, rank = index + 1, "", 0
        name_index = _skip_attributes(tokens, index)
        if not texts[name_index].isidentifier():
            return []
        index = _skip_attributes(tokens, name_index + 1)
        while texts[index] == "[":
            index, rank = _skip_attributes(tokens, tokens.skip(index)), rank + 1
        if scope == Scope.CLASS and texts[index] == "(":
            return []
        if texts[index] in (",", ";", "=", "{") and texts[name_index - 1] != "&":
            variables.append(((name_index, rank, texts[index] in ("=", "{")), type_name))
        while texts[index] not in (",", ";"):
            if texts[index] in _RANGE_ENDS:
                return []
            index = tokens.skip(index)
        if texts[index] == ";":
            return [Declaration(*variable, is_automatic, index, scope, name) for variable, name in variables]
        index += 1


def _skip_specifiers(tokens: Tokens, index: int) -> int | None:
    """The index of the first declarator, or None if no type precedes it."""
    texts, has_type = tokens.texts, False
    while (token := texts[index := _skip_attributes(tokens, index)]) not in STATEMENT_KEYWORDS:
        if token in _SPECIFIERS or token in _BUILTIN_TYPES:
            index, has_type = index + 1, has_type or token in _BUILTIN_TYPES
        elif token == "::":
            index, has_type = index + 1 + (texts[index + 1] == "template"), False
        elif token in _TYPE_OPERATORS:
            index, has_type = tokens.skip(index + 1), True
        elif token.isidentifier() and not has_type:
            index, has_type = index + 1, True
            depth = 0
            while depth or texts[index] == "<":
                if texts[index] == ";" or texts[index] in _RANGE_ENDS:
                    return None
                depth += (texts[index] == "<") - (texts[index] == ">")
                index = tokens.skip(index)
        else:
            return index if has_type else None
    return None


def _skip_attributes(tokens: Tokens, index: int) -> int:
    while tokens.texts[index] in _ATTRIBUTES or tokens.texts[index : index + 2] == ["[", "["]:
        index = tokens.skip(index + (tokens.texts[index] != "["))
    return index


def find_class_name(tokens: Tokens, brace_index: int) -> str | None:
    """The name of the class whose body starts at `brace_index`."""
    index = brace_index - 1
    while tokens.texts[index] not in (*_CLASS_KEYS, ""):
        index -= 1
    name = tokens.texts[_skip_attributes(tokens, index + 1)]
    return name if name.isidentifier() else None
