"""Targets that start processes: only the worker supplies a verdict, and no process outlives the run."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from program import PROGRAM
from small_targets import format_pointwise_command, write_target

import miotriage

pytestmark = pytest.mark.new_interpreter

FORKING_PREAMBLE = """
import multiprocessing, os, time

def square(value):
    return value * value

def run_child(function):
    if (pid := os.fork()) == 0:
        function()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""
FORKING_BODY = """
fork = ctypes.PyDLL(None).fork if problem.n % 2 else os.fork  # a fork from C runs none of Python's hooks
t.y[...] = t.x * t.w
if problem.n in (1, 2) and (pid := fork()):  # the child returns the correct output, and the worker a wrong one
    os.waitpid(pid, 0)
    t.y[...] += 1
if problem.n in (3, 4):
    fork()
if problem.n in (5, 6):
    if fork() == 0:
        time.sleep(100)
    os.abort()
if problem.n == 7:
    with multiprocessing.Pool(1) as pool:
        assert pool.map(square, [2, 3]) == [4, 9]
if problem.n == 8:
    assert [run_child(function) for function in (sys.exit, lambda: sys.exit(7), lambda: 1 / 0)] == [0, 7, 1]
    assert subprocess.call(["sh", "-c", "exit 3"]) == 3
if problem.n == 9:
    def prepare():
        with device.preparing(0.001):
            time.sleep(0.2)
        os._exit(5)
    assert run_child(prepare) == 5
"""
DAEMON_PREAMBLE = """
import subprocess

# A new session, whose leader exits at once, with a child and a grandchild.
SCRIPT = "(sleep 100 & echo $! >>pids; wait) & echo $! >>pids; until [ $(wc -l <pids) -ge 2 ]; do sleep 0.01; done"
subprocess.run(["sh", "-c", SCRIPT], start_new_session=True, check=True)
"""


def run_sizes(target_directory, sizes):
    document = miotriage.run([format_pointwise_command(size) for size in sizes], str(target_directory), device="cpu")
    return {result["problem"]["n"]: result["verdict"] for result in document["results"]}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_pids(directory):
    pids = [int(line) for line in (directory / "pids").read_text().split()]
    assert len(pids) >= 2
    return pids


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_only_the_worker_supplies_a_verdict(tmp_path):
    write_target(tmp_path, FORKING_BODY, top=FORKING_PREAMBLE)
    failures = {1: "mismatch", 2: "mismatch", 5: "crash", 6: "crash"}
    assert run_sizes(tmp_path, range(1, 10)) == {size: failures.get(size, "pass") for size in range(1, 10)}


def test_fork_during_import_or_instances_supplies_no_response(tmp_path):
    write_target(tmp_path, "t.y[...] = t.x * t.w", 'os.fork()\nyield "only", run', top="import os\nos.fork()")
    assert run_sizes(tmp_path, [1, 2, 3]) == dict.fromkeys([1, 2, 3], "pass")


def test_daemon_runs_until_its_worker_exits_and_no_longer(tmp_path, monkeypatch):
    body = """
        *earlier_pids, _, own_pid = map(int, open("pids").read().split())
        assert not any(os.path.exists(f"/proc/{pid}") for pid in earlier_pids)
        if problem.n == 1:
            os.abort()
        os.kill(own_pid, 0)
        t.y[...] = t.x * t.w
    """
    preamble = DAEMON_PREAMBLE.replace("-ge 2", "-ge $((count + 2))").replace('"(', '"count=$(cat pids | wc -l); (')
    write_target(tmp_path / "mine", body, top=preamble)
    monkeypatch.chdir(tmp_path)
    assert run_sizes(tmp_path / "mine", [1, 2]) == {1: "crash", 2: "pass"}
    assert not any(map(psutil.pid_exists, read_pids(tmp_path)))


@pytest.mark.parametrize("has_subreaper", [True, False])
def test_daemon_ends_after_sigkill(tmp_path, has_subreaper):
    write_target(tmp_path / "mine", 'open("started", "w"); time.sleep(100)', top=DAEMON_PREAMBLE)
    patch = "import miotriage.workers.children as c; c._become_subreaper = lambda: False; "
    script = PROGRAM[2] if has_subreaper else PROGRAM[2].replace("a.main()", f"{patch}a.main()")
    arguments = ["run", format_pointwise_command(1), "--target", "mine", "--device", "cpu"]
    with subprocess.Popen([*PROGRAM[:2], script, *arguments], cwd=tmp_path) as program:
        try:
            wait_until((tmp_path / "started").exists)
            assert all(map(is_running, read_pids(tmp_path)))
        finally:
            program.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, read_pids(tmp_path))))


def test_exited_orphans_are_reaped_while_a_worker_runs():
    script = """
        import os, subprocess, time
        from miotriage.workers.children import ChildProcesses
        children = ChildProcesses()
        pid = int(subprocess.check_output(["sh", "-c", "sleep 0.05 & echo $!"]))
        while os.path.exists(f"/proc/{pid}"):
            children.reap_exited_orphans()
            time.sleep(0.01)
    """
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=environment, check=True, timeout=60)
