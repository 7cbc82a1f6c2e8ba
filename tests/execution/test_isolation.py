import signal
import subprocess
import time

import psutil
import pytest
from program import PROGRAM, run_miotriage, run_miotriage_json
from small_targets import format_pointwise_command, get_verdicts_by_n, write_list, write_target

from miotriage.execution.isolated_rerun import CHEAP_CONFIRMATIONS
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target
from miotriage.workers.fork_server import start_server
from miotriage.workers.local import WorkerProcess
from miotriage.workers.protocol import OpenRequest


def run_list(tmp_path, sizes, *arguments):
    listed = write_list(tmp_path / "list.txt", sizes)
    return run_miotriage_json("run", listed, "--target", "mine", *arguments, cwd=tmp_path)


def test_each_kind_of_failure_costs_its_own_problem_only(tmp_path, device_name):
    write_target(
        tmp_path / "mine",
        """
        print("noise that must stay out of the JSON")
        if problem.n == 2: os.abort()
        if problem.n == 4: time.sleep(60)
        if problem.n == 6: raise ValueError("injected")
        if problem.n == 8: os._exit(0)
        if problem.n != 12: convolve(problem, t, device, extra=problem.n == 10)
        """,
    )
    status, document = run_list(tmp_path, range(1, 14), "--timeout", 1.5, "--device", device_name)
    failures = {2: "crash", 4: "hang", 6: "crash", 8: "crash", 10: "fault", 12: "mismatch"}
    assert status == 1
    assert get_verdicts_by_n(document) == {n: failures.get(n, "pass") for n in range(1, 14)}
    details = {result["problem"]["n"]: result["detail"] for result in document["results"]}
    assert "ValueError: injected" in details[6]["message"]
    assert details[6]["where"].startswith("target.py:")
    assert [details[10][key] for key in ("tensor", "access", "side", "bytes", "where")] == [
        "y", "write", "after", 4, "conv.cu:6",
    ]  # fmt: skip
    assert details[12]["kind"] == "unwritten"


def test_isolated_reruns_stop_for_a_failure_that_they_always_reproduce(tmp_path):
    write_target(tmp_path / "mine", 'print(os.getpid(), file=open("processes", "a"))')
    sizes = range(1, CHEAP_CONFIRMATIONS + 10)
    _, document = run_list(tmp_path, sizes, "--device", "cpu")
    assert get_verdicts_by_n(document) == dict.fromkeys(sizes, "mismatch")
    assert len(set((tmp_path / "processes").read_text().split())) == 1 + CHEAP_CONFIRMATIONS


def test_a_crash_spares_the_other_instances_of_its_problem(tmp_path):
    write_target(tmp_path / "mine", instances='yield "a", run\nyield "b", lambda *_: os.abort()\nyield "c", run')
    _, document = run_list(tmp_path, [3], "--device", "cpu")
    assert [(r["instance"], r["verdict"]) for r in document["results"]] == [
        ("a", "pass"),
        ("b", "crash"),
        ("c", "pass"),
    ]


def test_host_code_that_touches_a_guard_is_a_fault_with_its_tensor(tmp_path):
    write_target(
        tmp_path / "mine", "ctypes.string_at(t.x.ctypes.data + t.x.nbytes + 63, 1)\nconvolve(problem, t, device)"
    )
    _, document = run_list(tmp_path, [4], "--device", "cpu")
    (result,) = document["results"]
    assert result["verdict"] == "fault"
    assert [result["detail"][key] for key in ("tensor", "access", "side", "bytes")] == ["x", "read", "after", 64]


def test_a_failure_that_needs_an_earlier_problem_is_annotated(tmp_path, device_name):
    body = "seen.add(problem.n)\nif not (problem.n == 3 and 1 in seen): convolve(problem, t, device)"
    write_target(tmp_path / "mine", body, top="seen = set()")
    status, document = run_list(tmp_path, [1, 2, 3, 4], "--device", device_name)
    assert (status, get_verdicts_by_n(document)) == (1, {1: "pass", 2: "pass", 3: "flaky", 4: "pass"})
    assert document["results"][2]["detail"]["needs_earlier"]


def test_the_same_data_passing_and_failing_is_flaky(tmp_path):
    write_target(
        tmp_path / "mine", "calls.append(1)\nif len(calls) != 2: convolve(problem, t, device)", top="calls = []"
    )
    assert get_verdicts_by_n(run_list(tmp_path, [5], "--device", "cpu")[1]) == {5: "flaky"}


