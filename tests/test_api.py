import os
import subprocess
import sys
from pathlib import Path

import pytest
from program import run_miotriage_json
from small_targets import format_pointwise_command, get_verdicts_by_n, write_list, write_target

import miotriage

pytestmark = pytest.mark.new_interpreter
ROOT = Path(__file__).parents[1]
FAULTY = "convolve(problem, t, device, extra=problem.n % 5 == 0)"


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_target(tmp_path / "good")
    write_target(tmp_path / "bad", FAULTY)


def test_importing_the_package_imports_nothing_else():
    check = "import sys, miotriage; print([m for m in sys.modules if m.startswith(('miotriage.', 'numpy'))])"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=ROOT, text=True) == "[]\n"
    assert all(getattr(miotriage, name) for name in miotriage.__all__)
    assert not hasattr(miotriage, "no_such_name")


def test_reading_takes_files_texts_and_problems_and_rejects_invalid_commands():
    three = miotriage.Conv(n=3, c=1, k=1, input=(1, 1), filter=(1, 1))
    inputs = [
        write_list(Path("list.txt"), [1, 2, 3]),
        format_pointwise_command(4),
        three,
        miotriage.Gemm(m=1, n=9, k=1),
    ]
    assert [case.problem.n for case in miotriage.read_problems(inputs, where="n > 1")] == [2, 3, 4, 9]
    write_list(Path("list.txt"), [1, 0])
    with pytest.raises(miotriage.UsageError, match=r"list\.txt:2: invalid"):
        miotriage.read_problems("list.txt")
    assert len(miotriage.read_problems("list.txt", skip_invalid=True)) == 1
    with pytest.raises(miotriage.UsageError, match="no valid"):
        miotriage.read_problems([])


def test_inputs_merge_and_warn_as_in_the_command(capfd):
    inputs = [
        f"{format_pointwise_command(4)} -S 11",
        f"{format_pointwise_command(4)} -S 22 --colour 1",
        {"op": "GEMM", "m": 1, "n": 2, "k": 3},
    ]
    conv, gemm = miotriage.read_problems(inputs)
    assert (conv.solvers, conv.weight, gemm.problem) == (("11", "22"), 2, miotriage.Gemm(m=1, n=2, k=3))
    assert "--colour" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"op": "pool", "n": 1, "c": 2, "k": 2, "input": [4], "filter": [2]}, "op must be one of"),
        ({"op": "gemm", "m": 1, "n": 1, "k": 1, "transb": True}, "did you mean trans_b"),
        ({"op": "gemm", "m": 1, "n": 1, "k": {1}}, "JSON cannot hold"),
        ("404:\nNot Found", "input 2"),
        (None, "an input must be"),
        (b"smoke", "an input must be"),
    ],
)
def test_bad_input_is_a_usage_error_beside_a_good_one(item, message):
    with pytest.raises(miotriage.UsageError, match=message):
        miotriage.read_problems([format_pointwise_command(4), item])


@pytest.mark.parametrize("function", [miotriage.run, miotriage.bisect, miotriage.compare])
@pytest.mark.parametrize(
    "keywords", [{"seed": 1.5}, {"timeout": "5"}, {"workers": True}, {"device": None}, {"build": 1}, {"sead": 1}]
)
def test_bad_keyword_is_a_usage_error(function, keywords):
    targets = ["good"] * (2 if function is miotriage.compare else 1)
    with pytest.raises(miotriage.UsageError, match=next(iter(keywords))):
        function(format_pointwise_command(4), *targets, **keywords)


def test_invalid_command_raises_before_the_run():
    with pytest.raises(miotriage.UsageError, match=r"list\.txt:2: invalid"):
        miotriage.run(write_list(Path("list.txt"), [4, 0]), "good", device="cpu")


def test_build_without_a_revision_raises():
    with pytest.raises(miotriage.UsageError, match="--build"):
        miotriage.run(format_pointwise_command(4), "good", build="make")
    with pytest.raises(miotriage.UsageError, match="--build"):
        miotriage.compare(format_pointwise_command(4), "good", "good", build="make")


def test_run_gives_what_the_command_gives_and_leaves_no_directory(capfd):
    write_list(Path("list.txt"), [4, 5])
    document = miotriage.run("list.txt", "bad", device="cpu")
    assert (document["exit_status"], get_verdicts_by_n(document)) == (1, {4: "pass", 5: "fault"})
    assert (Path("reports").exists(), capfd.readouterr().out) == (False, "")
    _, printed = run_miotriage_json("run", "list.txt", "--target", "bad", "--device", "cpu", cwd=".")
    assert document["results"] == printed["results"]


def test_bisect_shrinks(capfd):
    document = miotriage.bisect(format_pointwise_command(20), Path("bad"), device="cpu", rules=False, out="out")
    assert (document["exit_status"], [finding["minimal"]["n"] for finding in document["findings"]]) == (1, [5])
    assert (Path("out/finding-1/report.md").is_file(), capfd.readouterr().out) == (True, "")


def test_compare_takes_targets_and_stored_runs():
    problems = [format_pointwise_command(4), format_pointwise_command(5)]
    miotriage.run(problems, "good", device="cpu", out="stored", seed=7)
    for old in ("good", "stored"):
        document = miotriage.compare(problems, old, "bad", time=False, device="cpu")
        changes = {change["problem"]["n"]: change["change"] for change in document["changes"]}
        assert (document["exit_status"], changes) == (1, {4: "same", 5: "broken"})
    assert document["new"]["seed"] == 7
    with pytest.raises(miotriage.UsageError, match="seed 7"):
        miotriage.compare(problems, "stored", "bad", device="cpu", seed=8)


def test_a_target_takes_a_result_s_problem_back_until_it_is_closed():
    with miotriage.Target("bad", device="cpu") as target:
        (result,) = target.run(format_pointwise_command(5))["results"]
        assert get_verdicts_by_n(target.run(result["problem"])) == {5: "fault"}
    with pytest.raises(miotriage.UsageError, match="closed"):
        target.run(format_pointwise_command(5))


def test_the_example_makes_each_problem_a_test_case():
    Path("list.txt").write_text(
        "\n".join(
            [
                format_pointwise_command(4),
                format_pointwise_command(5),
                format_pointwise_command(6),
                format_pointwise_command(4, direction=2),
            ]
        )
    )
    variables = {"MIOTRIAGE_TARGET": "bad", "MIOTRIAGE_PROBLEMS": "list.txt", "PYTHONPATH": str(ROOT)}
    completed = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "examples" / "test_kernels.py"],
        env=os.environ | variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "2 failed, 2 passed" in completed.stdout, completed.stdout
    assert "test_problem[line2-fwd]" in completed.stdout
    assert "fault in only: write" in completed.stdout


def test_open_target_sees_an_edit():
    with miotriage.Target("good", device="cpu") as target:
        assert get_verdicts_by_n(target.run(format_pointwise_command(4))) == {4: "pass"}
        Path("good/scale.h").write_text("#define SCALE 2\n")
        assert get_verdicts_by_n(target.run(format_pointwise_command(4))) == {4: "mismatch"}
