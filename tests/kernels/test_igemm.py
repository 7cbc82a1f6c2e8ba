"""igemm passes every kind of problem with every instance, and its plans have the documented properties."""

import itertools
import operator
import random
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from random_problems import draw_conv, draw_gemm, draw_problem

from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS
from miotriage.problems import DIRECTIONS, Case, Conv, Epilogue, Gemm
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.python.launcher import import_target
from miotriage.targets.spec import resolve_target

IGEMM = import_target(KERNELS / "igemm")
HOPPER = IGEMM.DeviceProperties("wgmma", "fma", 132)
PLAIN_FP16 = {"dtype": "fp16", "index_bits": 32}


def assert_all_pass(problems, device_name, instance=None):
    with JobExecutor(resolve_target(str(KERNELS / "igemm")), Settings(device_name)) as runner:
        jobs = [Job(Case(problem), instance) for problem in problems]
        results = [result for _, results in runner.run_jobs(jobs) for result in results]
    assert [result for result in results if result.verdict != "pass" or not result.detail.traced] == []
    assert {result.problem for result in results} == set(problems)
    return {result.instance for result in results}


def lower_and_widen(problem, properties, multiplier="wgmma"):
    planning, reduction = sys.modules[IGEMM.create_plan.__module__], problem.reductions[0]
    context = planning.Context(properties, multiplier, "fp16", None, False, 1, False)
    lowered = planning.lower_reduction(reduction, ("fp16", "fp16"), channels_last=multiplier == "wgmma")
    return lowered, planning.widen_product(lowered, reduction, context)


