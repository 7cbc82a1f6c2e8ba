"""The PTX that writes the logs of races/native/events.h. Its registers all begin with %me_.

A thread keeps its event count in a register. Functions share no registers, so across a call the count is in memory.
The code is inline, because any call makes the assembler serialize wgmma and ignore setmaxnreg. It is also short,
because assembly time grows faster than the instruction count.
"""

from collections.abc import Sequence

from miotriage.devices.memory import SLOT_BITS, SLOTS
from miotriage.devices.tracing.ptx.events.tables import (
    MAX_BATCH_EVENTS,
    ROW_BYTES,
    SAMPLING_ROW,
    SAMPLING_ROWS_OFFSET,
    SETTINGS_BYTES,
    SETTINGS_NAME,
    LogCounters,
    LogSettings,
)
from miotriage.devices.tracing.races.events import (
    ADDRESS_BITS,
    EVENT,
    GLOBAL_EVENT,
    GRANULE_BITS,
    GRANULE_MULTIPLIER,
    WARP_SIZE,
)
from miotriage.devices.tracing.races.sampling import GLOBAL_LOG_CAPACITY, MAX_SAMPLED_BLOCKS

# Bits of %me_modes, which is the same in all threads of a block.
SAMPLED_BLOCK = 1
LOGGED_LAUNCH = 2
_FIRST_PARAMETER_BIT = 2  # each further bit says that a pointer parameter's buffer is writable
MAX_PARAMETERS = 32 - _FIRST_PARAMETER_BIT

DECLARATIONS = f".visible .const .align 16 .b8 {SETTINGS_NAME}[{SETTINGS_BYTES}];"


def get_parameter_mode(index: int) -> int:
    return 1 << _FIRST_PARAMETER_BIT + index


def emit_prologue(parameters: Sequence[str]) -> str:
    """Sets %me_modes and the thread's log position. The assembler drops whatever the function does not use."""
    code = [
        ".reg .pred %me_p;",
        ".reg .b32 %me_modes, %me_count, %me_row, %me_thread, %me_first_thread, %me_t<4>;",
        ".reg .b64 %me_log, %me_block, %me_address;",
        _LOCATE_THREAD,
        f"mov.u32 %me_t0, {MAX_SAMPLED_BLOCKS};",
    ]
    for index in range(MAX_SAMPLED_BLOCKS):
        code += [
            f"ld.const.u64 %me_address, [{SETTINGS_NAME}+{8 * (len(LogSettings._fields) + index)}];",
            "setp.eq.u64 %me_p, %me_address, %me_block;",
            f"selp.b32 %me_t0, {index}, %me_t0, %me_p;",
        ]
    code.append(_LOCATE_LOG)
    for index, parameter in enumerate(parameters):
        code += [
            f"ld.param.u64 %me_address, {parameter};",
            _emit_row_lookup("%me_address"),
            "ld.const.u32 %me_t0, [%me_address+12];",
            "setp.ne.u32 %me_p, %me_t0, 0;",
            f"@%me_p or.b32 %me_modes, %me_modes, {get_parameter_mode(index)};",
        ]
    code += [
        f"ld.const.u32 %me_t0, {_get_setting('capacity')};",
        "setp.ne.u32 %me_p, %me_t0, 0;",
        "selp.b32 %me_modes, %me_modes, 0, %me_p;",
    ]
    return "\n".join(code)


def emit_mode_test(modes: int) -> str:
    """Sets %me_p if any of `modes` is on."""
    return f"and.b32 %me_t0, %me_modes, {modes};\nsetp.ne.u32 %me_p, %me_t0, 0;"


def emit_event(index: int, site: int, address: str, value: str, guard: str | None) -> str:
    """Stores the event `index` of the batch that LOCATE_BATCH began."""
    return f"""\
add.u32 %me_t0, {address}, {site << ADDRESS_BITS};
mov.b32 %me_t1, {value};
{_format_guard(guard)}st.global.v2.b32 [%me_address+{index * ROW_BYTES}], {{%me_t0, %me_t1}};"""


