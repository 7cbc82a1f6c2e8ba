import pytest
from factories import create_result

from miotriage.devices.errors import InvalidAccess
from miotriage.targets.faults import create_fault_outcome
from miotriage.triage.compare.defects import find_regression

DIFFERENT, MORE_SEVERE = "a different defect", "more severe"
WRITE = {"tensor": "y", "access": "write", "side": "after", "bytes": 4, "where": "conv.cu:18", "kernel": "fwd"}
READ = WRITE | {"tensor": "x", "access": "read", "where": "conv.cu:12"}
OVERRUN = WRITE | {"tensor": "shared", "array": "a_tile"}
RACE = OVERRUN | {"kind": "race", "side": None, "bytes": None, "other_where": "conv.cu:25", "other_access": "read"}
DIVERGENCE = {"kind": "divergence", "where": "conv.cu:30", "other_where": "conv.cu:40"}


def create_fault(*accesses):
    return create_result(
        "fault", **create_fault_outcome(*[InvalidAccess(**fields) for fields in accesses]).detail.to_json()
    )


def create_mismatch(verdict="mismatch", cells=("..x",), got=2.0, **detail):
    defaults = {"tensor": "y", "kind": "wrong", "data": "integer", "count": 10}
    return create_result(verdict, map={"cells": cells}, worst={"got": got, "expected": 1.0}, **defaults | detail)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([WRITE], [WRITE | {"where": "renamed.cu:31", "kernel": "renamed"}], None),
        ([WRITE], [WRITE | {"bytes": 1}], None),
        ([WRITE], [WRITE | {"bytes": 400}], MORE_SEVERE),
        ([READ], [READ | {"access": "write"}], DIFFERENT),
        ([WRITE], [WRITE | {"side": "before"}], DIFFERENT),
        ([WRITE], [WRITE | {"tensor": None}], DIFFERENT),
        ([WRITE], [WRITE, READ], DIFFERENT),
        ([WRITE, READ], [WRITE, READ | {"where": "conv.cu:13"}], None),
        ([WRITE, READ], [READ], None),
        ([{"tensor": "y", "side": "after", "bytes": 1}], [WRITE], None),
        ([{"tensor": "x"}], [WRITE], DIFFERENT),
        ([OVERRUN], [OVERRUN | {"array": "b_tile"}], DIFFERENT),
        ([OVERRUN], [RACE], DIFFERENT),
        ([RACE], [RACE | {"where": "new name.cu:3", "other_where": "new name.cu:9"}], None),
        ([RACE], [RACE | {"array": "b_tile"}], DIFFERENT),
        ([RACE, RACE | {"array": "b_tile"}], [RACE | {"array": "b_tile"}], None),
        ([RACE], [RACE | {"kind": "uninitialized"}], DIFFERENT),
        ([DIVERGENCE], [DIVERGENCE | {"where": "conv.cu:31", "other_where": None}], None),
        ([{"tensor": "y"}], [RACE | {"tensor": "y", "array": None}], DIFFERENT),
    ],
)
def test_faults(old, new, expected):
    assert find_regression(create_fault(*old), create_fault(*new)) == expected


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ({"count": 13, "cells": (".xx",), "got": 3.0}, None),
        ({"verdict": "flaky", "data": "real", "cells": ("x..",), "count": 99}, None),
        ({"count": 21}, MORE_SEVERE),
        ({"got": 99.0}, MORE_SEVERE),
        ({"got": "nan"}, MORE_SEVERE),
        ({"cells": ("x..",)}, DIFFERENT),
        ({"kind": "unwritten"}, DIFFERENT),
        ({"tensor": "bias"}, DIFFERENT),
        ({"data": "non_finite"}, DIFFERENT),
    ],
)
def test_mismatches(new, expected):
    assert find_regression(create_mismatch(), create_mismatch(**new)) == expected


def test_a_nan_on_both_sides_is_the_same_defect():
    assert find_regression(create_mismatch(got="nan"), create_mismatch(got="nan")) is None


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("trap (a.cu:3, fwd, block (0, 0, 0), thread (1, 0, 0))", "trap (b.cu:9, other, block (2, 0, 0))", None),
        ("misaligned read of x at a.cu:3", "misaligned read of x at a.cu:14", None),
        ("ended by signal 6 (Aborted)", "ended by signal 11 (Segmentation fault)", DIFFERENT),
        ("trap (a.cu:3, fwd, block (0, 0, 0))", "misaligned read of x at a.cu:3", DIFFERENT),
    ],
)
def test_crashes(old, new, expected):
    assert find_regression(create_result("crash", message=old), create_result("crash", message=new)) == expected


def test_a_crash_that_became_intermittent_is_the_same_defect():
    intermittent = create_result("crash", message="comes and goes: trap", seen_as="crash")
    assert find_regression(create_result("crash", message="trap"), intermittent) is None


def test_mismatch_that_varies_between_launches_is_the_same_defect():
    old, new = create_mismatch(), create_mismatch(cells=("x..",), count=1000)
    assert find_regression(old, new) == DIFFERENT
    assert find_regression(create_mismatch(varies=True), new) is None


@pytest.mark.parametrize(
    ("verdict", "condition"),
    [
        ("mismatch", {"alignment": 2}),
        ("mismatch", {"cache_key": "w"}),
        ("fault", {"alignment": 2}),
        ("fault", {"data": "non_finite"}),
        ("hang", {"data": "wide_range"}),
    ],
)
def test_failure_that_no_longer_needs_special_input_is_more_severe(verdict, condition):
    conditional, unconditional = create_result(verdict, **condition), create_result(verdict)
    assert find_regression(conditional, unconditional) == MORE_SEVERE
    assert find_regression(conditional, conditional) is None
    assert find_regression(unconditional, conditional) is None
    assert find_regression(create_result(verdict, intermittent=True, **condition), unconditional) is None
