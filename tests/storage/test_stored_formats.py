"""`stored/version_1` holds the inputs and the output of `COMMANDS`, as commit 4810516 wrote it. Never regenerate it."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from program import run_miotriage, run_miotriage_json

STORED = Path(__file__).parents[1] / "stored" / "version_1"
COMMANDS = {
    "run": ("problems.yaml", "report.txt", "--target", "new", "--time"),
    "bisect": ("problems.yaml", "--target", "new", "--budget", "20"),
    "compare": ("problems.yaml", "--old", "old", "--new", "new", "--budget", "0.2"),
    "gate": ("checklist.yaml",),
    "explore": ("problems.yaml", "--where", "k == 4 and m == 2", "--target", "new", "--first"),
}
DOCUMENTS = {
    "run": "run.json",
    "bisect": "bisect/bisect.json",
    "compare": "compare/compare.json",
    "gate": "gate/gate.json",
    "explore": "explore.json",
}
FAULT = "write 4 bytes past the end of y"
MISMATCH = "4 of 4 elements of y are wrong"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if isinstance(value, dict) and not prefix.endswith(("/explored/changes", "/explored/verdicts")):  # counters
        return {path for key in value for path in (f"{prefix}/{key}", *list_key_paths(value[key], f"{prefix}/{key}"))}
    return set()


def read_journal(path):
    return [record for record in map(json.loads, path.read_text().splitlines()) if "files" not in record]


@pytest.mark.parametrize("report_format", ["html", "markdown", "junit"])
@pytest.mark.parametrize("command", COMMANDS)
def test_report_shows_stored_failures(directory, command, report_format):
    completed = run_miotriage("report", command, "--format", report_format, "--output", "-", cwd=directory)
    assert completed.returncode == 0, completed.stderr
    expected = ["elements of y"] if command == "explore" else [FAULT, MISMATCH]
    assert [message for message in expected if message not in completed.stdout] == []
    if report_format == "junit":
        assert ElementTree.fromstring(completed.stdout).findall(".//failure")


def test_merge_keeps_every_stored_result_and_case(directory):
    exit_status, document = run_miotriage_json("merge", "run", "--out", "merged", cwd=directory)
    stored = json.loads((directory / "run.json").read_text())
    assert (exit_status, document["results"]) == (1, stored["results"])
    stored_cases, merged_cases = (
        {
            record["command"]: record["case"]
            for record in read_journal(directory / name / "journal.jsonl")
            if "case" in record
        }
        for name in ("run", "merged")
    )
    assert merged_cases == stored_cases


def test_compare_reads_stored_runs(directory):
    arguments = ("--old", "compare/old", "--new", "compare/new", "--no-time")
    exit_status, document = run_miotriage_json("compare", *arguments, cwd=directory)
    broken = [
        (change["problem"]["m"], change["problem"]["k"])
        for change in document["changes"]
        if change["change"] == "broken"
    ]
    assert (exit_status, broken) == (1, [(3, 4), (2, 5)])


def test_stored_problem_sets_give_the_same_problems(directory):
    stored = json.loads((directory / "parse.json").read_text())
    huge = "{op: gemm, m: 65536, n: 65536, k: 1}"
    _, document = run_miotriage_json("parse", "problems.yaml", "report.txt", huge, cwd=directory)
    assert (document["problems"], document["huge"]) == (stored["problems"], stored["huge"])
    assert list_key_paths(stored) <= list_key_paths(document)
    assert run_miotriage_json("parse", "parse.json", cwd=directory)[1]["problems"] == stored["problems"]
    finding = json.loads((directory / "bisect/bisect.json").read_text())["findings"][0]
    assert (
        finding["minimal"]
        in run_miotriage_json("parse", "bisect/finding-1/regression.yaml", cwd=directory)[1]["problems"]
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_output_keeps_every_released_key(directory, command):
    # The kernel ignores transposition, and inferring that rule would take most of this file's time.
    target = directory / "new/target.py"
    target.write_text(target.read_text().replace('"fp32":', '"fp32" and not (problem.trans_a or problem.trans_b):'))
    exit_status, document = run_miotriage_json(
        command, *COMMANDS[command], "--device", "cpu", "--out", "current", cwd=directory
    )
    assert exit_status == 1
    stored = json.loads((directory / DOCUMENTS[command]).read_text())
    assert list_key_paths(stored) - list_key_paths(document) == set()
    for path in (directory / command).rglob("journal.jsonl"):
        current = directory / "current" / path.relative_to(directory / command)
        assert list_key_paths(read_journal(path)) - list_key_paths(read_journal(current)) == set()
