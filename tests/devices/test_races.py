"""The race analyzer on synthetic logs."""

import re

import pytest
from devices.race_logs import ALL_LANES, LogWriter, encode_descriptor, write_hopper_pipeline

from miotriage.devices.errors import InvalidAccess, RaceReport
from miotriage.devices.tracing.races import events, library
from miotriage.devices.tracing.races.analysis import start_analysis
from miotriage.devices.tracing.races.events import NATIVE_DIRECTORY, NO_ADDRESS, Flags, Kind
from miotriage.devices.tracing.races.sampling import (
    GLOBAL_LOG_CAPACITY,
    MAX_SAMPLED_BLOCKS,
    compute_address_threshold,
    select_blocks,
)
from miotriage.targets.faults import create_fault_outcome

CLEAN = set()
READ_WRITE_RACE = {"race read write"}
WARP = range(32)


def assert_unchecked(log, reason, **options):
    report = log.analyze(**options)
    assert not report.accesses
    assert reason in report.unchecked


@pytest.mark.parametrize(("header", "enum"), [("events.h", Kind), ("events.h", Flags), ("interface.h", library.Issue)])
def test_python_enums_match_the_headers(header, enum):
    text = re.sub(r"//.*", "", (NATIVE_DIRECTORY / header).read_text())
    members = re.findall(r"(\w+)(?: = (\d+))?,", re.search(rf"{enum.__name__} : \w+ {{(.*?)}}", text, re.DOTALL)[1])
    expected = {name: int(value or index) for index, (name, value) in enumerate(members)}
    assert {name: int(value) for name, value in enum.__members__.items() if value or name in expected} == expected


def test_python_constants_match_the_header():
    constants = re.findall(r"uint32_t k(\w+) = (\w+);", (NATIVE_DIRECTORY / "events.h").read_text())
    assert len(constants) == 4
    for name, value in constants:
        assert getattr(events, re.sub(r"\B(?=[A-Z])", "_", name).upper()) == int(value, 0)


def test_sampled_blocks_are_the_corners_the_center_and_the_edge_centers():
    assert select_blocks((1,)) == (0,)
    assert select_blocks((10,)) == (0, 5, 9)
    assert select_blocks((4, 3)) == select_blocks((4, 1, 3)) == (0, 2, 3, 4, 6, 7, 8, 10, 11)
    assert len(select_blocks((5, 5, 5))) == MAX_SAMPLED_BLOCKS


@pytest.mark.parametrize("nbytes", [4, 1024, 1 << 16, 12_345_678])
def test_about_32_granules_of_a_buffer_are_sampled(nbytes):
    granules, threshold = range(-(-nbytes >> events.GRANULE_BITS)), compute_address_threshold(nbytes)
    sampled = [granule for granule in granules if granule * events.GRANULE_MULTIPLIER % 2**32 <= threshold]
    assert sampled[0] == 0
    assert len(sampled) == pytest.approx(min(len(granules), 32), abs=3)


def test_a_missing_compiler_gives_the_install_hint(monkeypatch):
    monkeypatch.setenv("CXX", "/nonexistent/g++")
    monkeypatch.setattr("miotriage.devices.tracing.races.analysis.load_analyzer", library.load_analyzer.__wrapped__)
    assert_unchecked(LogWriter(), "apt install g++")


def test_the_devices_reason_is_reported_with_the_findings_of_other_launches():
    log = LogWriter()
    log.read(0, 0)
    assert start_analysis([], "clusters")() == RaceReport(unchecked="clusters")
    wait_for_report = start_analysis([LogWriter(sampled_blocks=()).create_log(), log.create_log()], "clusters")
    assert wait_for_report() == wait_for_report()
    assert (len(wait_for_report().accesses), wait_for_report().unchecked) == (1, "clusters")


# Shared memory


def test_a_race_names_both_accesses_with_the_write_first():
    log = LogWriter(grid=(4, 3), sampled_blocks=(0, 11))
    log.read(3, 64, block=11, line="k.cu:7")
    log.write(40, 64, block=11, line="k.cu:9")
    expected = InvalidAccess(
        *("shared", "write", None, None, "k.cu:9", "/kernel.cu", "kernel", (3, 2, 0), (40, 0, 0), "race", "tile"),
        *("k.cu:7", "read", (3, 2, 0), (3, 0, 0)),
    )
    assert log.analyze() == RaceReport((expected,))


