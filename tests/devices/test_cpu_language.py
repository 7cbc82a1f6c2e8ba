"""The CPU device's CUDA against expected values. A GPU, if present, is checked against the same values."""

import ml_dtypes
import numpy as np
import pytest
from devices.harness import DeviceHarness


@pytest.fixture
def harness(device_name):
    harness = DeviceHarness(device_name, "cpu_language.cu")
    yield harness
    harness.device.reverse_order = False


def upload_bytes(harness, name, values):
    return harness.upload_array(name, np.ascontiguousarray(values).view(np.uint8), alignment=256)


def read_array(harness, array, dtype):
    return harness.device.copy_to_host(array).view(dtype)


both_orders = pytest.mark.parametrize("reverse", [False, True])


@both_orders
def test_every_thread_of_a_3d_launch_runs_once(harness, reverse):
    harness.device.reverse_order = reverse
    out = harness.upload_array("out", np.zeros(24 * 105, np.int32))
    harness.device.get_kernel(harness.source, "places")((4, 3, 2), (7, 5, 3), (out,))
    z, y, x = np.indices((3, 5, 7)).reshape(3, -1)
    assert harness.read_list(out) == 24 * (1 + x + 10 * y + 100 * z).tolist()


@both_orders
@pytest.mark.parametrize("live", [128, 45, 1])
def test_barriers_and_shared_memory_with_threads_that_exit_early(harness, reverse, live):
    harness.device.reverse_order = reverse
    out = harness.upload_array("out", np.zeros(live, np.int32))
    harness.launch_kernel("rotate", 128, out, live, shared_mem=512, traced=reverse)
    assert harness.read_list(out) == [(t + 3) % live for t in range(live)]


@both_orders
def test_shuffles_and_votes(harness, reverse):
    harness.device.reverse_order = reverse
    out = harness.upload_array("out", np.zeros((11, 64), np.uint32))
    harness.launch_kernel("warp_wide", 64, out, traced=reverse)
    t = np.arange(64)
    lane, second = t % 32, t >= 32
    expected = [
        t // 8 * 8 + 3,
        np.where(t % 16 < 2, t, t - 2),
        np.where(lane + 5 < 32, t + 5, t),
        t ^ 9,
        t - lane + np.where(lane % 2, 1, 2),
        np.full(64, 0x49249249),
        np.where(second, 2, 1),
        np.where(second, sum(range(32, 64)), sum(range(32))),
        0xF << lane // 4 * 4,
        np.full(64, 13),
        np.full(64, 2),
    ]
    np.testing.assert_array_equal(read_array(harness, out, np.uint32).reshape(11, 64), expected)


def test_atomics_lose_no_update(harness):
    totals = upload_bytes(harness, "totals", np.zeros(40, np.uint8))
    threads = 200 * 1024
    harness.launch_kernel("contend", 256, totals, blocks=threads // 256, traced=False)
    *plain, brain = read_array(harness, totals, "i4,i4,u4,f4,f8,u8,f2,f2,f2,u2")[0].tolist()
    assert plain == [threads, threads - 1, threads % 1000, threads, threads / 2, threads << 32, 200, -200, 200]
    assert np.uint16(brain).view(ml_dtypes.bfloat16) == 200


def test_narrow_types_round_to_nearest_even_and_fp8_saturates(harness):
    every_half = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (every_half.view(np.uint32) + 0x1000).view(np.float32)[np.isfinite(every_half)]
    x = np.concatenate([every_half, ties, np.random.default_rng(0).integers(0, 1 << 32, 20000, np.uint32).view("f4")])
    types = [np.float16, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    outputs = [upload_bytes(harness, f"out{i}", np.zeros(x.size, dtype)) for i, dtype in enumerate(types)]
    back = harness.upload_array("back", np.zeros((x.size, 4), np.float32))
    harness.launch_kernel("narrow", 64, harness.upload_array("x", x), x.size, *outputs, back, traced=False)
    with np.errstate(all="ignore"):
        half = x.astype(np.float16)
        down = np.where(half > x, np.nextafter(half, np.float16(-np.inf)), half)
        exact = [half, down, x, np.clip(x, -448, 448), np.clip(x, -57344, 57344)]
        expected = [values.astype(dtype).astype(np.float32) for values, dtype in zip(exact, types, strict=True)]
        got = [
            read_array(harness, output, dtype).astype(np.float32) for output, dtype in zip(outputs, types, strict=True)
        ]
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(read_array(harness, back, np.float32).reshape(-1, 4).T, [expected[0], *expected[2:]])


def test_intrinsics(harness):
    out = harness.upload_array("out", np.full(17, 100.0))
    harness.launch_kernel("intrinsics", 1, out, 1, traced=False)
    bits = [43108, 0x60000000, 0x00552277, 0x1000000F, 3, 20]
    assert harness.read_list(out)[:16] == [*bits, 2, 2**31 - 1, 3, 2, 2**-11, 2**-11 + 2**-24, 2048, 74, 1, 105]


@pytest.mark.parametrize(
    ("shape", "operand", "operand_type", "total", "total_type", "layouts"),
    [
        ((16, 16, 16), "__half", np.float16, "float", np.float32, ("row", "col")),
        ((32, 8, 16), "__half", np.float16, "__half", np.float16, ("col", "row")),
        ((8, 32, 16), "__nv_bfloat16", ml_dtypes.bfloat16, "float", np.float32, ("row", "row")),
        ((16, 16, 8), "wmma::precision::tf32", np.float32, "float", np.float32, ("col", "col")),
        ((16, 16, 16), "signed char", np.int8, "int", np.int32, ("row", "col")),
    ],
)
def test_wmma(harness, shape, operand, operand_type, total, total_type, layouts):
    m, n, k = shape
    a, b, c = np.random.default_rng(1).integers(-4, 5, (3, 48, 48))
    stored = [(x if layout == "row" else x.T).astype(operand_type) for x, layout in zip((a, b), layouts, strict=True)]
    stored += c.T.astype(total_type), np.zeros((48, 48), total_type)
    arrays = [upload_bytes(harness, name, values) for name, values in zip("abcd", stored, strict=True)]
    name = f"multiply<{m}, {n}, {k}, {operand}, {total}, wmma::{layouts[0]}_major, wmma::{layouts[1]}_major>"
    harness.launch_kernel(name, 32, *arrays, 48, traced=False)
    expected = np.zeros((48, 48))
    expected[:m, :n] = 2 * (a[:m, :k] @ b[:k, :n] + c[:m, :n])
    np.testing.assert_array_equal(read_array(harness, arrays[3], total_type).reshape(48, 48), expected)


def test_the_accumulator_layout_matches_a_gpu(harness):
    shares = harness.upload_array("shares", np.zeros(256, np.float32))
    harness.launch_kernel(
        "accumulator_layout", 32, upload_bytes(harness, "x", np.arange(256, dtype=np.float32)), shares, traced=False
    )
    corners = [0, 1, 128, 129, 8, 9, 136, 137]
    assert harness.read_list(shares) == [
        lane // 4 * 16 + lane % 4 * 2 + corner for lane in range(32) for corner in corners
    ]
