"""Reads from a cubin which functions have accesses that no patch sees, and the source line of an instruction."""

import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from miotriage.devices.tracing.ptx.parser import Line

_SECTION = np.dtype("u4,u4,u8,u8,u8,u8,u4,u4,u8,u8")
_SECTION.names = "name", "type", "flags", "address", "offset", "size", "link", "info", "alignment", "entry_size"
_SYMBOL_BYTES, _INSTRUCTION_BYTES, _OPCODE_MASK = 24, 16, 0x1FF
# The low 9 bits of an instruction, from sm_75 to sm_120.
_UNCHECKED_OPCODES = {
    "TMA": (0x1B4, 0x1B5, 0x1B6),
    "bulk copies": (0x1BA, 0x1BB),
    "textures or surfaces": (0x160, 0x161, 0x163, 0x166, 0x167, 0x16C, 0x199, 0x19A, 0x19D, 0x19E),
}
_UNCHECKED_KINDS = np.zeros(_OPCODE_MASK + 1, np.uint8)  # an index into _UNCHECKED_OPCODES, plus one
for _kind, _opcodes in enumerate(_UNCHECKED_OPCODES.values(), 1):
    _UNCHECKED_KINDS[list(_opcodes)] = _kind


class Cubin:
    def __init__(self, image: memoryview) -> None:
        """Keeps no reference to `image`. Raises ValueError if it is no ELF file."""
        if image[:5] != b"\x7fELF\x02":
            raise ValueError("its code is not a 64-bit ELF file")
        table_offset, count, names_index = struct.unpack_from("<Q12xHH", image, 40)
        headers = np.frombuffer(image, _SECTION, count, table_offset)
        extents = zip(headers["offset"].tolist(), headers["size"].tolist(), strict=True)
        contents = [image[offset : offset + size] for offset, size in extents]
        names = bytes(contents[names_index])
        sections = dict(zip((_read_string(names, name) for name in headers["name"].tolist()), contents, strict=True))

        self.unchecked_features: dict[str, str] = {}  # by function
        for name, code in sections.items():
            if name.startswith(".text."):
                opcodes = np.frombuffer(code, np.uint16)[:: _INSTRUCTION_BYTES // 2] & _OPCODE_MASK
                if kind := int(_UNCHECKED_KINDS[opcodes].max(initial=0)):
                    self.unchecked_features[name.removeprefix(".text.")] = list(_UNCHECKED_OPCODES)[kind - 1]
        needed = (".debug_line", ".rel.debug_line", ".rela.debug_line", ".symtab", ".strtab")
        self._sections = {name: bytes(sections.get(name, b"")) for name in needed} if needed[0] in sections else {}

    def find_line(self, symbol: str, offset: int) -> Line | None:
        """Of the instruction `offset` bytes into a function. None without line information."""
        if not self._sections:
            return None
        functions = dict(self._list_relocations())
        previous = None
        for position, address, line in _read_line_table(self._sections[".debug_line"]):
            function, start = functions.get(position, ("", 0))
            if function == symbol and previous and previous[0] <= offset < start + address:
                return previous[1]
            previous = (start + address, line) if function == symbol and line else None
        return None

    def _list_relocations(self) -> Iterator[tuple[int, tuple[str, int]]]:
        """The function and addend of each address in .debug_line, by its position."""
        with_addends = struct.iter_unpack("<QIIq", self._sections[".rela.debug_line"])
        without_addends = ((*entry, 0) for entry in struct.iter_unpack("<QII", self._sections[".rel.debug_line"]))
        for position, _, symbol_index, addend in (*with_addends, *without_addends):
            (name,) = struct.unpack_from("<I", self._sections[".symtab"], symbol_index * _SYMBOL_BYTES)
            yield position, (_read_string(self._sections[".strtab"], name).removeprefix(".text."), addend)


def _read_string(table: bytes, start: int) -> str:
    return os.fsdecode(table[start : table.index(0, start)])


class _Reader(io.BytesIO):
    def read_integer(self, nbytes: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.read(nbytes), "little", signed=signed)

    def read_leb128(self, *, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.read_integer(1)
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def read_string(self) -> str:
        return os.fsdecode(bytes(iter(lambda: self.read_integer(1), 0)))


def _read_line_table(section: bytes) -> Iterator[tuple[int, int, Line | None]]:
    """The rows of DWARF 2 to 4: the position of the sequence's address, the offset from it, and the line or its end."""
    reader = _Reader(section)
    while reader.tell() < len(section):
        end = reader.read_integer(4) + reader.tell()
        version = reader.read_integer(2)
        program_start = reader.read_integer(4) + reader.tell()
        if version > 4:
            return
        address_unit = reader.read_integer(1)
        reader.read(2 if version == 4 else 1)
        line_base, line_range, opcode_base = (reader.read_integer(1, signed=index == 0) for index in range(3))
        argument_counts = reader.read(opcode_base - 1)
        directories, files = ["", *iter(reader.read_string, "")], {}
        for index, name in enumerate(iter(reader.read_string, ""), 1):
            directory, _, _ = (reader.read_leb128() for _ in range(3))
            files[index] = Path(directories[directory], name)
        reader.seek(program_start)
        position, address, file, number = 0, 0, 1, 1
        while reader.tell() < end:
            opcode = reader.read_integer(1)
            if opcode == 0:
                next_position = reader.read_leb128() + reader.tell()
                extended_opcode = reader.read_integer(1)
                if extended_opcode == 1:  # DW_LNE_end_sequence
                    yield position, address, None
                    file, number = 1, 1
                elif extended_opcode == 2:  # DW_LNE_set_address
                    position, address = reader.tell(), reader.read_integer(8)
                reader.seek(next_position)
            elif opcode == 1 or opcode >= opcode_base:  # DW_LNS_copy, or a special opcode
                if opcode != 1:
                    address += (opcode - opcode_base) // line_range * address_unit
                    number += (opcode - opcode_base) % line_range + line_base
                yield position, address, Line(files[file], number) if number and file in files else None
            elif opcode == 2:  # DW_LNS_advance_pc
                address += reader.read_leb128() * address_unit
            elif opcode == 3:  # DW_LNS_advance_line
                number += reader.read_leb128(signed=True)
            elif opcode == 4:  # DW_LNS_set_file
                file = reader.read_leb128()
            elif opcode == 8:  # DW_LNS_const_add_pc
                address += (255 - opcode_base) // line_range * address_unit
            elif opcode == 9:  # DW_LNS_fixed_advance_pc
                address += reader.read_integer(2)
            else:
                for _ in range(argument_counts[opcode - 1]):
                    reader.read_leb128()
