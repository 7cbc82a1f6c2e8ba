import pytest
from hypothesis import given
from strategies import problems

from miotriage.problems import Conv, Gemm
from miotriage.problems.kinds import PROBLEM_TYPES
from miotriage.problems.neighbours import (
    compute_size_key,
    estimate_work,
    get_direction,
    get_parameter_minimum,
    get_parameters,
    list_simplifications,
    replace_parameters,
)
from miotriage.problems.operations import OPERATIONS


def test_every_problem_type_has_an_operation():
    assert OPERATIONS.keys() == PROBLEM_TYPES.keys()


@given(problems())
def test_replacing_parameters_by_their_values_changes_nothing(problem):
    assert replace_parameters(problem, {}) == replace_parameters(problem, get_parameters(problem)) == problem


@given(problems())
def test_minimum_parameters_give_single_element_tensors(problem):
    minimal = replace_parameters(problem, {name: get_parameter_minimum(name) for name in get_parameters(problem)})
    assert all(tensor.size == 1 for tensor in minimal.tensors.values())
    assert compute_size_key(minimal) <= compute_size_key(problem)


@given(problems().filter(lambda problem: any(list_simplifications(problem))))
def test_simplifications_are_smaller_and_keep_direction_and_dtype(problem):
    for simpler in list_simplifications(problem):
        assert compute_size_key(simpler) < compute_size_key(problem)
        assert (simpler.dtype, get_direction(simpler)) == (problem.dtype, get_direction(problem))


def test_dependent_values_are_adjusted_and_invalid_values_rejected():
    conv = Conv(n=1, c=4, k=6, groups=2, input=(3, 3), filter=(3, 3), pad=(1, 0))
    assert replace_parameters(conv, {"c": 3}).c == 4
    assert replace_parameters(conv, {"x": 5}).input == (3, 5)
    assert replace_parameters(conv, {"p": 2}).pad_end == (2, 0)
    assert replace_parameters(conv, {"n": 0}) is None
    assert replace_parameters(conv, {"n": 2**31}) is None


@pytest.mark.parametrize("transposed", [False, True])
def test_an_output_size_can_be_set(transposed):
    conv = Conv(n=1, c=1, k=1, input=(4, 4), filter=(3, 3), stride=(2, 2), pad=(1, 1), transposed=transposed)
    assert replace_parameters(conv, {"Wo": 9}).output == (conv.output[0], 9)


def test_a_gemms_gaps_follow_its_sizes():
    gemm = Gemm(m=4, n=5, k=6, batch=2, row_strides=(9, -1, -1), batch_strides=(40, 0, -1))
    smaller = replace_parameters(gemm, {"k": 2})
    assert (smaller.row_strides, smaller.batch_strides) == ((5, 5, 5), (24, 0, 20))


@given(problems())
def test_work_estimate_is_near_the_cost_of_the_tensors(problem):
    assert 0.2 < estimate_work(problem) / (problem.flops + 16 * problem.nbytes) <= 2
