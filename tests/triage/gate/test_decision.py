import math
import os
import subprocess
from datetime import date
from xml.etree import ElementTree

import pytest
from factories import create_case, create_result, create_run, write_problems, write_target
from program import run_miotriage

from miotriage.formats.reading import ParsedInput, Skipped
from miotriage.problems.rules import Rule
from miotriage.render.report.junit import render_junit
from miotriage.render.report.view_gate import create_gate_report
from miotriage.targets.python.spec import PythonSpec
from miotriage.timing.sampling import TimingComparison
from miotriage.timing.statistics import Interval, classify_ratio
from miotriage.triage.compare.changes import apply_speed, compare_verdicts
from miotriage.triage.gate.checklist import Check, Checklist, Waiver
from miotriage.triage.gate.decision import CheckRun, evaluate_checklist

TODAY = date(2027, 3, 1)


def create_waiver(where="k == 8", expires=TODAY, **waiver_fields):
    return Waiver(Rule(where), "tracked", expires, **waiver_fields)


def create_instance_result(verdict, instance):
    return (
        create_result("crash", instance, launcher_error=True)
        if verdict == "launcher"
        else create_result(verdict, instance)
    )


def evaluate_gate(new, *waivers, old=None, ratio=None, skipped=(), limit=5, old_instances="abc"):
    """One problem. `new` and `old` list the verdicts of instances a, b and so on; `ratio` is a's interval."""
    new_results, old_results = (
        [create_instance_result(*pair) for pair in zip((side or "").split(), instances, strict=False)]
        for side, instances in ((new, "abc"), (old, old_instances))
    )
    target = PythonSpec("mine")
    baseline = target if old else None
    check = Check(
        "One",
        ParsedInput([create_case(name="conv1")], list(skipped)),
        target,
        baseline=baseline,
        max_slowdown_percent=limit,
    )
    changes = [compare_verdicts(create_case(), old_results, new_results)] if old else []
    if ratio:
        interval = Interval(ratio[0], ratio[0] or 1, ratio[1])
        speed = TimingComparison("a", "a", 1, interval.middle, interval, 20, classify_ratio(interval, 1))
        changes = [apply_speed(changes[0], old_results, new_results, speed)]
    check_run = CheckRun(check, create_run(new_results), create_run(old_results) if old else None, changes)
    return evaluate_checklist(Checklist("Release", [check], list(waivers)), [check_run], TODAY)


def list_outcomes(gate_result):
    return gate_result.exit_status, [entry.outcome for entry in gate_result.checks[0].entries]


@pytest.mark.parametrize(
    ("new", "status"),
    [("pass pass", 0), ("pass flaky", 1), ("error fault", 1), ("pass error", 125), ("unsupported", 125), ("", 125)],
)
def test_any_failure_and_anything_not_judged_blocks(new, status):
    assert evaluate_gate(new).exit_status == status


def test_junit_test_cases_carry_the_case_name():
    junit = ElementTree.fromstring(render_junit(create_gate_report(evaluate_gate("pass"))))
    assert junit.find(".//testcase").get("name") == f"conv1: {create_result('pass').command} [a]"


def test_an_invalid_command_blocks_and_another_operation_does_not():
    assert list_outcomes(evaluate_gate("pass", create_waiver(), skipped=[Skipped("a", 3, "-n abc", True)])) == (
        125,
        ["invalid", "pass"],
    )
    assert list_outcomes(evaluate_gate("pass", skipped=[Skipped("a", 3, "pooling", False)])) == (0, ["pass"])


@pytest.mark.parametrize(
    ("ratio", "limit", "expected"),
    [
        ((0.99, 1.01), 5, (0, ["same"])),
        ((1.06, 1.2), 5, (1, ["slower"])),
        ((1.03, 1.045), 5, (0, ["within_limit"])),
        ((0.7, 1.04), 5, (0, ["within_limit"])),
        ((0.99, 1.07), 5, (125, ["undecided"])),
        ((1.03, 1.07), 5, (125, ["undecided"])),
        ((0, math.inf), 5, (125, ["undecided"])),
        ((1.012, 1.018), 1, (1, ["slower"])),
    ],
)
def test_speed_blocks_until_a_slowdown_past_the_limit_is_ruled_out(ratio, limit, expected):
    assert list_outcomes(evaluate_gate("pass", old="pass", ratio=ratio, limit=limit)) == expected


def test_against_a_baseline():
    assert list_outcomes(evaluate_gate("unsupported", old="pass")) == (1, ["dropped", "untested"])
    assert list_outcomes(evaluate_gate("fault", old="fault")) == (1, ["fault", "untimed"])
    assert list_outcomes(evaluate_gate("pass", old="error")) == (125, ["error", "untimed", "pass"])
    assert list_outcomes(evaluate_gate("pass", old="unsupported")) == (125, ["untimed", "added"])


@pytest.mark.parametrize(
    ("new", "waiver_fields", "status", "state"),
    [
        ("mismatch", {}, 0, "used"),
        ("mismatch", {"where": "k == 9"}, 1, "unused"),
        ("mismatch", {"verdict": "mismatch", "instance": "a"}, 0, "used"),
        ("mismatch fault", {"verdict": "mismatch"}, 1, "used"),
        ("mismatch mismatch", {"instance": "b"}, 1, "used"),
        ("error", {}, 125, "unused"),
        ("unsupported pass", {"verdict": "unsupported"}, 0, "used"),
        ("unsupported", {"verdict": "unsupported"}, 125, "used"),
        ("error", {"verdict": "error"}, 125, "used"),
        ("launcher pass", {}, 1, "unused"),
        ("launcher pass", {"verdict": "crash"}, 1, "unused"),
        ("launcher pass", {"verdict": "error"}, 0, "used"),
        ("launcher", {"verdict": "error"}, 125, "used"),
        ("pass", {}, 0, "unused"),
        ("mismatch", {"expires": date(2027, 2, 28)}, 1, "expired"),
        ("pass", {"expires": date(2027, 2, 28)}, 1, "expired"),
    ],
)
def test_waivers(new, waiver_fields, status, state):
    gate_result = evaluate_gate(new, create_waiver(**waiver_fields))
    assert (gate_result.exit_status, gate_result.waivers[0].state) == (status, state)
    report = create_gate_report(gate_result)
    assert any("matches no failure" in note for note in report.notes) == (state == "unused")
    assert any(row.status in ("failed", "error") for row in report.rows) == bool(status)


