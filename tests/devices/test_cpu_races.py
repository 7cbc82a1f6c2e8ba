"""The CPU device's event logs, through the race analyzer."""

import numpy as np
import pytest
from devices.harness import DeviceHarness

from miotriage.devices.cpu import event_log
from miotriage.devices.errors import GuardFault, RaceReport
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source


@pytest.fixture(params=[False, True], ids=["forward", "reverse"])
def harness(request):
    harness = DeviceHarness("cpu", "cpu_races.cu")
    harness.device.start_race_analysis()
    harness.device.reverse_order = request.param
    yield harness
    harness.device.reverse_order = False


def analyze_launch(harness, name, *args, blocks=5):
    kernel = harness.device.get_kernel(harness.source, name, Instrumentation.BOUNDS | Instrumentation.RACES)
    kernel((blocks,), (64,), args, shared_mem=256)
    assert harness.device.drain_invalid_accesses() == []
    return harness.device.start_race_analysis()()


def analyze_exchange(harness, defect):
    return analyze_launch(harness, "exchange", harness.upload_array("y", np.zeros(1, np.int32)), defect)


def assert_finding(harness, report, kind, tensor, array, *marks):
    actual = {(a.kind, a.tensor, a.array, frozenset({a.where, a.other_where}) - {None}) for a in report.accesses}
    assert actual == {(kind, tensor, array, frozenset(map(harness.find_line, marks)))}


def test_synchronized_accesses_and_equal_writes_raise_no_alarm(harness):
    assert analyze_exchange(harness, 0) == RaceReport()


@pytest.mark.parametrize(
    ("defect", "expected"),
    [
        (1, ("race", "shared", "flag", "flag")),
        (2, ("race", "shared", "wide", "wide")),
        (3, ("uninitialized", "shared", "tile", "read")),
        (5, ("race", "shared", "counter", "counter")),
        (6, ("race", "shared", "dynamic", "copy", "neighbour")),
        (7, ("divergence", None, None, "first barrier", "second barrier")),
        (8, ("divergence", None, None, "shuffle")),
        (10, ("race", "y", None, "accumulate")),
        (11, ("divergence", None, None, "half mask")),
    ],
)
def test_defect_is_found_with_its_lines(harness, defect, expected):
    assert_finding(harness, analyze_exchange(harness, defect), *expected)


def test_missing_barrier_is_a_race_between_both_threads(harness):
    (race,) = (access for access in analyze_exchange(harness, 4).accesses if access.array == "tile")
    assert (race.kind, race.where, race.other_where) == ("race", harness.find_line("write"), harness.find_line("read"))
    assert race.thread[0] ^ race.other_thread[0] == 32


def test_barrier_deadlock_is_a_divergence(harness):
    with pytest.raises(GuardFault) as caught:
        analyze_exchange(harness, 9)
    report = RaceReport((caught.value.invalid_access,))
    assert_finding(harness, report, "divergence", None, None, "warp barrier", "block barrier")
    assert harness.device.start_race_analysis()().unchecked == "exchange did not run to its end"


def test_copied_struct_is_uninitialized_only_if_no_member_was_written(harness):
    y = harness.upload_array("y", np.zeros(3 * 64, np.int32))
    assert analyze_launch(harness, "copy_struct", y, 0, blocks=1) == RaceReport()
    report = analyze_launch(harness, "copy_struct", y, 1, blocks=1)
    assert_finding(harness, report, "uninitialized", "shared", "items", "struct")


def test_launches_beyond_the_memory_limit_are_reported_as_unchecked(harness, monkeypatch):
    monkeypatch.setattr(event_log, "_MAX_EVENTS", 2 * event_log._MIN_EVENTS)
    harness.device.start_race_analysis()
    y = harness.upload_array("y", np.zeros(1, np.int32))
    kernel = harness.device.get_kernel(harness.source, "exchange", Instrumentation.BOUNDS | Instrumentation.RACES)
    for _ in range(3):
        kernel((1,), (64,), (y, 0), shared_mem=256)
    monkeypatch.undo()
    assert harness.device.start_race_analysis()().unchecked == "the event logs had no memory left after 2 launches"


def test_wmma_tiles_are_logged(harness):
    y = harness.upload_array("y", np.zeros(5 * 512, np.float32))
    assert analyze_launch(harness, "exchange_tiles", y, 0) == RaceReport()
    report = analyze_launch(harness, "exchange_tiles", y, 1)
    assert_finding(harness, report, "race", "shared", "tiles", "store tile", "load tile")


@pytest.mark.parametrize("defect", [0, 1, 2], ids=["correct", "early_release", "pending_group"])
def test_asynchronous_copies_and_mbarriers(harness, defect):
    x = harness.upload_array("x", np.arange(192, dtype=np.int32), writable=False)
    y = harness.upload_array("y", np.zeros(96, np.int32))
    report = analyze_launch(harness, "pipeline", x, y, defect, blocks=1)
    if defect:
        assert_finding(harness, report, "race", "shared", "buffer", "async copy", "consume")
    else:
        assert (report, harness.read_list(y)) == (RaceReport(), list(range(0, 192, 2)))


def test_warp_operations_of_64_lanes_are_reported_as_unchecked(harness, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int how) { if (how) __syncwarp(); __syncthreads(); }")
    harness.source = Source(tmp_path / "k.cu", (("MIOTRIAGE_WARP_SIZE", "64"),))
    assert analyze_launch(harness, "k", 0) == RaceReport()
    assert "32 lanes" in analyze_launch(harness, "k", 1).unchecked


def test_non_atomic_update_is_found_in_any_one_tile(harness):
    tile_count = 128
    y = harness.upload_array("y", np.zeros(64 * tile_count, np.int32))
    assert analyze_launch(harness, "split_sum", y, -1, blocks=2 * tile_count) == RaceReport()
    for tile in range(1, tile_count, 21):
        report = analyze_launch(harness, "split_sum", y, tile, blocks=2 * tile_count)
        assert_finding(harness, report, "race", "y", None, "plain update")
