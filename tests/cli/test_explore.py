import json
import shlex
import signal
import subprocess
import time

import pytest
from program import PROGRAM, run_miotriage, run_miotriage_json
from small_targets import format_pointwise_command, write_target

from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import read_inputs
from miotriage.problems.rules import Rule
from miotriage.results.settings import Settings
from miotriage.storage.journal import read_run
from miotriage.targets.spec import resolve_target
from miotriage.triage.explore.exploration import ExploreOptions, explore_cases

EXPLORE = ("explore", format_pointwise_command(8), "--target", "mine", "--device", "cpu", "--budget", 600)
PLAIN = """
if (problem.dtype, problem.layout, problem.groups) == ("fp32", "NCHW", 1):
    yield "first", run
    if problem.n % 2 == 0:
        yield "second", run
"""
CORRECT_BODY = "direct.run(problem, t, device)\n"
DIRECT = 'from miotriage import kit\ndirect = kit.borrow("direct")\n'
SLOW_START = DIRECT + "from miotriage.problems import Conv\nSLOW = Conv(n=8, c=1, k=1, input=(1, 1), filter=(1, 1))\n"


def create_target(directory, body=CORRECT_BODY):
    """It supports plain forward convolutions."""
    return write_target(directory / "mine", body, PLAIN, top=DIRECT)


def test_correct_target_passes_identically_with_any_workers_and_unsupported_neighbours_do_not_count(tmp_path):
    create_target(tmp_path)
    status, document = run_miotriage_json(*EXPLORE, "--count", 40, "--out", "out", cwd=tmp_path)
    tried = [each["verdict"] for each in document["tried"]]
    assert (status, document["findings"], len(tried), set(tried)) == (0, [], 40, {"pass", "unsupported"})
    batches = [each["problem"]["n"] for each in document["tried"] if each["verdict"] == "pass"]
    assert len(document["results"]) == sum(2 - n % 2 for n in batches)
    assert read_run(tmp_path / "out").exit_status == 0
    _, repeated = run_miotriage_json(*EXPLORE, "--count", 35, "--workers", 2, cwd=tmp_path, new_interpreter=True)
    assert repeated["tried"] == document["tried"][:35]  # under another hash seed too


def test_failing_neighbour_is_bisected_and_reported(tmp_path):
    create_target(tmp_path, CORRECT_BODY + "if problem.n % 2 and problem.n > 1: t.x[...] = 7")
    status, document = run_miotriage_json(*EXPLORE, "--first", "--out", "out", cwd=tmp_path)
    (finding,) = document["findings"]
    assert (status, finding["verdict"], finding["minimal"]["n"]) == (1, "fault", 3)
    assert [each["verdict"] for each in document["tried"]].index("fault") == len(document["tried"]) - 1
    assert finding["command"] in run_miotriage("report", "out", "--format", "markdown", cwd=tmp_path).stdout
    status, document = run_miotriage_json(*EXPLORE, "--count", 15, "--within", "n % 2 == 0", cwd=tmp_path)
    assert (status, {each["problem"]["n"] % 2 for each in document["tried"]}) == (0, {0})


def test_subnormal_data_shows_flushing_and_the_reproducer_keeps_it(tmp_path):
    create_target(tmp_path, CORRECT_BODY + "if abs(t.x).max() < 2.0**-120 and t.x.any(): t.y[...] = 0")
    assert run_miotriage(*EXPLORE, "--count", 20, cwd=tmp_path).returncode == 0
    status, document = run_miotriage_json(*EXPLORE, "--tiny", "--first", cwd=tmp_path)
    assert (status, document["tried"][-1]["how"][-1]) == (1, "tiny")
    assert (
        run_miotriage(
            *shlex.split(document["findings"][0]["reproducer"])[1:], "--device", "cpu", cwd=tmp_path
        ).returncode
        == 1
    )


@pytest.mark.parametrize("arguments", [("--within", "g > 1"), (format_pointwise_command(8, 2),)])
def test_it_does_not_pass_when_it_explored_nothing_or_a_given_problem_is_unsupported(tmp_path, arguments):
    create_target(tmp_path)
    assert run_miotriage(*EXPLORE, *arguments, "--count", 12, cwd=tmp_path).returncode == 125


