"""Finds the shared or local arrays that each register may point into.

A register's abstract value is a set of alternatives. Each is a sum of array addresses with integer coefficients, plus
any index. So `b + (p - a)` points into `b` if `p` points into `a`, and a select has the alternatives of both operands.
A register with several alternatives gets a shadow register: a run-time mask of the arrays that it may point into now.
"""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from miotriage.devices.tracing.ptx.arrays import FRAME_REGISTERS, Array, parse_frame_offset
from miotriage.devices.tracing.ptx.parser import (
    REGISTER_NAME,
    Function,
    Instruction,
    parse_constant,
    parse_register_types,
)

type _Sum = frozenset[tuple[int, int]]  # pairs of an array's index and its nonzero coefficient
type _Alternatives = frozenset[_Sum]

_INDEX: _Alternatives = frozenset({frozenset()})
_UNKNOWN: _Alternatives = frozenset({frozenset({(-1, 0)})})
_MAX_ALTERNATIVES = 16
_MASK_BITS = 32
_MAX_ADDRESS_BITS = 18  # a shorter mask extracts an index from an address
_COPIES = {"mov", "cvta", "cvt", "shfl", "mapa"}
_WITHOUT_ADDRESS_RESULT = {"setp", "set", "isspacep", "getctarank", "call", "mma", "wmma", "wgmma"}


class Provenance(NamedTuple):
    arrays: tuple[Array, ...]
    offset: int | None  # from the start of the only array, if it is a constant
    masks: tuple[int, ...]  # the bit of each array
    mask_register: str | None


class ProvenanceAnalysis:
    def __init__(self, function: Function, arrays: Sequence[Array]) -> None:
        self._function = function
        self._instructions = dict(_rename_scoped_registers(function)) if arrays else {}
        self._values, offsets = _analyze_registers(list(self._instructions.values()), arrays)
        self._provenances: dict[str, Provenance] = {}
        for name, alternatives in self._values.items():
            if indices := _list_array_indices(alternatives):
                has_mask = len(indices) > 1 and len(arrays) <= _MASK_BITS
                self._provenances[name] = Provenance(
                    tuple(arrays[index] for index in indices),
                    offsets.get(name),
                    tuple(1 << index for index in indices),
                    f"%mt_arrays{len(self._provenances)}" if has_mask else None,
                )

    def find_provenance(self, statement_index: int, operand_index: int) -> Provenance | None:
        """Of an address operand. None if it may be in no array."""
        instruction = self._instructions.get(statement_index)
        base = instruction and REGISTER_NAME.search(instruction.operands[operand_index])
        return self._provenances.get(base[0]) if base else None

    def emit_declarations(self) -> str:
        registers = filter(None, (provenance.mask_register for provenance in self._provenances.values()))
        return "\n".join(f".reg .b32 {register};" for register in registers)

    def emit_mask_updates(self, statement_index: int) -> Iterator[str]:
        """The code that precedes the statement, and assigns the masks of its results."""
        instruction, original = self._instructions.get(statement_index), self._function.instructions[statement_index]
        if not (instruction and original):
            return
        for register in instruction.list_destinations():
            if (provenance := self._provenances.get(register)) and provenance.mask_register:
                opcode, sources = "mov.b32", [self._get_result_mask(instruction) or str(sum(provenance.masks))]
                if instruction.mnemonic == "selp":
                    masks = (self._get_mask(operand) or sources[0] for operand in instruction.operands[1:3])
                    opcode, sources = "selp.b32", [*masks, original.operands[3]]
                yield str(Instruction(original.guard, opcode, (provenance.mask_register, *sources)))

    def _get_mask(self, name: str) -> str | None:
        provenance = self._provenances.get(name)
        return provenance and (provenance.mask_register or str(sum(provenance.masks)))

    def _get_result_mask(self, instruction: Instruction) -> str | None:
        """That of its only operand that is no index. A shuffle's result has another lane's mask."""
        addresses = [name for name in _list_sources(instruction) if self._values.get(name, _INDEX) != _INDEX]
        return self._get_mask(addresses[0]) if len(addresses) == 1 and instruction.mnemonic != "shfl" else None


def _list_array_indices(alternatives: _Alternatives) -> list[int]:
    """Empty unless each alternative is one array's address plus an index."""
    terms = sorted(term for alternative in alternatives if len(alternative) == 1 for term in alternative)
    is_address = len(terms) == len(alternatives) and all(coefficient == 1 for _, coefficient in terms)
    return [index for index, _ in terms] if is_address else []


def _rename_scoped_registers(function: Function) -> Iterator[tuple[int, Instruction]]:
    """Nested scopes reuse names, such as the %tmp of each conversion to a generic address."""
    names: ChainMap[str, str] = ChainMap()

    def rename_operand(operand: str) -> str:
        return REGISTER_NAME.sub(lambda name: names.get(name[0], name[0]), operand)

    for index, (statement, instruction) in enumerate(zip(function.statements, function.instructions, strict=True)):
        if statement in ("{", "}"):
            names = names.new_child() if statement == "{" else names.parents
        elif len(names.maps) > 2 and instruction:
            yield index, replace(instruction, operands=tuple(map(rename_operand, instruction.operands)))
        elif len(names.maps) > 2:
            names.update({name: f"{name}${index}" for name in parse_register_types(statement)})
        elif instruction:
            yield index, instruction


