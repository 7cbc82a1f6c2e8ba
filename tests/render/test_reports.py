import html
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from factories import create_case, create_result, create_run, store_run
from markdown_it import MarkdownIt
from program import run_miotriage

from miotriage.commands.finding_files import create_finding
from miotriage.commands.report import read_report
from miotriage.errors import UsageError
from miotriage.formats.printing import format_problem_command
from miotriage.render.finding.text import format_finding
from miotriage.render.report.html import render_html
from miotriage.render.report.junit import render_junit
from miotriage.render.report.markdown import render_markdown
from miotriage.render.report.text import render_text
from miotriage.render.report.view import CheckSummary
from miotriage.render.report.view_compare import create_compare_report
from miotriage.render.report.view_run import create_bisect_report, create_run_report
from miotriage.render.terminal.run_summary import format_run_summary
from miotriage.results.comparison import Comparison
from miotriage.results.gate import GateResult
from miotriage.triage.bisect.grouping import create_finding_state
from miotriage.triage.compare.comparison import compare_stored
from miotriage.triage.compare.summary import summarize_comparison

SPECIAL_TEXTS = [
    "<script>alert(1)</script> <img src=x> ]]> &amp;",
    "a | b \\| c `tick` ``` **bold** _it_ ~~gone~~ [link](x) ![](y)",
    "first\n# heading\n\n```\n- item\r\n<b>",
    "@someone #12 :smile: https://example.org www.example.org $x$",
    "\x00\x1b[31m\x7f\ud800\uffff\u202e",
]


def create_report_with_text(text):
    excerpt = {"first": 1, "lines": [text]}
    failure = replace(create_result("fault", text, message=text, where=f"{text}:1", excerpt=excerpt), command=text)
    report = create_run_report(create_run([failure, create_result("pass", k=2, ms=1.5)], target=text, model=text))
    report.rows[0].check = text
    return replace(report, headline=text, notes=[text], checks=[CheckSummary("failed", text, text)])


class RenderedMarkdown(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.prose, self.in_code = [], "", False
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, attributes):
        self.in_code = tag == "code"
        self.tags += [] if self.in_code else [tag]

    def handle_endtag(self, tag):
        self.in_code = False

    def handle_data(self, data):
        self.prose += "" if self.in_code else data


@pytest.mark.parametrize("text", SPECIAL_TEXTS, ids=range(len(SPECIAL_TEXTS)))
def test_user_text_is_escaped_in_markdown(text):
    page = RenderedMarkdown(render_markdown(create_report_with_text(text)).encode().decode())
    assert page.tags == RenderedMarkdown(render_markdown(create_report_with_text("plain"))).tags
    assert not any(syntax in page.prose for syntax in ("@", "#12", ":smile:", "example.org", "$", "\x1b"))


@pytest.mark.parametrize("text", SPECIAL_TEXTS, ids=range(len(SPECIAL_TEXTS)))
def test_user_text_is_escaped_in_junit(text):
    (failure,) = ElementTree.fromstring(render_junit(create_report_with_text(text)).encode()).iter("failure")
    escaped = r"\x00\x1b[31m\x7f\ud800\uffff\u202e" if "\x00" in text else text.replace("\r", r"\r")
    assert failure.text == f"fault: {escaped}"


def test_junit_counts_agree_with_its_cases():
    verdicts = ("pass", "fault", "mismatch", "unsupported", "error")
    skipped = [{"source": "a.txt", "line": 2, "reason": "-n abc", "invalid": True}]
    run = create_run([create_result(verdict, k=k) for k, verdict in enumerate(verdicts, 1)], skipped=skipped, planned=9)
    (suite,) = ElementTree.fromstring(render_junit(create_run_report(run)))
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["7", "2", "3", "1"]
    assert [len(list(suite.iter(tag))) for tag in ("testcase", "failure", "error", "skipped")] == [7, 2, 3, 1]


def test_junit_name_of_a_compared_problem_omits_the_instance():
    comparison = compare_stored(
        [create_case()], create_run([create_result("fault", "a")]), create_run([create_result("fault", "b")])
    )
    (only,) = ElementTree.fromstring(render_junit(create_compare_report(summarize_comparison(comparison)))).iter(
        "testcase"
    )
    assert only.get("name") == create_result("pass").command
    assert only[0].text == "still_failing: fault: message of fault\ninstance: a → b"


def test_junit_test_cases_carry_the_case_name():
    named, run = create_case(name="conv1"), create_run([create_result("pass")])
    run.cases[named.problem] = named
    comparison = summarize_comparison(compare_stored([named], run, run))
    reports = create_run_report(run), create_compare_report(Comparison.from_json(comparison.to_json()))
    names = [ElementTree.fromstring(render_junit(report)).find(".//testcase").get("name") for report in reports]
    assert names == [f"conv1: {create_result('pass').command} [a]", f"conv1: {create_result('pass').command}"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"shard": "2/2"}, "(only --shard 2/2)"), ({"where": "k == 8"}, '(only --where "k == 8")'), ({}, "")],
)
def test_every_format_names_the_selection_beside_the_verdict(fields, expected):
    run = create_run([create_result("pass")], **fields)
    report = create_run_report(run)
    (suite,) = ElementTree.fromstring(render_junit(report))
    headlines = [
        format_run_summary(run).splitlines()[0],
        render_markdown(report).splitlines()[0],
        html.unescape(re.search("<h1>.*</h1>", render_html(report))[0]),
        suite.get("name"),
    ]
    assert [(expected in line, "only" in line) for line in headlines] == [(True, bool(expected))] * 4
    assert suite.find("testcase").get("classname") == "miotriage run"


