"""Decodes a TMA descriptor (CUtensorMap) in the kernel, just before the copy that uses it.

So a descriptor may be a parameter, or in global or constant memory, and may be selected at run time. Its layout is not
documented, so `find_layout_mismatch` compares the fields below with what the driver encodes.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from miotriage.devices.tracing.ptx.accesses import Access
from miotriage.devices.tracing.ptx.parser import Instruction

BOX_BYTES = "%mt_box_bytes"  # the size of the copy in shared memory; 0 if that is unknown
REGISTERS = f"""\
.reg .b32 %mt_word<16>, %mt_size, %mt_box, %mt_step, %mt_low, %mt_high, %mt_element_bytes, {BOX_BYTES};
.reg .b64 %mt_tile_start, %mt_tile_bytes, %mt_pitch;
.reg .pred %mt_empty;"""
_MAX_RANK = 5
_STRIDE_UNIT = 16


class _Field(NamedTuple):
    word: int  # of 32 bits
    shift: int = 0
    bits: int = 32

    def read_value(self, descriptor: bytes) -> int:
        return int.from_bytes(descriptor, "little") >> 32 * self.word + self.shift & (1 << self.bits) - 1

    def emit_read(self, register: str) -> str:
        return f"bfe.u32 {register}, %mt_word{self.word}, {self.shift}, {self.bits};"


# Sizes, boxes, steps and pixel counts are stored minus one. Strides begin with that of dimension 1.
_ADDRESS = _Field(0), _Field(1)
_FORMAT = _Field(2, 7, 4)
_INTERLEAVE = _Field(2, 11, 2)
_STRIDES = [(_Field(3 + index), _Field(7, 4 * index, 4)) for index in range(_MAX_RANK - 1)]
_SIZES = [_Field(8 + index) for index in range(_MAX_RANK)]
_STEPS = [_Field(13, 3 * index, 3) for index in range(_MAX_RANK)]
_BOXES = [_Field(13, 24, 8), *(_Field(14, 8 * index, 8) for index in range(_MAX_RANK - 1))]
_PIXELS = _Field(15, 0, 10)  # of an im2col descriptor
_FORMAT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2)  # later formats have elements below a byte, and count as 0
_DATA_TYPE_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)  # by CUtensorMapDataType


@dataclass(frozen=True)
class TensorMap:
    """The arguments of cuTensorMapEncodeTiled, or of cuTensorMapEncodeIm2col if `pixel_count` is set."""

    address: int
    data_type: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    box: tuple[int, ...]  # for im2col, only the channel count
    steps: tuple[int, ...]
    interleave: int = 0
    pixel_count: int | None = None


def emit_decoder(instruction: Instruction, descriptor: Access) -> tuple[str, Access]:
    """The code that sets BOX_BYTES, and the access from the first to the last global byte that the copy uses.

    That is the box clipped to the descriptor's sizes. In other modes than `tile` it is the descriptor's whole extent.
    """
    qualifiers = instruction.opcode.split(".")
    rank = next(int(qualifier[0]) for qualifier in qualifiers if re.fullmatch(r"\dd", qualifier))
    mode = next((qualifier for qualifier in qualifiers if qualifier.startswith(("tile", "im2col"))), "tile")
    coordinates = instruction.operands[descriptor.operand].partition(",")[2].strip(" \t\n{}]").split(",")
    guard = f"@{instruction.guard} " if instruction.guard else ""
    code = [f"mov.b32 %mt_word{word}, 0;" for word in range(16) if guard]
    for first in range(0, 16, 4):
        words = ", ".join(f"%mt_word{word}" for word in range(first, first + 4))
        code.append(f"{guard}ld.v4.b32 {{{words}}}, [{descriptor.base}+{descriptor.offset}+{4 * first}];")
    code += (
        _FORMAT.emit_read("%mt_r0"),
        "shl.b32 %mt_r0, %mt_r0, 2;",
        f"bfe.u64 %mt_d, {sum(nbytes << 4 * index for index, nbytes in enumerate(_FORMAT_BYTES))}, %mt_r0, 4;",
        "cvt.u32.u64 %mt_element_bytes, %mt_d;",
        *_emit_extent(rank, coordinates if mode == "tile" else None),
        *_emit_box_bytes(rank, mode),
    )
    access = replace(descriptor, base="%mt_tile_start", offset="0", alignment=1, size_operand="%mt_tile_bytes")
    return "\n".join(code), access


def _emit_extent(rank: int, coordinates: Sequence[str] | None) -> Iterator[str]:
    yield f"mov.b64 %mt_tile_start, {{%mt_word{_ADDRESS[0].word}, %mt_word{_ADDRESS[1].word}}};"
    yield "cvt.u64.u32 %mt_tile_bytes, %mt_element_bytes;"
    yield "mov.pred %mt_empty, 0;"
    for dimension in range(rank):
        if dimension:
            low, high = _STRIDES[dimension - 1]
            yield high.emit_read("%mt_r0")
            yield f"mov.b64 %mt_pitch, {{%mt_word{low.word}, %mt_r0}};"
            yield f"mul.lo.u64 %mt_pitch, %mt_pitch, {_STRIDE_UNIT};"
        else:
            yield "cvt.u64.u32 %mt_pitch, %mt_element_bytes;"
        yield _SIZES[dimension].emit_read("%mt_high")
        if coordinates:  # %mt_low and %mt_high become the first and last index in bounds
            yield _BOXES[dimension].emit_read("%mt_box")
            yield f"mov.b32 %mt_low, {coordinates[dimension].strip()};"
            yield "add.sat.s32 %mt_r0, %mt_low, %mt_box;"
            yield "max.s32 %mt_low, %mt_low, 0;"
            yield "setp.lt.or.s32 %mt_empty, %mt_r0, 0, %mt_empty;"
            yield "min.u32 %mt_high, %mt_high, %mt_r0;"
            yield "setp.lt.or.u32 %mt_empty, %mt_high, %mt_low, %mt_empty;"
            yield "sub.u32 %mt_high, %mt_high, %mt_low;"
            yield "cvt.u64.u32 %mt_d, %mt_low;"
            yield "mad.lo.u64 %mt_tile_start, %mt_d, %mt_pitch, %mt_tile_start;"
        yield "cvt.u64.u32 %mt_d, %mt_high;"
        yield "mad.lo.u64 %mt_tile_bytes, %mt_d, %mt_pitch, %mt_tile_bytes;"
    yield "selp.b64 %mt_tile_bytes, 0, %mt_tile_bytes, %mt_empty;"


def _emit_box_bytes(rank: int, mode: str) -> Iterator[str]:
    if mode not in ("tile", "im2col", "im2col_no_offs"):
        yield f"mov.b32 {BOX_BYTES}, 0;"
        return
    yield _INTERLEAVE.emit_read("%mt_r0")
    yield "setp.eq.u32 %mt_p, %mt_r0, 0;"
    yield f"selp.b32 {BOX_BYTES}, %mt_element_bytes, 0, %mt_p;"
    # The copy ignores the step of dimension 0.
    factors = [
        (_BOXES[0], None),
        *(zip(_BOXES[1:rank], _STEPS[1:rank], strict=True) if mode == "tile" else [(_PIXELS, None)]),
    ]
    for count, step in factors:
        yield count.emit_read("%mt_box")
        if step:
            yield step.emit_read("%mt_step")
            yield "add.u32 %mt_step, %mt_step, 1;"
            yield "div.u32 %mt_box, %mt_box, %mt_step;"
        yield f"mad.lo.u32 {BOX_BYTES}, {BOX_BYTES}, %mt_box, {BOX_BYTES};"


def find_layout_mismatch(encode: Callable[[TensorMap], bytes], address: int) -> str | None:
    """The first field that does not decode to what `encode` was given. `address` is a multiple of 32."""
    sizes, strides = (0x101, 0x202, 0x303, 0x404, 0x505), (0x1110, 0x12_2222_2220, 0x34_3333_3330, 0xFE_DCBA_9870)
    tiled = TensorMap(address, 0, sizes, strides, (16, 7, 9, 11, 13), (1, 3, 4, 5, 8))
    probes = [
        *(
            TensorMap(address, data_type, (64, 5), (1024,), (16, 3), (1, 1))
            for data_type in range(len(_DATA_TYPE_BYTES))
        ),
        tiled,
        TensorMap(address, 6, (8, 4, 4), (128, 512), (8, 2, 2), (1, 1, 1), interleave=1),
        TensorMap(address, 6, (64, 17, 18, 19), (128, 4096, 1 << 17), (32,), (1, 2, 1, 1), pixel_count=0x2A5),
    ]
    for probe in probes:
        for name, decoded, expected in _decode_fields(encode(probe), probe):
            if decoded != expected:
                return f"its {name} decodes to {decoded}, expected {expected}"
    return None


def _decode_fields(descriptor: bytes, probe: TensorMap) -> Iterator[tuple[str, int, int]]:
    def read_wide(low: _Field, high: _Field) -> int:
        return low.read_value(descriptor) | high.read_value(descriptor) << 32

    element_bytes = dict(enumerate(_FORMAT_BYTES)).get(_FORMAT.read_value(descriptor), 0)
    yield "address", read_wide(*_ADDRESS), probe.address
    yield f"element size for data type {probe.data_type}", element_bytes, _DATA_TYPE_BYTES[probe.data_type]
    yield "interleave", _INTERLEAVE.read_value(descriptor), probe.interleave
    for halves, stride in zip(_STRIDES, probe.strides, strict=False):
        yield "stride", read_wide(*halves) * _STRIDE_UNIT, stride
    for name, fields, values in (
        ("size", _SIZES, probe.sizes),
        ("box", _BOXES, probe.box),
        ("step", _STEPS, probe.steps),
    ):
        for field, value in zip(fields, values, strict=False):
            yield name, field.read_value(descriptor) + 1, value
    if probe.pixel_count:
        yield "pixel count", _PIXELS.read_value(descriptor) + 1, probe.pixel_count
