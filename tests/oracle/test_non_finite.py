"""NaN and infinity must reach exactly the outputs that depend on them, unless a correct kernel may do otherwise."""

import random
from dataclasses import replace

import numpy as np
import pytest
from oracle.host_kernel import compute_exact, find_mismatches, iter_harnesses
from random_problems import draw_problem

from miotriage.problems import Conv, Epilogue, Gemm

NON_FINITE = {"names": ["non_finite"]}
SHAPES = [{"m": m, "n": n, "k": k} for m, n, k in [(1, 1, 1), (1, 9, 5), (9, 1, 5), (2, 2, 1), (3, 3, 2), (40, 40, 40)]]


def find_dependents(problem, inputs):
    """By output, from the products of each input's non-finite elements with ones."""
    epilogue = problem.epilogue and replace(problem.epilogue, alpha=1, beta=1, activation="none")
    linear, factors = replace(problem, epilogue=epilogue), [factor.tensor for factor in problem.reductions[0].factors]
    dependents = {}
    for name in inputs:
        marked = {other: np.full(inputs[other].shape, float(other in factors and name in factors)) for other in inputs}
        for output, counts in compute_exact(linear, marked | {name: 1.0 - np.isfinite(inputs[name])}).items():
            if output != "bias" or name == "y":
                dependents[output] = dependents.get(output, False) | (counts > 0.5)
    return dependents


def replace_values(names, is_replaced):
    def run_kernel(problem, inputs):
        return compute_exact(
            problem, inputs | {name: np.where(is_replaced(inputs[name]), 1, inputs[name]) for name in names}
        )

    return run_kernel


def draw_linear_problem(rng):
    problem = draw_problem(rng, dtype=rng.choice(("fp32", "fp16", "bf16", "bf8")))
    return replace(problem, epilogue=problem.epilogue and replace(problem.epilogue, activation="none"))


def test_exactly_the_dependent_outputs_must_not_be_finite(device_name):
    rng = random.Random(1)
    for _ in range(80):
        problem = draw_linear_problem(rng)
        for harness in iter_harnesses(device_name, problem, **NON_FINITE):
            inputs = harness.read_inputs()
            mismatch = harness.run_kernel(replace_values(inputs, lambda v: ~np.isfinite(v))).check_buffers().mismatch
            counts = [count for dependents in find_dependents(problem, inputs).values() if (count := dependents.sum())]
            assert [mismatch.count] == counts[:1] if mismatch else not counts, problem


def test_no_probe_masks_another_in_random_problems(device_name):
    rng = random.Random(2)
    for _ in range(60):
        problem = draw_linear_problem(rng)
        ones = {name: np.ones(tensor.shape) for name, tensor in problem.tensors.items() if not tensor.written}
        if not compute_exact(replace(problem, epilogue=None), ones)[problem.reductions[0].result.tensor].any():
            continue
        name, is_replaced = rng.choice(list(ones)), rng.choice((np.isnan, np.isposinf, np.isneginf))
        found = find_mismatches(device_name, problem, replace_values([name], is_replaced), **NON_FINITE)
        assert any(found), (problem, name, is_replaced)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bias", ["channel", "row", "scalar", "full"])
def test_each_dropped_value_is_detected(device_name, shape, bias):
    problem = Gemm(**shape, dtype="fp16", epilogue=Epilogue(bias=bias, residual=True))
    assert not any(find_mismatches(device_name, problem, compute_exact, **NON_FINITE))
    for name in "a", "b", "bias", "residual":
        for is_replaced in np.isnan, np.isposinf, np.isneginf:
            assert any(find_mismatches(device_name, problem, replace_values([name], is_replaced), **NON_FINITE))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("skipped", [0, 1])
def test_skipped_zero_is_detected(device_name, shape, skipped):
    def run_kernel(_, inputs):
        factors = inputs["a"][..., None], inputs["b"][:, None]
        return {"y": np.where(factors[skipped] == 0, 0, factors[0] * factors[1]).sum(axis=2)}

    (mismatch,) = filter(None, find_mismatches(device_name, Gemm(**shape), run_kernel))
    assert (mismatch.data, mismatch.count, mismatch.worst.expected) == ("non_finite", 1, "nan")
    assert "should be NaN" in mismatch.message


