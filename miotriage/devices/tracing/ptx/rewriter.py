"""Rewrites a kernel's PTX so that it checks each access against the bounds of its tensor or array.

A global address's high bits are its arena slot, which indexes a row of bounds in constant memory. An invalid access is
redirected to a dummy buffer or predicated off: reads return zeros and writes are discarded, so the GPU does not fault.
That needs no branch, so the assembler can still overlap adjacent loads.
"""

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from miotriage.devices.tracing.ptx import checks, tensor_maps
from miotriage.devices.tracing.ptx.accesses import VARIABLE, Access, UnknownAccessError, parse_accesses
from miotriage.devices.tracing.ptx.array_checks import ARRAY_REGISTERS
from miotriage.devices.tracing.ptx.array_planner import ArrayCheckPlanner, KernelMemory
from miotriage.devices.tracing.ptx.arrays import list_arrays
from miotriage.devices.tracing.ptx.origins import find_pointer_origins
from miotriage.devices.tracing.ptx.parser import (
    Function,
    Instruction,
    LineTracker,
    Module,
    parse_register_types,
    parse_type_bits,
)
from miotriage.devices.tracing.ptx.passes import CheckedAccess, InstructionContext, InstrumentationPass
from miotriage.devices.tracing.ptx.predication import emit_predicated
from miotriage.devices.tracing.ptx.recorder import Recorder
from miotriage.devices.tracing.ptx.records import Site, SiteTable

_KNOWN_EXTERNALS = {"vprintf", "__assertfail", "malloc", "free"}
# Where control may leave or join, or a call's arguments are set up.
ENDS_BLOCK = re.compile(r"(?:@\s*!?\s*[\w$%]+\s+)?(?:bra|brx|ret|exit|trap|call|st\.param)\b|\.param\b|.*:$")
# The compiler widens loads to aligned vectors, and then states which bytes the source reads.
USED_BYTES = re.compile(r'\.pragma\s+"used_bytes_mask\s+(\w+)"')


@dataclass(frozen=True)
class TracedModule:
    ptx: str
    sites: tuple[Site, ...]
    untraced: str | None  # the first access that is not checked; the others still are
    tensor_map_use: str | None  # the first instruction whose check decodes a TMA descriptor, and its line


def instrument_kernel(
    module: Module,
    kernel: str,
    is_library: Callable[[Path], bool],
    threads: int | None = None,
    passes: Sequence[InstrumentationPass] = (),
) -> TracedModule:
    """A module with only `kernel`. With `threads`, it uses no more registers than a block of that size has."""
    reachable = module.find_reachable_names(kernel)
    functions = [function for name, function in module.functions.items() if name in reachable]
    # These move to module scope, because a callee's checks may name its caller's arrays.
    moved = [variable for function in functions for variable in function.variables if variable.space == "shared"]
    shared = [*(variable for variable in module.shared_variables if variable.name in reachable), *moved]
    state = _KernelState(
        LineTracker(module.files, is_library),
        dict.fromkeys([*module.initial_values, *(variable.name for variable in shared)], VARIABLE),
        KernelMemory.from_functions(functions, list_arrays(shared, "shared")),
        passes,
        any(re.search(r"\bexit\s*;", function.text) for function in functions if not function.is_kernel),
    )
    parts = []
    for part in module.parts:
        if isinstance(part, str):
            parts.append(part)
        elif part.name in reachable and part.statements:
            if threads and part.is_kernel and not re.search(r"\.(maxntid|reqntid|maxnreg)\b", part.header):
                part = replace(part, header=f"{part.header}\n.maxntid {threads}")
            parts.append(_FunctionRewriter(part, state).rewrite_function().text)
        elif part.name in reachable or not part.is_kernel:
            parts.append(part.text)
            if part.name in reachable and part.name not in module.functions.keys() | _KNOWN_EXTERNALS:
                state.untraced = state.untraced or f"it calls {part.name}, whose code is not in the file"
    declarations = (
        checks.emit_declarations(state.sites.records_size),
        *state.declarations,
        *(variable.declaration for variable in moved),
        *(extra.emit_declarations() for extra in passes),
    )
    ptx = re.sub(r"\.address_size\s+64", lambda match: "\n".join((match[0], *declarations)), "\n".join(parts), count=1)
    return TracedModule(ptx, tuple(state.sites.sites), state.untraced, state.tensor_map_use)


