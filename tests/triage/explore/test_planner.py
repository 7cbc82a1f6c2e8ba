"""The candidates that explore proposes, without running them."""

from random import Random

import pytest
from random_problems import draw_problem

from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS
from miotriage.problems import Case, Conv, Gemm
from miotriage.problems.limits import compute_extents, list_index_overflows
from miotriage.problems.neighbours import estimate_work
from miotriage.results.result import Result
from miotriage.targets.python.launcher import PythonLauncher
from miotriage.triage.explore.mutations import list_mutations
from miotriage.triage.explore.planner import Planner
from miotriage.triage.explore.sizes import get_tiled_sizes, halve_size, scale_down, scale_past_limit

ALIGNED = [case.problem for case in read_inputs(["convfp16 -n 1 -c 16 -H 8 -W 8 -k 16 -y 3 -x 3"]).cases]
# These fail on every GEMM of some type and epilogue, which mutations do not change.
SHAPE_INDEPENDENT_SPECIMENS = (
    *("activation_overflow", "bf16_through_fp16", "clamped_input", "dropped_nan", "fp16_multiply", "int8_minimum"),
    *("missing_clamp", "pointer_cache", "read_after_write", "truncation", "value_dependent_read"),
)


def list_candidates(inputs, count, device="cpu", seed=0, get_verdict=lambda problem: "pass"):
    planner, candidates = Planner([Case(problem) for problem in inputs], device, seed, lambda problem: True), []
    for _ in range(count):
        candidates.append(candidate := planner.propose_candidate())
        planner.record_results(candidate, [Result(candidate.case.problem, "only", get_verdict(candidate.case.problem))])
    return candidates


def list_problems(*arguments, **options):
    return [candidate.case.problem for candidate in list_candidates(*arguments, **options)]


def test_the_seed_determines_the_problems_and_none_repeats():
    first = list_problems(ALIGNED, 60)
    assert first == list_problems(ALIGNED, 60) != list_problems(ALIGNED, 60, seed=1)
    assert first[:3] == ALIGNED
    assert len(set(first)) == 60


def get_trigger(name):
    module = PythonLauncher(KERNELS / "specimens" / name).module
    return getattr(module, "loses_accuracy", None) or module.fails


def test_every_specimen_is_triggered_early_on_a_gpu():
    """Each is reached from an input list that does not trigger it."""
    input_lists = ALIGNED, [Gemm(m=16, n=16, k=16, dtype="fp32")], [Gemm(m=5, n=7, k=9, dtype="fp32")]
    searches = [(inputs, list_problems(inputs, 500 if inputs is ALIGNED else 100, "cuda")) for inputs in input_lists]
    names = {target.parent.name for target in (KERNELS / "specimens").glob("*/target.py")}
    triggers = {name: get_trigger(name) for name in names}
    reached = {
        name
        for name, fails in triggers.items()
        for inputs, proposed in searches
        if not any(map(fails, inputs)) and any(map(fails, proposed))
    }
    assert names - reached == {*SHAPE_INDEPENDENT_SPECIMENS, "stale_cache", "tiled_gemm"}  # no single problem fails


def test_specimens_of_one_type_or_epilogue_are_triggered_by_neighbours_of_such_an_input():
    inputs = [case.problem for case in read_inputs(["small_gemm"]).cases]
    neighbours = set(list_problems(inputs, 300, "cuda")) - set(inputs)
    assert [name for name in SHAPE_INDEPENDENT_SPECIMENS if not any(map(get_trigger(name), neighbours))] == []


def test_edge_cases_of_convolutions_and_gemms_are_all_proposed():
    convs, gemms = list_problems(ALIGNED[:1], 200), list_problems([Gemm(m=64, n=64, k=64, batch=2)], 150)
    assert {15, 17} <= {conv.k for conv in convs}
    assert {conv.direction for conv in convs} == {"fwd", "bwd_data", "bwd_weight"}
    assert any(conv.n % 2 and conv.n > 1 for conv in convs)
    assert any(conv.c == 1 for conv in convs)
    assert any(conv.stride[1] > conv.filter[1] for conv in convs)
    assert any(conv.pad[0] > conv.filter[0] for conv in convs)
    assert any(conv.groups == conv.c > 1 for conv in convs)
    assert any(conv.layout == "NHWC" for conv in convs)
    assert {1, 63, 65} <= {size for gemm in gemms for size in (gemm.m, gemm.n, gemm.k)}
    assert any(gemm.batch % 2 and gemm.batch > 1 for gemm in gemms)
    assert any(gemm.trans_a for gemm in gemms) and any(gemm.trans_b for gemm in gemms)
    assert any("strided" in gemm.features for gemm in gemms)


