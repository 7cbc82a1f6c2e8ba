"""Finds the addresses that are one of the kernel's pointer parameters plus an index.

Their tensor is known for the whole launch, so the tracer looks its bounds up once instead of at every access. An index
is any value computed from 32-bit values. A 64-bit offset may be the distance between two tensors, so it has no origin.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from math import gcd
from typing import NamedTuple

from miotriage.devices.tracing.ptx.parser import Function, Instruction, parse_constant

_WIDENING = re.compile(r"cvt\.[su]64\.[su](8|16|32)")
_COPY = re.compile(r"mov\.[bsu]64|cvta(\.to)?\.global\.u64")
_ARITHMETIC = re.compile(r"(add|sub|selp|mul\.lo|and|or|xor|neg|min|max|shl)\.[bsu]64")
_MAX_SHIFT = 16  # a shift by 32 is how a pointer is assembled from halves
_MAX_ACCESS_BYTES = 32


class Origin(NamedTuple):
    parameter: str  # as `[fwd_param_1+8]`; empty for a bare index
    multiple: int  # a power of two that divides the index


_UNKNOWN_ORIGIN = Origin("?", 1)


def find_pointer_origins(function: Function) -> dict[str, Origin]:
    """For each register whose assignments, in whatever order they run, all agree on a parameter."""
    if not function.is_kernel:
        return {}
    assignments: list[tuple[str, Instruction]] = []
    readers: dict[str, list[int]] = defaultdict(list)
    for instruction in filter(None, function.instructions):
        for register in instruction.list_destinations():
            for operand in instruction.operands[1:]:
                readers[operand].append(len(assignments))
            assignments.append((register, instruction))

    # Optimistic, so that a pointer incremented in a loop keeps its origin. The analysis is monotone, so it terminates.
    known: dict[str, Origin | None] = {register: None for register, _ in assignments}
    worklist = list(range(len(assignments)))[::-1]
    while worklist:
        register, instruction = assignments[worklist.pop()]
        result = (
            _evaluate_origin(instruction, known, function.name)
            if instruction.operands[0] == register
            else _UNKNOWN_ORIGIN
        )
        if result and (merged := _merge_origins(known[register] or result, result)) != known[register]:
            known[register] = merged
            worklist += readers[register]
    return {register: origin for register, origin in known.items() if origin and origin.parameter.startswith("[")}


def compute_constant_multiple(operand: str) -> int:
    """Of a number, or of a sum of two such as `0+-16`. It is 1 for anything else."""
    constant = parse_constant(operand)
    return 1 if constant is None else gcd(constant, _MAX_ACCESS_BYTES)


def _merge_origins(first: Origin, second: Origin) -> Origin:
    same = first.parameter == second.parameter
    return Origin(first.parameter, min(first.multiple, second.multiple)) if same else _UNKNOWN_ORIGIN


def _add_origins(first: Origin, second: Origin) -> Origin:
    if _UNKNOWN_ORIGIN in (first, second) or (first.parameter and second.parameter):
        return _UNKNOWN_ORIGIN
    return Origin(first.parameter or second.parameter, min(first.multiple, second.multiple))


def _evaluate_origin(instruction: Instruction, known: Mapping[str, Origin | None], kernel: str) -> Origin | None:
    """None while it depends on a register that has no origin yet."""
    opcode, sources = instruction.opcode, instruction.operands[1:]

    def get_origin(operand: str) -> Origin | None:
        is_small = re.fullmatch(r"-?\d{1,10}", operand)
        return Origin("", compute_constant_multiple(operand)) if is_small else known.get(operand, _UNKNOWN_ORIGIN)

    if opcode in ("ld.param.u64", "ld.param.b64"):
        is_kernel_parameter = re.fullmatch(rf"\[{re.escape(kernel)}_param_\d+(\+\d+)?\]", sources[0])
        return Origin(sources[0], _MAX_ACCESS_BYTES) if is_kernel_parameter else _UNKNOWN_ORIGIN
    if _WIDENING.fullmatch(opcode):
        return Origin("", 1)
    if opcode.startswith(("mul.wide.", "mad.wide.")):
        product, added = (
            Origin("", compute_constant_multiple(sources[1])),
            get_origin(sources[2] if sources[2:] else "0"),
        )
        return added and _add_origins(product, added)
    if _COPY.fullmatch(opcode):
        return get_origin(sources[0])
    arithmetic = _ARITHMETIC.fullmatch(opcode)
    if arithmetic is None:
        return _UNKNOWN_ORIGIN

    operation, first, second = arithmetic[1], get_origin(sources[0]), get_origin(sources[:2][-1])
    if first is None or second is None:
        return first or second if operation == "selp" else None
    if operation == "selp":
        return _merge_origins(first, second)
    if operation == "add" or (operation == "sub" and not second.parameter):
        return _add_origins(first, second)
    if first.parameter or second.parameter:
        return _UNKNOWN_ORIGIN
    if operation == "shl":
        is_short = sources[1].isdigit() and int(sources[1]) <= _MAX_SHIFT
        return Origin("", gcd(first.multiple << int(sources[1]), _MAX_ACCESS_BYTES)) if is_short else _UNKNOWN_ORIGIN
    if operation == "mul.lo":
        return Origin("", gcd(first.multiple * second.multiple, _MAX_ACCESS_BYTES))
    return _merge_origins(first, second)