def emit_count_update(event_count: int, guard: str | None) -> str:
    return f"{_format_guard(guard)}add.u32 %me_count, %me_row, {event_count};"


def emit_size_test(site: int, byte_count: str, guard: str | None) -> str:
    """Tells the host of a TMA copy whose `byte_count` is 0, which means unknown."""
    return f"""{{
.reg .b64 %me_counters;
setp.eq.u32 %me_p, {byte_count}, 0;
{_emit_conjunction(guard)}
ld.const.u64 %me_counters, {_get_setting("counters")};
@%me_p st.global.u32 [%me_counters+{_get_counter_offset("unsized_site")}], {site + 1};
}}"""


def emit_global_event(site: int, writes: bool, address: str, value: str, guard: str | None) -> str:
    """Applies `is_address_sampled` to the low words. A log has one entry more than its capacity, for dropped events.

    Reading the counter first avoids contention once a log is full.
    """
    log = "global_writes" if writes else "global_reads"
    return f"""{{
{_emit_row_lookup(address)}
ld.const.v2.u32 {{%me_t1, %me_t2}}, [%me_address];
sub.u32 %me_t1, %me_t0, %me_t1;
shr.u32 %me_t1, %me_t1, {GRANULE_BITS};
mul.lo.u32 %me_t1, %me_t1, {GRANULE_MULTIPLIER};
setp.lt.u32 %me_p, %me_t1, %me_t2;
ld.const.v2.u32 {{%me_t1, %me_t2}}, [%me_address+8];
sub.u32 %me_t1, %me_t0, %me_t1;
setp.lt.or.u32 %me_p, %me_t1, %me_t2, %me_p;
{_emit_conjunction(guard)}
@!%me_p bra $me_done;
ld.const.u64 %me_address, {_get_setting("counters")};
ld.volatile.global.u32 %me_t1, [%me_address+{_get_counter_offset(log)}];
setp.le.u32 %me_p, %me_t1, {GLOBAL_LOG_CAPACITY};
@!%me_p bra $me_done;
atom.global.inc.u32 %me_t1, [%me_address+{_get_counter_offset(log)}], {1 << 31};
min.u32 %me_t1, %me_t1, {GLOBAL_LOG_CAPACITY};
ld.const.u64 %me_address, {_get_setting(log)};
mad.wide.u32 %me_address, %me_t1, {GLOBAL_EVENT.itemsize}, %me_address;
st.global.v2.b64 [%me_address], {{{address}, %me_block}};
mov.b32 %me_t0, {site};
mov.b32 %me_t1, {value};
st.global.v4.b32 [%me_address+16], {{%me_thread, %me_t0, %me_t1, %me_count}};
$me_done:
}}"""


def emit_exit(guard: str | None) -> str:
    return f"""\
{_LOCATE_COUNT}
{_emit_conjunction(guard)}
@%me_p st.global.u32 [%me_address], %me_count;
ld.const.u64 %me_address, {_get_setting("counters")};
@%me_p red.global.max.u32 [%me_address+{_get_counter_offset("max_count")}], %me_count;"""


def _format_guard(guard: str | None) -> str:
    return f"@{guard} " if guard else ""


def _emit_conjunction(guard: str | None) -> str:
    return f"and.pred %me_p, %me_p, {guard};" if guard else ""


def _get_setting(name: str, offset: int = 0) -> str:
    return f"[{SETTINGS_NAME}+{8 * LogSettings._fields.index(name) + offset}]"


def _get_counter_offset(name: str) -> int:
    return 4 * LogCounters._fields.index(name)


