"""Decides which arrays each access of a function is checked against, and which accesses share a check."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from miotriage.devices.tracing.ptx.accesses import Access
from miotriage.devices.tracing.ptx.array_checks import ArrayCheck, Member
from miotriage.devices.tracing.ptx.arrays import FRAME_REGISTERS, Array, list_arrays, list_local_arrays
from miotriage.devices.tracing.ptx.parser import Function, Instruction, Line, parse_constant
from miotriage.devices.tracing.ptx.provenance import Provenance, ProvenanceAnalysis

_MAX_ADDEND = 1 << 20  # larger constants may rely on 32-bit wraparound


@dataclass(frozen=True)
class KernelMemory:
    """What holds for the kernel and every function that it calls."""

    shared_arrays: Sequence[Array]
    has_generic_shared_addresses: bool
    has_remote_addresses: bool
    has_undeclared_shared_memory: bool  # cooperative groups use a region that the driver reserves

    @staticmethod
    def from_functions(functions: Sequence[Function], shared_arrays: Sequence[Array]) -> "KernelMemory":
        text = "".join(function.text for function in functions)
        return KernelMemory(shared_arrays, "cvta.shared" in text, "mapa." in text, "%reserved_smem" in text)


class ArrayCheckPlanner:
    def __init__(self, function: Function, memory: KernelMemory) -> None:
        self.checks: list[ArrayCheck] = []
        self._memory = memory
        self._constants = _find_constant_registers(function)
        self.analysis = ProvenanceAnalysis(function, [*memory.shared_arrays, *list_local_arrays(function)])
        # Without provenance an address must be in some array. In a callee it may also be in a caller's frame.
        has_whole_stack = function.is_kernel and "alloca." not in function.text
        self._all_arrays = {
            "shared": () if memory.has_undeclared_shared_memory else tuple(memory.shared_arrays),
            "local": tuple(list_arrays(function.variables, "local")) if has_whole_stack else (),
        }
        # Within the basic block: each register as a constant added to some value, and the checks of each value.
        self._sums: dict[str, tuple[object, int]] = {}
        self._open_checks: dict[Hashable, tuple[ArrayCheck, int]] = {}

    def find_provenance(self, statement_index: int, access: Access) -> Provenance | None:
        """None unless all of its arrays are in the access's space."""
        provenance = self.analysis.find_provenance(statement_index, access.operand)
        spaces = {array.space for array in provenance.arrays} if provenance else set()
        expected = {"cluster": {"shared"}, "generic": {"shared", "local"}}.get(access.space, {access.space})
        return provenance if len(spaces) == 1 and spaces <= expected else None

    def add_access(
        self,
        instruction: Instruction,
        line: Line | None,
        access: Access,
        provenance: Provenance | None,
        base_bits: int | None,
        *,
        may_share_check: bool,
    ) -> list[ArrayCheck]:
        """The checks that cover the access. Those that `checks` gains must be emitted before it."""
        if (rows := access.rows) and (stride := self._constants.get(instruction.operands[rows.stride_operand])):
            access = replace(access, size=access.size + (rows.count - 1) * stride * rows.element_bits // 8, rows=None)
        if access.base in FRAME_REGISTERS or (provenance and _is_always_in_bounds(access, provenance)):
            return []
        # Skipping a valid mbarrier operation along with an invalid one could deadlock the kernel.
        may_share_check &= not (instruction.guard or access.rows or access.size_operand or access.kind == "mbarrier")
        value, addend = self._get_sum(access.base) if may_share_check else (object(), 0)
        checks = []
        for arrays in [provenance.arrays] if provenance else filter(None, self._list_possible_arrays(access)):
            key = value, arrays, access.space, access.kind, access.lane_count
            if key not in self._open_checks:
                is_remote = arrays[0].space == "shared" and (
                    access.space == "cluster" or (access.space == "generic" and self._memory.has_remote_addresses)
                )
                self.checks.append(
                    ArrayCheck(len(self.checks), instruction, access, arrays, base_bits, is_remote, provenance)
                )
                self._open_checks[key] = self.checks[-1], addend
            check, first_addend = self._open_checks[key]
            start = addend - first_addend + (parse_constant(access.offset) or 0)
            check.members.append(Member(line, access.writes, start, start + access.size))
            checks.append(check)
        return checks

    def apply_assignment(self, instruction: Instruction, *, is_in_nested_scope: bool) -> None:
        is_sum = instruction.opcode in ("add.s32", "add.s64") and not instruction.guard and not is_in_nested_scope
        constant = parse_constant(instruction.operands[2]) if is_sum else None
        if constant is not None and abs(constant) < _MAX_ADDEND:
            value, addend = self._get_sum(instruction.operands[1])
            self._sums[instruction.operands[0]] = value, addend + constant
        else:
            for register in instruction.list_destinations():
                self._sums.pop(register, None)

    def end_basic_block(self) -> None:
        self._sums.clear()
        self._open_checks.clear()

    def _get_sum(self, register: str) -> tuple[object, int]:
        return self._sums.setdefault(register, (object(), 0))

    def _list_possible_arrays(self, access: Access) -> list[tuple[Array, ...]]:
        if access.space != "generic":
            return [self._all_arrays["local" if access.space == "local" else "shared"]]
        shared = self._all_arrays["shared"] if self._memory.has_generic_shared_addresses else ()
        return [shared, self._all_arrays["local"] if access.kind == "basic" else ()]


def _is_always_in_bounds(access: Access, provenance: Provenance) -> bool:
    size = provenance.arrays[0].size
    if provenance.offset is None or size is None or access.rows or access.size_operand:
        return False
    return 0 <= provenance.offset + (parse_constant(access.offset) or 0) <= size - access.size


def _find_constant_registers(function: Function) -> dict[str, int]:
    """Those whose only assignment is of a positive constant, as a wmma stride usually is."""
    instructions = list(filter(None, function.instructions))
    assignment_counts = Counter(
        register for instruction in instructions for register in instruction.list_destinations()
    )
    moves = (instruction.operands for instruction in instructions if instruction.opcode in ("mov.u32", "mov.b32"))
    return {
        register: int(value)
        for register, value in moves
        if re.fullmatch(r"[1-9]\d*", value) and assignment_counts[register] == 1
    }
