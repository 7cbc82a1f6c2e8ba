"""The only changes of speed here are by a factor of 20, which timing noise can neither hide nor cause."""

import json

import pytest
from factories import create_result, create_run, store_run, write_problems, write_target
from program import run_miotriage, run_miotriage_json

from miotriage.commands.compare import resolve_side, select_shared_options
from miotriage.errors import UsageError
from miotriage.storage.journal import read_run

UNSUPPORTED, WRONG, SLOW = {}, {"plain": 0}, {"plain": 20}


def list_changes(document):
    return [(change["problem"]["k"], change["change"]) for change in document["changes"]]


def test_every_kind_of_change_is_sorted_by_severity(tmp_path, device_name):
    write_target(tmp_path / "old", {1: SLOW, 2: UNSUPPORTED, 3: WRONG, 4: WRONG, 5: {"slow": 20, "quick": 1}})
    write_target(tmp_path / "new", {4: WRONG, 5: {"slow": 20}, 6: UNSUPPORTED, 7: {"plain": 1, "extra": 0}})
    write_problems(tmp_path / "list.txt", *range(1, 8))
    arguments = "compare", "list.txt", "--old", "old", "--new", "new", "--device", device_name, "--out", "out"
    status, document = run_miotriage_json(*arguments, cwd=tmp_path)
    assert status == 1
    assert list_changes(document) == [
        (7, "broken"),
        (6, "dropped"),
        (5, "slower"),
        (4, "still_failing"),
        (3, "fixed"),
        (2, "added"),
        (1, "faster"),
    ]
    broken, _, slower, still_failing = document["changes"][:4]
    assert (broken["new"]["instance"], broken["new"]["ms"], still_failing["speed"]) == ("extra", None, None)
    assert (slower["old"]["instance"], slower["new"]["instance"]) == ("quick", "slow")
    assert slower["new"]["ms"] > slower["old"]["ms"] > 0
    assert json.loads((tmp_path / "out/compare.json").read_text()) == document
    assert "WORSE" in run_miotriage("report", "out", "--format", "markdown", cwd=tmp_path).stdout
    again = run_miotriage(*arguments, cwd=tmp_path)
    assert (again.returncode, "already holds results" in again.stderr) == (2, True)


def test_a_timed_run_and_a_target_against_it(tmp_path, device_name):
    write_target(tmp_path / "old", {1: {**SLOW, "wrong": 0}})
    write_target(tmp_path / "new", {})
    write_problems(tmp_path / "list.txt", 1, 2)
    options = "--target", "old", "--time", "--seed", 5, "--device", device_name, "--out", "stored"
    completed = run_miotriage("run", "list.txt", *options, "--json", "run.json", cwd=tmp_path)
    passed, wrong, _ = json.loads((tmp_path / "run.json").read_text())["results"]
    assert (completed.returncode, wrong["ms"]) == (1, None)
    assert passed["detail"]["tflops"] == pytest.approx(2 * 2 * 4 * 9 * 16 / passed["ms"] / 1e9)
    assert all(text in completed.stdout for text in ("TFLOP/s", "GB/s", "geometric mean", "weighted"))

    _, document = run_miotriage_json(
        "compare", "--old", "stored", "--new", "new", "--device", device_name, cwd=tmp_path
    )
    by_k = {change["problem"]["k"]: change for change in document["changes"]}
    assert (by_k[1]["change"], document["new"]["seed"]) == ("fixed", 5)
    assert by_k[2]["speed"]["old_ms"] == by_k[2]["old"]["ms"] > 0


