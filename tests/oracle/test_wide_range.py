"""Defects that only large, small or zero values show, and correct kernels that such values must not fail."""

import random

import numpy as np
import pytest
from oracle.host_kernel import compute_exact, find_mismatches, iter_harnesses, round_to_dtype
from random_problems import draw_problem

from miotriage.problems import DIRECTIONS, DTYPES, Conv, Epilogue, Gemm

WIDE = {"names": ["wide_range"]}
SHAPES = [{"m": 1, "n": 1, "k": 1}, {"m": 1, "n": 1, "k": 40}, {"m": 9, "n": 1, "k": 2}, {"m": 20, "n": 24, "k": 3000}]


def list_failed_data(device_name, problem, kernel, **options):
    return {mismatch.data for mismatch in find_mismatches(device_name, problem, kernel, **options) if mismatch}


def convert_input(name, convert):
    return lambda problem, inputs: compute_exact(problem, inputs | {name: convert(inputs[name])})


def collect_magnitudes(device_name, problem, name):
    harnesses = iter_harnesses(device_name, problem, **WIDE)
    return np.unique(np.abs([harness.read_tensor(name) for harness in harnesses]))


@pytest.mark.parametrize("dtype", ["fp32", "tf32", "fp16", "bf16", "fp8", "bf8"])
@pytest.mark.parametrize("name", ["a", "b"])
def test_factors_span_their_type_and_include_zero(device_name, dtype, name):
    zero, smallest, *_, largest = collect_magnitudes(device_name, Gemm(m=8, n=8, k=8, dtype=dtype), name)
    assert (zero, smallest) == (0, DTYPES[dtype].smallest_normal)
    assert largest > DTYPES[dtype].largest / 2


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize(("dtype", "limit"), [("fp16", 4000), ("bf16", 65504), ("fp32", 1e30), ("fp8", 64)])
def test_clamped_factor_is_detected(device_name, shape, name, dtype, limit):
    kernel = convert_input(name, lambda values: np.clip(values, -limit, limit))
    assert list_failed_data(device_name, Gemm(**shape, dtype=dtype), kernel) - {"non_finite"} == {"wide_range"}


def test_clamped_factor_is_detected_in_random_problems(device_name):
    rng = random.Random(3)
    for _ in range(60):
        problem = draw_problem(rng, dtype=rng.choice(("fp16", "fp32")), epilogue=None)
        names = [factor.tensor for factor in problem.reductions[0].factors]
        ones = {name: np.ones(problem.tensors[name].shape) for name in names}
        has_terms = compute_exact(problem, ones)[problem.reductions[0].result.tensor].any()
        for name in names:
            kernel = convert_input(name, lambda values: np.clip(values, -32, 32))
            assert any(find_mismatches(device_name, problem, kernel, **WIDE)) or not has_terms, (problem, name)


@pytest.mark.parametrize("name", ["bias", "residual"])
def test_clamped_addend_is_detected(device_name, name):
    problem = Gemm(m=4, n=4, k=500, dtype="fp16", epilogue=Epilogue(bias="channel", residual=True))
    assert any(find_mismatches(device_name, problem, convert_input(name, lambda v: np.clip(v, -4e3, 4e3)), **WIDE))


def test_small_factors_that_underflow_are_detected(device_name):
    kernel = convert_input("a", lambda values: np.where(np.abs(values) < 1e-30, 0, values))
    assert list_failed_data(device_name, Gemm(m=8, n=8, k=8, dtype="bf16"), kernel) == {"wide_range"}


def add_partial_sums(dtype):
    def run_kernel(problem, inputs):
        parts = (inputs["a"][..., half::2] @ inputs["b"][:, half::2] for half in (0, 1))
        return {"y": sum(round_to_dtype(part, dtype).astype(float) for part in parts)}

    return run_kernel


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_partial_sums_may_be_stored_in_the_output_type_but_not_in_a_narrower_range(device_name, dtype):
    problem = Gemm(m=8, n=8, k=600, dtype=dtype)
    assert any(find_mismatches(device_name, problem, add_partial_sums("fp16"), **WIDE))
    assert not any(find_mismatches(device_name, problem, add_partial_sums(dtype), **WIDE))


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
@pytest.mark.parametrize("alpha", [2**-4, 16])
def test_alpha_may_be_applied_to_a_factor_or_to_the_stored_sum(device_name, dtype, alpha):
    def store(values):
        return round_to_dtype(values, dtype).astype(float)

    problem = Gemm(m=8, n=8, k=50, dtype=dtype, epilogue=Epilogue(alpha=alpha))
    for kernel in (
        lambda _, t: {"y": store(alpha * t["a"]) @ t["b"]},
        lambda _, t: {"y": alpha * store(t["a"] @ t["b"])},
    ):
        assert not any(find_mismatches(device_name, problem, kernel, **WIDE))


