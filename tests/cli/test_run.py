import os
import re
import shlex

import pytest
from program import run_miotriage, run_miotriage_json
from small_targets import format_pointwise_command, get_verdicts_by_n, write_list, write_target

ON_MINE = ("--target", "mine", "--device", "cpu")


def test_a_failure_comes_with_a_command_that_reproduces_it(tmp_path):
    write_target(tmp_path / "my kernels", "convolve(problem, t, device, extra=problem.n == 2)")
    write_list(tmp_path / "list.txt", [1, 2, 3])
    completed = run_miotriage("run", "list.txt", "--target", "my kernels", "--device", "cpu", cwd=tmp_path)
    assert completed.stdout.startswith("FAILED  3 problems: 2 pass, 1 fault")
    assert "write 4 bytes past the end of y, at conv.cu:6  [only; list.txt:2]" in completed.stdout
    (command,) = re.findall(r"^ +miotriage (run .*)", completed.stdout, re.MULTILINE)
    assert run_miotriage(*shlex.split(command), cwd=tmp_path).stdout.startswith("FAILED  1 problem: 1 fault")


def test_a_bundled_pass_does_not_read_as_a_pass_for_miopen(tmp_path):
    completed = run_miotriage("run", format_pointwise_command(2), "--target", "direct", "--device", "cpu", cwd=tmp_path)
    assert completed.returncode == 0
    assert "target direct on the cpu device" in completed.stdout
    assert "say nothing about MIOpen" in completed.stdout


def test_the_printed_where_leaves_exactly_the_unsupported_problems_out(tmp_path):
    write_target(tmp_path / "mine")
    inputs = (
        format_pointwise_command(1),
        format_pointwise_command(2, direction=2),
        format_pointwise_command(3),
        format_pointwise_command(4) + " -b 1",
    )
    completed = run_miotriage("run", *inputs, *ON_MINE, cwd=tmp_path)
    assert completed.returncode == 125
    where = shlex.split(re.search(r"--where .*", completed.stdout)[0])
    status, document = run_miotriage_json("run", *inputs, *ON_MINE, *where, cwd=tmp_path)
    assert (status, get_verdicts_by_n(document)) == (0, {1: "pass", 3: "pass"})


def test_an_invalid_command_is_named_and_costs_no_other_result(tmp_path):
    write_target(tmp_path / "mine")
    (tmp_path / "list.txt").write_text(
        f"{format_pointwise_command(1)}\n{format_pointwise_command('abc')}\n"
        f"MIOpenDriver pool -n 1\n{format_pointwise_command(2)}\n"
    )
    completed = run_miotriage("run", "list.txt", *ON_MINE, cwd=tmp_path)
    assert completed.returncode == 125
    assert "list.txt:2: invalid" in completed.stderr
    assert "list.txt:3: skipped" in completed.stderr
    assert "2 problems: 2 pass; 1 invalid command not run" in completed.stdout


@pytest.mark.parametrize(("requested", "ran"), [("all", ["a", "b"]), ("1", ["b"]), ("a", ["a"]), ("2", [None])])
def test_instances_are_selected_by_index_or_name(tmp_path, requested, ran):
    write_target(tmp_path / "mine", instances='yield "a", run\nyield "b", run')
    status, document = run_miotriage_json(
        "run", format_pointwise_command(2), *ON_MINE, "--instance", requested, cwd=tmp_path
    )
    assert (status, [result["instance"] for result in document["results"]]) == (125 if ran == [None] else 0, ran)


def test_listing_instances_runs_nothing(tmp_path):
    write_target(tmp_path / "mine", "os.abort()", instances='yield "a", run\nyield "b", run')
    completed = run_miotriage("run", format_pointwise_command(2), *ON_MINE, "--list-instances", cwd=tmp_path)
    assert (completed.returncode, completed.stdout.splitlines()[1:]) == (0, ["  [0] a", "  [1] b"])


def test_a_target_that_does_not_load_is_an_error_with_its_line(tmp_path):
    write_target(tmp_path / "mine", top="\nx = (\n")
    completed = run_miotriage("run", format_pointwise_command(1), format_pointwise_command(2), *ON_MINE, cwd=tmp_path)
    assert completed.returncode == 125
    assert len(re.findall(r"target\.py:\d+: SyntaxError", completed.stdout)) == 1


