"""How the CPU device reports faulty kernels and launches."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from devices.harness import DeviceHarness, load_kernel

from miotriage.devices.cpu.device import CpuDevice
from miotriage.devices.errors import GuardFault, InvalidAccess, KernelCrash, KernelHang, UnsupportedKernel
from miotriage.devices.source import Source


@pytest.fixture
def harness():
    harness = DeviceHarness("cpu", "cpu_faults.cu")
    yield harness
    harness.device.reverse_order = False


def create_floats(count):
    return np.arange(count, dtype=np.float32)


def copy(harness, x, y, start, to, traced):
    harness.launch_kernel("copy", 4, x, y, np.int64(start), np.int64(to), traced=traced)


def test_a_guard_fault_has_all_fields_and_the_device_stays_usable(harness):
    x, y = harness.upload_array("x", create_floats(4)), harness.upload_array("y", create_floats(4))
    for _ in range(50):
        with pytest.raises(GuardFault) as caught:
            copy(harness, x, y, 0, 2, traced=False)
    path = str(harness.source.path)
    assert caught.value.invalid_access == InvalidAccess(
        "y", "write", "after", 1, harness.find_line("copy"), path, "copy", (0, 0, 0), (2, 0, 0)
    )
    copy(harness, x, y, 0, 0, traced=False)
    assert harness.read_list(y) == [0, 1, 2, 3]


@pytest.mark.parametrize("traced", [False, True])
def test_a_null_pointer_is_a_fault_of_no_tensor(harness, traced):
    with pytest.raises(GuardFault) as caught:
        copy(harness, None, harness.upload_array("y", create_floats(4)), 0, 0, traced)
    assert (caught.value.invalid_access.tensor, caught.value.invalid_access.where) == (None, harness.find_line("copy"))


def test_a_fault_inside_memcpy_names_its_caller(harness):
    with pytest.raises(GuardFault) as caught:
        harness.launch_kernel(
            "copy_bytes",
            1,
            harness.upload_array("x", create_floats(4)),
            harness.upload_array("y", create_floats(999)),
            999,
            traced=False,
        )
    assert (caught.value.invalid_access.tensor, caught.value.invalid_access.where) == ("x", harness.find_line("memcpy"))


@pytest.mark.parametrize(("start", "side", "distance"), [(2**31, "after", 2**33), (-(2**31), "before", 2**33)])
def test_a_wrapped_offset_is_traced_and_the_guard_closes_again(harness, start, side, distance):
    x, y = harness.upload_array("x", create_floats(4)), harness.upload_array("y", create_floats(4))
    copy(harness, x, y, start, 0, traced=True)
    assert harness.drain_accesses() == {("x", "read", side, distance, harness.find_line("copy"))}
    with pytest.raises(GuardFault):
        copy(harness, x, y, start, 0, traced=False)


def test_the_furthest_invalid_access_of_all_threads_is_kept(harness):
    harness.launch_kernel("scatter", 100, harness.upload_array("y", create_floats(4)), np.int64(1024), blocks=200)
    (access,) = harness.device.drain_invalid_accesses()
    assert (access.bytes, access.block, access.thread) == (19999 * 4096 + 4 - 16, (199, 0, 0), (99, 0, 0))


def test_invalid_writes_are_undone_and_valid_ones_kept(harness):
    x, y = (
        harness.upload_array("x", create_floats(4) + 1),
        harness.upload_array("y", create_floats(4), placement="loose"),
    )
    around = harness.device.create_view(harness.device.get_address(y) - 16, np.dtype(np.float32), (12,), (1,))
    around[:] = -1
    copy(harness, x, y, 0, 2, traced=True)
    copy(harness, x, y, 0, -3, traced=True)
    assert harness.read_list(around) == [-1, -1, -1, -1, 4, -1, 1, 2, -1, -1, -1, -1]
    assert {access[:4] for access in harness.drain_accesses()} == {
        ("y", "write", "after", 8),
        ("y", "write", "before", 12),
    }


def test_an_input_that_is_read_then_written_is_reported_and_restored(harness):
    x = harness.upload_array("x", create_floats(4), writable=False)
    harness.launch_kernel("increment", 4, x)
    assert ({access[:3] for access in harness.drain_accesses()}, harness.read_list(x)) == (
        {("x", "write", "inside")},
        [0, 1, 2, 3],
    )


def test_memcpy_and_memset_are_traced(harness):
    harness.launch_kernel(
        "copy_bytes", 1, harness.upload_array("x", create_floats(4)), harness.upload_array("y", create_floats(10)), 19
    )
    assert harness.drain_accesses() == {
        ("x", "read", "after", 3, harness.find_line("memcpy")),
        ("y", "write", "after", 1, harness.find_line("memset")),
    }


@pytest.mark.parametrize("how", range(5), ids=["select", "times_zero", "vector_tail", "by_value", "ldg_tail"])
def test_a_load_whose_value_is_discarded_is_traced(harness, how):
    harness.launch_kernel(
        "discard", 4, harness.upload_array("x", create_floats(3)), harness.upload_array("y", create_floats(4)), how, 3
    )
    assert {access[:4] for access in harness.drain_accesses()} == {("x", "read", "after", 4)}


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("how", "reason", "mark"),
    [
        (0, "division by zero", "divide"),
        (1, "__trap", "trap"),
        (2, r"assertion failed: y\[0\] == 1", "assert"),
        (3, "stack overflow", None),
        (4, "misaligned", "misaligned"),
    ],
)
def test_crashes_give_their_reason_line_and_thread(harness, traced, how, reason, mark):
    with pytest.raises(KernelCrash, match=rf"{reason}.*{harness.find_line(mark) if mark else ''}.*thread \(5, 0, 0\)"):
        harness.launch_kernel(
            "crash", 32, harness.upload_array("y", np.zeros(12, np.int32)), how, blocks=3, traced=traced
        )


def test_an_untraced_access_far_outside_shared_memory_is_a_crash(harness):
    with pytest.raises(KernelCrash, match=f"outside shared memory.*{harness.find_line('shared')}"):
        harness.launch_kernel("crash", 32, harness.upload_array("y", np.zeros(12, np.int32)), 5, traced=False)


@pytest.mark.parametrize("offset", [1, 2])
def test_a_misaligned_vector_is_caught_even_if_it_is_used_in_parts(harness, offset):
    with pytest.raises(KernelCrash, match=f"misaligned.*{harness.find_line('split')}"):
        harness.launch_kernel("crash", 32, harness.upload_array("y", np.full(12, offset, np.int32)), 6)


def test_a_barrier_deadlock_is_a_hang(harness):
    with pytest.raises(KernelHang, match=harness.find_line("syncwarp")):
        harness.launch_kernel("never_fills", 32, traced=False)


@pytest.mark.parametrize(("reverse", "expected"), [(False, [-2, 2]), (True, [2, -2])])
def test_a_missing_barrier_reads_poison_in_every_block(harness, reverse, expected):
    harness.device.reverse_order = reverse
    y = harness.upload_array("y", np.zeros(5 * 64, np.int32))
    harness.launch_kernel("race", 64, y, blocks=5, shared_mem=256, traced=False)
    assert harness.read_list(y) == 5 * np.repeat(expected, 32).tolist()


def test_blocks_run_in_reverse_order_too(harness):
    device = CpuDevice(0, 1)
    device.reverse_order = True
    order = np.zeros(3, np.int32)
    device.get_kernel(harness.source, "number_blocks")((3,), (64,), (np.zeros(1, np.int32), order))
    assert order.tolist() == [2, 1, 0]


def test_blocks_run_on_several_host_threads(harness):
    for _ in range(3):
        met = np.zeros(2, np.int32)
        harness.launch_kernel("handshake", 1, np.zeros(2, np.int32), met, blocks=2, traced=False)
        assert met.tolist() == [1, 1]


@pytest.mark.parametrize("lanes", [32, 64])
def test_hips_maskless_calls_reconverge_after_a_branch(harness, lanes):
    harness.source = Source(harness.source.path, (("MIOTRIAGE_WARP_SIZE", str(lanes)),))
    y = harness.upload_array("y", np.zeros(128, np.uint64))
    harness.launch_kernel("maskless", 128, y, traced=False)
    assert harness.read_list(y) == 64 * [sum(range(lanes)), int("10" * (lanes // 2), 2)]


@pytest.mark.parametrize(
    ("grid", "block", "shared", "reason"),
    [
        ((0,), (1,), 0, "grid"),
        ((1, 65536), (1,), 0, "grid"),
        ((1,), (32, 33), 0, "1024 threads"),
        ((1,), (1, 1, 65), 0, "block"),
        ((1,), (1,), 228 << 10, "shared memory"),
        ((1,), (65,), 0, "__launch_bounds__"),
    ],
)
def test_invalid_launch_configurations_are_rejected(harness, grid, block, shared, reason):
    y = harness.upload_array("y", np.zeros(1, np.int32))
    with pytest.raises(KernelCrash, match=reason):
        harness.device.get_kernel(harness.source, "number_blocks")(grid, block, (y, y), shared_mem=shared)
    assert harness.read_list(y) == [0]


def test_python_integers_are_passed_as_by_cupy(harness):
    y = np.zeros(5)
    harness.device.get_kernel(harness.source, "scalars")((1,), (1,), (y, -3, np.float32(0.5), 1 << 40, True, 0))
    assert y.tolist() == [-3, 0.5, 1 << 40, 1, 1]


@pytest.mark.parametrize(
    ("position", "wrong"),
    [
        (1, 1 << 32),
        (1, np.float32(1)),
        (1, np.zeros(2)),
        (2, 0.5),
        (2, 1),
        (2, np.int32(1)),
        (3, np.int32(1)),
        (5, "x"),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(harness, position, wrong):
    arguments = [np.zeros(5), 1, np.float32(1), 1, True, None]
    arguments[position] = wrong
    with pytest.raises(KernelCrash, match=f"argument {position + 1} of scalars"):
        harness.device.get_kernel(harness.source, "scalars")((1,), (1,), arguments)


def test_a_missing_argument_is_refused(harness):
    with pytest.raises(KernelCrash, match="takes 6 arguments and was given 1"):
        harness.device.get_kernel(harness.source, "scalars")((1,), (1,), (np.zeros(5),))


@pytest.mark.parametrize(("access", "code"), [("read", "x[16]"), ("write", "x[16] = 1")])
def test_a_guard_fault_in_host_code_prints_the_address_and_terminates(access, code):
    script = f"""
