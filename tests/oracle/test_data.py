"""The values that tensors are filled with."""

import numpy as np
import pytest
from oracle.host_kernel import ORDINARY, iter_harnesses, open_device, round_to_dtype

from miotriage.oracle.oracle import Oracle
from miotriage.problems import Case, Distribution, Gemm


def read_all_inputs(device_name, problem, **options):
    return [harness.read_inputs() for harness in iter_harnesses(device_name, problem, names=ORDINARY, **options)]


def test_integer_data_is_dense_while_sums_stay_exact(device_name):
    integer, real = iter_harnesses(device_name, Gemm(m=64, n=64, k=4096, dtype="fp16"), names=ORDINARY)
    assert (integer.verifier.name, integer.verifier.density, real.verifier.name) == ("integer", 1, "real")
    a = read_all_inputs(device_name, integer.problem)[0]["a"]
    assert set(np.unique(a)) == {-1, 1}
    assert abs(a.mean()) < 0.01


def test_larger_factor_has_the_reported_density(device_name):
    harness = next(iter_harnesses(device_name, Gemm(m=8, n=32, k=16_000, dtype="bf16")))
    assert harness.verifier.density == pytest.approx(0.1)
    assert np.abs(harness.read_tensor("b")).mean() == pytest.approx(0.1, rel=0.03)
    assert harness.read_tensor("a").all()


@pytest.mark.parametrize(("kind", "rms", "peak"), [("normal", 0.3, 1.05), ("uniform", 0.3 / 3**0.5, 0.3)])
def test_a_cases_distribution_and_scale_are_kept(device_name, kind, rms, peak):
    a = read_all_inputs(device_name, Gemm(m=300, n=1, k=300), data={"a": Distribution(kind, 5, 0.3)})[-1]["a"]
    assert a.std() == pytest.approx(rms, rel=0.02)
    assert 0.9 * peak < np.abs(a).max() <= peak * 1.0001


def test_seeds_determine_the_data(device_name):
    def draw_inputs(seed, tensor_seed):
        return read_all_inputs(device_name, Gemm(m=9, n=9, k=9), seed=seed, data={"a": Distribution(seed=tensor_seed)})[
            -1
        ]

    first, again, reseeded, other_run = draw_inputs(0, 1), draw_inputs(0, 1), draw_inputs(0, 2), draw_inputs(1, 1)
    assert np.array_equal(first["a"], again["a"]) and np.array_equal(first["b"], reseeded["b"])
    assert not np.array_equal(first["a"], reseeded["a"]) and not np.array_equal(first["b"], other_run["b"])


def test_fp32_data_uses_every_bit_and_tf32_data_does_not(device_name):
    for dtype, used in ("fp32", 0x7FFFFF), ("tf32", 0x7FE000):
        a = read_all_inputs(device_name, Gemm(m=30, n=1, k=30, dtype=dtype))[-1]["a"]
        assert np.bitwise_or.reduce(a.astype(np.float32).view(np.uint32), axis=None) & 0x7FFFFF == used


def test_factors_are_exact_in_their_compute_types(device_name):
    for drawn in read_all_inputs(device_name, Gemm(m=50, n=50, k=50, dtype="fp16", compute=("bf8", "fp8"))):
        assert np.array_equal(round_to_dtype(drawn["a"], "bf8").astype(float), drawn["a"])
        assert np.array_equal(round_to_dtype(drawn["b"], "fp8").astype(float), drawn["b"])


@pytest.mark.parametrize("k", [1024, 1445, 4096, 6765])
def test_sums_have_the_variance_of_independent_values(device_name, k):
    for drawn in read_all_inputs(device_name, Gemm(m=256, n=256, k=k, trans_b=k % 2 == 0)):
        sums = drawn["a"] @ drawn["b"] / k**0.5
        assert sums.std() == pytest.approx(1, rel=0.02)
        assert np.abs(sums).max() < 5.5


def test_verifiers_are_reused_for_the_same_problem_and_seed(device_name):
    oracle, case = Oracle(open_device(device_name)), Case(Gemm(m=9, n=9, k=9))
    first, same_problem = oracle.get_verifiers(case, 0), Case(case.problem, name="again")
    assert first == oracle.get_verifiers(same_problem, 0) != oracle.get_verifiers(case, 1)
