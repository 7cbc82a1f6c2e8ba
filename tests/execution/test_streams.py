"""A worker runs ahead of its parent. No response may be attributed to another trial."""

import random
import socket
from itertools import count

import pytest
from small_targets import write_target

from miotriage.execution import executor as executor_module
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

INSTANCES = """
from functools import partial
if (behaviors := BEHAVIORS[problem.n]) == "abort": os.abort()
for index, behavior in enumerate(behaviors):
    yield str(index), partial(launch_instance, behavior)
"""
LAUNCHER = """
def launch_instance(behavior, problem, t, device):
    print("at", problem.n, flush=True)
    if behavior == "crash": os.abort()
    if behavior == "unsupported": raise NotImplementedError
    if behavior != "mismatch": convolve(problem, t, device, extra=behavior == "fault")
"""
BEHAVIORS = ["pass"] * 20 + ["crash", "unsupported", "mismatch", "fault"]


def create_executor(directory, behaviors, workers=None):
    write_target(directory, instances=INSTANCES, top=f"BEHAVIORS = {behaviors}\n{LAUNCHER}")
    return JobExecutor(resolve_target(str(directory)), Settings("cpu", workers=workers))


def create_jobs(sizes, instance=None):
    return [Job(Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1))), instance) for n in sizes]


def run_confirmed(executor, jobs):
    return {job.case.problem.n: results for job, results in executor.run_confirmed_jobs(jobs, lambda job, result: None)}


def get_expected_verdicts(behaviors, instance):
    if behaviors == "abort":
        return [(None, "error")]
    selected = [(str(index), behavior) for index, behavior in enumerate(behaviors) if instance in (None, index)]
    return selected or [(None, "unsupported")]


@pytest.mark.parametrize(("seed", "instance", "workers"), [(0, None, None), (1, 1, None), (2, None, 2)])
def test_every_trial_gets_its_own_verdict(tmp_path, monkeypatch, seed, instance, workers):
    monkeypatch.setattr(executor_module, "BATCH_JOBS", 16)
    rng = random.Random(seed)
    behaviors = {n: rng.choices(BEHAVIORS, k=rng.choice([0, 1, *[2, 3] * 5])) for n in range(1, 70)} | {33: "abort"}
    with create_executor(tmp_path, behaviors, workers) as executor:
        results_by_n = run_confirmed(executor, create_jobs(behaviors, instance))
    assert {n: [(r.instance, r.verdict) for r in results] for n, results in results_by_n.items()} == {
        n: get_expected_verdicts(each, instance) for n, each in behaviors.items()
    }
    crashes = [result for results in results_by_n.values() for result in results if result.verdict == "crash"]
    assert crashes and all(result.detail.output == f"at {result.problem.n}" for result in crashes)


@pytest.mark.parametrize("while_recording", [False, True])
def test_responses_of_an_interrupted_stream_are_discarded(tmp_path, while_recording):
    def raise_interrupt(job, result):
        if job.case.problem.n == 9:
            raise KeyboardInterrupt

    with create_executor(tmp_path, {n: ["pass"] for n in range(1, 30)} | {30: ["mismatch"]}) as executor:
        with pytest.raises(KeyboardInterrupt):
            for job, results in executor.run_confirmed_jobs(
                create_jobs(range(1, 30)), raise_interrupt if while_recording else lambda *_: 0
            ):
                raise_interrupt(job, results)
        assert [result.verdict for result in run_confirmed(executor, create_jobs([30]))[30]] == ["mismatch"]


def test_no_trial_starts_once_real_faults_are_used_up(tmp_path):
    with create_executor(tmp_path, {1: ["crash"], 2: ["pass"]}) as executor:
        executor.max_faults = 0
        results_by_n = run_confirmed(executor, create_jobs([1, 2]))
    assert [result.verdict for results in results_by_n.values() for result in results] == ["error", "error"]


@pytest.mark.parametrize("request_number", [1, 2, 3], ids=["first fork", "reap", "second fork"])
def test_an_interrupt_while_the_server_is_awaited_leaves_the_executor_usable(tmp_path, monkeypatch, request_number):
    send, requests = socket.send_fds, count(1)

    def send_and_interrupt(*arguments):
        send(*arguments)
        if next(requests) == request_number:
            raise KeyboardInterrupt

    monkeypatch.setattr(socket, "send_fds", send_and_interrupt)
    with create_executor(tmp_path, {1: ["pass"], 2: ["mismatch"], 3: ["crash"]}) as executor:
        with pytest.raises(KeyboardInterrupt):
            run_confirmed(executor, create_jobs([1, 2]))
        results_by_n = run_confirmed(executor, create_jobs([1, 3]))
    assert results_by_n[1][0].verdict == "pass" and "signal 6" in results_by_n[3][0].detail.message
