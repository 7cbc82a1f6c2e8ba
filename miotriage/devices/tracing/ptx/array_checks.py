"""The PTX that checks shared and local accesses against their arrays. An invalid access is predicated off."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from miotriage.devices.tracing.ptx.accesses import Access
from miotriage.devices.tracing.ptx.arrays import Array
from miotriage.devices.tracing.ptx.checks import emit_tile_span
from miotriage.devices.tracing.ptx.parser import Instruction, Line
from miotriage.devices.tracing.ptx.provenance import Provenance
from miotriage.devices.tracing.ptx.recorder import ARRAY_TAG, emit_array_entry
from miotriage.devices.tracing.ptx.records import SiteTable

ARRAY_REGISTERS = ".reg .b32 %mt_address, %mt_span, %mt_offset, %mt_distance, %mt_tag;"
_MAX_SPAN = 1 << 30  # larger run-time sizes are clamped, so that the 32-bit arithmetic cannot wrap
_BLOCK_ADDRESS_BITS = 24  # of an address in the cluster's window, without the block's rank


class Member(NamedTuple):
    line: Line | None
    writes: bool
    start: int  # relative to the base register of the check's first access
    end: int


@dataclass
class ArrayCheck:
    """One test for the accesses of a basic block whose addresses differ by constants.

    It precedes the first of them, and covers the span from their lowest byte to their highest. The host derives each
    access's distance from the span's. Members are added while the block is rewritten, so the code is emitted last.
    """

    number: int
    instruction: Instruction  # of the first access
    access: Access
    arrays: tuple[Array, ...]  # of one space; the span must lie within one of them
    base_bits: int | None  # None if the base is a variable
    may_be_remote: bool  # whether the address may be in another block of the cluster
    provenance: Provenance | None  # without it, only a generic address in the arrays' space is checked
    members: list[Member] = field(default_factory=list)

    @property
    def invalid(self) -> str:
        return f"%mt_outside{self.number}"

    def emit_test(self, sites: SiteTable) -> str:
        start, end = min(member.start for member in self.members), max(member.end for member in self.members)
        margins = [(member.line, member.writes, member.start - start, end - member.end) for member in self.members]
        code = [*self._emit_span(end - start), *self._emit_address(start)]
        for index, array in enumerate(self.arrays):
            code += self._emit_distance(index, ARRAY_TAG + sites.add_array_sites(array, margins))
        code += *self._emit_conditions(), emit_array_entry(self.invalid, "%mt_distance", "%mt_tag")
        if self.access.kind in ("matrix", "tile"):  # all lanes of a warp must run the instruction, or none
            code.append(f"vote.sync.any.pred {self.invalid}, {self.invalid}, 0xffffffff;")
        return "\n".join(code)

    def _is_generic(self) -> bool:
        return self.access.space == "generic" and self.base_bits is not None

    def _emit_span(self, constant_span: int) -> Iterator[str]:
        if self.access.size_operand:
            yield f"min.u32 %mt_span, {self.access.size_operand}, {_MAX_SPAN};"
        elif self.access.rows:
            yield from emit_tile_span(self.access, self.instruction, "%mt_d")
            yield f"min.u64 %mt_d, %mt_d, {_MAX_SPAN};"
            yield "cvt.u32.u64 %mt_span, %mt_d;"
        else:
            yield f"mov.b32 %mt_span, {min(constant_span, _MAX_SPAN)};"

    def _emit_address(self, start: int) -> Iterator[str]:
        """Sets %mt_address in the arrays' space, and %mt_p to whether a generic address is in that space."""
        base = self.access.base
        if self._is_generic():
            space = "shared::cluster" if self.may_be_remote else self.arrays[0].space
            yield f"add.s64 %mt_d, {base}, {start};"
            yield f"isspacep.{space} %mt_p, %mt_d;"
            yield f"cvta.to.{space}.u64 %mt_d, %mt_d;"
            yield "cvt.u32.u64 %mt_address, %mt_d;"
        else:
            yield f"{'cvt.u32.u64' if self.base_bits == 64 else 'mov.u32'} %mt_address, {base};"
            yield f"add.s32 %mt_address, %mt_address, {start};"
        if self.may_be_remote:
            yield "mapa.shared::cluster.u32 %mt_address, %mt_address, 0;"

    def _emit_distance(self, array_index: int, first_tag: int) -> Iterator[str]:
        """Updates `invalid`, and the %mt_distance and %mt_tag of the nearest array."""
        array, is_first = self.arrays[array_index], array_index == 0
        yield f"mov.u32 %mt_r0, {array.symbol};"
        if array.start:
            yield f"add.s32 %mt_r0, %mt_r0, {array.start};"
        if self.may_be_remote:
            yield "mapa.shared::cluster.u32 %mt_r0, %mt_r0, 0;"
        yield "sub.s32 %mt_offset, %mt_address, %mt_r0;"
        if self.may_be_remote:
            yield f"bfe.s32 %mt_offset, %mt_offset, 0, {_BLOCK_ADDRESS_BITS};"
        if self._is_generic() and self.provenance:  # outside the space, whatever its low 32 bits are
            yield f"setp.lt.and.u32 %mt_q, %mt_offset, {1 << _BLOCK_ADDRESS_BITS}, !%mt_p;"
            yield f"selp.b32 %mt_offset, {_MAX_SPAN}, %mt_offset, %mt_q;"
        # %mt_r0 is the largest valid offset, which is negative if the array is smaller than the span.
        yield f"mov.u32 %mt_r0, {'%dynamic_smem_size' if array.size is None else array.size};"
        yield "sub.s32 %mt_r0, %mt_r0, %mt_span;"
        yield "setp.lt.s32 %mt_q, %mt_offset, 0;"
        distance, tag = ("%mt_distance", "%mt_tag") if is_first else ("%mt_r1", "%mt_r2")
        yield "selp.b32 %mt_r3, 0, %mt_r0, %mt_q;"
        yield f"sad.s32 {distance}, %mt_offset, %mt_r3, 0;"
        yield f"selp.b32 {tag}, {first_tag}, {first_tag + 1}, %mt_q;"  # in the order of ARRAY_OUTCOMES
        outside = self.invalid if is_first else "%mt_q"
        yield f"setp.gt.or.s32 {outside}, %mt_offset, %mt_r0, %mt_q;"
        if self.provenance and self.provenance.mask_register:  # an array that is not in the mask is infinitely far
            yield f"and.b32 %mt_r0, {self.provenance.mask_register}, {self.provenance.masks[array_index]};"
            yield "setp.eq.u32 %mt_run, %mt_r0, 0;"
            yield f"or.pred {outside}, {outside}, %mt_run;"
            yield f"selp.b32 {distance}, -1, {distance}, %mt_run;"
        if not is_first:
            yield f"and.pred {self.invalid}, {self.invalid}, %mt_q;"
            yield "setp.lt.u32 %mt_q, %mt_r1, %mt_distance;"
            yield "selp.b32 %mt_distance, %mt_r1, %mt_distance, %mt_q;"
            yield "selp.b32 %mt_tag, %mt_r2, %mt_tag, %mt_q;"

    def _emit_conditions(self) -> Iterator[str]:
        """Clears `invalid` where the thread does not access the arrays' space."""
        invalid = self.invalid
        if self._is_generic() and not self.provenance:
            yield f"and.pred {invalid}, {invalid}, %mt_p;"
        if self.access.size_operand:
            yield f"setp.ne.and.u32 {invalid}, %mt_span, 0, {invalid};"
        if self.access.lane_count < 32:
            yield "mov.u32 %mt_r0, %laneid;"
            yield f"setp.lt.and.u32 {invalid}, %mt_r0, {self.access.lane_count}, {invalid};"
        if self.instruction.guard:
            yield f"and.pred {invalid}, {invalid}, {self.instruction.guard};"