@pytest.mark.parametrize(("name", "record_type"), [("compare", Comparison), ("gate", GateResult)])
def test_released_documents_decode_without_loss(name, record_type):
    document = json.loads((Path(__file__).parents[1] / f"stored/version_1/{name}/{name}.json").read_text())
    assert json.loads(json.dumps(record_type.from_json(document).to_json())) == document


def test_an_exploration_reports_its_kind_and_stop_reason():
    report = create_run_report(
        create_run([create_result("pass")], explored={"seconds": 4.21, "ended": "the budget was spent"})
    )
    assert (report.kind, dict(report.properties)["Explored"]) == ("explore", "for 4.2 s; ended: the budget was spent")


def test_markdown_is_truncated_to_the_comment_limit():
    excerpt = {"first": 1, "lines": ["x" * 200] * 7}
    failures = [
        create_result("fault", k=k, where=f"a.cu:{k}", message="m" * 9000, excerpt=excerpt) for k in range(1, 300)
    ]
    markdown = render_markdown(create_run_report(create_run(failures)))
    assert markdown.startswith("## ✗ miotriage run: FAILED")
    assert len(markdown) < 65_536
    assert "And 279 more findings" in markdown


def test_failures_of_one_kind_are_one_finding_shown_on_the_smallest_problem():
    failures = [create_result("fault", k=k, where="a.cu:7") for k in (9, 3, 5)] + [
        create_result("mismatch", k=4, call="driver -S 3")
    ]
    fault, mismatch = create_run_report(create_run(failures, seed=3)).findings
    assert (len(fault.commands), len(mismatch.commands)) == (3, 1)
    assert dict(mismatch.properties)["Driver's call"] == "driver -S 3"
    assert " -k 3 " in fault.reproducer
    assert fault.reproducer.endswith("--target mine --instance a --seed 3")


def test_a_bisection_shows_its_minimum_rule_and_commit(tmp_path):
    failure = create_result("fault", k=9)
    store_run(create_run([failure]), tmp_path)
    finding = {
        "verdict": "fault",
        "detail": failure.detail.to_json(),
        "problems": [failure.problem.to_json()],
        "minimal": create_case(1).problem.to_json(),
        "command": format_problem_command(create_case(1).problem),
        "rule": "k % 8 != 0",
        "commit": "abc1234",
    }
    (tmp_path / "bisect.json").write_text(json.dumps({"version": 1, "findings": [finding]}))
    markdown = render_markdown(read_report(tmp_path))
    assert all(text in markdown for text in ("miotriage bisect", " -k 1 ", "`k % 8 != 0`", "abc1234"))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("other.txt", "", "holds no finished run"),
        ("compare.json", '{"version": 1, "chan', "is damaged"),
        ("gate.json", '{"version": 1}', "is damaged"),
        ("gate.json", "[]", "is damaged"),
        ("compare.json", '{"version": 2}', "needs a newer miotriage"),
        ("journal.jsonl", '{"version": 1, "run": {"planned": 1}}\n', "is damaged"),
    ],
)
def test_an_invalid_run_directory_is_a_usage_error(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=expected):
        read_report(tmp_path)


def test_report_is_written_to_the_run_directory_or_to_output(tmp_path):
    store_run(create_run([create_result("fault")]), tmp_path / "run")
    completed = run_miotriage("report", "run", cwd=tmp_path)
    assert (completed.returncode, completed.stdout) == (0, (tmp_path / "run/report.html").read_text())
    assert run_miotriage("report", "run", "--format", "junit", "-o", "ci/out.xml", cwd=tmp_path).stdout == ""
    assert ElementTree.parse(tmp_path / "ci/out.xml").getroot().get("failures") == "1"
    assert run_miotriage("report", "run", "--format", "pdf", cwd=tmp_path).returncode == 2


def test_the_terminal_prints_every_regression_and_limits_equal_errors(tmp_path):
    unsupported = [create_result("unsupported", k=k, message="no instance applies") for k in range(10, 30)]
    old = create_run([*(create_result("pass", k=k) for k in range(1, 9)), *unsupported])
    new = create_run([*(create_result("fault", k=k, message="overrun") for k in range(1, 9)), *unsupported])
    new.header.commit = "0123456789abcdef"
    text = render_text(
        create_compare_report(summarize_comparison(compare_stored(list(old.cases.values()), old, new))), tmp_path
    )
    assert (text.count("broken: fault"), text.count("no instance applies")) == (8, 5)
    assert "and 15 more" in text
    assert "(commit 0123456789ab)" in text


def test_every_format_shows_both_lines_of_a_race():
    locations = {"where": "a.cu:7", "other_where": "a.cu:21", "block": [0], "thread": [1], "other_thread": [33]}
    excerpts = {"excerpt": {"first": 7, "lines": ["store"]}, "other_excerpt": {"first": 20, "lines": ["", "load"]}}
    race = create_result("fault", kind="race", **locations, **excerpts)
    run = create_run([race])
    finding = create_finding(create_finding_state([race], {}), run.header)
    text = format_finding(finding, 1)
    assert "a.cu:7: store\n  a.cu:21: load\n" in text
    assert "thread (1,); the other is block (0,), thread (33,)" in text
    for report in (create_run_report(run), create_bisect_report(run, [finding])):
        assert re.findall(r"^> +(\d+) +(\w+)", render_markdown(report), re.M) == [("7", "store"), ("21", "load")]
        assert re.findall(r'"faulting" data-line="(\d+)"', render_html(report)) == ["7", "21"]
