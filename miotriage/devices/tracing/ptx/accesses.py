"""Determines which bytes of global, shared and local memory a PTX instruction accesses."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from miotriage.devices.tracing.ptx.parser import Instruction, parse_constant, parse_type_bits

type Space = Literal["global", "shared", "cluster", "local", "generic"]  # cluster: any block's shared memory
type Kind = Literal["basic", "copy", "bulk", "tensor", "matrix", "tile", "mbarrier"]
type TypeLookup = Callable[[str], str | None]

VARIABLE = "variable"  # the pseudo-type of a name that is a variable, not a register
_SPACES: dict[str, Space] = {
    "global": "global",
    "shared": "shared",
    "shared::cta": "shared",
    "shared::cluster": "cluster",
    "local": "local",
}
# These take an address, but it is read-only or in tensor memory, or is only a hint that cannot fault.
_IGNORED_QUALIFIERS = {"const", "param", "tcgen05", "clusterlaunchcontrol", "fence"}
_IGNORED_QUALIFIERS |= {"prefetch", "prefetchu", "applypriority", "createpolicy"}
_BASIC_OPCODES = {"ld": False, "ldu": False, "st": True, "atom": True, "red": True}  # whether each writes
_ADDRESS = re.compile(r"\[\s*([\w$%]+)\s*([+-][^\],]*)?(,[^\]]*)?\]")
_TILE_SHAPE = re.compile(r"\.m(\d+)n(\d+)k(\d+)")
_MATRIX_ROW_BYTES = _BULK_ALIGNMENT = 16
_MBARRIER_BYTES = 8
_TENSOR_TILE_ALIGNMENT = 128


class UnknownAccessError(Exception):
    """The instruction may access memory in a way that is not modelled."""


@dataclass(frozen=True)
class Rows:
    """A matrix tile: `count` runs of the access's size, a run-time number of elements apart."""

    count: int
    element_bits: int
    stride_operand: int


@dataclass(frozen=True)
class Access:
    """One address operand. The global operand of the kind `tensor` is the address of a TMA descriptor."""

    kind: Kind  # copy: cp.async; bulk: cp.async.bulk; tensor: TMA; matrix: ldmatrix and stmatrix; tile: wmma
    space: Space
    operand: int  # the index of the address operand
    base: str  # a register of 32 or 64 bits, or a variable
    offset: str  # a constant expression
    writes: bool
    size: int  # 0 for the kinds `bulk` and `tensor`
    alignment: int
    is_atomic: bool = False
    value: str | None = None  # the operand that `st` stores: a register, a constant or a vector in braces
    size_operand: str | None = None  # the byte count of a bulk copy
    source_size: str | None = None  # cp.async reads only this many of `size` bytes
    ignore_source: str | None = None  # or none of them, if this predicate holds
    rows: Rows | None = None
    lane_count: int = 32  # ldmatrix and stmatrix use only the addresses of the first lanes

    @property
    def has_fixed_size(self) -> bool:
        return not (self.source_size or self.rows or self.size_operand)