from miotriage.devices.cpu.device import CpuDevice
device = CpuDevice(0, 1)
buffer = device.arena.allocate_buffer("x", 16, "rear", alignment=16, writable=True)
print(hex(buffer.address + 16), end="", flush=True)
x = device.create_view(buffer.address, "u1", (17,), (1,))
{code}
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.fullmatch("0x[0-9a-f]+", process.stdout)
    assert process.stderr == f"Memory access fault by host on address {process.stdout} Access: {access}.\n"
    assert process.returncode == -signal.SIGSEGV


@pytest.mark.parametrize(
    ("threads", "shared_mem", "inside", "outside", "reason"),
    [(1, 0, 3, 4, "end of the static"), (1, 0, 0, -1, "in front"), (2, 16, 3, 4, "shared_mem too small")],
)
def test_a_write_just_outside_shared_memory_is_a_crash(harness, threads, shared_mem, inside, outside, reason):
    y = harness.upload_array("y", np.zeros(1, np.int32))
    with pytest.raises(KernelCrash, match=reason):
        harness.launch_kernel("write_shared", threads, y, outside, shared_mem=shared_mem, traced=False)
    harness.launch_kernel("write_shared", threads, y, inside, shared_mem=shared_mem, traced=False)
    assert harness.read_list(y) == [1]