def test_compiling_is_not_on_the_clock(tmp_path, monkeypatch):
    slow = tmp_path / "slow-g++"
    slow.write_text('#!/bin/sh\ncase "$*" in *EXTRA*) sleep 1.5;; esac\nexec g++ "$@"\n')
    slow.chmod(0o755)
    monkeypatch.setenv("CXX", str(slow))
    write_target(tmp_path / "mine")
    assert get_verdicts_by_n(run_list(tmp_path, [5], "--device", "cpu", "--timeout", 1)[1]) == {5: "pass"}


def test_a_kernel_that_does_not_compile_costs_no_other_result(tmp_path, device_name):
    write_target(tmp_path / "mine", 'convolve(problem, t, device, extra="nonsense" if problem.n == 2 else 0)')
    status, document = run_list(tmp_path, [1, 2, 3], "--device", device_name)
    assert (status, get_verdicts_by_n(document)) == (125, {1: "pass", 2: "error", 3: "pass"})
    assert "conv.cu:6" in document["results"][1]["detail"]["message"]


def test_what_cannot_fit_is_refused_with_the_size_needed(tmp_path, device_name):
    write_target(tmp_path / "mine")
    huge = "MIOpenDriver conv -n 100000 -c 1 -H 2000 -W 2000 -k 1 -y 1 -x 1 -F 1"
    status, document = run_miotriage_json(
        "run", huge, format_pointwise_command(2), "--target", "mine", "--device", device_name, cwd=tmp_path
    )
    assert (status, get_verdicts_by_n(document)) == (125, {100000: "error", 2: "pass"})
    assert "needs 3,20" in document["results"][0]["detail"]["message"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_run_and_resume_goes_on(tmp_path, stop):
    body = """
        open("ran", "a").write(f"{problem.n} ")
        if problem.n == 3 and not os.path.exists("stuck"):
            subprocess.Popen(["sleep", "60"])
            open("stuck", "w")
            ctypes.PyDLL(None).sleep(60)  # holds the interpreter's lock
        convolve(problem, t, device)
    """
    write_target(tmp_path / "mine", body)
    arguments = ["run", write_list(tmp_path / "list.txt", [1, 2, 3, 4]), "--target", "mine", "--device", "cpu"]
    # A shell's background job ignores SIGINT, and its children inherit that.
    options = {"stdout": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*PROGRAM, *arguments], cwd=tmp_path, text=True, **options) as program:
        while not (tmp_path / "stuck").exists():
            assert program.poll() is None
            time.sleep(0.02)
        family = psutil.Process(program.pid).children(recursive=True)
        program.send_signal(stop)
        output = program.communicate()[0]
    assert len(family) == 4  # fork server, worker, its sleep, and the remover of the temporary directory
    assert not [left for left in psutil.wait_procs(family, timeout=3)[1] if left.status() != psutil.STATUS_ZOMBIE]
    if stop == signal.SIGINT:
        assert program.returncode == 130
        assert "2 pass, 2 not finished" in output
    (tmp_path / "ran").unlink()
    assert "4 problems: 4 pass" in run_miotriage(*arguments, "--resume", cwd=tmp_path).stdout
    assert set((tmp_path / "ran").read_text().split()) == {"3", "4"}


@pytest.mark.new_interpreter
def test_a_first_worker_that_was_forked_early_serves_like_the_later_ones(monkeypatch, tmp_path):
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda's Python
    server = start_server([], warmup_module="miotriage.devices.cuda.context_warmup")
    for _ in range(2):
        worker = WorkerProcess(server)
        worker.send_request(OpenRequest(resolve_target("direct"), Settings("cpu"), 0, tmp_path))
        assert worker.receive_response()[0].name == "cpu"
        assert worker.stop_worker().exit_code == -signal.SIGKILL
    server.close()


@pytest.mark.new_interpreter
def test_an_unused_preforked_worker_ends_with_the_server():
    server = start_server([], warmup_module="miotriage.devices.cuda.context_warmup")
    server.close()
    assert not psutil.pid_exists(server.pid)  # it waits for all its children


def test_an_unused_preforked_worker_leaves_no_zombie():
    script = """
import ctypes, time, psutil
from miotriage.workers.fork_server import start_server
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: orphans come here, as to a container's first process
server = start_server([], warmup_module="miotriage.devices.cuda.context_warmup")
while not psutil.Process(server.pid).children():
    time.sleep(0.01)
server.close()
print(psutil.Process().children())
"""
    done = subprocess.run([*PROGRAM[:2], script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "[]\n")


def test_a_server_with_a_head_start_does_not_outlive_a_command_that_never_needs_it():
    script = "import atexit, psutil; atexit.register(lambda: print(psutil.Process().children())); " + PROGRAM[2]
    done = subprocess.run([*PROGRAM[:2], script, "run", "--no-such-option"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "[]\n")
