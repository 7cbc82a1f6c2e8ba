"""The PTX that checks global accesses against the tensors' bounds. The tracer's registers all begin with %mt_.

Addresses are compared as signed numbers: real ones are positive, and a bound may then go below zero without wrapping.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from miotriage.devices.tracing.ptx.accesses import Access
from miotriage.devices.tracing.ptx.origins import Origin, compute_constant_multiple
from miotriage.devices.tracing.ptx.parser import Instruction
from miotriage.devices.tracing.ptx.recorder import END_OFFSETS, emit_row_lookup
from miotriage.devices.tracing.ptx.records import BOUNDS, BOUNDS_NAME, RECORDS_NAME

_SINK_BYTES = 1024  # the largest wmma tile


@dataclass(frozen=True)
class Window:
    """The addresses at which one kind of access may start in the tensor that a pointer parameter points to."""

    parameter: str
    writes: bool
    last_offset: int  # of the last byte from the first
    alignment: int  # that the pointer itself must have; otherwise the window is empty


@dataclass(frozen=True)
class Check:
    access: Access
    window: int | None  # an index into the prologue's windows; None if the tensor is looked up by the address
    alignment: int  # that is still to be checked


def create_window(access: Access, origin: Origin) -> Window:
    is_aligned_as_pointer = min(origin.multiple, compute_constant_multiple(access.offset)) >= access.alignment
    return Window(
        origin.parameter, access.writes, _get_last_offset(access), access.alignment if is_aligned_as_pointer else 1
    )


def emit_declarations(records_bytes: int) -> str:
    return f"""
.visible .const .align 16 .b8 {BOUNDS_NAME}[{BOUNDS.itemsize}];
.visible .global .align 16 .b8 {RECORDS_NAME}[{records_bytes}];
.global .align 256 .b8 miotriage_zeros[{_SINK_BYTES}];
.global .align 256 .b8 miotriage_sink[{_SINK_BYTES}];
"""


def emit_prologue(windows: Sequence[Window]) -> str:
    """Declares the registers, and computes the windows."""
    code = [
        ".reg .pred %mt_invalid, %mt_p, %mt_q, %mt_any, %mt_skip, %mt_run;",
        ".reg .b64 %mt_first, %mt_last_offset, %mt_last, %mt_anchor;",
        ".reg .b64 %mt_row, %mt_start, %mt_end, %mt_safe, %mt_d;",
        ".reg .b32 %mt_slot, %mt_writes, %mt_outcome, %mt_record, %mt_stride, %mt_r<6>;",
    ]
    for index, window in enumerate(windows):
        code += [
            f".reg .b64 %mt_start{index}, %mt_end{index};",
            f"ld.param.u64 %mt_anchor, {window.parameter};",
            _emit_bounds_lookup("%mt_anchor", window.writes, window.last_offset),
            f"and.b64 %mt_d, %mt_anchor, {window.alignment - 1};",
            "setp.eq.u64 %mt_p, %mt_d, 0;",
            f"selp.b64 %mt_end{index}, %mt_end, 0, %mt_p;",
            f"mov.b64 %mt_start{index}, %mt_start;",
        ]
    return "\n".join(code)


def emit_check(instruction: Instruction, check: Check) -> tuple[str, Instruction]:
    """The code that sets %mt_invalid, and the instruction with an address that is safe."""
    access = check.access
    operands = list(instruction.operands)
    code = [f"add.s64 %mt_first, {access.base}, {access.offset};", *_emit_bounds_test(check, instruction)]
    if check.alignment > 1:
        code += [
            "cvt.u32.u64 %mt_r0, %mt_first;",
            f"and.b32 %mt_r0, %mt_r0, {check.alignment - 1};",
            "setp.ne.or.u32 %mt_invalid, %mt_r0, 0, %mt_invalid;",
        ]
    if access.source_size or is_predicated(access):
        code.append("setp.ne.and.s64 %mt_invalid, %mt_last_offset, -1, %mt_invalid;")
    if ignore := access.ignore_source:
        code.append(f"and.pred %mt_invalid, %mt_invalid, {ignore[1:] if ignore.startswith('!') else '!' + ignore};")
    if instruction.guard:
        code.append(f"and.pred %mt_invalid, %mt_invalid, {instruction.guard};")
    if is_predicated(access):
        return "\n".join(code), instruction
    take_address = "mov.u64" if ".global" in instruction.opcode else "cvta.global.u64"
    code += [
        f"{take_address} %mt_safe, {'miotriage_sink' if access.writes else 'miotriage_zeros'};",
        "selp.b64 %mt_safe, %mt_safe, %mt_first, %mt_invalid;",
    ]
    operands[access.operand] = "[%mt_safe]"
    if rows := access.rows:
        dense_stride = access.size * 8 // rows.element_bits
        code.append(f"selp.b32 %mt_stride, {dense_stride}, {operands[rows.stride_operand]}, %mt_invalid;")
        operands[rows.stride_operand] = "%mt_stride"
    return "\n".join(code), replace(instruction, operands=tuple(operands))


def emit_tile_span(access: Access, instruction: Instruction, register: str) -> list[str]:
    """Sets the 64-bit `register` to the byte count from a wmma tile's first byte to its last."""
    assert access.rows
    return [
        f"mov.u32 %mt_r0, {instruction.operands[access.rows.stride_operand]};",
        f"mul.wide.u32 {register}, %mt_r0, {(access.rows.count - 1) * access.rows.element_bits};",
        f"shr.u64 {register}, {register}, 3;",
        f"add.s64 {register}, {register}, {access.size};",
    ]


