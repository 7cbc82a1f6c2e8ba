"""No output is stale or truncated, no input is lost, and only a failed kernel exits with 1."""

import json
import os
import resource
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from program import PROGRAM, run_miotriage
from small_targets import format_pointwise_command, write_target

from miotriage.cli.destinations import clear_destination
from miotriage.commands.report import read_report
from miotriage.errors import UsageError
from miotriage.output_files import REPORT_FILES, prepare_for_journal
from miotriage.render.report.html import render_html
from miotriage.render.report.junit import render_junit
from miotriage.render.report.markdown import render_markdown
from miotriage.render.report.view import ERROR, PASSED, SKIPPED, Report, Row
from miotriage.storage.documents import require_unused_directory

RUN_DOCUMENT = json.dumps({"run": {}, "results": [{"verdict": "pass"}]})
MINE = ("--target", "mine", "--device", "cpu")
RENDERERS = {"html": render_html, "markdown": render_markdown, "junit": render_junit}
NON_UTF8_NAME = os.fsdecode(b"r\xe9sum\xe9")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    write_target(directory / "mine", "t.y[...] = t.x * t.w")
    assert run_miotriage("run", format_pointwise_command(2), *MINE, "--out", "run", cwd=directory).returncode == 0
    return directory / "run"


def write_reports(directory):
    report = Report("run", PASSED, "1 pass", [], [Row(PASSED, "pass", "command")])
    paths = [directory / name for name in REPORT_FILES.values()]
    for path, format_name in zip(paths, REPORT_FILES, strict=True):
        path.write_text(RENDERERS[format_name](report))
    return paths


def limit_file_size(byte_count):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, byte_count))


