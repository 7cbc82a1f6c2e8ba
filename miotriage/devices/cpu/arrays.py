"""Adds the checks of include/host/arrays.h to preprocessed source. Line numbers are kept.

g++ gives a local array no hooks and no distance from its neighbours. So each subscript of a local or member array is
checked in place, which costs nothing where the index is provably valid. A local array that is also accessed through a
pointer is moved off the stack instead, and all its accesses get hooks. So is another variable that a cast turns into
an array, and a struct that only wraps an array and exposes a pointer to it.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from miotriage.devices.cpu.declarations import (
    STATEMENT_KEYWORDS,
    Declaration,
    Scope,
    Tokens,
    classify_scopes,
    find_class_name,
    find_declarations,
)
from miotriage.devices.cpu.rewrite import Edit, apply_edits, find_user_ranges

_MAX_RANK = 4
_MEMBER_ACCESS = (".", "->")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_FRAGMENT_MEMBER = "x"  # of mma.h


def insert_array_checks(text: str, shims: Path) -> str:
    tokens = Tokens(text, find_user_ranges(text, shims))
    return apply_edits(text, _ArrayRewriter(tokens).iter_edits()) if tokens.is_balanced else text


class _ArrayRewriter:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._texts, self._scopes = tokens, tokens.texts, classify_scopes(tokens)
        self._declarations = list(find_declarations(tokens, self._scopes))
        declared_indices = {declaration.name_index for declaration in self._declarations}
        self._uses: defaultdict[str, list[int]] = defaultdict(list)
        for index, token in enumerate(self._texts):
            if index not in declared_indices:
                self._uses[token].append(index)

    def iter_edits(self) -> Iterator[Edit]:
        ranks: dict[int, int] = {}  # by the index of each use that is checked in place
        members = {(self._texts[d.name_index], d.rank) for d in self._declarations if d.scope == Scope.CLASS and d.rank}
        for name, rank in sorted(members):
            ranks.update((use, rank) for use in self._uses[name] if self._is_element(use, rank))
        for use in self._uses[_FRAGMENT_MEMBER]:
            if self._texts[use - 1] in _MEMBER_ACCESS and self._is_element(use, 1):
                ranks.setdefault(use, 1)
        end_pointers, wrappers = dict(self._find_end_pointers()), dict(self._find_array_wrappers())
        for ampersand, bracket in end_pointers.items():
            yield from self._wrap_end_pointer(ampersand, bracket)
        for declaration in self._declarations:
            if declaration.scope != Scope.CLASS and declaration.is_automatic:
                uses = self._find_local_uses(declaration)
                elements = [use for use in uses if declaration.rank and self._is_element(use, declaration.rank)]
                if declaration.rank:
                    needs_move = self._needs_move(uses, elements)
                else:
                    needs_move = any(map(self._is_cast_to_array, uses))
                if declaration.type_name in wrappers:
                    needs_move |= any(self._exposes_pointer(use, wrappers[declaration.type_name]) for use in uses)
                    needs_move |= any(use - 1 in end_pointers for use in uses)
                if needs_move and self._can_move(declaration, uses):
                    yield from self._move_array(declaration)
                else:
                    ranks.update(dict.fromkeys(elements, declaration.rank))
        # In `a[i].b[j]` both checks start at `a`, and the later use is the outer one.
        for use in sorted(ranks, reverse=True):
            yield from self._check_subscripts(use, ranks[use])

    def _find_array_wrappers(self) -> Iterator[tuple[str, set[str]]]:
        """The classes whose only data member is an array, each with its members that access it through a pointer."""
        tokens, texts = self._tokens, self._texts
        members_by_class = defaultdict(list)
        for declaration in self._declarations:
            if declaration.scope == Scope.CLASS and declaration.is_automatic:
                members_by_class[tokens.parents[declaration.name_index]].append(declaration)
        for body, (array, *others) in members_by_class.items():
            if others or not array.rank or not (class_name := find_class_name(tokens, body)):
                continue
            uses, exposing = self._uses[texts[array.name_index]], {texts[array.name_index]}
            for use in uses[bisect(uses, body) : bisect(uses, tokens.partners[body])]:
                if not (self._is_element(use, array.rank) or self._is_whole_array_use(use)):
                    exposing.add(self._find_method_name(use, body))
            yield class_name, exposing

    def _find_method_name(self, index: int, class_body: int) -> str:
        """The name of the member function around `index`. That of any operator is `operator`."""
        tokens, name = self._tokens, ""
        while tokens.parents[index] != class_body:
            index = tokens.parents[index]
        while self._texts[index := index - 1] not in (";", "{", "}"):
            if self._texts[index] == ")":
                index = tokens.partners[index]
                name = name or self._texts[index - 1]
            elif self._texts[index] == "operator":
                return "operator"
        return name

    def _exposes_pointer(self, use: int, exposing: set[str]) -> bool:
        """Whether this use of a wrapper calls one of the `exposing` members, or lets its array decay."""
        texts = self._texts
        if texts[use + 1] != ".":
            return "operator" in exposing
        return texts[use + 2] in exposing and (texts[use + 3] != "[" or texts[use - 1] == "&")

    def _find_end_pointers(self) -> Iterator[tuple[int, int]]:
        """The `&` and the last `[` of each `&object[index]` that only limits a range."""
        texts = self._texts
        if not any(texts[use + 1] == "[" for use in self._uses["operator"]):
            return
        for ampersand in self._uses["&"]:
            is_unary = texts[ampersand - 1] in (*_COMPARISONS, "=", ",", "(", "return")
            if not is_unary or self._scopes[self._tokens.parents[ampersand]] != Scope.BLOCK:
                continue
            end, bracket = ampersand + 1, None
            while texts[end].isidentifier():
                end, bracket = end + 1, None
                while texts[end] == "[":
                    end, bracket = self._tokens.skip(end), end
                if texts[end] not in _MEMBER_ACCESS:
                    break
                end, bracket = end + 1, None
            if bracket and texts[end] != "(" and self._is_range_limit(ampersand, end):
                yield ampersand, bracket

    def _is_range_limit(self, ampersand: int, end: int) -> bool:
        """Whether the address is compared, follows its object among a call's arguments, or initializes a limit."""
        texts, parent = self._texts, self._tokens.parents[ampersand]

        def is_limit(start: int, end: int) -> bool:
            if texts[start - 1] == "," and texts[end] in (",", ")") and texts[self._tokens.parents[start]] == "(":
                return texts[ampersand + 1] in texts[self._tokens.parents[start] : start]
            is_compared = texts[start - 1] in _COMPARISONS or texts[end] in (*_COMPARISONS, "-")
            return is_compared and texts[start - 1] != "*" and texts[end] not in ("[", "->")

        if texts[ampersand - 1] != "=" or texts[end] not in (",", ";"):
            return is_limit(ampersand, end)
        block = parent if texts[parent] == "{" else self._tokens.parents[parent]
        uses = self._uses[texts[ampersand - 2]]
        in_scope = uses[bisect(uses, end) : bisect(uses, self._tokens.partners.get(block, end))]
        return bool(in_scope) and all(is_limit(use, use + 1) for use in in_scope)

    def _wrap_end_pointer(self, ampersand: int, bracket: int) -> Iterator[Edit]:
        replacements = {ampersand: " ::host::get_end_pointer(", bracket: ", (", self._tokens.partners[bracket]: "))"}
        for index, replacement in replacements.items():
            yield self._tokens.starts[index], self._tokens.get_end(index), replacement

    def _find_local_uses(self, declaration: Declaration) -> list[int]:
        scope_end = self._tokens.partners[self._tokens.parents[declaration.name_index]]
        uses = self._uses[self._texts[declaration.name_index]]
        in_scope = uses[bisect(uses, declaration.name_index) : bisect(uses, scope_end)]
        return [use for use in in_scope if self._texts[use - 1] not in (*_MEMBER_ACCESS, "::")]

    def _is_cast_to_array(self, use: int) -> bool:
        """Whether its address is cast to a pointer that is stored, or indexed by something other than a literal."""
        texts, before, after = self._texts, use - 2, use + 1
        while texts[before] == "(":
            before -= 1
        if texts[use - 1] != "&" or texts[before - 1 : before + 1] not in (["*", ">"], ["*", ")"]):
            return False
        while texts[after] == ")":
            after += 1
        if texts[after] == "[":
            return not (texts[after + 1].isdigit() and texts[after + 2] == "]")
        start = before
        while texts[start] not in ("=", "{", ";", "}", ""):
            start -= 1
        return texts[start] in ("=", "{") and texts[start + 1] != "*" and texts[after] in (";", "}", ",")

    def _needs_move(self, uses: list[int], elements: list[int]) -> bool:
        return not all(map(self._is_whole_array_use, set(uses).difference(elements)))

    def _is_whole_array_use(self, use: int) -> bool:
        """Whether it is the operand of sizeof, the range of a loop, or a std::array whose size is queried."""
        texts = self._texts
        if texts[use + 1 : use + 3] == [".", "size"]:
            return True
        is_range = texts[use - 1] == ":" and texts[use + 1] == ")" and texts[self._tokens.parents[use] - 1] == "for"
        return is_range or texts[use - 1 - (texts[use - 1] == "(")] == "sizeof"

    def _can_move(self, declaration: Declaration, uses: list[int]) -> bool:
        """The name becomes a reference, declared after the statement. No jump may cross that declaration."""
        scope = self._tokens.parents[declaration.name_index]
        return (
            declaration.scope == Scope.BLOCK
            and uses[0] > declaration.end_index
            and not any(self._texts[use - 2 : use + 2 : 3] == ["decltype", ")"] for use in uses)
            and not any(self._tokens.parents[label] == scope for label in self._uses["case"] + self._uses["default"])
            and not any(scope < jump < declaration.name_index for jump in self._uses["goto"])
        )

    def _move_array(self, declaration: Declaration) -> Iterator[Edit]:
        name = self._texts[declaration.name_index]
        name_end, statement_end = map(self._tokens.get_end, (declaration.name_index, declaration.end_index))
        declared, moved = f"{name}_miotriage_declared", f"{name}_miotriage_moved"
        owner = f"::host::LocalArray<decltype({declared}), {int(declaration.has_initializer)}>"
        yield name_end, name_end, declared.removeprefix(name)
        yield statement_end, statement_end, f'{owner} {moved}("{name}", {declared}); auto& {name} = *{moved}.array;'

    def _is_element(self, use: int, rank: int) -> bool:
        """Whether a function names an element here, and does not take its address."""
        texts, index = self._texts, use + 1
        for _ in range(rank):
            if texts[index] != "[" or texts[index + 1] in ("]", "["):
                return False
            index = self._tokens.skip(index)
        start = self._find_operand_start(use)
        in_function = self._scopes[self._tokens.parents[use]] in (Scope.BLOCK, Scope.CONSTEXPR_BLOCK)
        if start is None or rank > _MAX_RANK or not in_function:
            return False
        index = start - 1
        if texts[index].isidentifier() and texts[index] not in STATEMENT_KEYWORDS:
            return False  # a declaration, such as a lambda's parameter
        while texts[index] == "(":
            index -= 1
        is_reference_cast = texts[index] in (">", ")") and texts[index - 1] == "&"
        return texts[index] != "&" and not is_reference_cast

    def _find_operand_start(self, index: int) -> int | None:
        """The first token of the postfix expression that ends in this name, if it has only members and subscripts."""
        texts = self._texts
        while texts[index - 1] in _MEMBER_ACCESS:
            index -= 2
            while texts[index] == "]":
                index = self._tokens.partners[index] - 1
            if not texts[index].isidentifier():
                return None
        return None if texts[index - 1] == "::" else index

    def _check_subscripts(self, use: int, rank: int) -> Iterator[Edit]:
        starts, start_index = self._tokens.starts, self._find_operand_start(use)
        assert start_index is not None
        yield starts[start_index], starts[start_index], f' ::host::subscript("{self._texts[use]}", '
        index = use + 1
        for dimension in range(rank):
            closing = self._tokens.partners[index]
            yield starts[index], starts[index] + 1, ", ("
            yield starts[closing], starts[closing] + 1, "))" if dimension == rank - 1 else ")"
            index = closing + 1