def parse_accesses(instruction: Instruction, register_type: TypeLookup) -> tuple[Access, ...]:
    """In operand order, so a copy's destination precedes its source. Raises UnknownAccessError."""
    addresses = [index for index, operand in enumerate(instruction.operands) if operand.startswith("[")]
    qualifiers = instruction.opcode.split(".")
    if not addresses or _IGNORED_QUALIFIERS & {qualifier.partition("::")[0] for qualifier in qualifiers}:
        return ()
    spaces = [_SPACES[qualifier] for qualifier in qualifiers if qualifier in _SPACES] or ["generic"]

    def parse_address(position: int, kind: Kind, space: Space, writes: bool, size: int, alignment: int) -> Access:
        address = _ADDRESS.fullmatch(instruction.operands[addresses[position]])
        if address is None or (address[3] and kind != "tensor"):
            raise UnknownAccessError
        base_type = register_type(address[1]) or ""
        widths = (64,) if space in ("global", "generic") else (32, 64)
        if base_type != VARIABLE and parse_type_bits(base_type) not in widths:
            raise UnknownAccessError
        offset = "0" + "".join((address[2] or "").split())
        _parse_integer(offset)
        return Access(kind, space, addresses[position], address[1], offset, writes, size, alignment)

    def parse_mbarrier(position: int, space: Space) -> Access:
        writes = not {"test_wait", "try_wait"} & set(qualifiers)
        return replace(parse_address(position, "mbarrier", space, writes, *[_MBARRIER_BYTES] * 2), is_atomic=True)

    if "mbarrier" in qualifiers:
        return (parse_mbarrier(0, spaces[0]),)
    if qualifiers[0] == "cp" and len(spaces) == 2 and len(addresses) >= 2:
        if "bulk" not in qualifiers:
            size = _parse_integer(instruction.operands[2])
            destination, source = (parse_address(i, "copy", spaces[i], i == 0, size, size) for i in (0, 1))
            return destination, _add_source_size(source, instruction, register_type)
        if "tensor" in qualifiers:
            pair = [parse_address(i, "tensor", spaces[i], i == 0, 0, _TENSOR_TILE_ALIGNMENT) for i in (0, 1)]
        else:
            pair = [parse_address(i, "bulk", spaces[i], i == 0, 0, _BULK_ALIGNMENT) for i in (0, 1)]
            pair = [replace(access, size_operand=instruction.operands[2]) for access in pair]
        mbarriers = [parse_mbarrier(2, spaces[0])] if addresses[2:] else []
        return replace(pair[0], is_atomic="reduce" in qualifiers), pair[1], *mbarriers
    if qualifiers[0] in ("ldmatrix", "stmatrix"):
        access = parse_address(0, "matrix", spaces[0], qualifiers[0] == "stmatrix", *[_MATRIX_ROW_BYTES] * 2)
        row_count = 16 if "m16n16" in qualifiers else 8
        return (replace(access, lane_count=row_count * _parse_count(qualifiers, "x")),)

    bits = next(filter(None, map(parse_type_bits, qualifiers)), None)
    if bits is None:
        raise UnknownAccessError
    if qualifiers[0] == "wmma":
        count, length = _parse_tile_shape(instruction.opcode)
        access = parse_address(0, "tile", spaces[0], qualifiers[1] == "store", length * bits // 8, 1)
        if len(instruction.operands) == 2:  # no stride: the rows are dense
            return (replace(access, size=count * length * bits // 8),)
        return (replace(access, rows=Rows(count, bits, 2)),)
    if qualifiers[0] not in _BASIC_OPCODES or ("async" in qualifiers and len(addresses) == 1):
        raise UnknownAccessError
    size = bits // 8 * _parse_count(qualifiers, "v")
    access = replace(
        parse_address(0, "basic", spaces[0], _BASIC_OPCODES[qualifiers[0]], size, size),
        is_atomic=qualifiers[0] in ("atom", "red"),
        value=instruction.operands[1] if qualifiers[0] == "st" else None,
    )
    return (access, parse_mbarrier(1, spaces[0])) if "async" in qualifiers else (access,)


def _add_source_size(source: Access, instruction: Instruction, register_type: TypeLookup) -> Access:
    optional = instruction.operands[3 : -1 if "L2::cache_hint" in instruction.opcode else None]
    if optional and register_type(optional[0].lstrip("! ")) == "pred":
        return replace(source, ignore_source=optional[0])
    return replace(source, source_size=optional[0] if optional else None)


def _parse_count(qualifiers: list[str], prefix: str) -> int:
    """The number in a qualifier such as `v4` or `x2`; 1 without one."""
    return next((int(qualifier[1:]) for qualifier in qualifiers if re.fullmatch(rf"{prefix}\d+", qualifier)), 1)


def _parse_tile_shape(opcode: str) -> tuple[int, int]:
    """The number of contiguous runs in a wmma load or store, and the element count of each."""
    qualifiers = opcode.split(".")
    shape = _TILE_SHAPE.search(opcode)
    if shape is None:
        raise UnknownAccessError
    m, n, k = map(int, shape.groups())
    rows, columns = (m, k) if "a" in qualifiers else (k, n) if "b" in qualifiers else (m, n)
    return (columns, rows) if "col" in qualifiers else (rows, columns)


def _parse_integer(text: str) -> int:
    value = parse_constant(text)
    if value is None:
        raise UnknownAccessError
    return value
