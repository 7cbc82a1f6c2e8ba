import json
import shlex

import pytest
from program import run_miotriage, run_miotriage_json
from small_targets import format_pointwise_command, write_list, write_target

from miotriage.formats.reading import read_inputs

RAGGED = "convfp16 -n 2 -c 6 -H 5 -W 5 -k 12 -y 3 -x 3 -F 1"


def test_specimen_from_list_to_bug_report(tmp_path, device_name):
    inputs = (RAGGED, RAGGED.replace("-k 12", "-k 16"))
    completed = run_miotriage(
        "bisect", *inputs, "--target", "specimens/over_read", "--device", device_name, "--out", "out", cwd=tmp_path
    )
    assert completed.returncode == 1
    for text in ("past the end of w, at conv.cu:", "1 of 2 problems", "// BUG", "(passes with -k 8)", "held on"):
        assert text in completed.stdout
    (finding,) = json.loads((tmp_path / "out" / "bisect.json").read_text())["findings"]
    assert (finding["verdict"], finding["rule"], finding["commit"]) == (
        "fault",
        "direction == 'fwd' and k % 8 != 0",
        None,
    )
    assert [finding["minimal"][key] for key in ("n", "c", "k", "input", "filter")] == [1, 1, 1, [1, 1], [1, 1]]
    assert [problem["k"] for problem in finding["problems"]] == [12]

    directory = tmp_path / "out" / finding["folder"]
    assert [case.problem.k for case in read_inputs([str(directory / "regression.yaml")]).cases] == [1, 8, 12]
    assert all(text in (directory / "report.md").read_text() for text in (finding["rule"], finding["source_line"]))
    _, *arguments = shlex.split((directory / "command.txt").read_text())
    status, rerun = run_miotriage_json(*arguments, "--device", device_name, cwd=tmp_path)
    assert (status, rerun["results"][0]["detail"]["where"]) == (1, finding["detail"]["where"])


def test_sequence_and_its_reproducer(tmp_path):
    body = "seen.add(problem.n)\nif not (problem.n > 7 and 3 in seen):\n    convolve(problem, t, device)"
    write_target(tmp_path / "mine", body, top="seen = set()\n")
    inputs = write_list(tmp_path / "list.txt", [1, 2, 3, 4, 5, 6, 9])
    status, document = run_miotriage_json("bisect", inputs, "--target", "mine", "--device", "cpu", cwd=tmp_path)
    (finding,) = document["findings"]
    assert (status, [each["problem"]["n"] for each in finding["earlier"]], finding["minimal"]["n"]) == (1, [3], 8)
    assert run_miotriage(*shlex.split(finding["reproducer"])[1:], "--device", "cpu", cwd=tmp_path).returncode == 1


@pytest.mark.parametrize(("direction", "status"), [(1, 0), (2, 125)])
def test_nothing_to_bisect(tmp_path, direction, status):
    write_target(tmp_path / "mine")
    got, document = run_miotriage_json(
        "bisect", format_pointwise_command(3, direction), "--target", "mine", "--device", "cpu", cwd=tmp_path
    )
    assert (got, document["findings"], document["version"]) == (status, [], 1)


@pytest.mark.parametrize("options", [("--bad", "HEAD"), ("--budget", "0"), ("--good", "HEAD~1")])
def test_bad_usage_runs_nothing(tmp_path, options):
    write_target(tmp_path / "mine")
    assert (
        run_miotriage("bisect", format_pointwise_command(3), "--target", "mine", *options, cwd=tmp_path).returncode == 2
    )
    assert not (tmp_path / "reports").exists()


@pytest.mark.gpu
def test_real_fault_is_located_within_its_budget(tmp_path, monkeypatch):
    monkeypatch.delenv("MIOTRIAGE_TRACE_PREBUILT", raising=False)
    arguments = (RAGGED.replace("-F 1", "-F 2"), "--target", "specimens/library_over_read", "--max-faults", 3)
    _, document = run_miotriage_json("bisect", *arguments, "--no-rules", cwd=tmp_path)
    (finding,) = document["findings"]
    assert (finding["detail"]["tensor"], finding["detail"]["side"], finding["minimal"]["k"]) == ("w", "after", 1)
    assert document["real_faults"] <= 3
