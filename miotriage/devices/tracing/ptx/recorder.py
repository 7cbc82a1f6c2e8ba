"""The PTX that turns a thread's invalid accesses into the records that the host reads.

A check has no branch, because branches double the assembler's time and cause spills. It appends an invalid access to
a short log in local memory with predicated stores. The log is recorded when the function returns. Once it is full,
each access replaces the last entry, so both ends of a loop are kept.
"""

from miotriage.devices.memory import SLOT_BITS, SLOTS
from miotriage.devices.tracing.ptx.accesses import Access
from miotriage.devices.tracing.ptx.parser import Function
from miotriage.devices.tracing.ptx.records import BOUNDS_NAME, OUTCOMES, RECORD, RECORDS_NAME, ROW, ROWS

# Offsets into the tables of records.py.
END_OFFSETS = {False: 8, True: 16}  # by whether the access writes
_ARENA_HIGH_WORD = ROWS * ROW.itemsize + 4
_FLAG_ADDRESS = ROWS * ROW.itemsize + 8
_FURTHEST = 16
# An entry has an address or an array's distance, a tag, and the last offset if that is known only at run time.
_ENTRY_BYTES, _TAG, _LAST_OFFSET = 24, 8, 16
_KERNEL_ENTRIES, _CALLEE_ENTRIES = 16, 2  # recursive callees must fit the default stack
ARRAY_TAG = 1 << 30  # plus the index of a record; a smaller tag is an index into the function's table of checks
_NO_VALUE = 0xFFFFFFFF


class Recorder:
    """The log of one function."""

    def __init__(self, function: Function) -> None:
        self._log_bytes = _ENTRY_BYTES * (_KERNEL_ENTRIES if function.is_kernel else _CALLEE_ENTRIES)
        self._table_name = f"miotriage_checks_{function.name}"
        self._tags: dict[tuple[int, int, int, int], int] = {}  # by the rows of the table
        self._parameters: dict[str, int] = {}

    def emit_global_entry(self, access: Access, first_record: int, parameter: str | None) -> str:
        """Logs %mt_first if %mt_invalid holds. It is attributed to the tensor of `parameter`, if that is known."""
        parameter_index = self._parameters.setdefault(parameter, len(self._parameters)) if parameter else _NO_VALUE
        row = first_record, int(access.writes), access.size - 1 if access.has_fixed_size else _NO_VALUE, parameter_index
        code = [
            _emit_append("%mt_invalid", str(self._tags.setdefault(row, len(self._tags)))),
            "@%mt_invalid st.local.u64 [%mt_entry], %mt_first;",
        ]
        if not access.has_fixed_size:
            code.append(f"@%mt_invalid st.local.u64 [%mt_entry+{_LAST_OFFSET}], %mt_last_offset;")
        return "\n".join(code)

    def emit_declarations(self) -> str:
        words = [str(word) for row in self._tags or [(0, 0, 0, 0)] for word in row]
        return f".global .align 16 .u32 {self._table_name}[{len(words)}] = {{{', '.join(words)}}};"

    def emit_prologue(self) -> str:
        """The log grows downwards, and %mt_entry is the address of its latest entry."""
        return f"""\
.local .align 8 .b8 miotriage_log[{self._log_bytes}];
.reg .b32 %mt_log, %mt_entry;
mov.u32 %mt_log, miotriage_log;
add.u32 %mt_entry, %mt_log, {self._log_bytes};"""

    def emit_flush(self) -> str:
        """Records the entries and empties the log."""
        anchors = "".join(
            f"setp.eq.u32 %mt_p, %mt_r2, {index};\nld.param.u64 %mt_d, {parameter};\n"
            "selp.b64 %mt_anchor, %mt_d, %mt_anchor, %mt_p;\n"
            for parameter, index in self._parameters.items()
        )
        return f"""{{
$mt_next:
sub.u32 %mt_r0, %mt_entry, %mt_log;
setp.eq.u32 %mt_p, %mt_r0, {self._log_bytes};
@%mt_p bra $mt_flushed;
ld.local.u32 %mt_r0, [%mt_entry+{_TAG}];
ld.local.u32 %mt_d, [%mt_entry];
sub.u32 %mt_record, %mt_r0, {ARRAY_TAG};
setp.ge.u32 %mt_p, %mt_r0, {ARRAY_TAG};
@%mt_p bra $mt_update;
mov.u64 %mt_row, {self._table_name};
mad.wide.u32 %mt_row, %mt_r0, 16, %mt_row;
ld.global.v4.u32 {{%mt_record, %mt_writes, %mt_r1, %mt_r2}}, [%mt_row];
ld.local.u64 %mt_first, [%mt_entry];
cvt.u64.u32 %mt_last_offset, %mt_r1;
setp.eq.u32 %mt_p, %mt_r1, {_NO_VALUE};
@%mt_p ld.local.u64 %mt_last_offset, [%mt_entry+{_LAST_OFFSET}];
mov.b64 %mt_anchor, %mt_first;
{anchors}{_CLASSIFY_ACCESS}
$mt_update:
{_UPDATE_RECORD}
add.u32 %mt_entry, %mt_entry, {_ENTRY_BYTES};
bra $mt_next;
$mt_flushed:
}}"""


