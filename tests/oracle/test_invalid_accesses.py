"""Changed inputs, gaps and margins."""

import numpy as np
import pytest
from oracle.host_kernel import compute_exact, iter_harnesses

from miotriage.devices.errors import InvalidAccess, VerificationError
from miotriage.problems import Gemm

DTYPES = ["fp32", "fp16", "fp8", "int8"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["a", "y"])
@pytest.mark.parametrize(
    ("side", "distance"), [("before", 1), ("before", 4096), ("after", 1), ("after", 2), ("after", 999)]
)
def test_a_changed_margin_is_measured_to_the_byte(device_name, dtype, name, side, distance):
    problem = Gemm(m=3, n=7, k=5, dtype=dtype)
    harness = next(iter_harnesses(device_name, problem, placement="loose")).run_kernel(compute_exact)
    buffer = harness.buffers[name]
    harness.invert_byte(
        buffer.address - distance if side == "before" else buffer.address + buffer.nbytes + distance - 1
    )
    assert harness.check_buffers()[:2] == (InvalidAccess(name, "write", side, distance), None)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_changed_byte_of_an_input_or_a_gap_is_found(device_name, dtype):
    problem = Gemm(m=2, n=3, k=3, batch=2, dtype=dtype, row_strides=(4, -1, 5), batch_strides=(9, 0, 11))
    for harness in iter_harnesses(device_name, problem):
        harness.run_kernel(compute_exact)
        itemsize = harness.buffers["y"].nbytes // problem.tensors["y"].extent
        y_gaps = [element * itemsize + itemsize - 1 for element in (3, 4, 8, 9, 10, 14, 15)]
        for name, offsets in ("a", range(harness.buffers["a"].nbytes)), ("b", (0, 8)), ("y", y_gaps):
            for offset in offsets:
                harness.invert_byte(harness.buffers[name].address + offset)
                assert harness.check_buffers()[:2] == (InvalidAccess(name, "write", "inside"), None)
                harness.invert_byte(harness.buffers[name].address + offset)
        assert harness.check_buffers()[:2] == (None, None)


def test_gaps_and_margins_of_inputs_are_nan(device_name):
    harness = next(
        iter_harnesses(device_name, Gemm(m=2, n=2, k=3, dtype="fp16", row_strides=(5, -1, -1)), placement="loose")
    )
    around = harness.read_bytes(harness.buffers["a"].address - 4, 24).view(np.float16)
    assert np.isnan(around).tolist() == [bool(mark) for mark in (1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1)]


def test_the_reference_ignores_a_changed_input(device_name):
    harness = next(iter_harnesses(device_name, Gemm(m=8, n=8, k=8)))
    harness.write_tensor("a", np.zeros((1, 8, 8)))
    result = harness.run_kernel(compute_exact).check_buffers()
    assert result.invalid_access.tensor == "a"
    assert result.mismatch


@pytest.mark.parametrize("nbytes", [0, 5, 1000])
def test_scratch_may_change_but_not_its_margins(device_name, nbytes):
    harness = next(iter_harnesses(device_name, Gemm(m=2, n=2, k=2))).run_kernel(compute_exact)
    scratch = harness.device.arena.allocate_buffer("scratch", nbytes, "loose", alignment=256, writable=True)
    harness.device.fill_bytes(scratch.address - scratch.before, 0xFF, scratch.before + nbytes + scratch.after)
    harness.device.fill_bytes(scratch.address, 0, nbytes)
    assert harness.check_buffers([scratch])[:2] == (None, None)
    harness.invert_byte(scratch.address - 3)
    assert harness.check_buffers([scratch]).invalid_access == InvalidAccess("scratch", "write", "before", 3)
    harness.invert_byte(scratch.address + nbytes)
    assert harness.check_buffers([scratch]).invalid_access == InvalidAccess("scratch", "write", "after", 1)


def test_margins_of_many_scratch_buffers_are_checked(device_name):
    harness = next(iter_harnesses(device_name, Gemm(m=2, n=2, k=2))).run_kernel(compute_exact)
    arena = harness.device.arena
    scratch = [arena.allocate_buffer(f"scratch {i}", 9, "padded", alignment=256, writable=True) for i in range(17)]
    for buffer in scratch:
        harness.device.fill_bytes(buffer.address - buffer.before, 0xFF, buffer.before + 9 + buffer.after)
    assert harness.check_buffers(scratch)[:2] == (None, None)
    harness.invert_byte(scratch[-1].address + 9)
    assert harness.check_buffers(scratch).invalid_access == InvalidAccess("scratch 16", "write", "after", 1)


@pytest.mark.parametrize("skipped", [["check"], ["fill"], ["fill", "check"]])
def test_kernels_that_do_not_execute_are_an_error(device_name, monkeypatch, skipped):
    harness = next(iter_harnesses(device_name, Gemm(m=2, n=2, k=2))).run_kernel(compute_exact)
    assert harness.check_buffers()[:2] == (None, None)
    get_kernel = harness.device.get_kernel
    monkeypatch.setattr(
        harness.device,
        "get_kernel",
        lambda source, name: (lambda *_: None) if name in skipped else get_kernel(source, name),
    )
    harness.verifier.fill_buffers(harness.buffers, 1)
    with pytest.raises(VerificationError):
        harness.check_buffers()