@pytest.mark.parametrize(
    "arguments",
    [
        "run --no-such-option --json out.json",
        "gate missing.yaml --json=out.json",
        "convfp16 -n --json out.json",
        "--json out.json --seed x conv",
    ],
)
def test_usage_error_removes_earlier_json(tmp_path, arguments):
    (tmp_path / "out.json").write_text(RUN_DOCUMENT)
    assert run_miotriage(*arguments.split(), cwd=tmp_path).returncode == 2
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ("parse", format_pointwise_command(2)),
        ("run", format_pointwise_command(2), *MINE),
        ("run", format_pointwise_command(2), "--list-instances", *MINE),
        ("bisect", format_pointwise_command(2), *MINE),
        ("compare", format_pointwise_command(2), "--old", "mine", "--new", "mine", "--no-time", "--device", "cpu"),
        ("gate", "checklist.yaml", "--device", "cpu"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_document_of_each_command_is_recognised_as_stale(tmp_path, arguments):
    write_target(tmp_path / "mine", "t.y[...] = t.x * t.w")
    (tmp_path / "checklist.yaml").write_text(
        f"target: mine\nchecks: [{{name: a, problems: '{format_pointwise_command(2)}'}}]"
    )
    assert run_miotriage(*arguments, "--json", "out.json", cwd=tmp_path).returncode == 0
    assert (tmp_path / "out.json").exists()
    clear_destination([arguments[0], "--json", "out.json"])
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize("content", [format_pointwise_command(2), '{"problems": [], "skipped": []}'])
def test_input_mistaken_for_the_json_destination_is_kept(tmp_path, content):
    (tmp_path / "input").write_text(content)
    clear_destination(["run", "--json", "input"])
    assert (tmp_path / "input").read_text() == content


@pytest.mark.parametrize(
    "arguments",
    [
        "run ./old/gate.json --json old/gate.json",
        "run --json link -- old/gate.json",
        "compare --old=old --json old/gate.json",
        "report old -o old/gate.json",
    ],
)
def test_destination_that_is_an_input_is_rejected(tmp_path, arguments):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/gate.json").write_text(RUN_DOCUMENT)
    (tmp_path / "link").symlink_to("old/gate.json")
    with pytest.raises(UsageError, match="name another file"):
        clear_destination(arguments.split())
    assert (tmp_path / "old/gate.json").read_text() == RUN_DOCUMENT


def test_symbolic_link_is_kept_and_an_open_descriptor_is_not_truncated(tmp_path):
    path = tmp_path / "out.json"
    path.write_text(RUN_DOCUMENT)
    (tmp_path / "link").symlink_to(path)
    with path.open("a") as file:
        clear_destination(["run", "--json", f"/dev/fd/{file.fileno()}"])
    assert path.read_text() == RUN_DOCUMENT
    clear_destination(["run", "--json", "link"])
    assert (tmp_path / "link").read_text() == ""


@pytest.mark.parametrize("option", ["-o {}", "-o{}", "-o={}", "--output={}"])
def test_report_destination_is_cleared(tmp_path, option):
    for path in write_reports(tmp_path):
        clear_destination(["report", "missing", *option.format(path.name).split()])
        assert not path.exists()


@pytest.mark.parametrize("prepare", [prepare_for_journal, require_unused_directory])
def test_reports_are_removed_but_a_users_file_of_the_same_name_is_kept(tmp_path, prepare):
    write_reports(tmp_path)
    (tmp_path / "report.md").write_text("My notes on miotriage")
    prepare(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["report.md"]


def test_resume_removes_reports_and_outdated_findings(tmp_path, stored_run):
    shutil.copytree(stored_run.parent, tmp_path, dirs_exist_ok=True)
    paths = write_reports(tmp_path / "run")
    bisect_document = {"version": 1, "run": {"started": "2020-01-01T00:00:00+00:00"}, "findings": []}
    (tmp_path / "run/bisect.json").write_text(json.dumps(bisect_document))
    assert (
        run_miotriage(
            "run",
            format_pointwise_command(2),
            format_pointwise_command(3),
            *MINE,
            "--out=run",
            "--resume",
            cwd=tmp_path,
        ).returncode
        == 0
    )
    assert not any(path.exists() for path in paths)
    assert read_report(tmp_path / "run").kind == "run"


@pytest.mark.parametrize("name", ["gate.json", "compare.json", "bisect.json"])
def test_directory_of_another_command_is_rejected(tmp_path, stored_run, name):
    (tmp_path / name).write_text("{}")
    completed = run_miotriage("merge", stored_run, "--out", ".", cwd=tmp_path)
    assert (completed.returncode, "already holds results" in completed.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_journal_takes_precedence_over_an_earlier_gate_in_a_stored_directory(tmp_path, stored_run):
    shutil.copytree(stored_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "gate.json").write_text("{}")
    assert read_report(tmp_path).kind == "run"


@pytest.mark.parametrize("arguments", ["--version", "--help", "parse smoke", "report {} -o -"])
def test_partial_write_to_standard_output_exits_with_2(tmp_path, stored_run, arguments):
    with (tmp_path / "stdout").open("w") as stdout:
        completed = subprocess.run(
            [*PROGRAM, *arguments.format(stored_run).split()],
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=limit_file_size(5),
        )
    assert (completed.returncode, len(completed.stderr.splitlines())) == (2, 1), completed.stderr


@pytest.mark.parametrize("arguments", ["parse smoke --json out", "report {} --format markdown -o out", "init ."])
def test_failed_write_leaves_no_partial_file(tmp_path, stored_run, arguments):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    arguments = arguments.format(stored_run).split()
    completed = run_miotriage(*arguments, cwd=tmp_path, env=environment, preexec_fn=limit_file_size(50))
    assert (completed.returncode, "cannot write" in completed.stderr) == (2, True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("exception", ["KeyError", "EOFError"])
def test_internal_error_exits_with_125(exception):
    patch = f"import miotriage.cli.parse as p; p.read_selection = lambda *_: exec('raise {exception}'); "
    script = PROGRAM[2].replace("a.main()", f"{patch}a.main()")
    completed = subprocess.run([*PROGRAM[:2], script, "parse", "smoke"], capture_output=True, text=True)
    assert (completed.returncode, "internal error" in completed.stderr) == (125, True)


def test_paths_need_not_be_utf8(tmp_path):
    directory = tmp_path / NON_UTF8_NAME
    write_target(directory / NON_UTF8_NAME, "t.y[...] = t.x * t.w + 1")
    (directory / f"{NON_UTF8_NAME}.txt").write_text(format_pointwise_command(2))
    options = ("--target", NON_UTF8_NAME, "--out", f"{NON_UTF8_NAME}.out", "--device", "cpu", "--no-rules")
    assert run_miotriage("bisect", f"{NON_UTF8_NAME}.txt", *options, cwd=directory).returncode == 1
    report = read_report(directory / f"{NON_UTF8_NAME}.out")
    for render in RENDERERS.values():
        assert rb"r\udce9sum\udce9" in render(report).encode()


@pytest.mark.parametrize("rows", [[], [Row(PASSED, "pass", "a"), Row(SKIPPED, "unsupported", "b")]])
def test_junit_of_an_incomplete_run_has_an_error(rows):
    root = ElementTree.fromstring(render_junit(Report("run", ERROR, "INCOMPLETE", [], rows)))
    assert (root.get("errors"), [error.get("type") for error in root.iter("error")]) == ("1", ["not_judged"])
