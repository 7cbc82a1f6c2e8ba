"""The kit's plans, and its conversions against NumPy's and ml_dtypes'."""

import random
from dataclasses import replace
from unittest.mock import Mock

import ml_dtypes  # noqa: F401  (registers its types with NumPy)
import numpy as np
import pytest
from random_problems import draw_problem

from miotriage import kit
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv, Epilogue, Gemm
from miotriage.problems.dtypes import DTYPES
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

SMALL = Conv(dtype="fp16", n=1, c=2, k=3, input=(4, 5), filter=(1, 1))
NARROW_TYPES = ("fp16", "bf16", "fp8", "bf8")

CONVERT_CU = """
#include <miotriage/elements.cuh>
using namespace miotriage;

template <class T>
__device__ void convert_both_ways(float value, int index, float* out) {
    out[0] = widen(narrow<T>(value));
    out[1] = widen(T{decltype(T::bits)(index)});
}

extern "C" __global__ void convert(const float* values, float* out, int count) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    convert_both_ways<fp16>(values[index], index, out + 8 * index);
    convert_both_ways<bf16>(values[index], index, out + 8 * index + 2);
    convert_both_ways<fp8>(values[index], index, out + 8 * index + 4);
    convert_both_ways<bf8>(values[index], index, out + 8 * index + 6);
}
"""
CONVERT_PY = """
import importlib
from pathlib import Path
import numpy as np
from miotriage import kit

HERE = Path(__file__).parent
direct = kit.borrow("direct")

def instances(problem):
    yield "convert", run

def run(problem, t, device):
    xp = importlib.import_module("numpy" if device.name == "cpu" else "cupy")
    host = np.load(HERE / "values.npy")
    values, out = (device.scratch(host.nbytes * copies).view(np.float32) for copies in (1, 8))
    values[...] = xp.asarray(host)
    kit.launch(device.kernel("convert.cu", "convert"), host.size, (values, out, np.int32(host.size)))
    xp.save(str(HERE / "out.npy"), out)
    direct.run(problem, t, device)
"""


def list_all_values(name):
    dtype = np.dtype(DTYPES[name].numpy_name)
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def list_ties_and_neighbours(name):
    values = list_all_values(name)
    values = np.unique(values[np.isfinite(values)]).astype(np.float64)
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    return np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])


@np.errstate(over="ignore", invalid="ignore")
def test_conversions_are_exact(tmp_path, device_name):
    edges = np.array([0, np.nan, np.inf, 3.4e38, 465, 61440, 65519, 65520, 1e-45], np.float32)
    values = np.concatenate([edges, -edges, *map(list_ties_and_neighbours, NARROW_TYPES)])
    np.save(tmp_path / "values.npy", values)
    (tmp_path / "convert.cu").write_text(CONVERT_CU)
    (tmp_path / "target.py").write_text(CONVERT_PY)
    with JobExecutor(resolve_target(str(tmp_path)), Settings(device_name)) as runner:
        ((_, (result,)),) = runner.run_jobs([Job(Case(SMALL))])
    assert result.verdict == "pass", result

    out = np.load(tmp_path / "out.npy").reshape(-1, len(NARROW_TYPES), 2)
    for column, name in enumerate(NARROW_TYPES):
        dtype = DTYPES[name]
        saturated = np.clip(values, -dtype.largest, dtype.largest) if dtype.itemsize == 1 else values
        rounded = saturated.astype(dtype.numpy_name).astype(np.float32)
        np.testing.assert_array_equal(out[:, column, 0], rounded, name)
        np.testing.assert_array_equal(out[: 256**dtype.itemsize, column, 1], list_all_values(name), name)


@pytest.mark.parametrize(
    ("problem", "bits"),
    [
        (SMALL, 32),
        (replace(SMALL, input=(16384, 16384)), 32),
        (replace(SMALL, index_bits=64), 64),
        (replace(SMALL, input=(32768, 32768)), 64),
        (replace(SMALL, stride=(1, 2**30), pad=(0, 2**30)), 64),
        (Gemm(m=3, n=1, k=1, row_strides=(2**30, -1, -1)), 64),
        (Gemm(m=2**16, n=1, k=16, batch=2**12, batch_strides=(0, -1, -1)), 64),
    ],
)
def test_index_width_matches_the_largest_offset(problem, bits):
    assert kit.plans(problem)[0].index_bits == bits


def test_defines_are_independent_of_shape_and_direction():
    rng = random.Random(0)
    problems = [draw_problem(rng, dtype="bf16", index_bits=32) for _ in range(100)]
    assert len({tuple(kit.plans(problem)[0].defines.items()) for problem in problems}) == 1


def test_elements_and_terms_match_size_and_flops():
    rng = random.Random(1)
    for problem in (draw_problem(rng) for _ in range(200)):
        for plan in kit.plans(problem):
            assert plan.elements == problem.tensors[plan.reduction.result.tensor].size
            if plan.reduction.direction != "bwd_data":  # whose terms include those between the strides
                assert 2 * plan.elements * plan.terms == plan.reduction.flops


def test_launch_unfused_rejects_an_epilogue():
    with pytest.raises(ValueError, match="epilogue to kernel 'fwd'"):
        kit.launch_unfused(replace(SMALL, epilogue=Epilogue(activation="relu")), None, None, "conv.cu", "fwd")


def test_override_instances_falls_back_to_the_borrowed_target():
    instances = kit.borrow("direct").override_instances("custom", print, lambda problem: problem.op == "gemm")
    assert list(instances(Gemm(m=1, n=1, k=1))) == [("custom", print)]
    assert [name for name, _ in instances(SMALL)] == ["direct"]


def test_borrowed_host_function_uses_the_files_of_its_own_target(tmp_path):
    (tmp_path / "target.py").write_text(
        "def instances(problem):\n"
        "    yield 'host', lambda problem, t, device: device.host_function('a.cu', 'f', options=['-Iinc', '-Llib'])\n"
    )
    device = Mock()
    kit.borrow(tmp_path).run(Gemm(dtype="fp32", m=1, n=1, k=1), None, device)
    options = f"-I{tmp_path / 'inc'}", f"-L{tmp_path / 'lib'}"
    device.host_function.assert_called_once_with([tmp_path / "a.cu"], "f", None, options)