def generate_multi_tile_problem(rng, max_size, **fixed):
    """Sizes that cross the edges of tiles, steps and vectors, and that are often whole vectors."""

    def draw_size():
        return rng.choice((1, 4, 8)) * rng.randint(1, max_size // 8)

    if rng.random() < 0.25:
        return draw_gemm(rng, m=draw_size(), n=draw_size(), k=draw_size(), **fixed)
    groups = rng.choice((1, 1, 1, 2))
    n, c, k = rng.randint(1, max_size // 32), groups * draw_size(), groups * draw_size()
    return draw_conv(rng, n=n, c=c, k=k, groups=groups, **fixed)


def generate_depthwise_conv(rng, **fixed):
    """Half of them have planes of several bands."""
    groups = rng.randint(2, 12)
    if rng.random() < 0.5:
        fixed |= {"layout": "NCHW", "n": rng.randint(1, 9), "input": (rng.randint(1, 50), rng.randint(1, 50))}
    return draw_conv(rng, groups=groups, c=groups, k=groups * rng.choice((1, 1, 1, 2)), **fixed)


def test_random_shapes_pass_every_instance(device_name):
    """Of one type and without epilogues, since each costs compilations."""
    rng, fixed = random.Random("shapes"), {**PLAIN_FP16, "epilogue": None}
    problems = [draw_problem(rng, **fixed) for _ in range(40)]
    problems += [generate_multi_tile_problem(rng, 96, **fixed) for _ in range(16)]
    problems += [generate_depthwise_conv(rng, **fixed) for _ in range(24)]
    assert assert_all_pass(problems, device_name) == {"best_tile", "second_tile", "warp_tile"}


def test_depthwise_weight_gradients_pass(device_name):
    """Their taps are crossed, and with small planes several channels share a block."""
    shapes = (20, 7, 5, 1), (20, 7, 3, 2), (3, 30, 3, 1)
    problems = [
        Conv(direction="bwd_weight", dtype="fp16", layout=layout, n=n, c=5, k=5, groups=5, input=(size, size + 1),
             filter=(taps, taps), pad=(taps // 2, 1), dilation=(dilation, 1))
        for n, size, taps, dilation in shapes
        for layout in ("NCHW", "NHWC")
    ]  # fmt: skip
    assert_all_pass(problems, device_name, "best_tile")


def test_random_epilogues_pass(device_name):
    rng = random.Random("epilogues")
    problems = [problem for _ in range(100) if (problem := draw_problem(rng, **PLAIN_FP16)).epilogue]
    fused = {"dtype": "fp16", "epilogue": Epilogue(bias="channel", activation="relu", residual=True)}
    problems += [
        Gemm(m=1, n=70, k=300, **fused),
        Conv(n=5, c=3, k=3, groups=3, input=(6, 7), filter=(3, 3), pad=(1, 1), **fused),
        Gemm(m=5, n=6, k=200, split_k=3, **fused),
        Gemm(m=6, n=5, k=3000, split_k=40, **fused),  # reduced by several lanes
        Conv(
            n=2, c=3, k=5, input=(4, 4), filter=(1, 1), stride=(2, 3), transposed=True, **fused
        ),  # has elements without a tap
    ]
    assert_all_pass(problems, device_name, "best_tile")


def test_separately_launched_phases_pass(device_name):
    """Only large problems have them, and on tensor cores only larger ones."""
    # The phase with fewer taps is the first on one axis, and the last on the other.
    shape = {"c": 128, "k": 128, "input": (61, 64), "filter": (3, 3), "stride": (2, 2), "pad": (1, 0)}
    kinds = [("fp16", "NCHW", 8)] if device_name == "cpu" else [("fp32", "NCHW", 8), ("fp16", "NHWC", 64)]
    problems = [Conv(direction="bwd_data", dtype=dtype, layout=layout, n=n, **shape) for dtype, layout, n in kinds]
    properties = IGEMM.DeviceProperties(None, "simd", 4) if device_name == "cpu" else HOPPER
    assert all(len(IGEMM.create_plan(problem, properties).launches) >= 4 for problem in problems)
    assert_all_pass(problems, device_name, "best_tile")


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "fp32", "index_bits": 64},
        {"dtype": "int8", "y_dtype": "int32"},
        {"dtype": "fp16", "compute": ("fp8", "fp8")},
    ],
    ids=lambda fields: "-".join(map(str, fields.values())),
)
def test_other_types_pass(fields, device_name):
    shapes = (70, 9, 33), (8, 72, 16)
    assert_all_pass([Gemm(m=m, n=n, k=k, **fields) for m, n, k in shapes], device_name, "best_tile")


@pytest.mark.gpu
def test_random_problems_of_every_type_pass_every_instance():
    rng = random.Random("types")
    assert_all_pass([draw_problem(rng) for _ in range(100)], "auto")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
def test_random_problems_of_many_tiles_pass_every_instance(dtype):
    rng = random.Random(dtype)
    problems = [generate_multi_tile_problem(rng, 1024, dtype=dtype, index_bits=32) for _ in range(40)]
    assert_all_pass(problems + [generate_depthwise_conv(rng, dtype=dtype, index_bits=32) for _ in range(20)], "auto")


@pytest.mark.gpu
def test_the_special_copies_and_stores_of_hopper_pass():
    """Phases that alternate in memory, lines that overlap, 8-byte vectors, crossed taps and a single long row."""
    rng = random.Random("phases")
    problems = [Gemm(dtype="fp16", m=1, n=2048, k=4096)]
    for stride in [(1, 2), (2, 2), (3, 2)] * 8:
        sizes = {"c": rng.randint(2, 70), "k": rng.randint(2, 70), "input": (rng.randint(1, 30), rng.randint(2, 30))}
        sizes |= {"layout": "NCHW", "groups": 1, "stride": stride}
        problems.append(draw_conv(rng, direction="bwd_data", **sizes, **PLAIN_FP16))
    for direction in DIRECTIONS:
        problems += [
            Conv(direction=direction, dtype="fp16", n=4, c=3, k=64, input=(60, 60), filter=(7, 7), stride=(2, 2)),
            Conv(direction=direction, dtype="fp16", n=40, c=320, k=192, input=(14, 14), filter=(1, 1)),
            Conv(direction=direction, dtype="fp16", n=4, c=64, k=32, input=(27, 28), filter=(3, 3), pad=(1, 1)),
        ]
    assert_all_pass(problems, "auto")


@pytest.mark.gpu
def test_offsets_past_32_bits_pass():
    huge = Conv(dtype="fp16", n=1, c=8, k=4104, input=(1024, 1024), filter=(1, 1))
    assert huge.tensors["y"].size > 2**32
    assert_all_pass([replace(huge, direction=direction) for direction in DIRECTIONS], "auto", "best_tile")


@pytest.mark.gpu
def test_paired_outputs_pass():
    rng = random.Random("pairs")
    problems = []
    for direction, layout, taps in itertools.product(("fwd", "bwd_data"), ("NCHW", "NHWC"), (3, 4, 7)):
        sizes = {"n": 90, "c": rng.choice((3, 16, 30)), "k": rng.choice((8, 21, 32))}
        sizes["input"] = 40, rng.randint(40, 60)
        window = {"filter": (3, taps), "pad": (1, rng.randint(0, 2)), "stride": (1, 2 if taps == 7 else 1)}
        problems.append(Conv(direction=direction, dtype="fp16", layout=layout, **sizes, **window))
    assert {p.direction for p in problems if operator.ne(*lower_and_widen(p, HOPPER))} == {"fwd", "bwd_data"}
    assert_all_pass(problems, "auto", "best_tile")


def evaluate_product(product, tensors):
    """The result's elements by offset, computed directly from the product's coordinates."""
    names = [name for name, extent in product.extents.items() if extent > 1]
    grid = dict(zip(names, np.indices([product.extents[name] for name in names]), strict=True))

    def locate_elements(access):
        offset, inside = 0 * grid[names[0]], True
        for (start, steps), length, stride in zip(access.coordinates, access.shape, access.strides, strict=True):
            at = start + sum(step * grid.get(name, 0) for name, step in steps.items())
            offset, inside = offset + at * stride, inside & (at >= 0) & (at < length)
        return offset * inside, inside

    offsets, terms = locate_elements(product.result)
    for factor in (product.a, product.b):
        offset, inside = locate_elements(factor.access)
        terms = terms * inside * tensors[factor.access.tensor][offset]
    return np.bincount(offsets.ravel(), terms.ravel(), tensors[product.result.tensor].size)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_widening_for_hopper_preserves_the_result(direction):
    """The CPU device never runs such a product."""
    rng = random.Random(direction)
    for _ in range(12):
        taps, pad = (rng.randint(2, 3), rng.randint(3, 7)), (rng.randint(0, 2), rng.randint(0, 3))
        stride = 1, 2 if direction == "fwd" and taps[1] > 5 else 1
        shape = {"n": 2, "c": rng.randint(3 if direction == "fwd" else 5, 6), "k": 3, "input": (4, rng.randint(17, 20))}
        problem = Conv(direction=direction, dtype="fp16", filter=taps, pad=pad, stride=stride, **shape)
        data = np.random.default_rng(0)
        tensors = {name: data.integers(-9, 10, tensor.extent) for name, tensor in problem.tensors.items()}
        lowered, wide = lower_and_widen(problem, IGEMM.DeviceProperties("wgmma", "fma", 0))
        assert min(wide.sizes[1:3]) > min(lowered.sizes[1:3])
        assert np.array_equal(evaluate_product(wide, tensors), evaluate_product(lowered, tensors))


@pytest.mark.parametrize(("groups", "multiplier"), [(8, "thin"), (1, "wgmma")])
def test_taps_are_not_crossed_if_the_reduction_length_more_than_doubles(groups, multiplier):
    for pad, crossed in ((0, False), (15, True)):
        window = {"input": (31, 31), "filter": (31, 31), "pad": (pad, pad)}
        problem = Conv(direction="bwd_weight", dtype="fp16", n=2, c=8, k=8, groups=groups, **window)
        assert operator.ne(*lower_and_widen(problem, HOPPER, multiplier)) == crossed


@pytest.mark.parametrize(
    ("name", "arch", "kib"),
    [
        ("hip", "gfx942", 64),
        ("hip", "gfx1100", 64),
        ("cuda", "sm_75", 64),
        ("cuda", "sm_86", 99),
        ("cuda", "sm_90", 227),
    ],
)
def test_launches_fit_the_shared_memory_of_the_gpu(name, arch, kib):
    properties = IGEMM.get_device_properties(SimpleNamespace(name=name, arch=arch, multiprocessors=64), hopper=True)
    for dtype, second_best in itertools.product(("fp32", "fp16"), (False, True)):
        [launch] = IGEMM.create_plan(Gemm(dtype=dtype, m=4096, n=4096, k=4096), properties, second_best).launches
        assert launch.shared_bytes <= kib << 10


def test_the_ssd_list_needs_one_compilation_of_each_kernel_on_hopper():
    plans = [IGEMM.create_plan(case.problem, HOPPER) for case in read_inputs(["ssd_fp16"]).cases]
    builds = {(launch.kernel, *launch.defines.items()) for plan in plans for launch in plan.launches}
    assert Counter(kernel for kernel, *_ in builds) == {"hopper": 1, "pack": 1, "finish": 1, "clear": 1}


@pytest.mark.parametrize(
    ("problem", "kernels"),
    [
        (Conv(dtype="fp16", n=64, c=64, k=64, input=(56, 56), filter=(3, 3), layout="NHWC"), ["hopper"]),
        (Conv(dtype="fp16", n=64, c=64, k=64, input=(56, 56), filter=(3, 3)), ["pack", "hopper"]),
        (Conv(dtype="fp16", n=64, c=64, k=64, input=(14, 14), filter=(1, 1)), ["hopper"]),
        (Conv(dtype="fp16", n=64, c=64, k=64, groups=64, input=(56, 56), filter=(3, 3)), ["stencil"]),
        (Conv(dtype="fp16", n=64, c=64, k=64, groups=16, input=(56, 56), filter=(3, 3)), ["thin"]),
        (Gemm(dtype="fp16", m=1, n=4096, k=256), ["thin"]),
        (Gemm(dtype="fp16", m=1, n=4096, k=4096), ["hopper", "finish"]),
        (Gemm(dtype="bf16", m=128, n=128, k=100_000), ["hopper", "finish"]),
        (Gemm(dtype="fp32", m=2048, n=2048, k=2048), ["tiled"]),
    ],
)
def test_shape_selects_the_expected_kernels(problem, kernels):
    assert [launch.kernel for launch in IGEMM.create_plan(problem, HOPPER).launches] == kernels
