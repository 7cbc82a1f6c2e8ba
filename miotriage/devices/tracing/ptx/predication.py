"""Predicates off an instruction whose access is invalid, so that the kernel still ends."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from miotriage.devices.tracing.ptx.accesses import VARIABLE, TypeLookup
from miotriage.devices.tracing.ptx.parser import REGISTER_NAME, Instruction, parse_type_bits
from miotriage.devices.tracing.ptx.passes import CheckedAccess

_MAX_CLUSTER_BLOCKS = 16


def emit_predicated(
    instruction: Instruction, conditions: Sequence[str], accesses: Sequence[CheckedAccess], register_type: TypeLookup
) -> str:
    """Skips `instruction` if any of `conditions` holds. Its results are then 0, and a wait succeeds."""
    skip, code = conditions[0], []
    for condition in conditions[1:]:
        code.append(f"or.pred %mt_skip, {skip}, {condition};")
        skip = "%mt_skip"
    completion: list[str] = []
    if len(accesses) > 1 and accesses[-1].access.kind == "mbarrier":
        byte_count = accesses[0].byte_count or str(accesses[0].access.size)
        # Without its byte count, a skipped copy cannot be completed and its consumers would wait forever.
        code += f"mov.b32 %mt_r2, {byte_count};", f"setp.ne.and.u32 %mt_skip, %mt_r2, 0, {skip};"
        mbarrier, skip = accesses[-1], "%mt_skip"
        completion += _emit_completion(instruction, mbarrier, register_type(mbarrier.access.base))
    guard = f"!{skip}"
    if instruction.guard:
        code += f"not.pred %mt_run, {skip};", f"and.pred %mt_run, %mt_run, {instruction.guard};"
        guard = "%mt_run"

    # An unconditional assignment ends the results' earlier live ranges, which a predicated one would extend.
    defaults = list(_emit_default_results(instruction, register_type))
    sources = REGISTER_NAME.findall(",".join(instruction.operands[1:]))
    predicated = str(replace(instruction, guard=guard))
    if instruction.guard or set(instruction.list_destinations()) & set(sources):
        return "\n".join((*code, predicated, *(f"@{skip} {default}" for default in defaults), *completion))
    return "\n".join((*code, *defaults, predicated, *completion))


def _emit_default_results(instruction: Instruction, register_type: TypeLookup) -> Iterator[str]:
    for register in instruction.list_destinations():
        type_name = register_type(register) or ""
        if type_name == "pred":
            yield f"mov.pred {register}, 1;"
        elif (bits := parse_type_bits(type_name)) in (16, 32, 64):
            yield f"mov.b{bits} {register}, 0;"


def _emit_completion(instruction: Instruction, mbarrier: CheckedAccess, base_type: str | None) -> Iterator[str]:
    """Reports the %mt_r2 bytes of a skipped copy to its mbarrier, in each block that would have received them."""
    complete = "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64"
    yield "{\n.reg .b32 %mt_barrier, %mt_mask;\n@!%mt_skip bra $mt_completed;"
    if mbarrier.invalid:
        yield f"@{mbarrier.invalid} bra $mt_completed;"
    if "multicast::cluster" in instruction.opcode:
        mask = instruction.operands[-2 if "L2::cache_hint" in instruction.opcode else -1]
        yield f"cvt.u32.u16 %mt_mask, {mask};"
        yield "$mt_next_block:\nbfind.u32 %mt_r0, %mt_mask;"
        yield f"setp.ge.u32 %mt_p, %mt_r0, {_MAX_CLUSTER_BLOCKS};\n@%mt_p bra $mt_completed;"
        yield "bfi.b32 %mt_mask, 0, %mt_mask, %mt_r0, 1;"
        yield f"{'mov.u32' if base_type == VARIABLE else 'cvt.u32.u32'} %mt_barrier, {mbarrier.access.base};"
        yield "mapa.shared::cluster.u32 %mt_barrier, %mt_barrier, %mt_r0;"
        yield f"{complete} [%mt_barrier+{mbarrier.access.offset}], %mt_r2;\nbra $mt_next_block;"
    else:
        yield f"{complete} {instruction.operands[mbarrier.access.operand]}, %mt_r2;"
    yield "$mt_completed:\n}"
