import itertools

import pytest

from miotriage.devices.errors import InvalidAccess, merge_invalid_accesses
from miotriage.problems import Gemm
from miotriage.results.result import Result
from miotriage.targets.faults import create_fault_outcome

SHARED = {"tensor": "shared", "array": "tile"}
OVERRUN = InvalidAccess(**SHARED, access="read", side="after", bytes=4, where="k.cu:90")
DIVERGENCE = InvalidAccess(kind="divergence", where="k.cu:40", other_where="k.cu:44")
RACE = InvalidAccess(**SHARED, kind="race", access="read", where="k.cu:35", other_access="write", other_where="k.cu:28")
UNINITIALIZED = InvalidAccess(tensor="shared", kind="uninitialized", access="read", where="k.cu:3")


def create_result(*accesses):
    return Result(Gemm(m=1, n=1, k=1), "only", *create_fault_outcome(*accesses))


@pytest.mark.parametrize(
    ("access", "kind", "message"),
    [
        (OVERRUN, "out_of_bounds", "read 4 bytes past the end of shared array tile, at k.cu:90"),
        (InvalidAccess("local", "write", "before", 1), "out_of_bounds", "write 1 byte in front of local memory"),
        (InvalidAccess("shared", "write"), "out_of_bounds", "write outside shared memory"),
        (InvalidAccess(), "out_of_bounds", "access of unmapped memory"),
        (InvalidAccess("x", "write", "inside"), "input_write", "write inside x, where nothing may be written"),
        (UNINITIALIZED, "uninitialized", "uninitialized read of shared memory, at k.cu:3"),
        (
            RACE,
            "race",
            "race on shared array tile: read at k.cu:35 and another thread's write at k.cu:28 are not synchronized",
        ),
        (
            DIVERGENCE,
            "divergence",
            "divergence: not every participating thread reaches the synchronization at k.cu:40; others wait at k.cu:44",
        ),
    ],
)
def test_kind_and_message(access, kind, message):
    document = create_result(access).detail.to_json()
    assert (document["kind"], document["message"]) == (kind, message)
    assert (document.get("array"), document.get("other_where")) == (access.array, access.other_where)


def test_cause_is_reported_before_its_consequences():
    ranked = OVERRUN, DIVERGENCE, RACE, UNINITIALIZED
    for first, second in itertools.combinations(ranked, 2):
        detail = create_result(second, first).detail
        assert (detail.where, detail.others) == (first.where, [create_result(second).detail.message])


@pytest.mark.parametrize(("other_where", "expected"), [("k.cu:28", "line 28"), ("k.cuh:28", None)])
def test_race_has_an_excerpt_of_its_other_line_in_the_same_file(tmp_path, other_where, expected):
    (path := tmp_path / "k.cu").write_text("".join(f"line {number}\n" for number in range(1, 50)))
    excerpt = create_result(
        InvalidAccess(**vars(RACE) | {"path": str(path), "other_where": other_where})
    ).detail.other_excerpt
    assert (excerpt and excerpt.lines[28 - excerpt.first]) == expected


def test_races_with_different_second_lines_are_not_merged():
    other = InvalidAccess(**vars(RACE) | {"other_where": "k.cu:29"})
    assert merge_invalid_accesses([RACE, other, RACE]) == [RACE, other]


@pytest.mark.parametrize("side", ["after", "inside"])
def test_stored_fault_without_a_kind_equals_a_new_one(side):
    result = create_result(InvalidAccess("x", "write", side, where="k.cu:7"))
    document = result.to_json()
    del document["detail"]["kind"]
    stored = Result.from_json(document)
    assert (stored.signature, stored.fault_detail.get_kind()) == (result.signature, result.detail.kind)


def test_signature_distinguishes_a_race_from_an_overrun_on_its_line():
    overrun = InvalidAccess(**vars(OVERRUN) | {"where": RACE.where})
    assert create_result(RACE).signature != create_result(overrun).signature