@dataclass
class _KernelState:
    lines: LineTracker
    variable_types: dict[str, str]
    memory: KernelMemory
    passes: Sequence[InstrumentationPass]
    has_exit_in_callee: bool  # then its callers may never return, so they record each invalid access at once
    sites: SiteTable = field(default_factory=SiteTable)
    declarations: list[str] = field(default_factory=list)
    untraced: str | None = None
    tensor_map_use: str | None = None

    def describe_instruction(self, opcode: str) -> str:
        line = self.lines.line
        return f"{opcode} at {line.path.name}:{line.number}" if line else opcode

    def add_unchecked(self, opcode: str) -> None:
        self.untraced = self.untraced or f"{self.describe_instruction(opcode)} cannot be checked"


class _FunctionRewriter:
    def __init__(self, function: Function, state: _KernelState) -> None:
        self._function, self._state = function, state
        self._output: list[str | Callable[[], str]] = []  # some code depends on later accesses
        self._types = ChainMap({variable.name: VARIABLE for variable in function.variables}, state.variable_types)
        self._origins = find_pointer_origins(function)
        self._arrays = ArrayCheckPlanner(function, state.memory)
        self._windows: dict[checks.Window, int] = {}
        self._recorder = Recorder(function)
        self._used_bytes: int | None = None  # of the next instruction

    def rewrite_function(self) -> Function:
        function, passes = self._function, self._state.passes
        for extra in passes:
            extra.begin_function(function)
        declarations = {variable.declaration for variable in function.variables}
        for index, statement in enumerate(function.statements[1:-1], 1):
            if ENDS_BLOCK.match(statement):
                self._arrays.end_basic_block()
            if instruction := function.instructions[index]:
                self._rewrite_instruction(index, instruction)
            elif used_bytes := USED_BYTES.match(statement):
                self._used_bytes = int(used_bytes[1], 0).bit_length()
            elif statement not in declarations:
                self._apply_directive(statement)
                self._output.append(statement)
        self._output.append(self._recorder.emit_flush)  # a function may end without `ret`
        self._state.declarations.append(self._recorder.emit_declarations())
        prologue = (
            *(variable.declaration for variable in function.variables if variable.space == "local"),
            f".reg .pred %mt_outside<{len(self._arrays.checks)}>;\n{ARRAY_REGISTERS}" if self._arrays.checks else "",
            self._arrays.analysis.emit_declarations(),
            self._recorder.emit_prologue(),
            tensor_maps.REGISTERS if self._state.tensor_map_use else "",
            checks.emit_prologue(list(self._windows)),
            *(extra.emit_prologue(function) for extra in passes),
        )
        body = (code if isinstance(code, str) else code() for code in self._output)
        return replace(function, statements=("{", *prologue, *body, "}"))

    def _apply_directive(self, statement: str) -> None:
        if statement == "{":
            self._types = self._types.new_child()
        elif statement == "}":
            self._types = self._types.parents
        elif statement.startswith((".loc\t", ".loc ")):
            self._state.lines.apply_directive(statement)
        elif statement.startswith("."):
            self._types.update(parse_register_types(statement))
        elif "[" in statement:
            self._state.add_unchecked(statement)

    def _rewrite_instruction(self, index: int, original: Instruction) -> None:
        if original.mnemonic in ("ret", "exit"):
            self._output.append(self._recorder.emit_flush)
        try:
            accesses, is_unknown = parse_accesses(original, self._get_register_type), False
        except UnknownAccessError:
            accesses, is_unknown = (), True
            self._state.add_unchecked(original.opcode)
        if self._used_bytes and original.mnemonic == "ld":
            accesses = tuple(replace(access, size=self._used_bytes) for access in accesses)
        self._used_bytes = None
        tested = self._decode_descriptor(original, accesses) if accesses and accesses[0].kind == "tensor" else accesses

        instruction, checked, skip_conditions = original, [], []
        for access, tested_access in zip(accesses, tested, strict=True):
            instruction, result, conditions = self._check_access(index, instruction, tested_access)
            byte_count = tensor_maps.BOX_BYTES if access.kind == "tensor" else access.size_operand
            checked.append(result._replace(access=access, byte_count=byte_count))
            skip_conditions += conditions

        self._output += self._arrays.analysis.emit_mask_updates(index)
        line = self._state.lines.line
        context = InstructionContext(original, line, tuple(checked), is_unknown, self._get_register_type)
        added = [extra.instrument_instruction(context) for extra in self._state.passes]
        self._output += (before for before, _ in added)
        if skip_conditions:
            self._output.append(emit_predicated(instruction, skip_conditions, checked, self._get_register_type))
        else:
            self._output.append(str(instruction))
        self._output += (after for _, after in added)
        if self._state.has_exit_in_callee and any(access.invalid for access in checked):
            self._output.append(self._recorder.emit_flush)
        self._arrays.apply_assignment(original, is_in_nested_scope=len(self._types.maps) > 2)

    def _decode_descriptor(self, instruction: Instruction, accesses: Sequence[Access]) -> tuple[Access, ...]:
        """The accesses of a TMA copy, with their run-time addresses and sizes."""
        self._state.tensor_map_use = self._state.tensor_map_use or self._state.describe_instruction(instruction.opcode)
        descriptor = next(access for access in accesses if access.space == "global")
        code, tile = tensor_maps.emit_decoder(instruction, descriptor)
        self._output.append(code)
        sized = (replace(access, size_operand=tensor_maps.BOX_BYTES) for access in accesses[:2])
        return *(tile if access.space == "global" else access for access in sized), *accesses[2:]

    def _check_access(
        self, index: int, instruction: Instruction, access: Access
    ) -> tuple[Instruction, CheckedAccess, list[str]]:
        """Emits the tests. Returns the instruction with a safe global address, and the predicates that skip it."""
        base_type = self._get_register_type(access.base) or ""
        is_global = access.space == "global" or (access.space == "generic" and access.base in self._origins)
        provenance = None if is_global else self._arrays.find_provenance(index, access)
        invalid: list[str] = []
        skip_conditions: list[str] = []
        if not is_global and (provenance or base_type != VARIABLE):
            first_new = len(self._arrays.checks)
            array_checks = self._arrays.add_access(
                instruction,
                self._state.lines.line,
                access,
                provenance,
                parse_type_bits(base_type),
                may_share_check=not self._is_in_nested_scope(access.base),
            )
            self._output += (partial(check.emit_test, self._state.sites) for check in self._arrays.checks[first_new:])
            skip_conditions = [check.invalid for check in array_checks]
        may_be_global = access.space == "generic" and not provenance and access.kind in ("basic", "tile")
        if (access.space == "global" or may_be_global) and base_type != VARIABLE:
            instruction = self._check_global_access(instruction, access)
            (skip_conditions if checks.is_predicated(access) else invalid).append("%mt_invalid")
        invalid += skip_conditions
        if invalid[1:]:
            self._output.append(f"mov.pred %mt_any, {invalid[0]};")
            self._output += (f"or.pred %mt_any, %mt_any, {predicate};" for predicate in invalid[1:])
        array = provenance.arrays[0].name if provenance and len(provenance.arrays) == 1 else None
        result = CheckedAccess(access, "%mt_any" if invalid[1:] else next(iter(invalid), None), array)
        return instruction, result, skip_conditions

    def _check_global_access(self, instruction: Instruction, access: Access) -> Instruction:
        check, origin = checks.Check(access, None, access.alignment), self._origins.get(access.base)
        if origin:
            window = checks.create_window(access, origin)
            index = self._windows.setdefault(window, len(self._windows))
            check = checks.Check(access, index, access.alignment // window.alignment)
        test, instruction = checks.emit_check(instruction, check)
        first_record = self._state.sites.add_global_site(self._state.lines.line, access.writes)
        self._output += test, self._recorder.emit_global_entry(access, first_record, origin and origin.parameter)
        return instruction

    def _get_register_type(self, name: str) -> str | None:
        return _find_type(self._types.maps, name)

    def _is_in_nested_scope(self, name: str) -> bool:
        return _find_type(self._types.maps[:-2], name) is not None


def _find_type(scopes: Iterable[Mapping[str, str]], name: str) -> str | None:
    family = name.rstrip("0123456789") + "<"
    return next((scope[key] for scope in scopes for key in (name, family) if key in scope), None)
