"""--python and --env, with real virtual environments and shared libraries."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import venv
from itertools import pairwise
from pathlib import Path

import pytest
from program import TESTS, run_miotriage, run_miotriage_json
from small_targets import format_pointwise_command, write_list, write_target

import miotriage
from miotriage.errors import UsageError
from miotriage.execution.paired_timing import PROCESS_PAIRS
from miotriage.locations import PACKAGE
from miotriage.targets.environment import Environment, create_environment, parse_assignments
from miotriage.targets.spec import resolve_target
from miotriage.timing.sampling import TimingComparison
from miotriage.timing.statistics import Interval
from miotriage.triage.gate.checklist import read_checklist

PROBLEM = format_pointwise_command(4)
# The library is Python's `mylib`, or else libmine.so. It is defective for n >= LIMIT.
TARGET_TOP = """
import ctypes, os
try:
    from mylib import LIMIT
except ImportError:
    LIMIT = ctypes.c_int.in_dll(ctypes.CDLL("libmine.so"), "limit").value
"""
TARGET_BODY = """
if device.timing and (log := os.environ.get("CALL_LOG")):
    with open(log, "a") as stream:
        print(os.getpid(), file=stream)
if device.timing and os.environ.get("FAILS_WHEN_TIMED"):
    os._exit(3)
for _ in range(int(os.environ.get("REPEATS", 1))):
    convolve(problem, t, device, extra=int(problem.n >= LIMIT))
"""


def create_virtual_environment(directory, import_directories, limit=None):
    venv.create(directory, symlinks=True)
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "paths.pth").write_text("\n".join(map(str, import_directories)))
    if limit:
        (packages / "mylib.py").write_text(f"LIMIT = {limit}")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """`good` and `bad` are virtual environments, and their lib/ has that version of the shared library."""
    directory = tmp_path_factory.mktemp("environments")
    write_target(directory / "target", TARGET_BODY, top=TARGET_TOP)
    write_list(directory / "list.txt", [2, 4])
    paths = [TESTS.parent, *site.getsitepackages(), *(entry for entry in sys.path if entry.endswith("-packages"))]
    for name, limit in (("good", 100), ("bad", 3)):
        create_virtual_environment(directory / name, paths, limit)
        command = "g++", "-shared", "-nostdlib", "-x", "c", "-", "-o", directory / name / "lib/libmine.so"
        subprocess.run(command, input=f"int limit = {limit}; void run(void) {{}}", text=True, check=True)
    return directory


def list_changes(document):
    return {change["problem"]["n"]: change["change"] for change in document["changes"]}


def test_each_side_has_its_own_interpreter_despite_the_callers_pythonpath(project, tmp_path, monkeypatch):
    (tmp_path / "mylib.py").write_text("LIMIT = 100")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}")
    sides = "--old", "target", "--new", "target", "--old-python", "good", "--new-python", "bad/bin/python"
    arguments = "compare", "list.txt", *sides, "--no-time", "--device", "cpu", "--out", tmp_path / "out"
    status, document = run_miotriage_json(*arguments, cwd=project)
    assert (status, list_changes(document)) == (1, {2: "same", 4: "broken"})
    assert [document[side]["python"] for side in ("old", "new")] == [
        f"{project}/{name}/bin/python" for name in ("good", "bad")
    ]
    report = run_miotriage("report", tmp_path / "out", "--format", "markdown", cwd=project).stdout
    assert "Old interpreter" in report and f"--python {project}/bad/bin/python" in report


def test_timing_alternates_between_the_two_processes(project, tmp_path, device_name):
    library = {"LD_LIBRARY_PATH": f"{project}/good/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    document = miotriage.compare(
        PROBLEM,
        *[project / "target"] * 2,
        env={**library, "CALL_LOG": tmp_path / "calls"},
        new_env={"REPEATS": 40},
        device=device_name,
    )
    assert (document["exit_status"], list_changes(document)) == (1, {4: "slower"})
    pids = (tmp_path / "calls").read_text().split()
    switch_count = sum(pid != next_pid for pid, next_pid in pairwise(pids))
    assert len(set(pids)) == 2 * PROCESS_PAIRS
    assert switch_count >= document["changes"][0]["speed"]["rounds"]


def test_a_change_of_speed_in_one_pair_of_processes_is_undecided():
    def create_comparison(low, middle, high, change):
        return TimingComparison("a", "a", 1.0, middle, Interval(low, middle, high), 10, change)

    slower = create_comparison(1.2, 1.3, 1.4, "slower")
    assert slower.add_repetition(create_comparison(0.99, 1.0, 1.01, "same")).change == "undecided"
    confirmed = slower.add_repetition(create_comparison(1.1, 1.2, 1.3, "slower"))
    assert (confirmed.change, confirmed.ratio, confirmed.rounds) == ("slower", (1.1, 1.2, 1.4), 20)


def test_a_side_that_fails_while_timed_gets_the_error(project):
    options = {"python": project / "good", "old_env": {"FAILS_WHEN_TIMED": 1}, "device": "cpu"}
    (change,) = miotriage.compare(PROBLEM, *[project / "target"] * 2, **options)["changes"]
    assert (change["old"]["verdict"], change["new"]["verdict"]) == ("error", "pass")


def test_a_gate_compares_two_builds_of_a_shared_library(project, tmp_path):
    check = "{name: new, problems: list.txt, baseline: target, where: n == 4, env: {LD_LIBRARY_PATH: bad/lib}"
    (project / "gate.yaml").write_text(
        f"target: target\nchecks:\n- {check}, baseline_env: {{LD_LIBRARY_PATH: good/lib}}}}"
    )
    status, document = run_miotriage_json("gate", project / "gate.yaml", "--device", "cpu", cwd=tmp_path)
    (check,) = document["checks"]
    assert (status, check["entries"][0]["outcome"]) == (1, "fault")
    assert check["baseline"]["env"] == {"LD_LIBRARY_PATH": f"{project}/good/lib"}


def test_a_search_path_that_selects_no_library_is_an_error(project, tmp_path):
    old_env, new_env = {"LD_LIBRARY_PATH": project / "good/lib"}, {"LD_LIBRARY_PATH": f"{tmp_path}:{project}/good/lib"}
    with pytest.raises(UsageError, match=f"the new side loaded no file from LD_LIBRARY_PATH={tmp_path},"):
        miotriage.compare(PROBLEM, *[project / "target"] * 2, old_env=old_env, new_env=new_env, device="cpu")


def test_a_library_that_cannot_be_preloaded_is_an_error(project):
    with pytest.raises(UsageError, match=r"LD_PRELOAD: 'libabsent\.so' cannot be preloaded"):
        miotriage.run(PROBLEM, project / "target", env={"LD_PRELOAD": "libabsent.so"}, device="cpu")
    variables = {"LD_PRELOAD": "libmine.so", "LD_LIBRARY_PATH": f"{project}/good/lib"}
    assert create_environment(None, variables).interpreter.executable


def test_libraries_with_one_soname_are_timed_in_separate_processes(tmp_path):
    top = """