def test_a_pass_that_crashes_during_timing_becomes_an_error(tmp_path):
    write_target(tmp_path / "late_crash", {})
    with (tmp_path / "late_crash/target.py").open("a") as target:
        target.write(
            "import os\n"
            "def instances(problem):\n"
            "    yield 'plain', lambda *arguments: os._exit(9) if arguments[2].timing else direct.run(*arguments)\n"
        )
    write_problems(tmp_path / "list.txt", 1)
    status, document = run_miotriage_json(
        "run", "list.txt", "--target", "late_crash", "--time", "--device", "cpu", cwd=tmp_path
    )
    assert (status, "timing it failed" in document["results"][0]["detail"]["message"]) == (125, True)
    sides = "--old", "late_crash", "--new", "direct", "--device", "cpu", "--out", "out"
    status, document = run_miotriage_json("compare", "list.txt", *sides, cwd=tmp_path)
    assert (status, list_changes(document)) == (125, [(1, "undecided")])
    for side, verdict in (("old", "error"), ("new", "pass")):
        assert (
            document["changes"][0][side]["verdict"] == read_run(tmp_path / "out" / side).results[0].verdict == verdict
        )


def test_a_target_runs_with_the_stored_run_s_options(tmp_path):
    run = read_run(store_run(create_run([create_result("pass")], seed=3, tolerance=4.0), tmp_path / "stored"))
    shared = select_shared_options([run], {"seed": 3})
    assert (shared["seed"], shared["tolerance"], shared["instance"]) == (3, 4.0, None)
    assert select_shared_options([], {"instance": 0}) == {"seed": 0, "tolerance": 1.0, "instance": 0}
    with pytest.raises(UsageError, match="was run with --instance all"):
        select_shared_options([run], {"instance": 0})
    with pytest.raises(UsageError, match=r"name one inside it, such as .*stored"):
        resolve_side(str(tmp_path), None)


def test_a_target_inherits_the_stored_timeout_and_a_launcher_error_is_not_fixed(tmp_path):
    store_run(
        create_run([create_result("crash", "direct", where="target.py:9")], "cpu", timeout=77.0), tmp_path / "stored"
    )
    status, document = run_miotriage_json(
        "compare", "--old", "stored", "--new", "direct", "--device", "cpu", cwd=tmp_path
    )
    assert (status, list_changes(document), document["new"]["timeout"]) == (125, [(8, "undecided")], 77)
    assert document["changes"][0]["message"].startswith("old was not judged: crash")


def test_two_stored_runs(tmp_path):
    store_run(create_run([create_result("pass", k=1, ms=1), create_result("fault", k=2)]), tmp_path / "a")
    store_run(create_run([create_result("pass", k=1, ms=7), create_result("pass", k=2)], model="A100"), tmp_path / "b")
    store_run(
        create_run([create_result("pass", k=1, ms=1), create_result("fault", k=2)], planned=3), tmp_path / "stopped"
    )
    completed = run_miotriage("compare", "--old", "a", "--new", "b", cwd=tmp_path)
    assert (completed.returncode, "The devices differ" in completed.stdout) == (0, True)
    status, document = run_miotriage_json("compare", "--old", "b", "--new", "a", "--where", "k == 2", cwd=tmp_path)
    assert (status, list_changes(document)) == (1, [(2, "broken")])
    assert document["selection"] == '--where "k == 2"'
    store_run(create_run([create_result("pass", k=1)], shard="2/2"), tmp_path / "shard")
    assert "(only --shard 2/2)" in run_miotriage("compare", "--old", "shard", "--new", "shard", cwd=tmp_path).stdout
    completed = run_miotriage("compare", "--old", "a", "--new", "stopped", cwd=tmp_path)
    assert (completed.returncode, "1 more not finished" in completed.stdout.partition("\n")[0]) == (125, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--old", "direct", "--new", "direct"), "needs an INPUT"),
        (("smoke", "--old", "direct", "--new", "nowhere"), "no target 'nowhere'"),
        (("smoke", "--old", "direct", "--new", "direct", "--budget", "nan"), "--budget"),
    ],
)
def test_a_usage_error_creates_no_file(tmp_path, arguments, message):
    completed = run_miotriage("compare", *arguments, cwd=tmp_path)
    assert (completed.returncode, message in completed.stderr, list(tmp_path.iterdir())) == (2, True, [])