def test_given_problem_that_did_not_run_is_not_a_pass(tmp_path):
    large_problem = "conv -n 512 -c 256 -H 64 -W 64 -k 256 -y 3 -x 3 -F 1"
    cases = read_inputs([format_pointwise_command(8), large_problem]).cases
    with JobExecutor(resolve_target(str(create_target(tmp_path))), Settings("cpu")) as executor:
        for rule, expected in ((None, (1, 125)), (Rule("flops < 2**20"), (0, 0))):
            exploration = explore_cases(
                cases, executor, None, ExploreOptions(seconds=600, max_problems=12, within=rule)
            )
            assert exploration.has_judged_neighbour
            assert (exploration.untested_input_count, exploration.run.exit_status) == expected


def test_count_is_reserved_for_given_problems(tmp_path):
    cases = read_inputs([format_pointwise_command(n) for n in range(1, 401)]).cases
    with JobExecutor(resolve_target(str(create_target(tmp_path))), Settings("cpu")) as executor:
        exploration = explore_cases(cases, executor, None, ExploreOptions(seconds=600, max_problems=405))
    assert (len(exploration.attempts), exploration.untested_input_count) == (405, 0)


def test_shard_without_a_start_is_rejected(tmp_path):
    completed = run_miotriage("explore", format_pointwise_command(8), "--device", "cpu", "--shard", "2/2", cwd=tmp_path)
    assert (completed.returncode, "selects none" in completed.stderr) == (2, True)


def test_killed_exploration_reads_as_unfinished(tmp_path):
    create_target(tmp_path)
    journal = tmp_path / "out" / "journal.jsonl"
    with subprocess.Popen([*PROGRAM, *map(str, EXPLORE), "--out", "out"], cwd=tmp_path) as process:
        while process.poll() is None and not (journal.exists() and journal.read_text().count("finished") > 1):
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    run = read_run(journal.parent)
    assert (run.exit_status, run.missing_count, {result.verdict for result in run.results}) == (125, 1, {"pass"})


def test_real_faults_stay_within_their_share_reruns_and_instances_included(tmp_path):
    body = f"""
        if problem.n != 8:
            address = t.y.ctypes.data
            print(file=open({str(tmp_path / "faults")!r}, "a"))
            ctypes.memset(address, 0, t.y.nbytes + 4096)
        {CORRECT_BODY}
    """
    with JobExecutor(resolve_target(str(create_target(tmp_path, body))), Settings("cpu")) as executor:
        executor.is_gpu = True  # so that a fault which only a guard page saw counts as real
        options = ExploreOptions(seconds=600, max_problems=200, max_faults=3)
        completed = explore_cases(read_inputs([format_pointwise_command(8)]).cases, executor, None, options)
    assert (completed.real_faults, (tmp_path / "faults").read_text(), completed.run.exit_status) == (1, "\n", 1)
    assert "--max-faults" in completed.end_reason


def test_slow_start_precompiles_predicted_problems(tmp_path):
    directory = write_target(tmp_path / "mine", CORRECT_BODY + "if problem == SLOW: time.sleep(0.2)", top=SLOW_START)
    expected = []
    with JobExecutor(resolve_target(str(directory)), Settings("cpu")) as executor:
        executor.schedule_precompile = lambda cases, instance: expected.append([case.problem for case in cases])
        options = ExploreOptions(seconds=600, max_problems=20, within=Rule("direction == 'fwd'"))
        completed = explore_cases(read_inputs([format_pointwise_command(8)]).cases, executor, None, options)
    assert expected == [[attempt.problem for attempt in completed.attempts]]


def test_parse_marks_huge_problems(tmp_path):
    huge = "convfp16 -n 200 -c 64 -H 128 -W 128 -k 8 -y 3 -x 3 -F 1"
    completed = run_miotriage("parse", format_pointwise_command(1), huge, "--json", "out.json", cwd=tmp_path)
    assert ["im2col >= 2^31 bytes" in line for line in completed.stdout.splitlines()[2:4]] == [False, True]
    mark = {"tensor": "im2col", "unit": "bytes", "power": 31, "size": 200 * 64 * 9 * 126 * 126 * 2}
    assert json.loads((tmp_path / "out.json").read_text())["huge"] == [[], [mark]]