@pytest.mark.parametrize("omitted", [None, "after stores", "after loads"])
def test_a_tile_loop_needs_both_barriers(omitted):
    log = LogWriter()
    for step in range(3):
        log.write(log.threads, lambda thread: thread * 4, step)
        if omitted != "after stores":
            log.sync_threads(line="first")
        log.read(log.threads, lambda thread: (63 - thread) // 4 * 16, size=16)
        if omitted != "after loads":
            log.sync_threads(line="second")
    assert log.summarize() == (READ_WRITE_RACE if omitted else CLEAN)


@pytest.mark.parametrize(("address", "expected"), [(4, CLEAN), (5, {"race write write"}), (7, CLEAN)])
def test_conflicts_are_exact_to_the_byte(address, expected):
    log = LogWriter()
    log.write(0, 5, size=2)
    log.write(1, address, size=1)
    assert log.summarize() == expected


@pytest.mark.parametrize(("size", "expected"), [(8, CLEAN), (16, {"uninitialized read"})])
def test_a_read_of_unwritten_bytes_is_reported(size, expected):
    log = LogWriter()
    log.write([0, 1], lambda thread: thread * 4)
    log.sync_threads()
    log.read(5, 0, size=size)
    assert log.summarize() == expected


def test_writers_of_one_value_may_each_read_it():
    log = LogWriter(1024)
    for value in range(20):
        log.write(log.threads, 0, value)
        log.read(log.threads, 0)
        log.sync_threads()
    assert log.summarize() == CLEAN


def test_stores_of_zero_are_equal_at_any_width():
    log = LogWriter()
    log.write(0, 0, 0, size=16)
    log.write(1, 6, 0xFFFF0000, size=2)
    assert log.summarize() == CLEAN


@pytest.mark.parametrize("memory", ["shared", "global in a block", "global across blocks"])
@pytest.mark.parametrize("vector_value", [0, 0x12345678])
def test_a_narrow_store_can_be_compared_only_with_a_vector_of_zeros(memory, vector_value):
    log = LogWriter(grid=(2,))
    log.sync_threads()
    if memory == "shared":
        log.write(0, 0, vector_value, size=16)
        log.write(1, 4, 7)
        log.read(1, 4)
    else:
        log.access_global(0, 0, Kind.WRITE, 0, vector_value, 16)
        log.access_global(memory == "global across blocks", 1, Kind.WRITE, 4, 7)
    if vector_value:
        assert_unchecked(log, "whether their data is equal")
    else:
        assert "race write write" in log.summarize()


@pytest.mark.parametrize("threads", [(0, 1), (0, 32)])
def test_increments_race_although_they_store_one_value(threads):
    log = LogWriter()
    log.write(0, 0, 0, line="clear")
    log.sync_threads()
    log.read(threads, 0)
    log.write(threads, 0, 1)
    assert log.summarize() == READ_WRITE_RACE


def test_a_writer_of_the_same_value_must_still_follow_reads_of_the_old_value():
    log = LogWriter()
    log.write(0, 0, 1)
    log.sync_threads()
    log.read(0, 0)
    log.write([0, 32], 0, 2)
    assert log.summarize() == READ_WRITE_RACE


def test_a_log_that_was_clean_for_its_values_is_analyzed_again():
    for other_value, expected in ((1, CLEAN), (2, {"race write write"})):
        log = LogWriter()
        log.write(0, 0, 1)
        log.write(1, 0, other_value)
        assert log.summarize() == expected


@pytest.mark.parametrize(("offset", "expected"), [(4, CLEAN), (8, READ_WRITE_RACE)])
def test_a_chained_event_stands_for_each_of_its_sites(offset, expected):
    log = LogWriter()
    log.write(0, 16, size=8)
    log.write(1, 24)
    log.read(0, 16, flags=Flags.CHAINED, line="first")
    log.get_site(Kind.READ, 4, offset=offset)
    assert log.summarize() == expected


@pytest.mark.parametrize(
    ("omitted", "expected"),
    [(None, CLEAN), ("clear", {"uninitialized atomic", "uninitialized read"}), ("barrier", {"race atomic read"})],
)
def test_atomics_conflict_only_with_plain_accesses(omitted, expected):
    log = LogWriter()
    if omitted != "clear":
        log.write(0, 0)
    log.sync_threads(line="first")
    log.add(log.threads, Kind.ATOMIC, 0, size=4)
    if omitted != "barrier":
        log.sync_threads()
    log.read(0, 0)
    assert log.summarize() == expected


def test_a_volatile_flag_leaves_races_unchecked():
    log = LogWriter()
    log.write(32, 16)
    log.write(32, 0, flags=Flags.VOLATILE, line="flag")
    log.read(0, 0, flags=Flags.VOLATILE, line="flag")
    log.read(0, 16)
    assert_unchecked(log, "volatile or atomic accesses to shared memory (flag)")


def test_a_shared_lock_leaves_races_unchecked():
    log = LogWriter()
    log.write(0, 0, size=8)
    log.sync_threads()
    log.add([0, 32], Kind.ATOMIC, 0, size=4)
    log.write([0, 32], 4)
    assert log.summarize() == {"race write write"}
    log.get_site(Kind.FENCE)
    assert_unchecked(log, "volatile or atomic")


# Warps and barriers


@pytest.mark.parametrize(("mask", "expected"), [(0b1010, CLEAN), (0b0110, READ_WRITE_RACE)])
def test_syncwarp_orders_the_lanes_of_its_mask(mask, expected):
    log = LogWriter()
    log.write(1, 0)
    log.add([lane for lane in WARP if mask >> lane & 1], Kind.WARP_BARRIER, 0, mask)
    log.read(3, 0)
    assert log.summarize() == expected


@pytest.mark.parametrize("kind", [Kind.SHUFFLE, Kind.WARP_CONVERGE])
def test_convergence_is_neither_a_barrier_nor_an_alarm(kind):
    log = LogWriter()
    log.write(1, 0)
    log.add(log.threads, kind, 0, ALL_LANES)
    log.read(3, 0)
    assert_unchecked(log, "requires __syncwarp")
    log.read(35, 0, line="other")
    assert log.summarize() == {"race other write"}


def test_votes_that_do_not_match_hide_no_race_between_warps():
    log = LogWriter()
    log.add(0, Kind.WARP_CONVERGE, 0, ALL_LANES)
    log.sync_threads()
    log.write([0, 32], 0)
    assert log.summarize() == {"race write write"}


@pytest.mark.parametrize(("writer", "expected"), [(20, CLEAN), (40, READ_WRITE_RACE)])
def test_ldmatrix_is_an_access_of_the_whole_warp(writer, expected):
    log = LogWriter()
    log.write(0, 0, size=128, line="fill")
    log.sync_threads()
    log.read(WARP, lambda lane: lane * 16 if lane < 8 else NO_ADDRESS, size=16, flags=Flags.COLLECTIVE)
    log.write(writer, 48)
    assert log.summarize() == expected


def test_threads_may_exit_before_a_barrier():
    log = LogWriter(100)
    log.write(log.threads, lambda thread: thread * 4)
    log.sync_threads(range(20))
    log.read(range(20), lambda thread: thread * 20)
    assert log.summarize() == CLEAN


@pytest.mark.parametrize("threads", [range(32), range(16)])
def test_a_barrier_that_some_threads_skip_is_divergent(threads):
    log = LogWriter()
    log.sync_threads(threads, line="inner")
    log.sync_threads(line="outer")
    assert log.summarize() == {"divergence inner outer"}


def test_a_shuffle_that_waits_for_lanes_at_a_barrier_is_divergent():
    log = LogWriter()
    log.add(range(16), Kind.SHUFFLE, 0, ALL_LANES)
    log.sync_threads()
    assert log.summarize() == {"divergence barrier shuffle"}


@pytest.mark.parametrize(
    ("mask", "source", "expected"),
    [(ALL_LANES, 20, {"divergence shuffle"}), (ALL_LANES, 19, CLEAN), (2**20 - 1, 20, CLEAN)],
)
def test_a_shuffle_must_not_read_an_exited_lane_of_its_mask(mask, source, expected):
    log = LogWriter()
    log.add(range(20), Kind.SHUFFLE, source, mask)
    assert log.summarize() == expected


@pytest.mark.parametrize("kind", [Kind.SHUFFLE, Kind.WARP_BARRIER])
@pytest.mark.parametrize("mask", [0, 0xFFFF])
def test_a_mask_must_name_the_calling_lane(kind, mask):
    log = LogWriter()
    log.add(WARP, kind, 0, mask, line="k.cu:3")
    message = create_fault_outcome(*log.analyze().accesses).detail.message
    assert message == "divergence: the calling lane is not in the mask of the warp operation at k.cu:3"


def test_two_asynchronous_copies_of_one_thread_are_attributed_to_it():
    log = LogWriter()
    for source in 1, 2:
        log.add(0, Kind.ASYNC_WRITE, 0, source, size=16, line=f"k.cu:{source}")
    assert " and the same thread's write at " in create_fault_outcome(*log.analyze().accesses).detail.message


@pytest.mark.parametrize(
    ("reader", "writer", "expected"), [(0, 64, CLEAN), (64, 0, READ_WRITE_RACE), (32, 64, READ_WRITE_RACE)]
)
def test_a_named_barrier_orders_its_arrivals_before_its_waiters(reader, writer, expected):
    log = LogWriter(96)
    log.write(writer, 0)
    log.add(WARP, Kind.BARRIER, 1, 64, flags=Flags.ALIGNED)
    log.add(range(64, 96), Kind.BARRIER_ARRIVE, 1, 64, flags=Flags.ALIGNED)
    log.read(reader, 0)
    assert log.summarize() == expected


def test_a_warp_that_arrives_and_exits_counts_once():
    log = LogWriter(96)
    log.add(WARP, Kind.BARRIER_ARRIVE, 1, 96)
    log.write(64, 0)
    log.add(range(32, 96), Kind.BARRIER, 1, 96)
    log.read(32, 0)
    assert log.summarize() == CLEAN


def test_a_replay_that_deadlocks_raises_no_alarm():
    log = LogWriter()
    log.write([0, 1], 0)
    log.add(0, Kind.MBARRIER_WAIT_PARITY, 64, 0)
    assert_unchecked(log, "did not complete")


@pytest.mark.parametrize("event", [(5 << 18, 0), (NO_ADDRESS - 1, 0)])
def test_an_invalid_log_raises_no_alarm(event):
    log = LogWriter()
    log.write(0, 0)
    log.events[0][0].append(event)
    assert_unchecked(log, "invalid")


@pytest.mark.parametrize("has_volatile_site", [False, True])
def test_a_truncated_log_is_analyzed_up_to_its_end(has_volatile_site):
    log = LogWriter()
    log.write([2, 3], 64, line="early")
    for address in range(0, 40, 4):
        log.write(0, address)
    log.sync_threads()
    log.read(1, 36, flags=Flags.VOLATILE if has_volatile_site else Flags.NONE)
    reason = "kernel: only the first 5 events of each thread were analyzed"
    assert log.summarize(capacity=5) == ({reason} if has_volatile_site else {reason, "race early early"})


# Asynchronous copies


@pytest.mark.parametrize("reader", [0, 40])
@pytest.mark.parametrize(("pending_groups", "expected"), [(1, CLEAN), (2, {"race async_write read"})])
def test_a_copy_is_complete_only_after_the_wait_for_its_group(reader, pending_groups, expected):
    log = LogWriter()
    for address in (0, 16):
        log.add(0, Kind.ASYNC_WRITE, address, 1, size=16)
        log.add(0, Kind.ASYNC_COMMIT)
    log.add(0, Kind.ASYNC_WAIT, 0, pending_groups)
    log.sync_threads()
    log.read(reader, 0)
    assert log.summarize() == expected


@pytest.mark.parametrize(("other_address", "other_source"), [(0, 1), (0, 2), (64, 1), (64, 2)])
def test_chained_copies_are_compared_only_at_the_same_site(other_address, other_source):
    log = LogWriter()
    log.add(0, Kind.ASYNC_WRITE, 0, 1, size=16, flags=Flags.CHAINED)
    log.get_site(Kind.ASYNC_WRITE, 16, Flags.INDIRECT_VALUE, offset=64)
    log.add(1, Kind.ASYNC_WRITE, other_address, other_source, size=16, flags=Flags.CHAINED)
    if other_address:
        assert_unchecked(log, "whether their data is equal")
    else:
        assert log.summarize() == (CLEAN if other_source == 1 else {"race async_write async_write"})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, CLEAN),
        ({"pending_groups": 2}, {"race async_write wgmma_read_a", "race async_write wgmma_read_b"}),
    ],
)
def test_a_stage_may_be_released_only_after_its_wgmma(options, expected):
    assert write_hopper_pipeline(7, stage_count=3, columns=64, **options).summarize() == expected


