"""Adds event logging to a traced kernel.

The events of straight-line code are collected and logged together, behind one branch that all threads of a block take
alike. So a block that logs nothing pays little, and warps stay converged. An event has no time stamp, so logging it
late loses nothing.

Invalid accesses are logged like valid ones: the host discards the logs of a launch that had any.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby

from miotriage.devices.tracing.ptx.events import logs
from miotriage.devices.tracing.ptx.events.operands import Registers
from miotriage.devices.tracing.ptx.events.segment import Segment
from miotriage.devices.tracing.ptx.events.tables import MAX_BATCH_EVENTS, EventSite, EventTable
from miotriage.devices.tracing.ptx.events.translator import (
    InstructionTranslator,
    PendingEvent,
    UnmodelledInstructionError,
)
from miotriage.devices.tracing.ptx.origins import Origin, find_pointer_origins
from miotriage.devices.tracing.ptx.parser import REGISTER_NAME, Function, Module
from miotriage.devices.tracing.ptx.passes import InstructionContext
from miotriage.devices.tracing.ptx.rewriter import ENDS_BLOCK, USED_BYTES
from miotriage.devices.tracing.races.events import MAX_SITES, Flags, Kind

# The pending events are logged once their operands occupy this many registers.
_MAX_PENDING_WORDS = 16
# Before wgmma.fence, because reading an accumulator after it would serialize the pipeline.
_STARTS_SEGMENT = "wgmma.fence", "setmaxnreg"


@dataclass
class _Position:
    """What the statements around an instruction say about it."""

    used_bytes: int | None  # a mask, if the compiler has widened this load
    ends_segment: bool = False  # control may leave or join before the next instruction


class EventLogger:
    """An `InstrumentationPass`."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._sites: list[EventSite] = []
        self._site_indices: dict[tuple[EventSite, ...], int] = {}  # of each chain
        self._unchecked: list[str] = []
        self._logs_blocks = False
        self._label_count = 0

    def get_table(self) -> EventTable:
        if len(self._sites) > MAX_SITES:
            self._unchecked.append(f"it has more than {MAX_SITES} distinct accesses and barriers")
        return EventTable(tuple(self._sites), self._logs_blocks, next(iter(self._unchecked), None))

    def begin_function(self, function: Function) -> None:
        if re.search(r"\.(reqnctapercluster|explicitcluster)\b", function.header):
            self._unchecked.append("clusters are not modelled")
        self._is_kernel = function.is_kernel
        self._uses_count = any(instruction and instruction.mnemonic == "exit" for instruction in function.instructions)
        self._registers = Registers()
        self._positions = _scan_instructions(function)
        self._origins: dict[str, Origin] = find_pointer_origins(function)
        self._parameters: dict[str, int] = {}  # the pointers that global loads use, with their indices
        self._segment = Segment(self._registers)
        self._pending_words = 0

    def instrument_instruction(self, context: InstructionContext) -> tuple[str, str]:
        instruction, position = context.instruction, next(self._positions)
        before, after = self._transfer_count(context)
        translator = self._translate_instruction(context, position.used_bytes)
        if translator and translator.events and self._segment.add_events(translator.events, instruction):
            self._uses_count = True
            self._pending_words += translator.before.word_count
            before += translator.before.statements
            after += translator.after.statements
        self._segment.apply_assignment(instruction)
        # A branch between two wgmma instructions would separate them.
        is_full = self._pending_words >= _MAX_PENDING_WORDS and not instruction.opcode.startswith("wgmma.mma")
        if position.ends_segment or is_full:
            self._pending_words = 0
            after += self._emit_events(self._segment.drain_events(ends_block=position.ends_segment))
        return "\n".join(before), "\n".join(after)

    def emit_prologue(self, function: Function) -> str:
        code = [*self._registers.emit_declarations(), logs.emit_prologue(list(self._parameters))]
        if not function.is_kernel:
            code.append(logs.LOAD_COUNT if self._uses_count else logs.DISABLE_LOGGING)
        return "\n".join(code)

    def emit_declarations(self) -> str:
        return logs.DECLARATIONS

    def _transfer_count(self, context: InstructionContext) -> tuple[list[str], list[str]]:
        """The code before and after an instruction that leaves the function."""
        instruction = context.instruction
        name = instruction.mnemonic
        if name == "exit" or (name == "ret" and self._is_kernel):
            return [logs.emit_exit(instruction.guard)], []
        if name == "ret":
            return [logs.STORE_COUNT], []
        if name == "call":
            callee = REGISTER_NAME.findall(re.sub(r"\([^)]*\)", "", ",".join(instruction.operands)))[0]
            if callee in self._module.functions or context.get_register_type(callee):
                self._uses_count = True
                return [logs.STORE_COUNT], [logs.LOAD_COUNT]
        return [], []

    def _translate_instruction(
        self, context: InstructionContext, used_bytes: int | None
    ) -> InstructionTranslator | None:
        translator = InstructionTranslator(context, self._registers)
        try:
            translator.translate()
        except UnmodelledInstructionError:
            where = f" at {context.line.path.name}:{context.line.number}" if context.line else ""
            self._unchecked.append(f"{context.instruction.opcode}{where} is not modelled")
            return None
        if used_bytes:
            for event in translator.events:
                _select_used_bytes(event, used_bytes)
        if translator.is_fence:
            self._register_sites([EventSite(Kind.FENCE)])
        return translator

    def _emit_events(self, events: Sequence[PendingEvent]) -> list[str]:
        code: list[str] = []
        for is_global, run in groupby(events, lambda event: event.is_global):
            emit_events = self._emit_global_events if is_global else self._emit_block_events
            modes, statements = emit_events(list(run))
            self._label_count += 1
            label = f"$me_logged{self._label_count}"
            code += [logs.emit_mode_test(modes), f"@!%me_p bra.uni {label};", *statements, f"{label}:"]
        return code

    def _emit_block_events(self, events: Sequence[PendingEvent]) -> tuple[int, list[str]]:
        """The modes in which the code must run, and the code."""
        self._logs_blocks = True
        code: list[str] = []
        for guard, run in groupby(events, lambda event: event.guard):
            for batch in batched(run, MAX_BATCH_EVENTS):
                code.append(logs.LOCATE_BATCH)
                for index, event in enumerate(batch):
                    site = self._register_sites(event.sites)
                    code += [*event.code, logs.emit_event(index, site % MAX_SITES, event.address, event.value, guard)]
                    if event.access and event.access.kind == "tensor":
                        code.append(logs.emit_size_test(site, event.value, guard))
                code.append(logs.emit_count_update(len(batch), guard))
        return logs.SAMPLED_BLOCK, code

    def _emit_global_events(self, events: Sequence[PendingEvent]) -> tuple[int, list[str]]:
        modes, code = 0, []
        for event in events:
            modes |= self._select_mode(event)
            site, writes = self._register_sites(event.sites), event.sites[0].kind != Kind.READ
            code += [*event.code, logs.emit_global_event(site, writes, event.address, event.value, event.guard)]
        return modes, code

    def _select_mode(self, event: PendingEvent) -> int:
        """Reads through a pointer parameter are skipped together if its buffer is read-only."""
        origin = event.access and not event.access.writes and self._origins.get(event.access.base)
        if origin and (origin.parameter in self._parameters or len(self._parameters) < logs.MAX_PARAMETERS):
            return logs.get_parameter_mode(self._parameters.setdefault(origin.parameter, len(self._parameters)))
        return logs.LOGGED_LAUNCH

    def _register_sites(self, sites: Sequence[EventSite]) -> int:
        """The index of the chain's first site."""
        chain = (*(site._replace(flags=site.flags | Flags.CHAINED) for site in sites[:-1]), sites[-1])
        if chain not in self._site_indices:
            self._site_indices[chain] = len(self._sites)
            self._sites += chain
        return self._site_indices[chain]


def _scan_instructions(function: Function) -> Iterator[_Position]:
    positions: list[_Position] = []
    used_bytes = None
    for statement, instruction in zip(function.statements, function.instructions, strict=True):
        if positions and (ENDS_BLOCK.match(statement) or statement.startswith(_STARTS_SEGMENT)):
            positions[-1].ends_segment = True
        if instruction:
            positions.append(_Position(used_bytes=used_bytes if instruction.mnemonic == "ld" else None))
            used_bytes = None
        elif pragma := USED_BYTES.match(statement):
            used_bytes = int(pragma[1], 0)
    return iter(positions)


def _select_used_bytes(event: PendingEvent, mask: int) -> None:
    """Narrows a widened load to the runs of bytes that the source reads. A global event describes only the first."""
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    sites = [event.sites[0]._replace(offset=run.start(), size=len(run[0])) for run in runs]
    if event.is_global:
        event.code.append(f"add.s64 {event.address}, {event.address}, {sites[0].offset};")
    event.sites = [sites[0]._replace(offset=0)] if event.is_global else sites