def _emit_row_lookup(address: str) -> str:
    """Sets %me_t0 to the low word of `address`, and %me_address to its SAMPLING_ROW."""
    return f"""\
mov.b64 {{%me_t0, %me_t1}}, {address};
ld.const.u32 %me_t2, {_get_setting("arena", 4)};
sub.u32 %me_t1, %me_t1, %me_t2;
shr.u32 %me_t1, %me_t1, {SLOT_BITS - 32};
min.u32 %me_t1, %me_t1, {SLOTS};
mov.u64 %me_address, {SETTINGS_NAME}+{SAMPLING_ROWS_OFFSET};
mad.wide.u32 %me_address, %me_t1, {SAMPLING_ROW.size}, %me_address;"""


# Sets %me_row and %me_address. Once the log is full, each batch overwrites the rows after the capacity.
LOCATE_BATCH = f"""\
ld.const.u32 %me_row, {_get_setting("capacity")};
min.u32 %me_row, %me_row, %me_count;
mad.wide.u32 %me_address, %me_row, {ROW_BYTES}, %me_log;"""

_LOCATE_COUNT = f"""\
{emit_mode_test(SAMPLED_BLOCK)}
add.u32 %me_t0, %me_first_thread, %me_thread;
ld.const.u64 %me_address, {_get_setting("counts")};
mad.wide.u32 %me_address, %me_t0, 4, %me_address;"""

LOAD_COUNT = f"{_LOCATE_COUNT}\n@%me_p ld.global.u32 %me_count, [%me_address];"
STORE_COUNT = f"{_LOCATE_COUNT}\n@%me_p st.global.u32 [%me_address], %me_count;"
DISABLE_LOGGING = "mov.b32 %me_modes, 0;"

# Sets %me_block and %me_thread to the linear indices.
_LOCATE_THREAD = """\
mov.u32 %me_t0, %ctaid.z;
mov.u32 %me_t1, %nctaid.y;
mov.u32 %me_t2, %ctaid.y;
mad.lo.u32 %me_t0, %me_t0, %me_t1, %me_t2;
mov.u32 %me_t1, %nctaid.x;
mov.u32 %me_t2, %ctaid.x;
cvt.u64.u32 %me_block, %me_t2;
mad.wide.u32 %me_block, %me_t0, %me_t1, %me_block;
mov.u32 %me_t0, %tid.z;
mov.u32 %me_t1, %ntid.y;
mov.u32 %me_t2, %tid.y;
mad.lo.u32 %me_t0, %me_t0, %me_t1, %me_t2;
mov.u32 %me_t1, %ntid.x;
mov.u32 %me_t2, %tid.x;
mad.lo.u32 %me_thread, %me_t0, %me_t1, %me_t2;"""

# %me_t0 is the block's index among the sampled ones, or MAX_SAMPLED_BLOCKS.
_LOCATE_LOG = f"""\
setp.lt.u32 %me_p, %me_t0, {MAX_SAMPLED_BLOCKS};
selp.b32 %me_modes, {SAMPLED_BLOCK | LOGGED_LAUNCH}, {LOGGED_LAUNCH}, %me_p;
mov.u32 %me_t1, %ntid.x;
mov.u32 %me_t2, %ntid.y;
mov.u32 %me_t3, %ntid.z;
mul.lo.u32 %me_t1, %me_t1, %me_t2;
mad.lo.u32 %me_t1, %me_t1, %me_t3, {WARP_SIZE - 1};
and.b32 %me_t1, %me_t1, {-WARP_SIZE};
mul.lo.u32 %me_first_thread, %me_t0, %me_t1;
and.b32 %me_t0, %me_thread, {-WARP_SIZE};
add.u32 %me_t0, %me_t0, %me_first_thread;
and.b32 %me_t1, %me_thread, {WARP_SIZE - 1};
ld.const.u32 %me_t2, {_get_setting("capacity")};
add.u32 %me_t2, %me_t2, {MAX_BATCH_EVENTS};
mad.lo.u32 %me_t0, %me_t0, %me_t2, %me_t1;
ld.const.u64 %me_log, {_get_setting("events")};
mad.wide.u32 %me_log, %me_t0, {EVENT.itemsize}, %me_log;
mov.u32 %me_count, 0;"""
