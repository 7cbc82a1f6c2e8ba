"""Tensors of more than 2^32 elements, at their real size."""

import numpy as np
import pytest
from oracle.host_kernel import iter_harnesses, open_device

from miotriage.problems import Gemm

pytestmark = pytest.mark.gpu
ROWS, COLUMNS = 2**16 + 3, 2**16


@pytest.fixture
def cupy():
    device = open_device("cuda")
    if device.query_free_memory() < 12 << 30:
        pytest.skip("needs 12 GiB of free GPU memory")
    yield pytest.importorskip("cupy")
    device.arena.release_all_buffers()
    device.arena.unmap_unused_slots()


def get_device_array(harness, name):
    tensor = harness.tensors[name]
    return harness.device.create_view(
        harness.buffers[name].address, np.dtype(np.int8), tensor.shape[1:], tensor.strides[1:]
    )


def test_a_huge_output_is_checked_to_its_end(cupy):
    for harness in iter_harnesses("cuda", Gemm(m=ROWS, n=COLUMNS, k=1, dtype="int8")):
        a, b, y = (get_device_array(harness, name) for name in "aby")
        cupy.multiply(a, b, out=y)
        assert harness.check_buffers()[:2] == (None, None)
        y[-2:] += 1
        mismatch = harness.check_buffers().mismatch
        assert (mismatch.count, mismatch.pattern) == (2 * COLUMNS, "the last 2 rows")
        assert mismatch.worst.index[1] >= 2**16


def test_wrapped_offset_into_a_huge_input_is_detected(cupy):
    harness = next(iter_harnesses("cuda", Gemm(m=ROWS, n=1, k=COLUMNS, dtype="int8")))
    a, b, y = (get_device_array(harness, name) for name in "aby")
    for start in range(0, ROWS, 4096):
        y[start : start + 4096, 0] = (a[start : start + 4096] * b.T).sum(axis=1).astype(np.int8)
    assert harness.check_buffers()[:2] == (None, None)
    y[2**16 :] = y[:3]
    assert harness.check_buffers().mismatch.pattern == "the last 3 rows"
