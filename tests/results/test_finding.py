import json
from pathlib import Path

import pytest

from miotriage.problems import Gemm
from miotriage.results.details import FaultDetail, MismatchDetail
from miotriage.results.finding import BisectDocument, Finding, Rate
from miotriage.results.grouping import group_failures
from miotriage.results.result import Result
from miotriage.results.verdict import Verdict

STORED = Path(__file__).parents[1] / "stored" / "version_1"


@pytest.mark.parametrize("command", ["bisect", "explore"])
def test_released_document_decodes_and_encodes_unchanged(command):
    stored = json.loads((STORED / command / "bisect.json").read_text())
    document = BisectDocument.from_json(stored)
    finding = document.findings[-1]
    assert isinstance(finding.minimal_detail, MismatchDetail) and isinstance(finding.passing.problem, Gemm)
    assert (document.findings[0].rule_score.tested, finding.required_passes) == (200, 1)
    assert json.loads(json.dumps(document.to_json())) == stored


def test_rate_sequence_and_commits_survive_a_round_trip():
    stored = json.loads((STORED / "bisect" / "bisect.json").read_text())["findings"][0]
    search = {"note": "Subject", "suspects": ["abc"], "reproducer": stored["passing"]}
    stored |= {"rate": {"failed": 3, "trials": 40}, "earlier": [stored["passing"]], "commit_search": search}
    stored |= {"other_commits": [search | {"commit": "abc"}]}
    finding = Finding.from_json(stored)
    assert finding.rate == Rate(3, 40)
    assert finding.other_commits[0].reproducer == finding.commit_search.reproducer == finding.earlier[0]
    assert json.loads(json.dumps(finding.to_json())) == stored


def test_failures_are_grouped_by_signature_and_need_for_earlier_problems():
    details = [{"tensor": "a"}, {"tensor": "b"}, {"tensor": "a"}, {"tensor": "a", "needs_earlier": True}]
    faults = [
        Result(Gemm(m=m, n=1, k=1), "only", Verdict.FAULT, FaultDetail(**each)) for m, each in enumerate(details, 1)
    ]
    groups = group_failures([Result(Gemm(m=9, n=1, k=1), "only", Verdict.PASS), *faults])
    assert [[result.problem.m for result in group] for group in groups] == [[1, 3], [2], [4]]
