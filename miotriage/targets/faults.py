"""Converts a device's invalid accesses to a `fault` outcome."""

import linecache
import re
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from miotriage.devices.errors import InvalidAccess
from miotriage.devices.memory import SLOT_BITS, Buffer
from miotriage.results.details import SYNCHRONIZATION_KINDS, FaultDetail, SourceExcerpt
from miotriage.results.result import Outcome
from miotriage.results.verdict import Verdict

# As the ROCm runtime and the CPU device print it before the process dies.
_FAULT_LINE = re.compile(r"Memory access fault by .*? on address (0x[0-9a-fA-F]+|\(nil\))(.*)")
_CONTEXT_LINES, _MAX_LINE_LENGTH = 3, 200
_OPTIONAL_FIELDS = ("array", "other_where", "other_access", "other_block", "other_thread")  # omitted rather than null
_get_extent_key = attrgetter("kind", "tensor", "array", "access", "side")


def create_fault_outcome(*accesses: InvalidAccess) -> Outcome:
    """Reports a cause before its consequences, a write before a read, then the earliest line.

    That choice does not change with the shape. The distance is the maximum over the accesses of the same memory,
    access type and side, as in a manually unrolled loop.
    """
    first, *others = sorted(accesses, key=_get_sort_key)
    equivalent = [each for each in accesses if _get_extent_key(each) == _get_extent_key(first)]
    detail = _create_detail(replace(first, bytes=max(equivalent, key=lambda each: each.bytes or 0).bytes))
    if others:
        detail.others = list(dict.fromkeys(_create_detail(other).message for other in others))
    if excerpt := _read_excerpt(first.path, first.where):
        detail.excerpt = excerpt
    is_same_file = _split_location(first.where)[0] == _split_location(first.other_where)[0]
    if is_same_file and (excerpt := _read_excerpt(first.path, first.other_where)):
        detail.other_excerpt = excerpt
    return Outcome(Verdict.FAULT, detail)


def _get_sort_key(access: InvalidAccess) -> tuple[object, ...]:
    rank = SYNCHRONIZATION_KINDS.index(access.kind) if access.kind in SYNCHRONIZATION_KINDS else -1
    location, other_location = _split_location(access.where), _split_location(access.other_where)
    memory = access.tensor or "~", access.array or ""
    return rank, access.access != "write", location, memory, other_location, -(access.bytes or 0)


def _split_location(where: str | None) -> tuple[str, int, str]:
    file, _, line = (where or "~:0").rpartition(":")
    return file, len(line), line


def _create_detail(access: InvalidAccess) -> FaultDetail:
    fields: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in vars(access).items()
        if value is not None or name not in _OPTIONAL_FIELDS
    }
    detail = FaultDetail(message="", **fields)
    return detail.replace_fields(kind=detail.get_kind(), message=detail.describe_access())


def _read_excerpt(path: str | None, where: str | None) -> SourceExcerpt | None:
    """The lines around `where`. By the time of a report the file has been edited, or was a revision's copy."""
    number = (where or "").rpartition(":")[2]
    if not path or not number.isdecimal():
        return None
    first = max(1, int(number) - _CONTEXT_LINES)
    lines = linecache.getlines(path)[first - 1 : int(number) + _CONTEXT_LINES]
    return SourceExcerpt(first=first, lines=[line.rstrip()[:_MAX_LINE_LENGTH] for line in lines]) if lines else None


def parse_fault_output(output: str, buffers: Sequence[Buffer] = ()) -> InvalidAccess | None:
    """The fault that a process printed before it ended, attributed to one of its `buffers` where possible."""
    match = _FAULT_LINE.search(output)
    if not match:
        return None
    address = 0 if match[1] == "(nil)" else int(match[1], 16)
    reason = match[2].lower()
    access = "write" if "write" in reason else "read" if "access: read" in reason else None
    owner = next((buffer for buffer in buffers if buffer.address >> SLOT_BITS == address >> SLOT_BITS), None)
    return replace(owner.classify_access(address) if owner else InvalidAccess(), access=access)
