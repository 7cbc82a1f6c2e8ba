"""`less_accurate` in compare, gate and the reports, on constructed results."""

import json
import re
from dataclasses import replace
from datetime import date
from xml.etree import ElementTree

import pytest
from factories import create_case, create_result, create_run

from miotriage.formats.reading import ParsedInput
from miotriage.problems import Distribution
from miotriage.problems.rules import Rule
from miotriage.render.report.html import render_html
from miotriage.render.report.junit import render_junit
from miotriage.render.report.markdown import render_markdown
from miotriage.render.report.text import render_text
from miotriage.render.report.view_compare import create_compare_report
from miotriage.render.report.view_gate import create_gate_report
from miotriage.render.terminal.run_summary import format_run_summary
from miotriage.results.gate import GateResult
from miotriage.targets.python.spec import PythonSpec
from miotriage.timing.sampling import TimingComparison
from miotriage.timing.statistics import Interval, classify_ratio
from miotriage.triage.compare.changes import apply_speed, compare_verdicts
from miotriage.triage.compare.comparison import compare_stored
from miotriage.triage.compare.summary import summarize_comparison
from miotriage.triage.gate.checklist import Check, Checklist, Waiver
from miotriage.triage.gate.decision import CheckRun, evaluate_checklist

K = 64  # 2,048 outputs
CASE = create_case(K)
NEAREST = 2e-4  # about the error of rounding to fp16
TODAY = date(2027, 3, 1)


def create_side(**instances):
    """A number is a pass with that multiple of NEAREST as its error; a string is a verdict without an accuracy."""
    return [
        create_result(value, name, K)
        if isinstance(value, str)
        else create_result(
            "pass", name, K, accuracy={"max_abs": 0.03, "rms_relative": value * NEAREST, "max_ulp": value / 2}
        )
        for name, value in instances.items()
    ]


def compare_sides(old, new):
    return summarize_comparison(compare_stored([CASE], create_run(old), create_run(new)))


def evaluate_gate(old, new, *waived_verdicts, slowdown=1.0, **check_fields):
    interval = Interval(0.99 * slowdown, slowdown, 1.01 * slowdown)
    speed = TimingComparison("a", "a", 1, slowdown, interval, 20, classify_ratio(interval, 1))
    change = apply_speed(compare_verdicts(CASE, old, new), old, new, speed)
    check = Check("One", ParsedInput([CASE], []), PythonSpec("mine"), baseline=PythonSpec("old"), **check_fields)
    waivers = [Waiver(Rule(f"k == {K}"), "tracked", TODAY, verdict) for verdict in waived_verdicts]
    check_run = CheckRun(check, create_run(new), create_run(old), [change])
    return evaluate_checklist(Checklist("Release", [check], waivers), [check_run], TODAY)


def list_outcomes(gate):
    return gate.exit_status, [entry.outcome for entry in gate.checks[0].entries]


@pytest.mark.parametrize(
    ("old", "new", "change", "status"),
    [
        ({"a": 1}, {"a": 1.49}, "same", 0),
        ({"a": 1}, {"a": 1.6}, "less_accurate", 1),
        ({"a": 2}, {"a": 1}, "same", 0),
        ({"a": 0}, {"a": 1e-4}, "same", 0),
        ({"a": 0}, {"a": 3}, "less_accurate", 1),
        ({"a": 1, "b": 3}, {"a": 1, "b": 3}, "same", 0),
        ({"a": 1, "b": 3}, {"a": 2, "b": 3}, "less_accurate", 1),
        ({"a": 1, "b": 3}, {"renamed": 3}, "same", 0),
        ({"a": 1}, {"a": 1, "added": 2}, "less_accurate", 1),
        ({"a": 1, "b": "fault"}, {"a": 1, "b": 3}, "fixed", 0),
        ({"a": 1, "b": "fault"}, {"a": 2, "b": "fault"}, "less_accurate", 1),
        ({"a": 1, "b": 1}, {"a": 2, "b": "error"}, "less_accurate", 1),
        ({"a": 1, "b": 1}, {"a": 2, "b": "fault"}, "broken", 1),
    ],
)
def test_change_of_accuracy(old, new, change, status):
    comparison = compare_sides(create_side(**old), create_side(**new))
    assert (comparison.changes[0].change, comparison.exit_status) == (change, status)
    assert not any("Accuracy" in note for note in comparison.notes)


def test_run_without_accuracy_is_compared_with_a_note():
    comparison = compare_sides(create_side(a="pass"), create_side(a=9))
    assert (comparison.changes[0].change, comparison.exit_status) == ("same", 0)
    assert "Accuracy was not compared for 1 of the problems" in comparison.notes[-1]