def emit_array_entry(invalid: str, distance: str, tag: str) -> str:
    return f"{_emit_append(invalid, tag)}\n@{invalid} st.local.u32 [%mt_entry], {distance};"


def _emit_append(invalid: str, tag: str) -> str:
    return f"""\
add.s32 %mt_r0, %mt_entry, -{_ENTRY_BYTES};
@{invalid} max.s32 %mt_entry, %mt_r0, %mt_log;
@{invalid} st.local.u32 [%mt_entry+{_TAG}], {tag};"""


def emit_row_lookup(address: str) -> str:
    """Sets %mt_slot, %mt_row and %mt_start. Below the arena the difference wraps, so both sides get the last row."""
    return f"""\
mov.b64 {{%mt_r0, %mt_slot}}, {address};
ld.const.u32 %mt_r0, [{BOUNDS_NAME}+{_ARENA_HIGH_WORD}];
sub.u32 %mt_slot, %mt_slot, %mt_r0;
min.u32 %mt_slot, %mt_slot, {SLOTS << SLOT_BITS - 32};
shr.u32 %mt_slot, %mt_slot, {SLOT_BITS - 32};
mov.u64 %mt_row, {BOUNDS_NAME};
mad.wide.u32 %mt_row, %mt_slot, {ROW.itemsize}, %mt_row;
ld.const.u64 %mt_start, [%mt_row];"""


# Sets the distance %mt_d of a global access, and advances %mt_record from its site's first record to that of its row
# and outcome. Outcomes are tested last to first, so the first that applies is kept.
_CLASSIFY_ACCESS = f"""\
{emit_row_lookup("%mt_anchor")}
ld.const.u64 %mt_end, [%mt_row+{END_OFFSETS[True]}];
setp.ne.u32 %mt_q, %mt_writes, 0;
setp.eq.and.u64 %mt_q, %mt_end, 0, %mt_q;
selp.b32 %mt_outcome, {OUTCOMES.index("inside")}, {OUTCOMES.index("misaligned")}, %mt_q;
mov.b64 %mt_d, 0;
add.s64 %mt_last, %mt_first, %mt_last_offset;
ld.const.u64 %mt_end, [%mt_row+{END_OFFSETS[False]}];
setp.ge.s64 %mt_q, %mt_last, %mt_end;
@%mt_q mov.b32 %mt_outcome, {OUTCOMES.index("after")};
@%mt_q sub.s64 %mt_d, %mt_last, %mt_end;
add.s64 %mt_d, %mt_d, 1;
setp.lt.s64 %mt_q, %mt_first, %mt_start;
@%mt_q mov.b32 %mt_outcome, {OUTCOMES.index("before")};
@%mt_q sub.s64 %mt_d, %mt_start, %mt_first;
mad.lo.u32 %mt_r0, %mt_slot, {len(OUTCOMES)}, %mt_record;
add.u32 %mt_record, %mt_r0, %mt_outcome;"""

# Updates the record %mt_record with the distance %mt_d. Reading the record first lets most threads skip the atomic.
_UPDATE_RECORD = f"""\
mov.u64 %mt_row, {RECORDS_NAME};
mad.wide.u32 %mt_row, %mt_record, {RECORD.itemsize}, %mt_row;
ld.volatile.global.u64 %mt_end, [%mt_row+{_FURTHEST}];
setp.gt.u64 %mt_q, %mt_d, %mt_end;
@%mt_q atom.global.max.u64 %mt_end, [%mt_row+{_FURTHEST}], %mt_d;
setp.gt.u64 %mt_q, %mt_d, %mt_end;
mov.u32 %mt_r0, %ctaid.x;
mov.u32 %mt_r4, %ctaid.y;
mov.u32 %mt_r5, %ctaid.z;
mad.lo.u32 %mt_r1, %mt_r5, 65536, %mt_r4;
mov.u32 %mt_r4, %tid.x;
mov.u32 %mt_r5, %tid.y;
mad.lo.u32 %mt_r2, %mt_r5, 65536, %mt_r4;
mov.u32 %mt_r3, %tid.z;
@%mt_q st.volatile.global.v4.u32 [%mt_row], {{%mt_r0, %mt_r1, %mt_r2, %mt_r3}};
setp.eq.u64 %mt_q, %mt_end, 0;
ld.const.u64 %mt_row, [{BOUNDS_NAME}+{_FLAG_ADDRESS}];
@%mt_q st.volatile.global.u32 [%mt_row], 1;"""
