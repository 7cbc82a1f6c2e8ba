"""The two tables that the host and a traced kernel share: the bounds, and the records of invalid accesses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from miotriage.devices.errors import InvalidAccess
from miotriage.devices.memory import SLOTS, Buffer
from miotriage.devices.tracing.ptx.arrays import Array
from miotriage.devices.tracing.ptx.parser import Line

BOUNDS_NAME = "miotriage_bounds"
RECORDS_NAME = "miotriage_records"

ROWS = SLOTS + 1  # the last row covers every address outside the arena
ROW = np.dtype([("start", "u8"), ("readable_end", "u8"), ("writable_end", "u8"), ("unused", "u8")])
BOUNDS = np.dtype([("rows", ROW, ROWS), ("arena", "u8"), ("flag_address", "u8")])
# Outside the arena anything may be a target's own memory, except near null and beyond the widest address space.
_VALID_ADDRESS_RANGE = 1 << 16, 1 << 57

# A global site has one record for each row and outcome. `furthest` stays 0 until the record is used.
OUTCOMES = ("before", "after", "inside", "misaligned")
ARRAY_OUTCOMES = ("before", "after")
RECORD = np.dtype(
    [("block", "u4"), ("block_yz", "u2", 2), ("thread", "u2", 4), ("furthest", "u8"), ("program_counter", "u8")]
)


@dataclass(frozen=True)
class Site:
    """All the global reads, or writes, of one source line; or one access to an array."""

    line: Line | None
    writes: bool
    first_record: int
    space: str = "global"
    array: str | None = None
    margins: tuple[int, int] = (0, 0)  # to the start and the end of the span whose distances its records hold


class SiteTable:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self._record_count = 0
        self._global_sites: dict[tuple[Line | None, bool], Site] = {}

    @property
    def records_size(self) -> int:
        return max(self._record_count, 1) * RECORD.itemsize

    def add_global_site(self, line: Line | None, writes: bool) -> int:
        """Returns the index of the site's first record."""
        if (line, writes) not in self._global_sites:
            self.sites.append(Site(line, writes, self._allocate_records(ROWS * len(OUTCOMES))))
            self._global_sites[line, writes] = self.sites[-1]
        return self._global_sites[line, writes].first_record

    def add_array_sites(self, array: Array, members: Iterable[tuple[Line | None, bool, int, int]]) -> int:
        """Each member is a line, whether it writes, and its two margins. Returns the index of their first record."""
        first_record, name = self._allocate_records(len(ARRAY_OUTCOMES)), array.name
        margins: dict[tuple[Line | None, bool], tuple[int, int]] = {}
        for line, writes, leading, trailing in members:
            previous = margins.get((line, writes), (leading, trailing))
            margins[line, writes] = min(previous[0], leading), min(previous[1], trailing)
        self.sites += (Site(*key, first_record, array.space, name, value) for key, value in margins.items())
        return first_record

    def _allocate_records(self, count: int) -> int:
        self._record_count += count
        return self._record_count - count


def create_bounds_table(arena_base: int, buffers: Mapping[int, Buffer], flag_address: int) -> np.ndarray:
    """`flag_address` is the address of a word that a kernel sets when it writes a record."""
    words = np.zeros(BOUNDS.itemsize // 8, np.uint64)
    rows = words[:-2].reshape(ROWS, -1)
    for slot, buffer in buffers.items():
        end = buffer.address + buffer.nbytes
        rows[slot, :3] = buffer.address, end, end if buffer.writable else 0
    rows[SLOTS, :3] = *_VALID_ADDRESS_RANGE, _VALID_ADDRESS_RANGE[1]
    words[-2:] = arena_base, flag_address
    return words


def read_records(data: np.ndarray, sites: Sequence[Site], buffers: Mapping[int, Buffer]) -> Iterator[InvalidAccess]:
    """A misaligned access that is within bounds has the side `misaligned`."""
    for site in sites:
        records = data.view(RECORD)[site.first_record :]
        decoded = _decode_global(records, buffers) if site.space == "global" else _decode_array(records, site)
        for record, access in decoded:
            yield replace(
                access,
                access="write" if site.writes else "read",
                where=f"{site.line.path.name}:{site.line.number}" if site.line else None,
                path=str(site.line.path) if site.line else None,
                block=(int(record["block"]), *record["block_yz"].tolist()),
                thread=tuple(record["thread"][:3].tolist()),
            )


def _decode_global(records: np.ndarray, buffers: Mapping[int, Buffer]) -> Iterator[tuple[np.void, InvalidAccess]]:
    for index in np.flatnonzero(records["furthest"][: ROWS * len(OUTCOMES)]).tolist():
        record, slot, side = records[index], index // len(OUTCOMES), OUTCOMES[index % len(OUTCOMES)]
        access = InvalidAccess(
            tensor=buffers[slot].name if slot in buffers else None,
            side=side if slot in buffers or side == "misaligned" else None,
            bytes=int(record["furthest"]) if slot in buffers and side in ("before", "after") else None,
        )
        yield record, access


def _decode_array(records: np.ndarray, site: Site) -> Iterator[tuple[np.void, InvalidAccess]]:
    for record, side, margin in zip(records, ARRAY_OUTCOMES, site.margins, strict=False):
        if (distance := int(record["furthest"]) - margin) > 0:
            yield record, InvalidAccess(site.space, side=side, bytes=distance, array=site.array)