def _analyze_registers(
    instructions: Sequence[Instruction], arrays: Sequence[Array]
) -> tuple[dict[str, _Alternatives], dict[str, int]]:
    """The value of each name that depends on an array's address, and the offsets that are constant."""
    symbols = {array.symbol: index for index, array in enumerate(arrays) if not array.is_in_frame}
    frame = {array.start: index for index, array in enumerate(arrays) if array.is_in_frame}
    assignments: dict[str, list[Instruction]] = defaultdict(list)
    dependents: dict[str, dict[str, None]] = defaultdict(dict)
    for instruction in instructions:
        for register in instruction.list_destinations():
            assignments[register].append(instruction)
            for source in _list_sources(instruction):
                dependents[source][register] = None

    # Registers that depend on no array's address are indices. The others start with no alternative and only gain some.
    values = {symbol: _create_address(index) for symbol, index in symbols.items()}
    values |= dict.fromkeys(FRAME_REGISTERS, _UNKNOWN)
    derived = list(_find_reachable(list(values), dependents))
    values |= dict.fromkeys(derived, frozenset())
    offsets = dict.fromkeys(symbols, 0)
    worklist = dict.fromkeys(reversed(derived))
    while worklist:
        register, _ = worklist.popitem()
        results = []
        for instruction in assignments[register]:
            if (start := parse_frame_offset(instruction)) in frame:
                results.append(_create_address(frame[start]))
                offset: int | None = 0
            else:
                results.append(_evaluate_instruction(instruction, values))
                offset = _evaluate_offset(instruction, offsets)
            if offset is not None and len(assignments[register]) == 1:
                offsets[register] = offset
        if (merged := _merge_alternatives(values[register], *results)) != values[register]:
            values[register] = merged
            worklist |= {name: None for name in dependents[register] if name not in FRAME_REGISTERS}
    return values, offsets


def _create_address(array_index: int) -> _Alternatives:
    return frozenset({frozenset({(array_index, 1)})})


def _list_sources(instruction: Instruction) -> list[str]:
    """The names that the result is computed from. A loaded value counts as an index."""
    sources = "".join(f"{operand}," for operand in instruction.operands[1:])
    return [] if "[" in sources or instruction.mnemonic in _WITHOUT_ADDRESS_RESULT else REGISTER_NAME.findall(sources)


def _find_reachable(roots: list[str], dependents: Mapping[str, Mapping[str, None]]) -> Iterator[str]:
    visited = set(roots)
    while roots:
        for register in dependents.get(roots.pop(), ()):
            if register not in visited:
                visited.add(register)
                roots.append(register)
                yield register


def _merge_alternatives(*values: _Alternatives) -> _Alternatives:
    merged = frozenset().union(*values)
    return _UNKNOWN if merged >= _UNKNOWN or len(merged) > _MAX_ALTERNATIVES else merged


def _add_alternatives(first: _Alternatives, second: _Alternatives, sign: int = 1) -> _Alternatives:
    if _UNKNOWN in (first, second):
        return _UNKNOWN
    sums = set()
    for left, right in product(first, second):
        coefficients = Counter(dict(left))
        coefficients.update({index: sign * coefficient for index, coefficient in right})
        sums.add(frozenset(term for term in coefficients.items() if term[1]))
    return frozenset(sums)


def _evaluate_instruction(instruction: Instruction, values: Mapping[str, _Alternatives]) -> _Alternatives:
    mnemonic, operands = instruction.mnemonic, instruction.operands[1:]
    sources = [values.get(name, _INDEX) for name in _list_sources(instruction)]
    if all(source == _INDEX for source in sources):
        return _INDEX
    if any("{" in operand for operand in instruction.operands):
        return _UNKNOWN
    first, second, third = (*(values.get(operand, _INDEX) for operand in operands), _INDEX, _INDEX)[:3]
    if mnemonic in _COPIES:
        return first
    if mnemonic in ("selp", "min", "max"):
        return _merge_alternatives(first, second)
    if not all(sources):
        return frozenset()
    if mnemonic in ("add", "sub"):
        return _add_alternatives(first, second, 1 if mnemonic == "add" else -1)
    if mnemonic in ("neg", "not"):
        return _add_alternatives(_INDEX, first, -1)
    if mnemonic == "mad" and first == second == _INDEX:
        return third
    if mnemonic in ("or", "xor") and _INDEX in (first, second):  # a swizzle, or an addition without carries
        return _add_alternatives(first, second)
    constant = parse_constant(operands[-1])
    if constant is not None and mnemonic in ("and", "rem", "bfe"):
        mask = (1 << constant) - 1 if mnemonic == "bfe" else constant
        if 0 <= mask < 1 << _MAX_ADDRESS_BITS - 1:
            return _INDEX
        if mnemonic == "and":
            return first
    return _UNKNOWN


def _evaluate_offset(instruction: Instruction, offsets: Mapping[str, int]) -> int | None:
    source_offset = offsets.get(instruction.operands[1]) if instruction.operands[1:] else None
    if source_offset is None or instruction.guard:
        return None
    if instruction.mnemonic in ("mov", "cvta", "cvt"):
        return source_offset
    addend = parse_constant(instruction.operands[-1]) if instruction.mnemonic == "add" else None
    return None if addend is None else source_offset + addend
