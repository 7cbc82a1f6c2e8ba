"""The reference against PyTorch and NumPy in float64."""

import random

import numpy as np
import pytest
from oracle.host_kernel import compute_exact, find_mismatches, iter_harnesses, open_device
from random_problems import draw_problem

from miotriage.oracle import reference
from miotriage.oracle.oracle import Oracle
from miotriage.problems import DIRECTIONS, Conv, Epilogue, Gemm
from miotriage.problems.summation import count_terms


@pytest.mark.parametrize("seed", range(3))
def test_random_problems_agree(device_name, seed):
    rng = random.Random(seed)
    for _ in range(100):
        problem = draw_problem(rng)
        placement = rng.choice(("rear", "front", "loose"))
        assert not any(find_mismatches(device_name, problem, compute_exact, seed=seed, placement=placement)), problem


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "shape",
    [
        {"n": 3, "c": 131, "k": 133, "input": (9, 11), "filter": (3, 3), "pad": (1, 1)},  # several tiles
        {"n": 2, "c": 64, "k": 65, "input": (12, 11), "filter": (1, 1)},  # on either side of half a tile
        {"n": 9, "c": 3, "k": 5, "input": (90, 100), "filter": (7, 7), "stride": (2, 2)},  # split sums
        {"n": 2, "c": 24, "k": 24, "groups": 24, "input": (14, 14), "filter": (3, 3), "layout": "NHWC"},
        {"n": 1, "c": 2, "k": 2, "input": (40,), "filter": (5,), "stride": (6,), "dilation": (4,), "pad": (7,)},
        {"n": 1, "c": 1, "k": 1, "input": (1,), "filter": (1,), "stride": (3,), "pad": (2,)},  # all padding
    ],
)
def test_larger_and_odd_shapes_agree(device_name, shape, direction, dtype):
    assert not any(find_mismatches(device_name, Conv(direction=direction, dtype=dtype, **shape), compute_exact))


def test_slices_cover_every_element_once(device_name, monkeypatch):
    monkeypatch.setattr(reference, "SLICE_ELEMENTS", 128)
    monkeypatch.setattr(reference, "_MIN_POOL_BYTES", 1024)
    rng = random.Random(5)
    for _ in range(60):
        problem = draw_problem(rng)
        assert not any(find_mismatches(device_name, problem, compute_exact)), problem
        harness = next(iter_harnesses(device_name, problem))
        mismatch = harness.check_buffers().mismatch
        assert mismatch.of * (0.9 if problem.dtype == "int8" else 1) <= mismatch.count <= mismatch.of


def test_check_reuses_the_precomputed_reference(device_name, monkeypatch):
    rng = random.Random(7)
    for _ in range(20):
        for harness in iter_harnesses(device_name, draw_problem(rng)):
            harness.verifier.start_reference()
            with monkeypatch.context() as patch:
                patch.delattr(reference.ReferenceCache, "_launch_reference")
                assert harness.run_kernel(compute_exact).check_buffers()[:2] == (None, None), harness.problem


def test_memory_is_bounded_for_huge_tensors(device_name):
    oracle = Oracle(open_device(device_name))
    assert (
        oracle.compute_required_bytes(Gemm(m=1 << 17, n=1 << 17, k=8, epilogue=Epilogue(activation="tanh"))) == 2 << 30
    )


def test_no_sum_has_more_terms_than_counted():
    rng = random.Random(6)
    for _ in range(200):
        problem = draw_problem(rng, epilogue=None)
        ones = {name: np.ones(tensor.shape) for name, tensor in problem.tensors.items() if not tensor.written}
        counts = compute_exact(problem, ones)
        for reduction in problem.reductions:
            assert counts[reduction.result.tensor].max() <= count_terms(reduction), problem
