"""Collects the events of straight-line code, and merges those that one event can stand for."""

import re
from collections.abc import Sequence
from itertools import count, groupby
from typing import NamedTuple

from miotriage.devices.tracing.ptx.events.operands import CodeBlock, Registers
from miotriage.devices.tracing.ptx.events.translator import FULL_MASK, PendingEvent
from miotriage.devices.tracing.ptx.parser import Instruction
from miotriage.devices.tracing.races.events import NO_ADDRESS, WARP_SIZE, Flags, Kind

_INTEGER = re.compile(r"(?:0\+)?(-?(?:0|[1-9]\d*))")  # also as an address's offset
_COPY_OR_SUM = re.compile(r"(mov|add)\.[bsu](32|64)")
_ACCESS_KINDS = Kind.READ, Kind.WRITE, Kind.ATOMIC, Kind.ASYNC_WRITE


class _Value(NamedTuple):
    """An unknown number plus a constant."""

    number: int
    offset: int


class Segment:
    def __init__(self, registers: Registers) -> None:
        self._registers = registers
        self._events: list[PendingEvent] = []
        self._chains: dict[tuple[int, str], tuple[PendingEvent, int]] = {}  # by address number and space, with offsets
        self._shuffle_mask: _Value | None = None  # of the last event
        self._values: dict[str, _Value] = {}
        self._numbers = count(1)

    def add_events(self, events: Sequence[PendingEvent], instruction: Instruction) -> bool:
        """Adds those of one instruction. Returns whether their operands are needed."""
        event = events[0]
        if self._events and _is_convergence(event) and _implies_convergence(self._events[-1]):
            return False
        if event.sites[0].kind == Kind.SHUFFLE:
            mask, self._shuffle_mask = self._shuffle_mask, self._get_value(instruction.operands[-1])
            if mask == self._shuffle_mask and self._merge_shuffle(event):
                return True
        # An access moves only past others of its type, since their order among themselves has no meaning.
        self._chains = {key: chain for key, chain in self._chains.items() if _is_same_type(chain[0], event)}
        if len(events) == 1 and self._merge_access(event):
            return False
        self._events += events
        return True

    def apply_assignment(self, instruction: Instruction) -> None:
        """Call it for every instruction, after `add_events`."""
        value = None
        if (
            not instruction.guard
            and _COPY_OR_SUM.fullmatch(instruction.opcode)
            and "{" not in "".join(instruction.operands)
        ):
            first, second = map(self._get_value, (*instruction.operands[1:], "0")[:2])
            value = None if first.number and second.number else _Value(*map(sum, zip(first, second, strict=True)))
        for register in instruction.list_destinations():
            self._values.pop(register, None)
            if value:
                self._values[register] = value

    def drain_events(self, *, ends_block: bool) -> list[PendingEvent]:
        """A global access records the thread's event count, so it may move past accesses but past no other event."""
        runs = groupby(self._events, lambda event: event.sites[0].kind in _ACCESS_KINDS)
        events = [event for _, run in runs for event in sorted(run, key=lambda event: event.is_global)]
        self._events, self._chains = [], {}
        if ends_block:
            self._values = {}
        return events

    def _get_value(self, operand: str) -> _Value:
        if integer := _INTEGER.fullmatch(operand):
            return _Value(0, int(integer[1]))
        return self._values.setdefault(operand, _Value(next(self._numbers), 0))

    def _merge_access(self, event: PendingEvent) -> bool:
        """Chains a read or cp.async to an earlier one at a constant distance. A store needs its own value."""
        access, site = event.access, event.sites[0]
        if access is None or event.guard or event.is_global or access.lane_count < WARP_SIZE or access.kind == "tile":
            return False
        if site.kind not in (Kind.READ, Kind.ASYNC_WRITE) or Flags.VOLATILE in site.flags:
            return False
        base, offset = self._get_value(access.base), self._get_value(access.offset)
        if offset.number:
            return False
        chain, start = self._chains.setdefault((base.number, access.space), (event, base.offset + offset.offset))
        distance = base.offset + offset.offset - start
        if chain is event or abs(distance) >= NO_ADDRESS:
            return False
        flags = site.flags | Flags.INDIRECT_VALUE if site.kind == Kind.ASYNC_WRITE else site.flags
        chain.sites += (member._replace(flags=flags, offset=member.offset + distance) for member in event.sites)
        return True

    def _merge_shuffle(self, event: PendingEvent) -> bool:
        """A source lane matters only if it has exited, so a run of shuffles keeps one that is inactive."""
        previous = self._events[-1] if self._events else None
        if previous is None or previous.sites != event.sites or previous.guard or event.guard:
            return False
        code = CodeBlock(self._registers)
        is_active = code.compute_value(
            "and.b32", code.compute_value("shr.u32", code.compute_value("activemask.b32"), event.address), 1
        )
        previous.address = code.compute_value(
            "selp.b32", previous.address, event.address, code.compute_predicate("setp.ne.u32", is_active, 0)
        )
        previous.code += (*event.code, *code.statements)
        return True


def _is_same_type(first: PendingEvent, second: PendingEvent) -> bool:
    return (first.sites[0].kind, first.sites[0].flags) == (second.sites[0].kind, second.sites[0].flags)


def _is_convergence(event: PendingEvent) -> bool:
    return event.sites[0].kind == Kind.WARP_CONVERGE and event.value == FULL_MASK and not event.guard


def _implies_convergence(event: PendingEvent) -> bool:
    is_collective = Flags.COLLECTIVE in event.sites[0].flags and not (event.guard or event.is_global)
    return is_collective or _is_convergence(event)
