"""Correct kernels pass: direct on every kind of problem, and the template on those that it offers."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from random_problems import draw_problem

from miotriage import kit
from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS
from miotriage.problems import Case, Conv, Epilogue, Gemm
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.python.launcher import import_target
from miotriage.targets.spec import resolve_target


def assert_all_pass(target, cases, device_name):
    with JobExecutor(resolve_target(target), Settings(device_name)) as runner:
        results = [result for _, results in runner.run_jobs(map(Job, cases)) for result in results]
    assert len(results) == len(cases) > 0
    assert [result for result in results if result.verdict != "pass" or not result.detail.traced] == []


@pytest.mark.parametrize("problem_set", ["smoke", "coverage"])
def test_direct_passes_the_bundled_set(problem_set, device_name):
    assert_all_pass("direct", read_inputs([problem_set]).cases, device_name)


def test_direct_passes_random_problems(device_name):
    """Of one type, since each costs compilations: the coverage set has the others."""
    rng = random.Random("fp16")
    assert_all_pass("direct", [Case(draw_problem(rng, dtype="fp16")) for _ in range(120)], device_name)


def test_direct_splits_long_sums(device_name):
    long_sum = Conv(dtype="fp16", direction="bwd_weight", n=3, c=1, k=2, input=(41, 43), filter=(3, 3), pad=(1, 1))
    problems = [
        long_sum,
        replace(long_sum, bias_gradient=True),
        Gemm(dtype="fp16", m=2, n=3, k=5001, epilogue=Epilogue(bias="row", activation="relu", residual=True)),
        Gemm(dtype="fp16", m=2, n=3, k=5, split_k=7),
    ]
    direct, device = import_target(KERNELS / "direct"), SimpleNamespace(multiprocessors=1)
    assert all(direct.choose_parts(kit.plans(problem)[0], device) > 1 for problem in problems)
    assert_all_pass("direct", [Case(problem) for problem in problems], device_name)


@pytest.mark.gpu
def test_direct_passes_with_offsets_above_32_bits():
    huge = Conv(dtype="int8", n=1, c=1, k=4100, input=(1024, 1024), filter=(1, 1))
    problems = [replace(huge, direction=direction) for direction in ("fwd", "bwd_data", "bwd_weight")]
    assert huge.tensors["y"].size > 2**32
    assert_all_pass("direct", [Case(problem) for problem in problems], "auto")


def test_the_template_passes_the_smoke_set(device_name):
    assert_all_pass(str(KERNELS / "template"), read_inputs(["smoke"]).cases, device_name)
