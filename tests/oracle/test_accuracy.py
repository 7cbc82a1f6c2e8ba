"""The measured accuracy against NumPy, and the error that a summation order explains."""

import numpy as np
import pytest
from oracle.host_kernel import compute_exact, iter_harnesses
from oracle.test_bounds import accumulate_terms, make_rounder, truncate_to_fp32

from miotriage.problems import Conv, Epilogue, Gemm
from miotriage.problems.summation import compute_explained_error


def measure_accuracy(device_name, problem, kernel, **options):
    """The accuracy, and the harness of the only data set that measures it."""
    harness = next(iter_harnesses(device_name, problem, names=["real"], **options))
    return harness.run_kernel(kernel).check_buffers().accuracy, harness


def truncate_to_fp16(problem, inputs):
    exact = compute_exact(problem, inputs)["y"]
    return {"y": (exact.view(np.uint64) & ~np.uint64(2**42 - 1)).view(np.float64)}


@pytest.mark.parametrize(
    "problem",
    [
        Gemm(m=301, n=299, k=70, dtype="fp16"),
        Gemm(m=33, n=31, k=5000, dtype="bf16", epilogue=Epilogue(bias="channel", activation="tanh", residual=True)),
        Gemm(m=33, n=31, k=64, dtype="fp8", row_strides=(64, 40, 50)),
        Conv(n=2, c=5, k=7, input=(9, 9), filter=(3, 3), dtype="fp16", direction="bwd_data"),
    ],
)
@pytest.mark.parametrize("factor", [1, 1.5], ids=["passing", "failing"])
def test_accuracy_agrees_with_numpy(device_name, problem, factor):
    def run_kernel(problem, inputs):
        return {name: factor * values for name, values in compute_exact(problem, inputs).items()}

    accuracy, harness = measure_accuracy(device_name, problem, run_kernel)
    ((name, exact),) = compute_exact(problem, harness.read_inputs()).items()
    errors = harness.read_tensor(name) - exact
    assert accuracy.max_abs == pytest.approx(np.abs(errors).max(), rel=0.02)
    relative = errors / np.maximum(np.abs(exact), np.sqrt(np.mean(exact**2)) / 2)
    assert accuracy.rms_relative == pytest.approx(np.sqrt(np.mean(relative**2)), rel=0.06)  # sigma is an estimate
    assert 0.48 < accuracy.max_ulp < 0.52 if factor == 1 else accuracy.max_ulp > 3


def test_accuracy_is_independent_of_placement_and_block_order(device_name):
    problem = Gemm(m=90, n=101, k=3000)
    first, *others = (
        measure_accuracy(device_name, problem, compute_exact, placement=placement)[0]
        for placement in ("front", "rear", "loose")
    )
    assert others == [first, first] and 0.4 < first.max_ulp < 2


def test_one_data_set_measures_accuracy_unless_it_is_undefined(device_name):
    def count_measurements(problem, kernel):
        harnesses = iter_harnesses(device_name, problem)
        return sum(bool(harness.run_kernel(kernel).check_buffers().accuracy) for harness in harnesses)

    assert count_measurements(Gemm(m=2, n=2, k=9, epilogue=Epilogue(activation="relu")), compute_exact) == 1
    assert count_measurements(Gemm(m=2, n=2, k=9, dtype="int8"), compute_exact) == 0
    assert count_measurements(Gemm(m=2, n=2, k=9), lambda *_: {}) == 0


@pytest.mark.parametrize("dtype", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize(("size", "k"), [(1, 300), (3, 1), (4, 2000), (48, 30), (48, 2000)])
def test_summation_order_is_explained(device_name, dtype, size, k):
    problem = Gemm(m=size, n=size, k=k, dtype=dtype)
    kernels = [accumulate_terms(1, make_rounder("fp32")), accumulate_terms(4, truncate_to_fp32)][
        : 1 + (dtype != "fp32")
    ]
    baseline = measure_accuracy(device_name, problem, compute_exact)[0].rms_relative
    for kernel in kernels:
        assert measure_accuracy(device_name, problem, kernel)[0].rms_relative < compute_explained_error(
            problem, baseline
        )


@pytest.mark.parametrize(("size", "k"), [(16, 10), (64, 8192)])
def test_truncation_is_not_explained(device_name, size, k):
    problem = Gemm(m=size, n=size, k=k, dtype="fp16")
    nearest, truncated = (measure_accuracy(device_name, problem, each)[0] for each in (compute_exact, truncate_to_fp16))
    assert truncated.rms_relative > compute_explained_error(problem, nearest.rms_relative)
    assert 0.9 < truncated.max_ulp < 1.1


def test_fp16_products_double_the_error(device_name):
    def round_products(_, inputs):
        return {"y": make_rounder("fp16")(inputs["a"][..., None] * inputs["b"][:, None]).sum(axis=2)}

    problem = Gemm(m=32, n=32, k=64, dtype="fp16")
    nearest, rounded = (measure_accuracy(device_name, problem, each)[0] for each in (compute_exact, round_products))
    assert nearest.rms_relative == pytest.approx(0.37 * 2**-11, rel=0.06)
    assert rounded.rms_relative > max(
        1.8 * nearest.rms_relative, compute_explained_error(problem, nearest.rms_relative)
    )