OVERFLOWING_ACTIVATIONS = {
    "no upper limit": ("hard_sigmoid", lambda x: np.maximum(0.2 * x + 0.5, 0)),
    "no lower limit": ("hard_sigmoid", lambda x: np.minimum(0.2 * x + 0.5, 1)),
    "tanh": ("tanh", lambda x: np.expm1(2 * x) / (np.expm1(2 * x) + 2)),
    "mirrored tanh": ("tanh", lambda x: -np.expm1(-2 * x) / (np.expm1(-2 * x) + 2)),
    "sigmoid": ("sigmoid", lambda x: np.exp(x) / (np.exp(x) + 1)),
    "relu6": ("relu", lambda x: np.clip(x, 0, 6)),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("defect", OVERFLOWING_ACTIVATIONS)
def test_activation_is_saturated_on_both_sides(device_name, shape, defect):
    activation, activate = OVERFLOWING_ACTIVATIONS[defect]
    for dtype in "fp32", "fp16", "fp8":
        problem = Gemm(**shape, dtype=dtype, epilogue=Epilogue(activation=activation))
        assert not any(find_mismatches(device_name, problem, compute_exact, **WIDE))
        found = find_mismatches(
            device_name, problem, lambda _, t: {"y": activate((t["a"] @ t["b"]).astype("f4"))}, **WIDE
        )
        assert any(found), dtype


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize("y_dtype", ["int8", "int32"])
def test_int8_minimum_is_an_input(device_name, shape, name, y_dtype):
    problem = Gemm(**shape, dtype="int8", y_dtype=y_dtype)
    assert not any(find_mismatches(device_name, problem, compute_exact))
    kernel = convert_input(name, lambda values: np.maximum(values, -127))
    assert list_failed_data(device_name, problem, kernel) == {"wide_range"}


def test_long_int8_sums_exceed_fp32_precision_and_fit_int32(device_name):
    def round_to_fp32(problem, inputs):
        return {"y": (inputs["a"] @ inputs["b"]).astype(np.float32)}

    for k in 10_000, 1_000_000:
        problem = Gemm(m=3, n=3, k=k, dtype="int8", y_dtype="int32")
        harness = next(iter_harnesses(device_name, problem, **WIDE)).run_kernel(compute_exact)
        assert not harness.check_buffers().mismatch and harness.read_tensor("y").max() > 2**24
        assert not harness.read_tensor("a")[0, 2].any()
        assert harness.run_kernel(round_to_fp32).check_buffers().mismatch


def test_winograd_in_fp16_passes(device_name):
    """F(2, 3), whose transforms and products are stored in the tensors' type."""
    image_transform = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
    filter_transform = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    result_transform = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])

    def run_kernel(problem, inputs):
        def transform(matrix, tiles):
            return (matrix @ tiles @ matrix.T).astype(np.float16).astype(float)

        x, w = transform(image_transform, inputs["x"]), transform(filter_transform, inputs["w"])
        return {"y": transform(result_transform, np.einsum("nchw,kchw->nkhw", x, w).astype(np.float16))}

    problem = Conv(n=9, c=24, k=9, input=(4, 4), filter=(3, 3), dtype="fp16")
    assert not any(find_mismatches(device_name, problem, run_kernel, names=["wide_range", "non_finite"]))


@pytest.mark.parametrize("direction", DIRECTIONS[1:])
@pytest.mark.parametrize("transposed", [False, True])
def test_bias_gradient_stays_finite(device_name, direction, transposed):
    shape = {"n": 6, "c": 6, "k": 6, "input": (20, 20), "filter": (3, 3)}
    problem = Conv(**shape, direction=direction, transposed=transposed, bias_gradient=True, dtype="fp16")
    for harness in iter_harnesses(device_name, problem, **WIDE):
        assert not harness.run_kernel(compute_exact).check_buffers().mismatch
        assert np.isfinite(harness.read_tensor("bias")).all()