@pytest.mark.parametrize("stripe", [None, *range(4)])
def test_a_long_log_is_divided_between_threads_by_address(stripe, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16))
    log = write_hopper_pipeline(20, stage_count=3, columns=64)
    log.sync_threads()
    log.read(0, 2046)  # it spans two stripes
    if stripe is not None:
        log.write(300, 1024 + 24576 + stripe * 1024)  # in the last step's stage, whose wgmma is still pending
    assert log.summarize() == (CLEAN if stripe is None else {"race wgmma_read_a write"})


def test_a_producer_must_wait_for_an_empty_stage():
    log = write_hopper_pipeline(4, stage_count=3, columns=64, awaits_empty=False)
    assert "race async_write async_write" in log.summarize()


@pytest.mark.parametrize(
    ("flags", "descriptor", "pieces"),
    [
        (Flags.NONE, (128, 512, 0), [*range(16), *range(32, 48)]),
        (Flags.NONE, (16, 1024, 128), [row * 8 + (piece ^ row % 8) for row in range(16) for piece in (0, 1)]),
        (Flags.NONE, (16, 512, 64), [row * 4 + (piece ^ row // 2 % 4) for row in range(16) for piece in (0, 1)]),
        (Flags.TRANSPOSED, (0, 512, 32), [*range(16), *range(32, 48)]),
        (Flags.TRANSPOSED, (0, 1024, 128), [row * 8 + (piece ^ row % 8) for row in range(16) for piece in (0, 1)]),
    ],
)
def test_wgmma_reads_exactly_the_pieces_of_its_layout(flags, descriptor, pieces):
    log = LogWriter(128)
    log.write(pieces, lambda piece: piece * 16, size=16)
    log.sync_threads()
    log.add(log.threads, Kind.WGMMA_READ_B, 0, encode_descriptor(*descriptor), size=16, flags=flags)
    log.write(set(log.threads) - set(pieces), lambda piece: piece * 16, size=16)
    assert log.summarize() == CLEAN
    log.write(0, pieces[-1] * 16, 0)
    assert log.summarize() == {"race wgmma_read_b write"}


@pytest.mark.parametrize("wait", [Kind.MBARRIER_WAIT_PARITY, Kind.MBARRIER_WAIT_STATE, None])
def test_a_bulk_copy_is_complete_after_its_mbarrier_phase(wait):
    log = LogWriter()
    log.add(0, Kind.MBARRIER_INIT, 0, 64)
    for step in range(3):
        log.sync_threads()
        log.add(40, Kind.MBARRIER_EXPECT, 0, 1024)
        log.add(log.threads, Kind.MBARRIER_ARRIVE, 0, 1)
        log.add(40, Kind.BULK_WRITE, 128, 1024)
        log.add(40, Kind.MBARRIER_COMPLETE, 0, 1024)
        if wait or step < 2:
            log.add(log.threads, wait or Kind.MBARRIER_WAIT_PARITY, 0, step % 2)
        log.read(log.threads, lambda thread: 128 + thread * 16)
    assert log.summarize() == (CLEAN if wait else {"race bulk_write read"})
    assert [access.thread for access in log.analyze().accesses] == ([] if wait else [(40, 0, 0)])


@pytest.mark.parametrize(("pending_groups", "expected"), [(0, CLEAN), (1, {"race bulk_read write"})])
def test_a_bulk_store_reads_until_its_wait(pending_groups, expected):
    log = LogWriter()
    for value in (1, 2):
        log.write(log.threads, lambda thread: thread * 4, value)
        log.sync_threads()
        log.add(0, Kind.BULK_READ, 0, 256)
        log.add(0, Kind.BULK_COMMIT)
        log.add(0, Kind.BULK_WAIT, 0, pending_groups)
        log.sync_threads()
    assert log.summarize() == expected


def test_an_mbarrier_must_be_initialized_before_its_use():
    log = LogWriter()
    log.add(40, Kind.MBARRIER_INIT, 0, 1)
    log.add(0, Kind.MBARRIER_ARRIVE, 0, 1)
    assert log.summarize() == {"race mbarrier_arrive mbarrier_init"}


def test_a_dropped_arrival_is_not_expected_in_later_phases():
    log = LogWriter()
    log.add(0, Kind.MBARRIER_INIT, 0, 2)
    log.sync_threads()
    log.write(40, 16)
    log.add(40, Kind.MBARRIER_ARRIVE_DROP, 0, 1)
    for parity in (0, 1):
        log.add(0, Kind.MBARRIER_ARRIVE, 0, 1)
        log.add(0, Kind.MBARRIER_WAIT_PARITY, 0, parity)
    log.read(0, 16)
    assert log.summarize() == CLEAN


# Global memory


def write_split_k(values, *, has_barriers):
    log = LogWriter(grid=(len(values),))
    if has_barriers:
        log.sync_threads()
    for block, value in enumerate(values):
        log.access_global(block, 5, Kind.READ, 8)
        log.access_global(block, 5, Kind.WRITE, 8, value)
    return log


@pytest.mark.parametrize("has_barriers", [False, True])
@pytest.mark.parametrize("values", [(1, 2, 3), (1, 1, 1)])
def test_a_plain_update_by_several_blocks_is_a_race(values, has_barriers):
    (access,) = write_split_k(values, has_barriers=has_barriers).analyze().accesses
    assert (access.kind, access.tensor, access.array, access.where) == ("race", "y", None, "write")
    assert access.block != access.other_block
    assert access.thread == access.other_thread == (5, 0, 0)


def test_updates_in_a_kernel_with_a_fence_are_unchecked():
    log = write_split_k((1, 2), has_barriers=True)
    log.get_site(Kind.FENCE)
    assert_unchecked(log, "fences, flags or locks (write)")


def test_a_fence_does_not_hide_a_shared_race():
    log = write_split_k((1, 2), has_barriers=True)
    log.get_site(Kind.FENCE)
    log.write([0, 1], 0, line="shared")
    assert "race shared shared" in log.summarize()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((Kind.ATOMIC, 0), (Kind.ATOMIC, 0), CLEAN),
        ((Kind.WRITE, 0), (Kind.ATOMIC, 0), {"race atomic write"}),
        ((Kind.READ, 0), (Kind.ATOMIC, 0), {"race atomic read"}),
        ((Kind.READ, 0), (Kind.READ, 0), CLEAN),
        ((Kind.WRITE, 0, 7), (Kind.WRITE, 0, 7), CLEAN),
        ((Kind.WRITE, 0, 7), (Kind.WRITE, 4, 8), CLEAN),
        ((Kind.WRITE, 0, 0x0700, 2), (Kind.WRITE, 1, 7, 1), CLEAN),
        ((Kind.WRITE, 0, 0, 64), (Kind.WRITE, 62, 8, 2), {"race write write"}),
        ((Kind.WRITE, 0, 7), (Kind.READ, 0, 0, 16), READ_WRITE_RACE),
    ],
)
@pytest.mark.parametrize("other_block", [0, 1])
def test_unordered_global_accesses(first, second, expected, other_block):
    log = LogWriter(grid=(2,))
    log.sync_threads()
    log.access_global(0, 0, *first)
    log.access_global(other_block, 1, *second)
    assert log.summarize() == expected


@pytest.mark.parametrize("is_ordered", [False, True])
def test_barriers_order_the_global_updates_of_a_block(is_ordered):
    log = LogWriter()
    log.write(log.threads, lambda thread: thread * 4, line="shared")
    log.sync_threads()
    for thread in (40, 0):
        log.access_global(0, thread, Kind.READ, 0)
        log.access_global(0, thread, Kind.WRITE, 0, 1)
        if is_ordered:
            log.sync_threads()
    assert log.summarize() == (CLEAN if is_ordered else READ_WRITE_RACE)


def test_global_accesses_after_a_truncated_log_raise_no_alarm():
    log = LogWriter()
    for thread in (0, 40, 1, 41):
        log.access_global(0, thread, Kind.WRITE, 0, thread)
        log.sync_threads()
    assert_unchecked(log, "only the first 1 events", capacity=1)


@pytest.mark.parametrize("reader_block", [0, 1])
def test_a_clamped_load_of_an_updated_element_is_unchecked(reader_block):
    log = LogWriter(grid=(2,))
    log.sync_threads()
    log.access_global(reader_block, 9, Kind.READ, 0)
    log.access_global(0, 3, Kind.READ, 0)
    log.access_global(0, 3, Kind.WRITE, 0, 1)
    assert_unchecked(log, "may discard the value (read)")


def test_an_overflow_of_the_global_write_log_is_reported():
    assert_unchecked(write_split_k((1,), has_barriers=False), "only the first 1 writes", dropped_writes=1)


def test_a_full_global_read_log_makes_the_check_of_a_writing_kernel_incomplete():
    log = LogWriter()
    log.access_global(0, 0, Kind.READ, 64)
    log.global_reads *= GLOBAL_LOG_CAPACITY
    assert log.analyze() == RaceReport()
    log.access_global(0, 0, Kind.WRITE, 0)
    reason = "kernel: only the first 32768 reads of sampled global addresses were analyzed"
    assert log.analyze() == RaceReport(incomplete=reason)
    log.global_reads.pop()
    assert log.analyze() == RaceReport()
