"""Translates one PTX instruction into the events that races/native/events.h defines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from miotriage.devices.tracing.ptx.accesses import VARIABLE, Access
from miotriage.devices.tracing.ptx.events.operands import CodeBlock, OperandCopier, Registers
from miotriage.devices.tracing.ptx.events.tables import EventSite
from miotriage.devices.tracing.ptx.passes import CheckedAccess, InstructionContext
from miotriage.devices.tracing.races.events import NO_ADDRESS, WARP_SIZE, Flags, Kind

FULL_MASK = "0xFFFFFFFF"
_UNMODELLED = re.compile(
    r"mapa|barrier\.cluster|clusterlaunchcontrol|tcgen05|(st|red)\.async|st\.bulk|wgmma\.mma_async\.sp"
    r"|.*\.(multicast|cta_group)"
)
_WITHOUT_SHARED_MEMORY = {"tex", "tld4", "txq", "suld", "sust", "sured", "suq", "multimem", "discard"}
_ORDERING_QUALIFIERS = {"acquire", "release", "acq_rel"}
_STRONG_QUALIFIERS = {"volatile", "relaxed", *_ORDERING_QUALIFIERS}
_GROUP_OPERATIONS = {
    "cp.async.commit_group": (Kind.ASYNC_COMMIT,),
    "cp.async.wait_group": (Kind.ASYNC_WAIT,),
    "cp.async.wait_all": (Kind.ASYNC_COMMIT, Kind.ASYNC_WAIT),
    "cp.async.bulk.commit_group": (Kind.BULK_COMMIT,),
    "cp.async.bulk.wait_group": (Kind.BULK_WAIT,),
    "cp.async.bulk.wait_group.read": (Kind.BULK_WAIT,),
    "wgmma.commit_group.sync.aligned": (Kind.WGMMA_COMMIT,),
    "wgmma.wait_group.sync.aligned": (Kind.WGMMA_WAIT,),
    "bar.warp.sync": (Kind.WARP_BARRIER,),
}
_MBARRIER_OPERATIONS = {
    "init": Kind.MBARRIER_INIT,
    "expect_tx": Kind.MBARRIER_EXPECT,
    "complete_tx": Kind.MBARRIER_COMPLETE,
    "arrive": Kind.MBARRIER_ARRIVE,
    "arrive_drop": Kind.MBARRIER_ARRIVE_DROP,
}


class UnmodelledInstructionError(Exception):
    """The instruction synchronizes or accesses shared memory in a way that no event describes."""


@dataclass
class PendingEvent:
    """An event whose operands have been copied, but which is not logged yet."""

    sites: list[EventSite]  # several for a chain
    address: str
    value: str
    guard: str | None
    is_global: bool = False
    access: Access | None = None
    code: list[str] = field(default_factory=list)  # computes the operands above; it runs only if the event is logged


class InstructionTranslator:
    def __init__(self, context: InstructionContext, registers: Registers) -> None:
        self.events: list[PendingEvent] = []
        self.is_fence = False  # as Kind.FENCE defines it
        self.before = OperandCopier(registers, context.get_register_type)
        self.after = CodeBlock(registers)
        self._deferred = CodeBlock(registers)
        self._context = context
        self._operands = context.instruction.operands
        self._qualifiers = context.instruction.opcode.split(".")
        self._guard: str | None = None

    def translate(self) -> None:
        """Raises UnmodelledInstructionError."""
        opcode, name = self._context.instruction.opcode, self._qualifiers[0]
        if _UNMODELLED.match(opcode) or (self._context.has_unknown_access and name not in _WITHOUT_SHARED_MEMORY):
            raise UnmodelledInstructionError
        if opcode in _GROUP_OPERATIONS:
            for kind in _GROUP_OPERATIONS[opcode]:
                self._add_event(kind, value=self.before.copy_word(self._operands[0]) if self._operands else "0")
        elif name in ("bar", "barrier"):
            self._translate_barrier()
        elif name == "shfl":
            self._translate_shuffle()
        elif name in ("vote", "match", "redux", "elect"):
            self._add_event(Kind.WARP_CONVERGE, value=self.before.copy_word(self._operands[-1]))
        elif name in ("mma", "movmatrix") or opcode.startswith("wmma.mma"):
            self._add_event(Kind.WARP_CONVERGE, value=FULL_MASK)
        elif name in ("fence", "membar"):
            self.is_fence = not {"proxy", "mbarrier_init"} & set(self._qualifiers)
        elif opcode.startswith("wgmma.mma_async"):
            self._translate_wgmma()
        elif self._context.accesses:
            self._translate_accesses(*self._context.accesses)

    def _translate_accesses(self, first: CheckedAccess, *others: CheckedAccess) -> None:
        kind = first.access.kind
        if kind == "mbarrier":
            self._translate_mbarrier(first.access)
        elif kind == "copy":
            self._translate_async_copy(first, others[0].access)
        elif kind in ("bulk", "tensor"):
            self._translate_bulk_copy(first, *others)
        elif first.access.space != "local":
            self._translate_access(first)

    def _translate_access(self, checked: CheckedAccess) -> None:
        access, qualifiers = checked.access, set(self._qualifiers)
        is_variable = self._context.get_register_type(access.base) == VARIABLE
        if access.space == "generic" and is_variable:
            raise UnmodelledInstructionError
        may_be_shared = access.space != "global"
        may_be_global = access.space in ("global", "generic") and access.kind != "matrix"
        flags = Flags.VOLATILE if qualifiers & _STRONG_QUALIFIERS and not access.is_atomic else Flags.NONE
        self.is_fence = bool(
            qualifiers & {"exch", "cas", *_ORDERING_QUALIFIERS} or (flags and may_be_global and not access.writes)
        )
        # A variable is no tensor, and the kernel promises not to write what it loads with ld.global.nc or ldu.
        may_be_global &= not (is_variable or qualifiers & {"nc", "ldu"})
        if not (may_be_shared or may_be_global):
            return

        kind = Kind.ATOMIC if access.is_atomic else Kind.WRITE if access.writes else Kind.READ
        data: list[tuple[str, int]] = []
        if kind == Kind.WRITE:
            stored = self._operands[1]
            data = self.before.copy_data(stored, access) if access.value else self.before.copy_fragment(stored)
        stride = self.before.copy_word(self._operands[access.rows.stride_operand]) if access.rows else None
        size = access.size // WARP_SIZE if access.kind == "tile" and not access.rows else access.size
        site = EventSite(kind, flags if access.kind == "basic" else Flags.COLLECTIVE, size, 0, None, checked.array)
        pointer = self.before.copy_wide(access.base) if may_be_global else None
        if may_be_shared:
            self._add_shared_access(site, access, pointer, stride, self._fold_data(data))
        if pointer:
            self._add_global_access(site, access, pointer, stride, self._fold_data(data))

    def _add_shared_access(
        self, site: EventSite, access: Access, pointer: str | None, stride: str | None, value: str
    ) -> None:
        code, is_shared = self._deferred, None
        if pointer:
            pointer = code.compute_value("add.s64", pointer, access.offset, result_type="b64")
            is_shared = code.compute_predicate("isspacep.shared", pointer)
            address = self._convert_generic_address(pointer)
        else:
            address = self._copy_shared_address(access)
        if access.kind == "tile":
            address = code.compute_value("add.u32", address, self._compute_row_offset(access, stride))
        if has_row := self._test_lane_has_row(access):
            address = code.compute_value("selp.b32", address, NO_ADDRESS, has_row)
        self._add_site_event(site, address, value, is_shared).access = access

    def _add_global_access(self, site: EventSite, access: Access, pointer: str, stride: str | None, value: str) -> None:
        code = self._deferred
        address = code.compute_value("add.s64", pointer, access.offset, result_type="b64")
        if access.kind == "tile":
            row_offset = self._compute_row_offset(access, stride)
            address = code.compute_value("mad.wide.u32", row_offset, 1, address, result_type="b64")
        event = self._add_site_event(site, address, value, self._test_lane_has_row(access))
        event.is_global, event.access = True, access

    def _compute_row_offset(self, access: Access, stride: str | None) -> str:
        """Each lane stands for one row of a wmma tile, or for an equal part of a dense one."""
        lane = self._deferred.compute_value("mov.u32", "%laneid")
        if access.rows is None:
            return self._deferred.compute_value("mul.lo.u32", lane, access.size // WARP_SIZE)
        stride_bits = self._deferred.compute_value("mul.lo.u32", stride, access.rows.element_bits)
        return self._deferred.compute_value("mul.lo.u32", lane, self._deferred.compute_value("shr.u32", stride_bits, 3))

    def _test_lane_has_row(self, access: Access) -> str | None:
        row_count = access.rows.count if access.rows else access.lane_count
        if row_count >= WARP_SIZE:
            return None
        return self._deferred.compute_predicate(
            "setp.lt.u32", self._deferred.compute_value("mov.u32", "%laneid"), row_count
        )

    def _fold_data(self, elements: Sequence[tuple[str, int]]) -> str:
        """Packs narrow elements into words, and applies `fold_value`."""
        code, position = self._deferred, 0
        words: list[str] = []
        for element, bits in elements:
            words.append(code.compute_value("bfi.b32", element, words.pop(), position, bits) if position else element)
            position = (position + bits) % 32
        folded = words[0] if words else "0"
        for word in words[1:]:
            difference = code.compute_value("sub.u32", folded, word)
            folded = code.compute_value(
                "add.u32", code.compute_value("shf.l.wrap.b32", difference, difference, 15), word
            )
        return folded

    def _translate_async_copy(self, destination: CheckedAccess, source: Access) -> None:
        code = self._deferred
        value = code.compute_value("add.s32", self.before.copy_low_word(source.base), source.offset)
        if source.ignore_source:
            value = code.compute_value("selp.b32", 0, value, self.before.copy_predicate(source.ignore_source))
        elif source.source_size:
            is_empty = code.compute_predicate("setp.eq.u32", self.before.copy_word(source.source_size), 0)
            value = code.compute_value("selp.b32", 0, value, is_empty)
        site = EventSite(Kind.ASYNC_WRITE, size=destination.access.size, array=destination.array)
        self._add_site_event(site, self._copy_shared_address(destination.access), value).access = destination.access

    def _translate_bulk_copy(
        self, destination: CheckedAccess, source: CheckedAccess, *mbarriers: CheckedAccess
    ) -> None:
        is_load = source.access.space == "global"
        shared = destination if is_load else source
        # A copy within shared memory finishes reading at an mbarrier, which BULK_READ does not describe.
        if shared.byte_count is None or is_load != bool(mbarriers):
            raise UnmodelledInstructionError
        byte_count = self.before.copy_word(shared.byte_count)
        site = EventSite(Kind.BULK_WRITE if is_load else Kind.BULK_READ, array=shared.array)
        self._add_site_event(site, self._copy_shared_address(shared.access), byte_count).access = shared.access
        for mbarrier in mbarriers:
            self._add_event(Kind.MBARRIER_COMPLETE, self._copy_shared_address(mbarrier.access), byte_count)

    def _translate_mbarrier(self, access: Access) -> None:
        operation, arguments = self._qualifiers[1], self._operands[access.operand + 1 :]
        if operation == "inval":
            return
        address = self._copy_shared_address(access)
        if self._qualifiers[0] == "cp":
            self._add_event(Kind.MBARRIER_ASYNC_ARRIVE, address, str(int("noinc" in self._qualifiers)))
        elif operation in ("test_wait", "try_wait"):
            has_parity = "parity" in self._qualifiers
            kind = Kind.MBARRIER_WAIT_PARITY if has_parity else Kind.MBARRIER_WAIT_STATE
            value = self.before.copy_word(arguments[0]) if has_parity else "0"
            succeeded = self.after.compute_predicate("mov.pred", self._operands[0].partition("|")[0])
            self._add_site_event(EventSite(kind), address, value, succeeded)
        elif operation in _MBARRIER_OPERATIONS:
            value = self.before.copy_word(arguments[0]) if arguments else "1"
            if "expect_tx" in self._qualifiers[2:]:
                self._add_event(Kind.MBARRIER_EXPECT, address, value)
                value = "1"
            self._add_event(_MBARRIER_OPERATIONS[operation], address, value)
        else:
            raise UnmodelledInstructionError

    def _translate_barrier(self) -> None:
        number, *thread_count = self._operands[1:-1] if "red" in self._qualifiers else self._operands
        kind = Kind.BARRIER_ARRIVE if "arrive" in self._qualifiers else Kind.BARRIER
        is_aligned = self._qualifiers[0] == "bar" or "aligned" in self._qualifiers
        site = EventSite(kind, Flags.ALIGNED if is_aligned and kind == Kind.BARRIER else Flags.NONE)
        value = self.before.copy_word(thread_count[0]) if thread_count else "0"
        self._add_site_event(site, self.before.copy_word(number), value)

    def _translate_shuffle(self) -> None:
        """The source lane, as the PTX manual computes it."""
        if "sync" not in self._qualifiers:
            raise UnmodelledInstructionError
        code = self._deferred
        argument, packed, mask = map(self.before.copy_word, self._operands[2:])
        lane, argument = (
            code.compute_value("mov.u32", "%laneid"),
            code.compute_value("and.b32", argument, WARP_SIZE - 1),
        )
        segment_mask = code.compute_value("bfe.u32", packed, 8, 5)

        def select_in_segment(index: str) -> str:
            return code.compute_value("lop3.b32", segment_mask, lane, index, "0xCA")

        limit = select_in_segment(code.compute_value("and.b32", packed, WARP_SIZE - 1))
        operations = {"up": "sub.s32", "down": "add.s32", "bfly": "xor.b32"}
        operation = next(filter(None, map(operations.get, self._qualifiers)), None)
        source = code.compute_value(operation, lane, argument) if operation else select_in_segment(argument)
        in_range = code.compute_predicate("setp.ge.s32" if "up" in self._qualifiers else "setp.le.s32", source, limit)
        self._add_event(Kind.SHUFFLE, code.compute_value("selp.b32", source, lane, in_range), mask)

    def _translate_wgmma(self) -> None:
        """Only the 16-bit types have the last operands, which say whether each descriptor's matrix is transposed."""
        shape = re.search(r"\.m64n(\d+)k\d+\.(?:satfinite\.)?\w+\.(\w+)", self._context.instruction.opcode)
        if shape is None:
            raise UnmodelledInstructionError
        code = self._deferred
        for index, kind, row_count in ((1, Kind.WGMMA_READ_A, 64), (2, Kind.WGMMA_READ_B, int(shape[1]))):
            if self._operands[index].startswith("{"):
                continue
            is_transposed = shape[2] in ("f16", "bf16") and self._operands[index - 3].rstrip("U") not in ("0", "0x0")
            low, high = code.split_halves(self.before.copy_wide(self._operands[index]))
            strides = code.compute_value("shf.r.wrap.b32", low, high, 16)
            value = code.compute_value("lop3.b32", high, "0xC0000000", strides, "0xEA")
            site = EventSite(kind, Flags.TRANSPOSED if is_transposed else Flags.NONE, row_count)
            self._add_site_event(
                site, code.compute_value("shl.b32", code.compute_value("and.b32", low, 0x3FFF), 4), value
            )

    def _copy_shared_address(self, access: Access) -> str:
        """Without a cluster, a `shared::cluster` address is the block's own."""
        if access.space == "generic":
            base = self._convert_generic_address(self.before.copy_wide(access.base))
        else:
            base = self.before.copy_low_word(access.base)
        return base if access.offset == "0" else self._deferred.compute_value("add.s32", base, access.offset)

    def _convert_generic_address(self, pointer: str) -> str:
        code = self._deferred
        return code.compute_value("cvt.u32.u64", code.compute_value("cvta.to.shared.u64", pointer, result_type="b64"))

    def _add_event(self, kind: Kind, address: str = "0", value: str = "0") -> None:
        self._add_site_event(EventSite(kind), address, value)

    def _add_site_event(self, site: EventSite, address: str, value: str, condition: str | None = None) -> PendingEvent:
        if self._context.instruction.guard and not self._guard:
            self._guard = self.before.copy_predicate(self._context.instruction.guard)
        guard = self._deferred.combine_predicates(self._guard, condition) if condition else self._guard
        sites = [site._replace(line=self._context.line)]
        self.events.append(PendingEvent(sites, address, value, guard, code=self._deferred.statements))
        self._deferred.statements = []
        return self.events[-1]
