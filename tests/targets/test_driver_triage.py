"""Bisect, compare and gate on an outside driver."""

import ast
import json
import shlex
import subprocess

from program import run_miotriage_json
from targets.drivers import CK, MIOPEN, conv, format_fake_command

from miotriage.targets.revision import run_git

SOUND = format_fake_command("miopen", "STAND_IN_SOUND=1")


def write_program(path, command):
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)


def test_bisect_names_the_failing_solver_and_each_fault_counts(tmp_path):
    driver = format_fake_command("miopen", f"STAND_IN_LOG={tmp_path}/log")
    arguments = conv(2, 16), conv(2, 20), "--target", f"driver:{driver}", "--max-faults", 3, "--no-rules"
    status, document = run_miotriage_json("bisect", *arguments, cwd=tmp_path)
    (finding,) = document["findings"]
    assert (status, finding["verdict"], finding["instances"]) == (1, "fault", ["ConvBad"])
    assert [problem["k"] for problem in finding["problems"]] == [20]
    assert (finding["minimal"]["n"], finding["minimal"]["k"]) == (1, 1)
    calls = map(ast.literal_eval, (tmp_path / "log").read_text().splitlines())
    faults = sum(call["flags"].get("-S") == "ConvBad" and int(call["flags"]["-k"]) % 8 > 0 for call in calls)
    assert faults <= 1 + 3
    again = subprocess.run(shlex.split(finding["minimal_detail"]["call"]), cwd=tmp_path, capture_output=True, text=True)
    assert "Memory access fault" in again.stderr


def test_bisect_names_the_failing_ckprofiler_instance(tmp_path):
    _, document = run_miotriage_json("bisect", conv(3), "--target", CK, "--no-rules", cwd=tmp_path)
    (finding,) = document["findings"]
    assert (finding["verdict"], finding["instances"]) == ("mismatch", ["DeviceConv<64, 64, OddC>"])
    assert (finding["minimal"]["n"], finding["minimal"]["k"]) == (3, 1)


def test_each_revision_is_built_and_one_that_does_not_build_is_skipped(tmp_path):
    repository = tmp_path / "library"
    repository.mkdir()
    run_git(repository, "init")
    commits = []
    for command in (SOUND, SOUND, None, SOUND, format_fake_command("miopen"), format_fake_command("miopen")):
        write_program(repository / "driver.in", command or "syntax error")
        run_git(repository, "add", ".")
        run_git(repository, *"-c user.name=a -c user.email=a@example.invalid commit --allow-empty -m change".split())
        commits.append(run_git(repository, "rev-parse", "HEAD"))
    build = "! grep -q 'syntax error' driver.in && mkdir build && cp driver.in build/MIOpenDriver"
    arguments = "--target", "driver:build/MIOpenDriver", "--good", commits[0], "--build", build, "--no-rules"
    _, document = run_miotriage_json("bisect", conv(1, 9), *arguments, "--out", tmp_path / "out", cwd=repository)
    (finding,) = document["findings"]
    assert (finding["commit"], finding["instances"]) == (commits[4], ["ConvBad"])
    assert not run_git(repository, "status", "--porcelain")


def test_compare_tells_a_broken_solver_and_a_slower_one(tmp_path):
    sides = "--old", f"driver:{SOUND}", "--new", f"driver:{format_fake_command('miopen', 'STAND_IN_SLOW=2')}"
    status, document = run_miotriage_json("compare", conv(1, 9), conv(1), *sides, cwd=tmp_path)
    changes = {change["problem"]["k"]: change for change in document["changes"]}
    assert (status, changes[9]["change"], changes[9]["new"]["instance"]) == (1, "broken", "ConvBad")
    assert (changes[8]["change"], changes[8]["old"]["ms"], changes[8]["new"]["ms"]) == ("slower", 0.25, 0.5)


def test_a_checklist_finds_its_driver_beside_it_and_waives_one_solver(tmp_path):
    release = tmp_path / "release"
    release.mkdir()
    write_program(release / "MIOpenDriver", MIOPEN.removeprefix("driver:"))
    (release / "problems.txt").write_text(conv(1, 9))
    checklist = "name: R\ntarget: driver:./MIOpenDriver\nchecks:\n  - {name: C, problems: problems.txt}\n"
    waiver = "waivers:\n  - {where: k == 9, instance: ConvBad, reason: known, expires: 2999-01-01}\n"
    for text, expected in ((checklist, 1), (checklist + waiver, 0)):
        (release / "checklist.yaml").write_text(text)
        assert run_miotriage_json("gate", "release/checklist.yaml", cwd=tmp_path)[0] == expected


def test_all_instances_overrides_a_pasted_pin_in_compare_and_gate(tmp_path):
    pinned = conv(1, 9) + " -S ConvGood"
    sides = "--old", f"driver:{SOUND}", "--new", MIOPEN, "--no-time", "--instance", "all"
    assert run_miotriage_json("compare", pinned, *sides, cwd=tmp_path)[0] == 1
    checks = [{"name": "pinned", "problems": pinned}, {"name": "all", "problems": pinned, "instance": "all"}]
    (tmp_path / "checklist.yaml").write_text(json.dumps({"target": MIOPEN, "checks": checks}))
    _, document = run_miotriage_json("gate", "checklist.yaml", cwd=tmp_path)
    assert [check["state"] for check in document["checks"]] == ["passed", "failed"]
