"""Incorrect arithmetic fails and correct arithmetic passes."""

import random

import numpy as np
import pytest
from oracle import host_kernel
from oracle.host_kernel import ORDINARY, apply_epilogue, compute_exact, find_mismatches, iter_harnesses, round_to_dtype

from miotriage.oracle.oracle import Oracle
from miotriage.problems import DTYPES, Case, Conv, Distribution, Epilogue, Gemm
from miotriage.problems.case import create_subnormal_data

FLOATS = ["fp32", "tf32", "fp16", "bf16", "fp8", "bf8"]
EPILOGUES = [
    Epilogue(alpha=0.3, beta=-1.7, bias="channel"),
    Epilogue(alpha=1e-7),
    Epilogue(alpha=900, bias="scalar"),
    Epilogue(bias="channel", activation="relu", residual=True),
    Epilogue(activation="leaky_relu"),
    Epilogue(bias="row", activation="tanh"),
    Epilogue(alpha=4, activation="sigmoid", residual=True),
    Epilogue(bias="full", activation="hard_sigmoid"),
    Epilogue(activation="hard_sigmoid", activation_alpha=2, activation_beta=3),
]


def drop_last_term(where=...):
    def run_kernel(problem, inputs):
        sums = inputs["a"] @ inputs["b"]
        sums[where] -= (inputs["a"][..., -1:] @ inputs["b"][:, -1:])[where]
        return {"y": apply_epilogue(problem, sums, inputs)}

    return run_kernel


def accumulate_terms(step, add):
    """Adds `step` exact products at a time."""

    def run_kernel(problem, inputs):
        sums = 0.0
        for start in range(0, problem.k, step):
            sums = add(sums + inputs["a"][..., start : start + step] @ inputs["b"][:, start : start + step])
        return {"y": sums}

    return run_kernel


def truncate_to_fp32(values):
    return (values.view(np.uint64) & ~np.uint64(2**29 - 1)).view(np.float64)


def make_rounder(dtype):
    return lambda values: round_to_dtype(values, dtype).astype(np.float64)


@pytest.mark.parametrize("dtype", [*FLOATS, "int8"])
@pytest.mark.parametrize("k", [1, 2, 700, 30_000])
def test_term_dropped_at_one_position_is_detected(device_name, dtype, k):
    problem = Gemm(m=12, n=12, k=k, dtype=dtype)
    assert not any(find_mismatches(device_name, problem, compute_exact))
    assert any(find_mismatches(device_name, problem, drop_last_term(), names=["integer"]))


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_term_dropped_from_a_single_sum_of_a_million_is_detected(device_name, dtype):
    found = find_mismatches(device_name, Gemm(m=1, n=1, k=1_000_000, dtype=dtype), drop_last_term(), names=ORDINARY)
    assert sum(map(bool, found[:-1])) == 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_dropped_term_is_detected_with_every_epilogue(device_name, dtype, epilogue):
    problem = Gemm(m=48, n=48, k=1500, dtype=dtype, epilogue=epilogue)
    assert not any(find_mismatches(device_name, problem, compute_exact))
    if not (dtype == "fp8" and epilogue.alpha < 1e-6):  # no fp8 factors make such results visible
        assert any(find_mismatches(device_name, problem, drop_last_term(), names=ORDINARY))


@pytest.mark.parametrize("activation", ["none", "relu", "tanh", "sigmoid", "hard_sigmoid"])
def test_term_dropped_from_one_element_is_detected_with_any_seed(device_name, activation):
    problem = Gemm(m=5, n=5, k=1024, dtype="fp16", epilogue=Epilogue(activation=activation))
    for seed in range(12):
        assert any(find_mismatches(device_name, problem, drop_last_term((0, 4, 4)), seed=seed, names=ORDINARY))


@pytest.mark.parametrize("k", [1, 2, 4])
@pytest.mark.parametrize("epilogue", [None, Epilogue(activation="relu")])
def test_single_zero_output_fails_integer_and_real_data(device_name, k, epilogue):
    problem = Gemm(m=1, n=1, k=k, dtype="bf16", epilogue=epilogue)
    for seed in range(25):
        found = find_mismatches(device_name, problem, lambda *_: {"y": np.zeros(1)}, seed=seed, names=ORDINARY)
        assert {each.data for each in found if each} == {"integer", "real"}


@pytest.mark.parametrize("ignored", ["bias", "residual"])
@pytest.mark.parametrize("dtype", ["fp16", "fp8", "int8"])
def test_ignored_addend_is_detected(device_name, dtype, ignored):
    problem = Gemm(m=9, n=9, k=3000, dtype=dtype, epilogue=Epilogue(bias="channel", residual=True))
    found = find_mismatches(
        device_name,
        problem,
        lambda _, inputs: compute_exact(problem, inputs | {ignored: 0 * inputs[ignored]}),
        names=ORDINARY,
    )
    assert found[0] and found[-1]


@pytest.mark.parametrize("step", [1, 16])
def test_fp16_accumulator_fails_at_2000_terms_unless_tolerance_is_raised(device_name, step):
    problem, run_kernel = (Gemm(m=8, n=8, k=2000, dtype="fp16"), accumulate_terms(step, make_rounder("fp16")))
    integer, real, *_ = find_mismatches(device_name, problem, run_kernel)
    assert not integer and "--tolerance" in real.message
    assert not any(find_mismatches(device_name, problem, run_kernel, tolerance=32))


