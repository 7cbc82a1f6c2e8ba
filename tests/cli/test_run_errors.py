"""Runs that must not end in a wrong verdict, a wrong status or a lost file."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from program import PROGRAM, run_miotriage, run_miotriage_json
from small_targets import format_pointwise_command, write_target

from miotriage.devices.errors import InvalidAccess
from miotriage.execution.executor import JobExecutor
from miotriage.results.settings import Settings
from miotriage.targets.faults import create_fault_outcome
from miotriage.targets.spec import resolve_target

RUN_MINE = ("run", format_pointwise_command(2), "--target", "mine", "--device", "cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--target", ""), "name is empty"),
        (("--target", "~nobody-at-all/mine"), "no target"),
        (("--json", "/proc/results.json"), "cannot write --json"),
    ],
)
def test_bad_options_are_rejected_before_anything_runs(tmp_path, options, message):
    completed = run_miotriage("run", format_pointwise_command(2), *options, cwd=tmp_path)
    assert (completed.returncode, completed.stdout) == (2, "")
    assert message in completed.stderr


def test_a_closed_pipe_costs_neither_the_status_nor_the_json(tmp_path):
    write_target(tmp_path / "mine", "t.y[...] = t.x * t.w")
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        *PROGRAM,
        *RUN_MINE,
        "--json",
        "out.json",
        "MIOpenDriver pool -n 1 -c 1\n" + format_pointwise_command(2),
    ]  # which has a note printed
    completed = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=writer)
    os.close(writer)
    assert completed.returncode == 0
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["verdict"] == "pass"


def test_closed_standard_streams_are_no_failure(tmp_path):
    write_target(tmp_path / "mine", "t.y[...] = t.x * t.w")
    assert subprocess.call(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *PROGRAM, *RUN_MINE], cwd=tmp_path) == 0


def test_a_library_that_crashes_on_import_is_no_failure_of_a_kernel(tmp_path):
    write_target(tmp_path / "mine", top='PRELOAD = ("broken",)')
    (tmp_path / "broken.py").write_text("import os; os.kill(os.getpid(), 9)")
    completed = run_miotriage(*RUN_MINE, cwd=tmp_path)
    assert (completed.returncode, "crashes on import" in completed.stderr) == (2, True)


def test_compiling_takes_no_module_of_the_targets_for_pythons(tmp_path):
    write_target(tmp_path / "mine")
    (tmp_path / "mine/scale.h").write_text(f"#define SCALE 1\nenum {{ never_cached_{time.time_ns()} }};")
    for name in sys.stdlib_module_names:
        (tmp_path / f"mine/{name}.py").write_text("raise SystemExit")
    assert run_miotriage(*RUN_MINE, cwd=tmp_path, new_interpreter=True).returncode == 0


@pytest.mark.new_interpreter
def test_a_json_py_in_the_current_directory_is_not_taken_for_pythons(tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    with JobExecutor(resolve_target("direct"), Settings("cpu")) as executor:
        assert executor.device.name == "cpu"


def test_instances_that_fail_differently_are_listed_apart(tmp_path):
    instances = 'yield "idle", lambda *_: None\nyield "a", run\nyield "b", run'
    write_target(tmp_path / "mine", "print('no licence', flush=True); os._exit(1)", instances)
    lines = run_miotriage(*RUN_MINE, cwd=tmp_path).stdout.splitlines()
    assert [(line.split(":")[0], line.split("  [")[1].split(";")[0]) for line in lines if "  [" in line] == [
        ("crash", "a, b"),
        ("mismatch", "idle"),
    ]
    assert "    | no licence" in lines


def test_an_invalid_access_takes_precedence_over_the_hang_that_follows(tmp_path):
    write_target(tmp_path / "mine", 'device.kernel("scan.cu", "scan")((1,), (1,), (t.x,))')
    (tmp_path / "mine/scan.cu").write_text("__global__ void scan(volatile float* x) { while (x[2] != 7) {} }")
    _, document = run_miotriage_json(*RUN_MINE, "--timeout", 1, cwd=tmp_path)
    (result,) = document["results"]
    assert (result["verdict"], *map(result["detail"].get, ("tensor", "access", "side"))) == (
        "fault",
        "x",
        "read",
        "after",
    )


def test_bytes_is_the_furthest_of_all_equivalent_out_of_bounds_lines():
    accesses = [
        InvalidAccess("x", "read", "after", 12, "k.cu:11"),
        InvalidAccess("x", "read", "after", 4, "k.cu:9"),
        InvalidAccess("x", "read", "before", 64, "k.cu:12"),
    ]
    detail = create_fault_outcome(*accesses).detail.to_json()
    assert (detail["bytes"], detail["where"], len(detail["others"])) == (12, "k.cu:9", 2)


def test_a_kernels_template_counts_as_source(tmp_path):
    write_target(tmp_path)
    hashes = set()
    for text in "12":
        (tmp_path / "conv.cu.j2").write_text(text)
        hashes.add(resolve_target(str(tmp_path)).source_hash)
    assert len(hashes) == 2


def test_a_temporary_directory_does_not_survive_kill_9(tmp_path):
    script = (
        "import os; from miotriage.temporary import TemporaryDirectory;"
        "directory = TemporaryDirectory('copy-').path; (directory / 'file').touch(); print(directory, flush=True);"
        "os.kill(os.getpid(), 9)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2])}
    completed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert completed.stdout.startswith(str(tmp_path))
    deadline = time.monotonic() + 20
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["run", "bisect", "explore"])
def test_build_without_a_revision_is_a_usage_error(tmp_path, command):
    completed = run_miotriage(
        command, format_pointwise_command(2), "--target", "direct", "--build", "make", cwd=tmp_path
    )
    assert (completed.returncode, "--build runs only in a revision" in completed.stderr) == (2, True)


def test_listing_instances_beside_an_invalid_command_is_incomplete(tmp_path):
    arguments = (
        f"{format_pointwise_command(2)}\n{format_pointwise_command(0)}",
        "--target",
        "direct",
        "--device",
        "cpu",
        "--list-instances",
    )
    assert run_miotriage("run", *arguments, cwd=tmp_path).returncode == 125