def is_predicated(access: Access) -> bool:
    """Whether an invalid global access is predicated off, because it is too large to redirect."""
    return access.kind in ("bulk", "tensor")


def _get_last_offset(access: Access) -> int:
    """The offset that is subtracted from the bound once, instead of being added to each address."""
    return access.size - 1 if access.has_fixed_size else 0


def _emit_bounds_test(check: Check, instruction: Instruction) -> list[str]:
    """Sets %mt_invalid, and its %mt_last_offset where the size is known only at run time."""
    access = check.access
    suffix = "" if check.window is None else check.window
    code = [_emit_bounds_lookup("%mt_first", access.writes, _get_last_offset(access))] if check.window is None else []
    if access.source_size:
        code += [
            f"mov.u32 %mt_r1, {access.source_size};",
            f"min.u32 %mt_r1, %mt_r1, {access.size};",
            "cvt.u64.u32 %mt_last_offset, %mt_r1;",
        ]
    elif access.rows:
        code += emit_tile_span(access, instruction, "%mt_last_offset")
    elif access.kind == "tensor":
        code.append(f"mov.b64 %mt_last_offset, {access.size_operand};")
    elif access.size_operand:
        code += f"mov.u32 %mt_r1, {access.size_operand};", "cvt.u64.u32 %mt_last_offset, %mt_r1;"
    if not access.has_fixed_size:
        code.append("sub.s64 %mt_last_offset, %mt_last_offset, 1;")
    return [
        *code,
        f"add.s64 %mt_last, %mt_first, {0 if access.has_fixed_size else '%mt_last_offset'};",
        f"setp.lt.s64 %mt_invalid, %mt_first, %mt_start{suffix};",
        f"setp.ge.or.s64 %mt_invalid, %mt_last, %mt_end{suffix}, %mt_invalid;",
    ]


def _emit_bounds_lookup(address: str, writes: bool, last_offset: int) -> str:
    """Sets %mt_start, and %mt_end to the first address from which an access with `last_offset` is out of bounds."""
    return f"""{emit_row_lookup(address)}
ld.const.u64 %mt_end, [%mt_row+{END_OFFSETS[writes]}];
sub.s64 %mt_end, %mt_end, {last_offset};"""