def load_source_kernel(harness, tmp_path, text, traced=False):
    (tmp_path / "k.cu").write_text(text)
    return load_kernel(harness.device, Source(tmp_path / "k.cu"), "k", traced)


def test_a_struct_of_two_longs_needs_only_their_alignment(harness, tmp_path):
    text = "struct Pair { long a, b; };\n__global__ void k(Pair* p, int i) { p[1] = p[i]; }"
    y = harness.upload_array("y", np.arange(6))
    load_source_kernel(harness, tmp_path, text, traced=True)((1,), (1,), (y[1:], 0))
    assert harness.read_list(y) == [0, 1, 2, 1, 2, 5]


@pytest.mark.parametrize(
    "text",
    [
        "__global__ void k(float* p) { float v __attribute__((ext_vector_type(4))); p[0] = sizeof v; }",
        "using V = float __attribute__((ext_vector_type(4))); __global__ void k(V* p) { p[1].xy = p[0].zw; }",
    ],
    ids=["outside_a_typedef", "swizzle"],
)
def test_untranslated_use_of_clangs_vectors_is_unsupported(harness, tmp_path, text):
    with pytest.raises(UnsupportedKernel, match=r"k\.cu:1: .*ext_vector_type"):
        load_source_kernel(harness, tmp_path, text)


def test_stores_through_a_pointer_in_a_struct_argument_are_kept_and_traced(harness, tmp_path):
    text = "struct P { float* y; long n; };\n__global__ void k(P p) { for (int i = 0; i < p.n; ++i) p.y[i] = 1; }"
    y = harness.upload_array("y", np.zeros(4, np.float32))
    argument = np.array([(harness.device.get_address(y), 5)], "u8,i8")
    load_source_kernel(harness, tmp_path, text, traced=True)((1,), (1,), (argument,))
    assert (harness.read_list(y), harness.drain_accesses()) == ([1] * 4, {("y", "write", "after", 4, "k.cu:2")})


def test_wmma_rows_in_shared_memory_need_the_alignment_of_ldmatrix(harness, tmp_path):
    text = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(int stride) {
        __shared__ __align__(32) half tile[16 * 24];
        fragment<matrix_a, 16, 16, 16, half, row_major> a;
        load_matrix_sync(a, tile, stride);
    }"""
    kernel = load_source_kernel(harness, tmp_path, text)
    kernel((1,), (32,), (24,))
    with pytest.raises(KernelCrash, match=r"16-byte aligned \(k\.cu:6"):
        kernel((1,), (32,), (18,))


@pytest.mark.parametrize("members", ["long a, b;", "double a; const float* b;", "unsigned long long a[2];"])
def test_misaligned_pair_struct_with_a_vector_type_is_unsupported(harness, tmp_path, members):
    text = f"struct Pair {{ {members} }};\n__global__ void k(Pair* p, int i, float4* unused) {{ p[1] = p[i]; }}"
    y = harness.upload_array("y", np.arange(6))
    with pytest.raises(UnsupportedKernel, match="struct of two 8-byte members"):
        load_source_kernel(harness, tmp_path, text, traced=True)((1,), (1,), (y[1:], 0, None))
