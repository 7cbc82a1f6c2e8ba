import json
import pickle
from pathlib import Path

import pytest
from factories import create_run

from miotriage.results.details import FaultDetail, MismatchDetail, decode_detail
from miotriage.results.result import Result
from miotriage.results.run import RunHeader
from miotriage.results.verdict import Verdict

JOURNALS = sorted((Path(__file__).parents[1] / "stored").rglob("journal.jsonl"))
RECORDS = [json.loads(line) for path in JOURNALS for line in path.read_text().splitlines()]


def create_header(**fields):
    return create_run([], **fields).header


def test_stored_details_and_headers_survive_a_round_trip():
    results = [record for record in RECORDS if "verdict" in record]
    assert {record["verdict"] for record in results} >= {"pass", "fault", "mismatch"}
    assert [Result.from_json(each).detail.to_json() for each in results] == [each["detail"] for each in results]
    headers = [record["run"] for record in RECORDS if "run" in record]
    assert [RunHeader.from_json(header).to_json() for header in headers] == headers


def test_unknown_keys_and_nulls_survive_replacement_and_pickling():
    document = {"message": "m", "tensor": None, "to_json": 1, "worst": {"got": "nan", "ulps": 3}}
    detail = pickle.loads(pickle.dumps(decode_detail(Verdict.FLAKY, document).replace_fields(count=2)))
    assert (type(detail), detail.worst.got) == (MismatchDetail, "nan")
    assert detail.to_json() == document | {"count": 2}


def test_added_keys_do_not_replace_assigned_fields():
    detail = FaultDetail(message="m", tensor=None).add_missing_keys({"message": "x", "tensor": "y", "tile": 8})
    assert detail.to_json() == {"message": "m", "tensor": None, "tile": 8}


def test_undeclared_field_and_missing_required_key_are_rejected():
    with pytest.raises(TypeError, match="no field 'count'"):
        FaultDetail().replace_fields(count=1)
    with pytest.raises(KeyError, match="seed"):
        RunHeader.from_json({key: value for key, value in create_header().to_json().items() if key != "seed"})


@pytest.mark.parametrize(
    ("first", "second", "on_one_machine", "across_machines"),
    [
        ({}, {"seed": 1, "timeout": 5}, ["seed"], ["seed"]),
        ({}, {"model": "H200"}, ["device"], []),
        ({}, {"device": "hip"}, ["device"], ["device"]),
        ({}, {"environment": {"CK_A": "1"}, "commit": "a"}, [], []),
        ({"environment": {}}, {"environment": {}, "commit": "a"}, ["commit"], ["commit"]),
        ({"environment": {}}, {"environment": {"CK_A": "1"}}, ["variable:CK_A"], ["variable:CK_A"]),
        ({"environment": {}}, {"environment": {"CK_PATH": "/a"}}, ["variable:CK_PATH"], []),
        ({"libraries": {"A": "1", "B": "1"}}, {"libraries": {"A": "2"}}, [], ["library:A"]),
    ],
)
def test_header_differences(first, second, on_one_machine, across_machines):
    for one, other in ((first, second), (second, first)):
        for is_across, expected in ((False, on_one_machine), (True, across_machines)):
            differences = create_header(**one).list_differences(create_header(**other), across_machines=is_across)
            assert [difference.key for difference in differences] == expected