@pytest.mark.parametrize("k", [1, 64, 10_000])
def test_undeclared_tf32_rounding_is_detected(device_name, k):
    def run_kernel(problem, inputs):
        return compute_exact(problem, {name: make_rounder("fp16")(values) for name, values in inputs.items()})

    found = find_mismatches(device_name, Gemm(m=16, n=16, k=k), run_kernel, names=ORDINARY)
    assert [bool(each) for each in found] == [False, True]


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("step", "add"), [(1, make_rounder("fp32")), (8, truncate_to_fp32)], ids=["in order", "truncating"]
)
def test_fp32_accumulation_passes(device_name, dtype, step, add):
    assert not any(
        find_mismatches(
            device_name, Gemm(m=24, n=24, k=8000 * step, dtype=dtype), accumulate_terms(step, add), names=ORDINARY
        )
    )


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_three_million_terms_summed_in_order_pass(device_name, dtype):
    def run_kernel(_, inputs):
        return {"y": np.cumsum(inputs["a"][0] * inputs["b"][0, :, 0], axis=1, dtype=np.float32)[:, -1]}

    problem, device = Gemm(m=2, n=1, k=3_000_000, dtype=dtype), host_kernel.open_device(device_name)
    verifiers = Oracle(device).get_verifiers(Case(problem), 0)
    for verifier in verifiers[0], next(verifier for verifier in verifiers if verifier.name == "real"):
        assert host_kernel.VerifierHarness(device, problem, verifier).run_kernel(run_kernel).check_buffers()[:2] == (
            None,
            None,
        )


def test_an_fft_in_fp32_passes(device_name):
    def run_kernel(_, inputs):
        x, w = (np.fft.rfft2(inputs[name].astype(np.float32), s=(32, 32)) for name in "xw")
        return {"y": np.fft.irfft2(np.einsum("nchw,kchw->nkhw", x, w.conj()))[..., :26, :26]}

    assert not any(find_mismatches(device_name, Conv(n=2, c=64, k=8, input=(30, 30), filter=(5, 5)), run_kernel))


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_an_epilogue_of_separately_rounded_steps_passes(device_name, dtype):
    def run_kernel(problem, inputs):
        step = make_rounder(dtype)
        biased = step(step(step(inputs["a"] @ inputs["b"]) * problem.epilogue.alpha) + inputs["bias"])
        return {"y": np.maximum(biased, 0) + inputs["residual"]}

    for alpha in (1, 0.7):
        epilogue = Epilogue(alpha=alpha, bias="channel", activation="relu", residual=True)
        assert not any(
            find_mismatches(device_name, Gemm(m=128, n=128, k=4001, dtype=dtype, epilogue=epilogue), run_kernel)
        )


def test_sparse_partial_sums_are_exact_in_the_output_type(device_name):
    problem = Gemm(m=16, n=16, k=20_000, dtype="bf16")
    assert not any(find_mismatches(device_name, problem, accumulate_terms(50, make_rounder("bf16")), tolerance=64))


def test_integer_data_lets_long_fp16_sums_be_split_in_fp16(device_name):
    """As cuDNN does for the weight gradient of a first layer."""
    problem = Gemm(m=6, n=6, k=400_000, dtype="fp16")
    assert not any(
        find_mismatches(
            device_name, problem, accumulate_terms(4001, make_rounder("fp16")), names=["integer", "wide_range"]
        )
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_flushed_subnormals_are_detected_only_with_subnormal_data(device_name, dtype):
    def run_kernel(problem, inputs):
        smallest_normal = DTYPES[dtype].smallest_normal
        return compute_exact(
            problem, {name: np.where(abs(values) < smallest_normal, 0, values) for name, values in inputs.items()}
        )

    problem = Gemm(m=20, n=20, k=100, dtype=dtype)
    assert not any(find_mismatches(device_name, problem, run_kernel))
    assert find_mismatches(device_name, problem, run_kernel, data=create_subnormal_data(problem), names=["real"])[0]
    accumulate = accumulate_terms(1, make_rounder("fp32"))
    assert not any(find_mismatches(device_name, problem, accumulate, data=create_subnormal_data(problem)))


def test_saturating_data_is_run_as_requested_and_also_unsaturated(device_name):
    problem = Gemm(m=16, n=16, k=4096, epilogue=Epilogue(activation="tanh"))
    data = {"a": Distribution(), "b": Distribution()}
    *_, unsaturated, requested = (
        np.abs(compute_exact(problem, s.read_inputs())["y"])
        for s in iter_harnesses(device_name, problem, data=data, names=["real"])
    )
    assert np.median(unsaturated) < 0.7 < 0.999 < np.median(requested)


def test_any_scales_give_finite_results_that_pass(device_name):
    rng = random.Random(1)
    for _ in range(200):
        epilogue = rng.choice([None, *EPILOGUES])
        problem = Gemm(m=7, n=9, k=rng.choice((1, 30, 2000)), dtype=rng.choice(FLOATS), epilogue=epilogue)
        kinds, scales = ("normal", "uniform"), (0, 1e-50, 1e-6, 0.125, 0.3, 1, 1000, 1e50)
        data = {name: Distribution(rng.choice(kinds), 1, rng.choice(scales)) for name in ("a", "b", "bias")}
        for harness in iter_harnesses(device_name, problem, data=data):
            if harness.verifier.name != "non_finite":
                results = compute_exact(problem, harness.read_inputs())["y"]
                assert np.abs(results).max() <= DTYPES[problem.dtype].largest, (problem, data)
            assert harness.run_kernel(compute_exact).check_buffers()[:2] == (None, None), (problem, data)
