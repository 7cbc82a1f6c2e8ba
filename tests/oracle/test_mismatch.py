"""The fields and the message of a mismatch."""

import json

import numpy as np
import pytest
from oracle.host_kernel import compute_exact, iter_harnesses

from miotriage.oracle.mismatch_message import describe_pattern
from miotriage.problems import DTYPES, Conv, Gemm

CONV = {"n": 3, "c": 2, "k": 34, "input": (10, 12), "filter": (1, 1), "dtype": "fp16"}
ALL = slice(None)


def corrupt_output(device_name, problem, where, change):
    harness = next(iter_harnesses(device_name, problem))
    exact_output = compute_exact(problem, harness.read_inputs())["y"]
    output = exact_output.copy()
    output[where] += change
    harness.write_tensor("y", output)
    return exact_output, harness.check_buffers().mismatch


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("where", "pattern"),
    [
        ((ALL, slice(32, None)), "the last 2 channels"),
        ((ALL, ALL, slice(1, None, 2)), "every second row from 1"),
        ((-1, ALL, ALL, 0), "the last image, the first column"),
        ((ALL, ALL, [0, 9]), "the first and last row"),
        ((ALL, [6, 7, 14, 15, 22, 23, 30, 31]), "channels 6 to 7 of every 8"),
        ((1, slice(4, 9)), "image 1, channels 4 to 8"),
        ((ALL,), "everywhere"),
        (([0, 1, 2] * 2, [1, 5, 6, 13, 20, 30], [0, 2, 4, 7, 9, 9], [0, 2, 5, 7, 10, 10]), "scattered"),
        (([0, 1, 2] * 2, [1, 5, 6, 13, 20, 30], [0, 1, 2, 6, 7, 8], [0, 2, 5, 7, 10, 10]), "scattered"),
    ],
)
def test_mismatch_pattern_is_described(device_name, layout, where, pattern):
    exact_output, mismatch = corrupt_output(device_name, Conv(**CONV, layout=layout), where, 1)
    assert (mismatch.pattern, mismatch.kind) == (pattern, "wrong")
    assert (mismatch.count, mismatch.of) == (exact_output[where].size, exact_output.size)
    assert pattern in mismatch.message


def test_partly_unwritten_output_is_reported_as_a_percentage():
    tensor = Conv(**CONV).tensors["y"]
    marked, count = {axis: np.arange(length) for axis, length in enumerate(tensor.shape)}, tensor.size * 3 // 4
    assert describe_pattern(tensor, marked, count, count) == "never written: 75%, throughout"


def test_worst_element_is_reported(device_name):
    problem = Gemm(m=50, n=70, k=9, batch=2, trans_y=True, row_strides=(-1, -1, 53))
    exact_output, mismatch = corrupt_output(device_name, problem, ([0, 1, 1], [3, 40, 49], [5, 61, 0]), [1, -7, 2])
    expected = exact_output[1, 40, 61]
    assert mismatch.worst.to_json() == {"index": [1, 40, 61], "got": expected - 7, "expected": expected, "bound": 0.25}
    assert (mismatch.tensor, mismatch.data, mismatch.count) == ("y", "integer", 3)


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16", "fp8", "bf8"])
def test_nan_is_reported_as_wrong_not_unwritten(device_name, dtype):
    _, mismatch = corrupt_output(device_name, Gemm(m=40, n=40, k=2, dtype=dtype), (0, 17, 17), np.nan)
    assert (mismatch.kind, mismatch.count, mismatch.worst.got) == ("wrong", 1, "nan")
    json.dumps(mismatch.to_json(), allow_nan=False)


def test_infinity_is_wrong(device_name):
    harness = next(iter_harnesses(device_name, Gemm(m=4, n=4, k=2, dtype="fp16"))).run_kernel(compute_exact)
    harness.write_bytes(harness.buffers["y"].address, np.array([-np.inf], np.float16).view(np.uint8))
    assert harness.check_buffers().mismatch.worst.got == "-inf"


@pytest.mark.parametrize("dtype", DTYPES)
def test_unwritten_elements_are_reported_as_unwritten(device_name, dtype):
    problem = Gemm(m=9, n=20, k=4, dtype=dtype)
    harness = next(iter_harnesses(device_name, problem))
    harness.write_tensor("y", compute_exact(problem, harness.read_inputs())["y"], where=np.arange(20) < 17)
    mismatch = harness.check_buffers().mismatch
    assert (mismatch.kind, mismatch.pattern) == ("unwritten", "never written: the last 3 columns")
    assert mismatch.map.cells == ["." * 17 + "uuu"] * 9


def test_integer_poison_differs_between_launches(device_name):
    harnesses = iter_harnesses(device_name, Gemm(m=1, n=1, k=1, dtype="int8"))
    first, second, *_ = (harness.read_tensor("y")[0, 0, 0] for harness in harnesses)
    assert 0 != first != second != 0


def test_mismatch_map_size_is_bounded(device_name):
    _, mismatch = corrupt_output(device_name, Gemm(m=240, n=640, k=1), (0, slice(230, None), slice(0, 20)), 1)
    grid = mismatch.map.to_json()
    assert grid["down"] == {"axes": ["matrix", "row"], "shape": [1, 240], "length": 240, "per_cell": 10}
    assert grid["cells"] == ["." * 64] * 23 + ["xx" + "." * 62]
    assert len(json.dumps(grid)) < 2048
