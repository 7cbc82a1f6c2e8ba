import importlib.util
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from program import PROGRAM, run_miotriage, run_miotriage_json
from small_targets import get_verdicts_by_n, write_list, write_target

from miotriage.execution.executor import JobExecutor
from miotriage.execution.run import run_cases
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.storage.journal import read_run
from miotriage.storage.merge import merge_runs
from miotriage.targets.spec import resolve_target

RUN = ("run", "list.txt", "--target", "mine", "--device", "cpu")
FAULTY = "convolve(problem, t, device, extra=problem.n % 5 == 0)"
ISOLATED = ["unshare", "--map-root-user", "--net"]


def get_expected_verdicts(sizes):
    return {n: "pass" if n % 5 else "fault" for n in sizes}


def test_merged_shards_equal_the_whole_and_a_missing_one_is_never_green(tmp_path):
    write_target(tmp_path / "mine", FAULTY)
    write_list(tmp_path / "list.txt", range(1, 8))
    assert [run_miotriage(*RUN, "--shard", f"{i}/3", "--out", i, cwd=tmp_path).returncode for i in (1, 2, 3)] == [
        0,
        1,
        0,
    ]
    status, document = run_miotriage_json("merge", 1, 2, 3, 3, "--out", "all", cwd=tmp_path)
    assert (status, get_verdicts_by_n(document), len(document["results"])) == (1, get_expected_verdicts(range(1, 8)), 7)
    assert [result.to_json() for result in read_run(tmp_path / "all").results] == document["results"]
    completed = run_miotriage("merge", 1, 3, cwd=tmp_path)
    assert (completed.returncode, "7 problems: 5 pass, 2 not finished" in completed.stdout) == (125, True)
    (tmp_path / "mine" / "notes.h").touch()
    run_miotriage(*RUN, "--shard", "2/3", "--out", "edited", cwd=tmp_path)
    assert "differ in the target's source" in run_miotriage("merge", 1, "edited", 3, cwd=tmp_path).stderr
    assert len(list((tmp_path / "reports").iterdir())) == 1, "a refused merge leaves no directory"


def test_an_absent_shard_is_missed_also_where_the_list_was_not_recorded(tmp_path):
    cases = [Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1))) for n in (1, 2)]
    with JobExecutor(resolve_target(str(write_target(tmp_path / "mine"))), Settings("cpu")) as executor:
        directories = [
            run_cases([cases[i - 1]], executor, tmp_path / str(i), header_fields={"shard": f"{i}/2"}).directory
            for i in (1, 2)
        ]
    assert (merge_runs(directories).exit_status, merge_runs(directories[1:]).exit_status) == (0, 125)


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """Mock GPUs for every process started from here. A file `broken-N` makes GPU N lose what is written to it."""
    (tmp_path / "sitecustomize.py").write_text(
        f"""
import os, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from miotriage.devices import registry

def create_mock_class(name):
    from miotriage.devices.cpu.device import CpuDevice

    class MockGpu(CpuDevice):
        count_devices = classmethod(lambda cls: 1 if os.environ.get("CUDA_VISIBLE_DEVICES") else 2)

        def __init__(self, index, threads):
            super().__init__(index, threads)
            os.environ["GPU"] = os.environ.get("CUDA_VISIBLE_DEVICES") or str(index)
            if os.path.exists({str(tmp_path)!r} + "/broken-" + os.environ["GPU"]):
                self.fill_bytes = lambda address, value, nbytes: CpuDevice.fill_bytes(self, address, 0, nbytes)

    return MockGpu

registry.import_device_class, registry.resolve_device = create_mock_class, lambda name: "cpu"
"""
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def create_device_failure_body(directory, sizes):
    """A target's body that logs which process ran each size on which GPU, and takes the GPU down at these sizes."""
    return f"""
        print(problem.n, os.environ["GPU"], os.getpid(), file=open({str(directory / "log")!r}, "a"))
        if problem.n in {sizes}:
            open({str(directory)!r} + "/broken-" + os.environ["GPU"], "w")
            os.abort()
        {FAULTY}
    """


def read_launch_log(directory):
    return [tuple(map(int, line.split())) for line in (directory / "log").read_text().splitlines()]


def test_each_gpu_gets_one_worker_and_one_that_stops_working_is_left_out(tmp_path, two_gpus):
    def run_sizes(*sizes):
        jobs = [Job(Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1)))) for n in sizes]
        return {job.case.problem.n: results[0].verdict for job, results in executor.run_jobs(jobs)}

    notes = []
    with JobExecutor(
        resolve_target(str(write_target(tmp_path / "mine", create_device_failure_body(tmp_path, (6, 12))))),
        Settings("cpu"),
    ) as executor:
        executor.listener = SimpleNamespace(report_event=lambda event: notes.append(event.text))
        assert run_sizes(1, 2, 3, 4) == get_expected_verdicts(range(1, 5))
        assert sorted(gpu for gpu, _ in {entry[1:] for entry in read_launch_log(tmp_path)}) == [0, 1]
        assert (run_sizes(6), run_sizes(7, 8, 9, 11)) == ({6: "crash"}, get_expected_verdicts((7, 8, 9, 11)))
        assert {gpu for n, gpu, _ in read_launch_log(tmp_path) if n > 6} == {1}
        assert (run_sizes(12), run_sizes(13, 14)) == ({12: "crash"}, {13: "error", 14: "error"})
    reason = "is no longer used: the device does not read back what was written to it"
    assert notes == [f"device 0 {reason}", f"device 1 {reason}"]


