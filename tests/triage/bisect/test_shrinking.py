from itertools import pairwise

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import problems
from triage.fake_executor import create_conv

from miotriage.problems import Conv, Epilogue, Gemm
from miotriage.problems.neighbours import (
    compute_size_key,
    estimate_work,
    get_parameters,
    list_simplifications,
    replace_parameters,
)
from miotriage.problems.rules import Rule
from miotriage.problems.variables import FEATURES, VARIABLES
from miotriage.triage.bisect.shrinking import EXHAUSTIVE_SEARCH_WORK, shrink_problem

LARGE = create_conv(n=37, c=96, k=340, size=38, taps=3, pad=1, stride=2)


def find_minimum(start, trigger, probed=None):
    matches = Rule(trigger).matches
    assert matches(start)

    def find_first_failure(candidates):
        for candidate in candidates:
            if probed is not None:
                probed.add(candidate)
            if matches(candidate):
                return candidate
        return None

    return [start, *shrink_problem(start, find_first_failure)][-1]


@pytest.mark.parametrize(
    ("start", "trigger", "expected"),
    [
        (LARGE, "k % 8 != 0", create_conv()),
        (LARGE, "k % 8 == 4 and k > 64", create_conv(k=68)),
        (LARGE, "n % 2 == 1 and n > 1 and c % 32 == 0", create_conv(n=3, c=32)),
        (LARGE, "k % 17 == 0 and n % 37 == 0", create_conv(n=37, k=17)),
        (LARGE, "H == W and H > 4", create_conv(size=5)),
        (LARGE, "y == 3 and x == 3", create_conv(size=3, taps=3)),
        (LARGE, "Ho == 19 and u == 2", create_conv(size=(37, 1), stride=(2, 1))),
        (LARGE, "n * Ho * Wo > 1000 and Ho * Wo < 400", None),
        (LARGE, "(H + 2*p - y) % u != 0", create_conv(size=(2, 1), stride=(2, 1))),
        (LARGE, "p > 0 and y > 1", create_conv(taps=(2, 1), pad=(1, 0))),
        (create_conv(c=96, k=96, groups=96, size=9), "g == c and g == k and g > 2", create_conv(c=3, k=3, groups=3)),
        (create_conv(c=64, k=128, groups=4), "g > 1 and k // g % 8 == 0", create_conv(c=2, k=16, groups=2)),
        (create_conv(c=100, k=101), "k - c == 1 and c > 3", create_conv(c=4, k=5)),
        (create_conv(c=100, k=300), "k == 3 * c", create_conv(c=1, k=3)),
        (
            create_conv(size=9, taps=4, stride=2, transposed=True),
            "transposed and v > 1",
            create_conv(stride=(1, 2), transposed=True),
        ),
        (Conv(n=2, c=3, k=5, input=(4, 5, 6), filter=(2, 2, 2), layout="NDHWC"), "k > 1", None),
        (
            create_conv(k=9, epilogue=Epilogue(alpha=2, bias="channel", activation="relu"), y_layout="NHWC"),
            "bias == 'channel'",
            create_conv(epilogue=Epilogue(bias="channel")),
        ),
        (
            Gemm(m=300, n=200, k=99, batch=4, trans_a=True, trans_b=True, row_strides=(320, 128, 256)),
            "trans_b and ldb != k and m > 128",
            Gemm(m=129, n=1, k=1, trans_b=True, row_strides=(-1, 2, -1)),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_known_minima(start, trigger, expected):
    minimal = find_minimum(start, trigger)
    if expected:
        assert minimal == expected
    elif start.rank == 3:
        assert minimal == Conv(n=1, c=1, k=2, input=(1, 1), filter=(1, 1), layout="NHWC")
    else:
        assert 1000 < minimal.n * minimal.output[0] * minimal.output[1] <= 1030 and minimal.c == minimal.k == 1


def test_rank_1_becomes_rank_2_unless_the_trigger_needs_it():
    conv_1d = Conv(dtype="fp16", n=2, c=3, k=5, input=(9,), filter=(3,), layout="NWC")
    assert find_minimum(conv_1d, "W > 4") == create_conv(size=(1, 5), layout="NHWC")
    assert find_minimum(conv_1d, "rank == 1").input == (1,)


@st.composite
def draw_failure(draw):
    """A problem, and a trigger of up to 3 conditions, each negated if necessary so that the problem matches it."""
    problem = draw(problems(max_size=60))
    sizes = st.sampled_from([name for name in get_parameters(problem) if name in VARIABLES] + ["n*k", "y_size"])
    conditions = st.one_of(
        st.builds("{} % {} == 0".format, sizes, st.sampled_from((2, 3, 4, 8, 16))),
        st.builds("{} > {}".format, sizes, st.integers(1, 40)),
        st.builds("{} {} {}".format, sizes, st.sampled_from(("<", "==")), sizes),
        st.sampled_from(FEATURES),
    )
    texts = draw(st.lists(conditions, min_size=1, max_size=3))
    return problem, " and ".join(text if Rule(text).matches(problem) else f"not {text}" for text in texts)


@settings(max_examples=30)
@given(draw_failure())
def test_every_step_is_a_smaller_failure_and_the_last_is_locally_minimal(failure):
    start, matches = failure[0], Rule(failure[1]).matches
    steps = [start, *shrink_problem(start, lambda candidates: next(filter(matches, candidates), None))]
    assert all(map(matches, steps))
    assert all(compute_size_key(later) < compute_size_key(earlier) for earlier, later in pairwise(steps))
    minimal = steps[-1]
    assume(estimate_work(minimal) <= EXHAUSTIVE_SEARCH_WORK)  # above it, the exhaustive passes do not run
    lowered = (
        replace_parameters(minimal, {name: lower})
        for name, value in get_parameters(minimal).items()
        for lower in range(value)
    )
    for neighbour in filter(None, (*lowered, *list_simplifications(minimal))):
        assert compute_size_key(neighbour) >= compute_size_key(minimal) or not matches(neighbour)


@given(problems())
def test_an_unconditional_failure_shrinks_to_single_elements_without_features(problem):
    minimal = find_minimum(problem, "True")
    assert not minimal.features and all(tensor.size == 1 for tensor in minimal.tensors.values())


def test_a_huge_problem_shrinks_to_its_threshold_in_few_huge_trials():
    probed = set()
    minimal = find_minimum(create_conv(n=3, c=8, k=2048, size=700, taps=3, pad=1), "y_size > 2**31", probed)
    assert 2**31 < minimal.tensors["y"].size < 1.001 * 2**31
    assert minimal.c == 1 and minimal.filter == (1, 1)
    assert sum(problem.nbytes for problem in probed) < 10 * minimal.nbytes