def test_other_distribution_makes_a_larger_error_undecided():
    old, new = create_run(create_side(a=1)), create_run(create_side(a=2))
    new.cases[CASE.problem] = replace(CASE, data={"x": Distribution(seed=5)})
    comparison = summarize_comparison(compare_stored([CASE], old, new))
    assert (comparison.changes[0].change, comparison.exit_status) == ("undecided", 125)


@pytest.mark.parametrize(("old_fields", "has_note"), [({}, True), ({"races_checked": True}, False)])
def test_note_names_the_checks_that_an_older_run_lacks(old_fields, has_note):
    old, new = create_result("pass", k=K, traced=True, **old_fields), create_result("fault", k=K, kind="race")
    comparison = compare_sides([old], [new])
    assert comparison.exit_status == 1
    assert any("did not check races" in note for note in comparison.notes) == has_note


@pytest.mark.parametrize(
    ("error", "limit", "expected"),
    [
        (1.4, None, (0, ["same"])),
        (2, None, (1, ["less_accurate"])),
        (2, 2.5, (0, ["same"])),
        (1.4, 1.2, (1, ["less_accurate"])),
        ("pass", None, (0, ["same"])),
        ("pass", 1.5, (125, ["unmeasured", "same"])),
    ],
)
def test_gate_applies_max_error_ratio(error, limit, expected):
    assert list_outcomes(evaluate_gate(create_side(a=1), create_side(a=error), max_error_ratio=limit)) == expected


@pytest.mark.parametrize(
    ("waived_verdicts", "status"),
    [((None,), 1), (("slower",), 1), (("less_accurate",), 1), (("slower", "less_accurate"), 0)],
)
def test_slower_and_less_accurate_each_need_a_waiver_by_name(waived_verdicts, status):
    gate = evaluate_gate(create_side(a=1), create_side(a=2), *waived_verdicts, slowdown=1.5)
    assert gate.exit_status == status
    assert {entry.outcome for entry in gate.checks[0].entries} == {"slower", "less_accurate"}


@pytest.mark.parametrize("command", ["compare", "gate"])
def test_every_format_shows_both_errors(command, tmp_path):
    old, new = create_side(a=1), create_side(a=2)
    if command == "compare":
        report = create_compare_report(compare_sides(old, new))
    else:
        report = create_gate_report(GateResult.from_json(json.loads(json.dumps(evaluate_gate(old, new).to_json()))))
    assert "less_accurate: RMS relative error 2.00e-04 → 4.00e-04 (2 times)" in render_text(report, tmp_path)
    assert "| 0.0002 | 0.0004 | 1 | 0.03 |" in render_markdown(report)
    table = json.loads(re.search(r'application/json">(.*)</script>', render_html(report))[1])
    cells = dict(zip((column["key"] for column in table["columns"]), table["rows"][0][1:], strict=True))
    assert [cells[key] for key in ("old_rms_relative", "rms_relative", "max_ulp", "max_abs")] == [2e-4, 4e-4, 1, 0.03]
    case = ElementTree.fromstring(render_junit(report)).find(".//testcase")
    assert case.find("failure").get("type") == "less_accurate"
    assert case.findtext("system-out") == "rms_relative=0.0004 max_ulp=1.0 max_abs=0.03 old_rms_relative=0.0002"


def test_run_summary_shows_the_largest_errors_of_the_passes():
    summary = format_run_summary(create_run(create_side(a=1, b=2, c="mismatch")))
    assert "Largest errors: fp16 RMS relative 4.00e-04, max 1 ULP, max abs 0.03\n" in f"{summary}\n"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"traced": False, "message": "judged by guard pages alone"}, "1 of the passes: judged by guard pages alone."),
        ({"races_checked": True, "tolerance_skipped": "fp16 atomics"}, "not bounded in 1 of the passes: fp16 atomics."),
        ({"races_unchecked": "it uses clusters"}, "Races were not checked in 1 of the passes: it uses clusters."),
        ({}, "1 of the passes were stored by a release that did not check races"),
    ],
)
def test_compare_and_gate_name_the_checks_that_a_new_pass_skipped(fields, expected):
    old = [create_result("pass", k=K, traced=True, races_checked=True)]
    new = [create_result("pass", k=K, **{"traced": True} | fields)]
    for report in (create_compare_report(compare_sides(old, new)), create_gate_report(evaluate_gate(old, new))):
        assert any(expected in note for note in report.notes)