def test_ordinary_problems_need_one_data_set(device_name):
    problems = [
        Gemm(m=8, n=8, k=1, epilogue=Epilogue(bias="channel", residual=True)),
        Conv(n=1, c=3, k=4, input=(12, 12), filter=(3, 3)),
        Conv(n=1, c=6, k=6, groups=6, input=(3, 3), filter=(3, 3), direction="bwd_weight"),
    ]
    assert [len(list(iter_harnesses(device_name, problem, **NON_FINITE))) for problem in problems] == [1, 1, 1]


def convert_output(convert):
    return lambda problem, inputs: {"y": convert(compute_exact(problem, inputs)["y"])}


@pytest.mark.parametrize(
    ("dtype", "convert", "passes"),
    [
        ("fp16", lambda y: np.where(np.isinf(y), np.nan, y), True),
        ("fp16", lambda y: np.where(np.isnan(y), -np.inf, y), True),
        ("fp16", lambda y: np.clip(y, -65504, 65504), False),
        ("fp16", lambda y: np.full(y.shape, np.nan), False),
        ("fp16", lambda y: y + 1, False),
        ("fp8", lambda y: np.fmax(y, -448), True),
        ("fp8", lambda y: np.where(np.isnan(y), -np.nan, y), True),
        ("fp8", np.nan_to_num, False),
    ],
    ids=["inf to NaN", "NaN to inf", "saturated", "spread", "finite error", "fp8 clamp", "fp8 poison", "fp8 zero"],
)
def test_gemm_output_conversions(device_name, dtype, convert, passes):
    found = find_mismatches(device_name, Gemm(m=8, n=8, k=8, dtype=dtype), convert_output(convert), **NON_FINITE)
    assert any(found) != passes


def test_convolution_may_spread_nan_but_must_write_every_element(device_name):
    problem = Conv(n=3, c=2, k=3, input=(5, 5), filter=(3, 3), dtype="fp16")
    harness = next(iter_harnesses(device_name, problem, **NON_FINITE))
    mismatch = harness.check_buffers().mismatch
    assert (mismatch.kind, mismatch.count) == ("unwritten", mismatch.of)
    assert not harness.run_kernel(convert_output(lambda y: y * np.nan)).check_buffers().mismatch


CLAMPING_ACTIVATIONS = {
    "relu": lambda x: np.fmax(x, 0),
    "leaky_relu": lambda x: np.fmax(x, 0) + 0.01 * np.fmin(x, 0),
    "hard_sigmoid": lambda x: np.fmax(np.fmin(0.2 * x + 0.5, 1), 0),
    "tanh": lambda x: np.tanh(np.fmin(np.fmax(x, -20), 20)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-np.fmin(np.fmax(x, -80), 80))),
}


@pytest.mark.parametrize("activation", CLAMPING_ACTIVATIONS)
def test_activation_may_drop_nan_but_not_the_term_or_the_residual(device_name, activation):
    def run_kernel(_, inputs):
        return {"y": CLAMPING_ACTIVATIONS[activation](inputs["a"] @ inputs["b"] + inputs["bias"]) + inputs["residual"]}

    problem = Gemm(m=16, n=16, k=9, epilogue=Epilogue(bias="channel", activation=activation, residual=True))
    assert not any(find_mismatches(device_name, problem, run_kernel))
    for name in "a", "residual":
        assert any(find_mismatches(device_name, problem, replace_values([name], np.isnan), **NON_FINITE))


@pytest.mark.parametrize(("scale", "names"), [("alpha", ["a", "b"]), ("beta", ["bias"])])
def test_input_with_a_scale_of_zero_need_not_be_read(device_name, scale, names):
    problem = Gemm(m=8, n=8, k=8, epilogue=Epilogue(bias="channel", **{scale: 0}))
    for kernel in compute_exact, replace_values(names, lambda values: ~np.isfinite(values)):
        assert not any(find_mismatches(device_name, problem, kernel))


def test_factor_with_an_8_bit_compute_type_has_no_infinity(device_name):
    problem = Gemm(m=8, n=8, k=8, dtype="fp16", compute=("bf8", "fp16"))
    inputs = next(iter_harnesses(device_name, problem, **NON_FINITE)).read_inputs()
    assert [(np.isnan(inputs[name]).sum(), np.isinf(inputs[name]).sum()) for name in "ab"] == [(1, 0), (1, 2)]