import ctypes, pathlib
ctypes.CDLL(pathlib.Path(__file__).with_name("libcore.so"))
REPEATS = ctypes.c_int.in_dll(ctypes.CDLL("libcore.so"), "repeats").value  # by soname, as a dependency is found
"""
    for name, repeats in (("old", 1), ("new", 40)):
        write_target(tmp_path / name, "for _ in range(REPEATS): convolve(problem, t, device)", top=top)
        command = "g++", "-shared", "-nostdlib", "-Wl,-soname,libcore.so", "-x", "c", "-", "-o", f"{name}/libcore.so"
        subprocess.run(command, input=f"int repeats = {repeats};", text=True, check=True, cwd=tmp_path)
    assert list_changes(miotriage.compare(PROBLEM, tmp_path / "old", tmp_path / "new", device="cpu")) == {4: "slower"}


def test_a_baseline_does_not_inherit_the_checks_environment(project):
    check = "{name: new, problems: list.txt, baseline: target, python: bad, env: {MODE: 1}}"
    (project / "inherit.yaml").write_text(f"target: target\nchecks:\n- {check}")
    shared = create_environment(None, {"MODE": "0", "OTHER": "x"})
    (check,) = read_checklist(project / "inherit.yaml", environment=shared).checks
    assert check.target.environment == Environment(f"{project}/bad/bin/python", (("MODE", "1"), ("OTHER", "x")))
    assert check.baseline.environment == shared


def test_a_finding_reproduces_and_publishes_no_unknown_value(project, tmp_path, monkeypatch):
    secrets = "--env", "SERVER=hunter2@host", "--env", "MY_TOKEN=987"
    options = "--python", "bad", "--env", "REPEATS=2", *secrets, "--device", "cpu", "--no-rules", "--out", tmp_path
    completed = run_miotriage("bisect", PROBLEM, "--target", "target", *options, cwd=project)
    assert completed.returncode == 1
    stored = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter2" not in stored + completed.stdout + completed.stderr
    header = json.loads((tmp_path / "bisect.json").read_text())["run"]
    assert header["env"] == {"MY_TOKEN": None, "REPEATS": "2", "SERVER": None}
    _, *argv = shlex.split((tmp_path / "finding-1/command.txt").read_text())
    assert "--env MY_TOKEN has no value" in run_miotriage(*argv, cwd=project).stderr
    monkeypatch.setenv("MY_TOKEN", "987")
    monkeypatch.setenv("SERVER", "hunter2@host")
    assert run_miotriage(*argv, "--out", tmp_path / "again", cwd=project).returncode == 1


def test_resume_and_merge_need_the_same_environment(project, tmp_path):
    def run_problem(name, python="good", **env):
        options = {"python": project / python, "env": env, "out": tmp_path / name, "resume": True, "device": "cpu"}
        return miotriage.run(PROBLEM, project / "target", **options)

    assert run_problem("first", MODE="fast")["exit_status"] == 0
    for change, message in (
        ({"MODE": "slow"}, "the variable MODE has changed"),
        ({"MODE": "fast", "OTHER": 1}, "--env OTHER unset, not 1"),
        ({"MODE": "fast", "python": "bad"}, "--python .*good/bin/python, not .*bad/bin/python"),
    ):
        with pytest.raises(UsageError, match=message):
            run_problem("first", **change)
    run_problem("second")
    completed = run_miotriage("merge", "first", "second", "--out", "merged", cwd=tmp_path)
    assert (completed.returncode, "differ in --env MODE" in completed.stderr) == (2, True)


def test_revisions_keep_the_environment(project, tmp_path):
    shutil.copytree(project / "target", tmp_path / "target")
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example.com commit -m first"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    environment = create_environment(None, {"MODE": "1"})
    work_tree, revision = (
        resolve_target(f"{tmp_path}/target{suffix}", environment=environment) for suffix in ("", "@HEAD")
    )
    driver = resolve_target("driver:true", environment=environment)
    specs = revision, work_tree.check_out_revision("HEAD"), work_tree.refresh_digests(), driver.rebase_label(tmp_path)
    assert [spec.environment for spec in specs] == [environment] * len(specs)


def test_a_driver_is_found_on_the_path_of_env_and_gets_its_variables(tmp_path):
    (tmp_path / "mydriver").write_text(f'#!/bin/sh\necho "$MODE" > {tmp_path}/seen\n')
    (tmp_path / "mydriver").chmod(0o755)
    options = "--target", "driver:mydriver", "--env", f"PATH={tmp_path}:{os.environ['PATH']}", "--env", "MODE=a b"
    run_miotriage(*PROBLEM.split(), *options, cwd=tmp_path)
    assert (tmp_path / "seen").read_text() == "a b\n"


def test_pythonpath_of_env_replaces_the_callers(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "old"))
    monkeypatch.syspath_prepend(tmp_path / "old")
    path = create_environment(None, {"PYTHONPATH": f"{tmp_path}:{TESTS.parent}"}).interpreter.import_path
    assert path[0] == str(tmp_path) and str(tmp_path / "old") not in path


def test_an_interpreter_needs_this_miotriage(tmp_path, monkeypatch):
    monkeypatch.chdir(TESTS.parent)  # the current directory is no part of its path
    create_virtual_environment(tmp_path / "empty", [tmp_path])
    python = tmp_path / "empty/bin/python"
    with pytest.raises(UsageError, match=f"has no miotriage: run `{python} -m pip install --editable {TESTS.parent}`"):
        resolve_target("direct", environment=create_environment(str(python), {}))
    shutil.copytree(PACKAGE, tmp_path / "miotriage", ignore=shutil.ignore_patterns("__pycache__"))
    assert create_environment(str(python), {}).interpreter.prefix == str(tmp_path / "empty")
    (tmp_path / "miotriage/workers/protocol.py").write_text("")
    with pytest.raises(UsageError, match=r"differs from this one .* --force-reinstall"):
        resolve_target("direct", environment=create_environment(str(python), {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run smoke --python missing", "--python 'missing' is neither an executable file nor an environment"),
        ("run smoke --python false", "does not run as Python 3: exit status 1"),
        ("run smoke --env LD_LIBRARY_PATH=missing", "missing does not exist"),
        ("run smoke --env A-B=1", "letters, digits and underscores"),
        ("run smoke --env A=1 --ray auto", "cannot be combined with --ray"),
        ("run smoke --target driver:true --python true", "no Python interpreter can be selected"),
        ("compare smoke --old direct --new direct --new-env UNSET_NAME", "--new-env UNSET_NAME has no value"),
        ("compare smoke --old stored --new direct --old-env A=1", "stored is a stored run"),
    ],
)
def test_invalid_options(arguments, message, tmp_path):
    (tmp_path / "stored").mkdir()
    (tmp_path / "stored/journal.jsonl").touch()
    completed = run_miotriage(*arguments.split(), cwd=tmp_path)
    assert (completed.returncode, message in completed.stderr) == (2, True), completed.stderr


def test_search_paths_become_absolute_and_inherited_entries_may_be_absent(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/absent")
    assignments = parse_assignments(["A=1", "A=b=c", "LD_LIBRARY_PATH=.:/absent:", "LD_PRELOAD=libm.so.6"])
    assert dict(create_environment(None, assignments, base=Path(tmp_path)).assignments) == {
        "A": "b=c",
        "LD_LIBRARY_PATH": f"{tmp_path}:/absent:",
        "LD_PRELOAD": "libm.so.6",
    }