def test_a_problem_that_breaks_its_gpu_is_not_rerun_on_the_next(tmp_path, two_gpus):
    target = write_target(tmp_path / "mine", create_device_failure_body(tmp_path, (2,)))
    with JobExecutor(resolve_target(str(target)), Settings("cpu")) as executor:
        cases = [Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1))) for n in (1, 2, 3)]
        assert [run_cases([case], executor).results[0].verdict for case in cases] == ["pass", "crash", "pass"]
    assert {(n, gpu) for n, gpu, _ in read_launch_log(tmp_path)} == {(1, 0), (2, 0), (3, 1)}


@pytest.mark.slow
def test_ray_records_each_result_once_after_actor_loss_device_failure_and_resume(tmp_path, two_gpus):
    if not importlib.util.find_spec("ray") or subprocess.run([*ISOLATED, "true"]).returncode:
        assert not os.environ.get("CI"), "CI must have Ray and network namespaces"
        pytest.skip("needs Ray, and a network namespace to keep it on this machine")
    kill_actor_once = f"""
        assert not __file__.startswith({str(tmp_path / "mine")!r}), "the directory was not shipped"
        if problem.n == 6 and not os.path.exists({str(tmp_path / "killed")!r}):
            import psutil
            t.y.ctypes  # only a worker has real tensors, and only its grandparent is the actor
            open({str(tmp_path / "killed")!r}, "w")
            psutil.Process().parent().parent().kill()
            time.sleep(60)
    """
    (tmp_path / "external.txt").write_text("original")
    read_external = f"    open({str(tmp_path / 'external.txt')!r}).read()\n    "
    write_target(tmp_path / "mine", kill_actor_once + read_external + create_device_failure_body(tmp_path, (12,)))
    write_list(tmp_path / "list.txt", range(1, 25))
    write_list(tmp_path / "longer.txt", range(1, 28))
    run = f'{shlex.join(map(str, PROGRAM))} run --target mine --out out --ray "$RAY_CLUSTER" --resume'
    script = f"""
        {run} list.txt --json first.json; echo $? > statuses
        mv log first.log
        {run} longer.txt --json resumed.json; echo $? >> statuses
        echo modified > external.txt
        {run} longer.txt 2> refused.txt; echo $? >> statuses
    """
    command = [*ISOLATED, sys.executable, Path(__file__).parents[1] / "workers" / "ray_scenario.py", script]
    environment = os.environ | {"HOME": str(tmp_path)}
    completed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=280)
    assert (tmp_path / "statuses").read_text().split() == ["1", "1", "2"], completed.stderr
    assert "a worker was lost" in completed.stderr and (tmp_path / "killed").exists(), completed.stderr
    assert "does not read back what was written to it" in completed.stderr
    for name, end in (("first.json", 25), ("resumed.json", 28)):
        assert get_verdicts_by_n(json.loads((tmp_path / name).read_text())) == get_expected_verdicts(range(1, end)) | {
            12: "crash"
        }
    assert (tmp_path / "out" / "journal.jsonl").read_text().count('"verdict"') == 27
    assert {line.split()[1] for line in (tmp_path / "first.log").read_text().splitlines()} == {"0", "1"}
    assert {n for n, _, _ in read_launch_log(tmp_path)} == {25, 26, 27}
    assert "external.txt) has changed" in (tmp_path / "refused.txt").read_text()