def test_a_check_that_judged_nothing_blocks_beside_one_that_passed():
    checks = [Check(name, ParsedInput([create_case()]), PythonSpec("mine")) for name in ("One", "Two")]
    runs = [create_run([create_result(verdict)]) for verdict in ("pass", "unsupported")]
    checklist = Checklist("Release", checks, [create_waiver(verdict="unsupported")])
    gate_result = evaluate_checklist(checklist, list(map(CheckRun, checks, runs)), TODAY)
    assert (gate_result.exit_status, [check.state for check in gate_result.checks]) == (
        125,
        ["passed", "not_judged"],
    )


def test_the_report_shows_the_libraries_of_target_and_baseline():
    gate_result = evaluate_gate("pass", old="pass", ratio=(0.99, 1.01))
    for key, version in (("run", "9.2"), ("baseline", "9.1")):
        getattr(gate_result.checks[0], key).libraries = {"cuDNN": version}
    fields = dict(create_gate_report(gate_result).properties)
    assert (fields["Libraries"], fields["Baseline libraries"]) == ("cuDNN 9.2", "cuDNN 9.1")


def test_a_launcher_error_leaves_the_baseline_not_judged():
    gate_result = evaluate_gate("pass pass", create_waiver(), old="pass launcher", ratio=(0.99, 1.01))
    assert list_outcomes(gate_result) == (125, ["error", "same", "pass"])


@pytest.mark.parametrize(
    ("new", "waiver_fields", "status"),
    [("pass mismatch", {}, 0), ("pass fault", {}, 1), ("pass fault", {"verdict": "fault"}, 0)],
)
@pytest.mark.parametrize("instances", ["ab", "az"], ids=["same_name", "renamed"])
def test_a_defect_that_differs_from_the_baseline_s_is_waived_only_by_name(new, waiver_fields, status, instances):
    waiver = create_waiver(**waiver_fields)
    gate_result = evaluate_gate(new, waiver, old="pass mismatch", ratio=(0.99, 1.01), old_instances=instances)
    assert gate_result.exit_status == status


def test_a_known_failure_and_the_removal_of_the_correct_instance_need_a_waiver_each():
    for waived, blocking in ((create_waiver(), "dropped"), (create_waiver(verdict="dropped"), "fault")):
        entries = evaluate_gate("fault", waived, old="fault pass").checks[0].entries
        assert [entry.outcome for entry in entries if entry.state == "failed"] == [blocking]


def test_a_slowdown_is_waived_only_by_name():
    assert evaluate_gate("pass fault", create_waiver(), old="pass pass", ratio=(2, 3)).exit_status == 1
    assert evaluate_gate("pass", create_waiver(verdict="slower"), old="pass", ratio=(2, 3)).exit_status == 0


def test_a_problem_dropped_since_a_revision_blocks_in_any_locale(tmp_path):
    write_target(tmp_path / "mine", {2: {}})
    for arguments in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "First"]):
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True, capture_output=True)
    target = tmp_path / "mine/target.py"
    target.write_text(target.read_text().replace("{2: {}}", "{1: {}, 2: {}}"))
    write_problems(tmp_path / "list.txt", 1, 2)
    (tmp_path / "release.yaml").write_text("target: mine\nchecks: [{name: A, problems: list.txt, baseline: mine@HEAD}]")
    completed = run_miotriage(
        "gate", "release.yaml", "--device", "cpu", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (
        completed.returncode,
        "1 dropped, 1 unsupported" in completed.stdout,
        "Baseline: mine@HEAD" in completed.stdout,
    ) == (
        1,
        True,
        True,
    )
    assert "A: To leave the unsupported problems out: where: " in completed.stdout


def test_the_command_blocks_then_passes_with_waivers(tmp_path, device_name):
    write_target(tmp_path / "mine", {2: {"plain": 0}, 3: {"plain": 20}})
    write_problems(tmp_path / "list.txt", 1, 2, 3)
    text = """\
target: mine
checks:
  - {name: Correct, problems: list.txt}
  - {name: Quick, problems: list.txt, where: k != 2, baseline: direct, max_slowdown_percent: 200}
"""
    (tmp_path / "release.yaml").write_text(text)
    completed = run_miotriage("gate", "release.yaml", "--device", device_name, "--out", "out", cwd=tmp_path)
    assert (completed.returncode, completed.stdout.count("[✗]"), completed.stdout.startswith("BLOCKED")) == (1, 2, True)
    junit = ElementTree.fromstring(run_miotriage("report", "out", "--format", "junit", cwd=tmp_path).stdout)
    assert [failure.get("type") for failure in junit.iter("failure")] == ["mismatch", "slower"]

    (tmp_path / "release.yaml").write_text(text + "waivers: [{where: k == 2, reason: known, expires: 9999-01-01}]")
    completed = run_miotriage("gate", "release.yaml", "--device", device_name, "--only", "correct", cwd=tmp_path)
    assert (completed.returncode, "[~] Correct" in completed.stdout, "1 not run" in completed.stdout) == (0, True, True)