def test_a_kernel_that_does_not_compile_is_named_and_compiled_for_one_problem_only(tmp_path):
    write_target(tmp_path / "mine", "convolve(problem, t, device, extra='oops')")
    write_list(tmp_path / "list.txt", [1, 2, 3])
    (tmp_path / "cxx").write_text('echo "$@" >> calls; exec g++ "$@"')
    completed = run_miotriage("run", "list.txt", *ON_MINE, cwd=tmp_path, env=os.environ | {"CXX": "sh cxx"})
    assert "3 problems: 3 error" in completed.stdout
    assert completed.stdout.count("does not compile: conv.cu:6: 'oops'") == 1
    builds = re.findall(r".*EXTRA=oops.* -E ", (tmp_path / "calls").read_text())
    assert sum("MIOTRIAGE_HOSTED" not in build for build in builds) == 2  # traced and plain
    assert sum("MIOTRIAGE_HOSTED" in build for build in builds) <= 2  # each may be retried as a file with host code


def test_the_cpu_device_gives_its_estimate_first(tmp_path):
    write_target(tmp_path / "mine", instances="return ()")
    arguments = ("run", "ssd_fp16", *ON_MINE)
    assert re.match(
        r"estimate: from \d+ \w+ .* to \d+ \w+ .* 8,541 GFLOP", run_miotriage(*arguments, cwd=tmp_path).stderr
    )
    assert run_miotriage(*arguments, "--target", "./mine/", "--resume", cwd=tmp_path).stderr == ""


def test_a_tensor_that_cannot_fit_is_named_by_its_line_and_left_out_of_the_estimate(tmp_path):
    write_target(tmp_path / "mine")
    (tmp_path / "list.txt").write_text(f"{format_pointwise_command(200000)} -c 4000 -H 500 -W 500\n")
    completed = run_miotriage("run", "list.txt", *ON_MINE, cwd=tmp_path)
    assert (completed.returncode, completed.stderr) == (125, "")
    assert re.search(r"error: out of memory: .*\n.* \[list\.txt:1\]", completed.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.txt"], "missing.txt"),
        (["smoke", "--target", "nothing"], "no target 'nothing'"),
        (["smoke", "--device", "tpu"], "unknown device"),
        (["smoke", "--where", "n > 1000000"], "matches --where"),
        (["smoke", "--shard", "0/2"], "--shard"),
        (["smoke", "--timeout", "nan"], "--timeout"),
        (["smoke", "--set", "N"], "NAME=VALUE"),
        ([format_pointwise_command(0)], "no valid convolution"),
    ],
)
def test_bad_usage_exits_with_2_and_leaves_nothing_behind(tmp_path, arguments, message):
    completed = run_miotriage("run", *arguments, cwd=tmp_path)
    assert (completed.returncode, completed.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in completed.stderr


@pytest.mark.parametrize("template", ["gemm", "host", "triton"])
def test_a_template_passes_the_command_that_init_prints(tmp_path, device_name, template):
    if template == "triton" and device_name == "cpu":
        pytest.skip("importing PyTorch takes seconds")
    command = run_miotriage("init", "mine", "--template", template, cwd=tmp_path).stdout.splitlines()[-1].split()
    completed = run_miotriage(*command[1:], "--where", "dtype == 'fp16'", "--device", device_name, cwd=tmp_path)
    assert completed.returncode == 0, completed.stdout


def test_init_writes_a_target_that_passes_and_never_overwrites(tmp_path, device_name):
    assert run_miotriage("init", "mine", cwd=tmp_path).returncode == 0
    assert (
        run_miotriage(
            "run", format_pointwise_command(2), "--target", "mine", "--device", device_name, cwd=tmp_path
        ).returncode
        == 0
    )
    (tmp_path / "mine" / "target.py").write_text("# edited")
    assert run_miotriage("init", "mine", cwd=tmp_path).returncode == 2
    assert (tmp_path / "mine" / "target.py").read_text() == "# edited"


def test_shards_cover_the_input_once(tmp_path):
    whole = run_miotriage_json("parse", "smoke", cwd=tmp_path)[1]["problems"]
    shards = [run_miotriage_json("parse", "smoke", "--shard", f"{i}/3", cwd=tmp_path)[1]["problems"] for i in (1, 2, 3)]
    assert sorted(str(problem) for shard in shards for problem in shard) == sorted(map(str, whole))