def test_large_inputs_are_scaled_down_for_a_cpu():
    candidates = list_candidates([case.problem for case in read_inputs(["ssd_fp16"]).cases], 200)
    assert max(candidate.seconds for candidate in candidates) < 1.5
    assert sum("shrunk" in candidate.mutation_names for candidate in candidates) > 50


def test_unsupported_traits_are_soon_avoided():
    def is_supported(conv):
        return (conv.direction, conv.layout, conv.groups, conv.stride, conv.k % 8) == ("fwd", "NCHW", 1, (1, 1), 0)

    proposed = list_problems(
        ALIGNED, 250, get_verdict=lambda problem: "pass" if is_supported(problem) else "unsupported"
    )
    unguided = list_problems(ALIGNED, 250)
    assert sum(map(is_supported, proposed[100:])) > 0.7 * 150 > 5 * sum(map(is_supported, unguided[100:]))


def test_neighbours_restricted_to_compiled_kernels_are_new_and_keep_their_alignment():
    def get_alignment_key(conv):
        return conv.direction, conv.filter, conv.layout, conv.n % 2, conv.c % 8, conv.k % 8, conv.input[1] % 8

    planner = Planner([Case(ALIGNED[0])], "cuda", 0, lambda problem: True)
    planner.record_results(planner.propose_candidate(), [Result(ALIGNED[0], "only", "pass")])
    planner.restrict_to_compiled_kernels()
    proposed = {planner.propose_candidate().case.problem for _ in range(50)}
    assert (len(proposed), set(map(get_alignment_key, proposed))) == (50, {get_alignment_key(ALIGNED[0])})


def test_scaling_down_keeps_remainders():
    assert [halve_size(size) for size in (300, 37, 256, 3, 1)] == [172, 21, 128, 1, 1]
    large = Conv(n=37, c=256, k=510, input=(75, 38), filter=(3, 3), pad=(1, 1))
    for seed in range(20):
        small = scale_down(large, estimate_work, 1 << 22, Random(seed))
        assert estimate_work(small) <= 1 << 22
        for name, size in get_tiled_sizes(small).items():
            assert (get_tiled_sizes(large)[name] - size) % (1 << size.bit_length() - 1) == 0 or size == get_tiled_sizes(
                large
            )[name]


def test_any_problem_can_be_mutated_and_planned_from():
    rng = Random(0)
    inputs = [draw_problem(rng) for _ in range(60)]
    effective = {}
    for problem in inputs:
        for mutation in list_mutations(problem):
            key = problem.op, mutation.name
            effective[key] = effective.get(key) or mutation.apply(problem, rng) not in (None, problem)
    assert len(effective) == 13 + 8 and all(effective.values()), effective
    assert len(set(list_problems(inputs, 300, "cuda"))) == 300


@pytest.mark.parametrize("limit", [2**30, 2**32])
def test_each_tensor_is_scaled_just_across_a_limit_and_the_others_stay_small(limit):
    models = [ALIGNED[0], Conv(n=36, c=256, k=510, groups=2, input=(19, 19), filter=(3, 3)), Gemm(m=64, n=7, k=4096)]
    for model in models:
        for name in compute_extents(model):
            scaled = list(filter(None, (scale_past_limit(model, name, limit, Random(seed)) for seed in range(6))))
            assert len(scaled) >= 4, (model, name)
            assert all(limit < compute_extents(each)[name][0] <= 1.25 * limit for each in scaled)
            assert min(sum(tensor.extent for tensor in each.tensors.values()) for each in scaled) < 1.5 * limit


def test_overflows_are_reported_from_the_first_count_that_does_not_fit():
    def list_overflows(**fields):
        return [overflow[:3] for overflow in list_index_overflows(Gemm(k=1, **fields))]

    assert list_overflows(dtype="int8", m=2**31 - 1, n=1) == []
    assert list_overflows(dtype="fp16", m=2**15, n=2**15) == [("y", "bytes", 31)]
    assert list_overflows(dtype="fp16", m=2**16, n=2**15) == [("y", "elements", 31), ("y", "bytes", 32)]
    assert list_overflows(dtype="int8", m=3, n=1, row_strides=(2**31, 1, 1)) == [
        ("a", "elements", 32),
        ("a", "bytes", 32),
    ]


def test_prioritized_input_problems_precede_neighbours():
    cases = [Case(Gemm(m=512 + size, n=512, k=512)) for size in range(10)]
    planner = Planner(cases, "cpu", 0, lambda problem: True)
    planner.prioritize_inputs()
    assert [planner.propose_candidate().case for _ in cases] == cases
    assert planner.propose_candidate().case not in cases
