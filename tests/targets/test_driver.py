import ast
import shlex
from pathlib import Path

import pytest
from program import PROGRAM, run_miotriage, run_miotriage_json
from targets.drivers import CK, MIOPEN, conv

from miotriage.problems import Conv
from miotriage.targets.driver import ck_output, miopen_output
from miotriage.targets.driver.program import ProcessOutput

FORWARD = Conv(n=1, c=1, k=1, input=(1, 1), filter=(1, 1))
OK = "Forward Convolution Verifies OK on GPU reference (0.0001 < 0.0082)"


def list_outcomes(document):
    return [(result["problem"]["n"], result["instance"], result["verdict"]) for result in document["results"]]


@pytest.mark.parametrize(
    ("status", "output", "verdict"),
    [
        (0, OK, "pass"),
        (0, "Forward Convolution Verifies on CPU and GPU (1e-07)", "pass"),
        (0, '{"verification":{"direction":"forward","status":"OK","error":0.1}}', "pass"),
        (0, '{"verification":{"direction":"forward","status":"FAILED","error":-nan}}', "mismatch"),
        (0, "Forward Convolution Verifies OK on CPU reference (-nan)", "mismatch"),
        (0, "Forward Convolution Failed: 0.3", "mismatch"),
        (0, "", "error"),
        (0, "Backward Convolution Data Verifies OK on GPU reference (0 < 1)", "error"),
        (0, "Long Name: foo Not Found !", "error"),
        (1, OK, "error"),
        (-11, OK, "crash"),
        (
            134,
            f"{OK}\nMemory access fault by GPU node-2 (Agent handle: 0x1) on address (nil). Reason: Unknown.",
            "fault",
        ),
        (-6, "aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: code: 0x29", "fault"),
        (-6, "HW Exception by GPU node-1 (Agent handle: 0x1) reason :GPU Hang", "hang"),
        (None, OK, "hang"),
        (7, "RunForwardGPU() FAILED, rc = 0x7\nForward Convolution FAILED: 1.79769e+308 > 0.0082", "crash"),
        (
            7,
            "MIOpen Error: a.cpp:1: No suitable algorithm was found to execute\nRunForwardGPU() FAILED, rc = 0x7",
            "unsupported",
        ),
        (-11, "The supplied solution id: A is not applicable to the current problem", "crash"),
        (
            7,
            "Forward Convolution cannot be executed due to incorrect params\nRunForwardGPU() FAILED, rc = 0x7",
            "unsupported",
        ),
        (7, "Backward Data Algo cannot be executed\nRunBackwardGPU() FAILED, rc = 0x7", "unsupported"),
        (6, "RunForwardGPU() FAILED, rc = 0x6", "unsupported"),
        (0, "FAILED: Invalid Base Input Argument", "unsupported"),
        (-6, "terminate called after throwing an instance of 'std::bad_alloc'", "error"),
    ],
)
def test_what_miopendriver_prints_decides(status, output, verdict):
    assert miopen_output.parse_outcome(FORWARD, ProcessOutput(status, 1, output.splitlines())).verdict == verdict


@pytest.mark.parametrize(
    ("status", "output", "verdict"),
    [
        (0, "Perf: 0.1 ms, 1 TFlops, 2 GB/s, A<1, 2>\nBest Perf: 0.1 ms, 1 TFlops, 2 GB/s, A<1, 2>", "pass"),
        (0, "Perf: 0 ms, inf TFlops, inf GB/s\nBest configuration parameters:", "pass"),
        (0, "Perf: 0.1 ms, 1 TFlops, 2 GB/s, A\nmax err: 3\nx_instance (0/1): Passed", "mismatch"),
        (0, "found 3 instances\nBest Perf: 0 ms, 0 TFlops, 0 GB/s, ", "unsupported"),
        (0, "Perf: 0.1 ms, 1 TFlops, 2 GB/s, A", "error"),
        (0, "", "error"),
        (139, "hipErrorOutOfMemory", "crash"),
        (1, "this data_type & layout is not implemented", "unsupported"),
    ],
)
def test_what_ckprofiler_prints_decides(status, output, verdict):
    assert ck_output.parse_outcome("batched_gemm", ProcessOutput(status, 1, output.splitlines())).verdict == verdict


@pytest.mark.parametrize(
    ("requested", "more", "chosen"),
    [
        ("B", "", ("9", "B")),
        ("9", "", ("9", "B")),
        ("0", "", ("7", "A")),
        ("Misspelt", "", ("7", "A")),
        ("C", "Warning: Solution id (3) is not reported by the library. Trying it anyway...", None),
    ],
)
def test_the_solver_behind_a_fault_is_read_from_the_list(requested, more, chosen):
    lines = ["- id: 7 algo: 1, time: 1 ms, ws: 0, name: A", "- id: 9 algo: 5, time: 2 ms, ws: 0, name: B", more]
    assert miopen_output.predict_solver(ProcessOutput(-6, 1, lines), requested) == chosen


def test_solvers_are_swept_and_the_failing_one_is_named(tmp_path):
    status, document = run_miotriage_json("run", conv(1), conv(2, k=9), "--target", MIOPEN, "--time", cwd=tmp_path)
    assert status == 1
    assert [entry for entry in list_outcomes(document) if entry[2] != "pass"] == [(2, "ConvBad", "fault")]
    assert [result["ms"] for result in document["results"]] == [0.25, 0.25, 0.5, 0.25, 0.25, None]
    assert "driver's own verification, which is weaker" in document["results"][0]["detail"]["message"]


def test_failures_that_exit_with_0_and_silence_are_no_pass(tmp_path):
    commands = map(conv, (101, 102, 103, 104, 105))
    _, document = run_miotriage_json(
        "run", *commands, "--target", MIOPEN, "--instance", 0, "--timeout", 2, cwd=tmp_path
    )
    assert [entry[2] for entry in list_outcomes(document)] == ["mismatch", "fault", "hang", "error", "pass"]
    assert document["results"][1]["detail"]["side"] == "before"


def test_pins_come_from_the_paste_and_must_take_effect(tmp_path):
    paste = "".join(f"MIOPEN_DEBUG_FIND_ONLY_SOLVER={name} {conv(1)}\n" for name in ("ConvBad", "85", "Misspelt"))
    status, document = run_miotriage_json("run", "-", "--target", MIOPEN, input=paste, cwd=tmp_path)
    assert (status, list_outcomes(document)) == (
        125,
        [(1, "ConvBad", "pass"), (1, "85", "pass"), (1, "Misspelt", "unsupported")],
    )
    _, document = run_miotriage_json("run", "-", "--target", MIOPEN, "--instance", "all", input=paste, cwd=tmp_path)
    assert [entry[1] for entry in list_outcomes(document)] == ["default", "ConvGood", "ConvBad"]


@pytest.mark.parametrize("old", [False, True])
def test_the_driver_gets_guards_it_knows_temporary_directories_and_safe_variables(tmp_path, monkeypatch, old):
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "log"))
    monkeypatch.setenv("MIOPEN_USER_DB_PATH", str(tmp_path / "users"))
    if old:
        monkeypatch.setenv("STAND_IN_OLD", "1")
    variables = "MIOPEN_FIND_MODE=1 MIOPEN_DEBUG_CONV_DIRECT=0 MIOPEN_DEBUG_X=/etc/passwd MIOPEN_DUMP_TENSOR_PATH=x"
    done = run_miotriage(
        "run", f"{variables} {conv(1)} -d in.bin -o 1", "--target", MIOPEN, "--instance", 0, cwd=tmp_path
    )
    assert (done.returncode, "MIOPEN_DEBUG_X" in done.stdout + done.stderr) == (125, True)
    calls = [ast.literal_eval(line) for line in (tmp_path / "log").read_text().splitlines()]
    guards = [(call["flags"].get("--gpubuffer_check"), call["flags"].get("--init_output_nan")) for call in calls]
    assert guards == ([(None, None)] if old else [("2", "1"), ("1", "1")])
    for call in calls:
        private = [Path(call["env"].pop(name)) for name in ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR")]
        assert not any(path.exists() or path.is_relative_to(tmp_path) for path in private)
        assert call["env"] == {"MIOPEN_FIND_MODE": "1", "MIOPEN_DEBUG_CONV_DIRECT": "0"}
        assert not {"-d", "-o"} & set(call["flags"])


def test_ckprofiler_instances_new_and_old(tmp_path, monkeypatch):
    arguments = ("run", *map(conv, (2, 3, 4, 5)), "--target", CK)
    verdicts = [entry[2] for entry in list_outcomes(run_miotriage_json(*arguments, cwd=tmp_path)[1])]
    assert verdicts == ["pass", "pass", "pass", "mismatch", "unsupported", "unsupported", "pass", "pass"]
    monkeypatch.setenv("STAND_IN_OLD", "1")
    document = run_miotriage_json(*arguments, cwd=tmp_path)[1]
    assert [entry[2] for entry in list_outcomes(document)] == ["pass", "mismatch", "unsupported", "pass"]
    assert "DeviceConv<64, 64, OddC>" in document["results"][1]["detail"]["message"]


def test_ckprofiler_never_verifies_while_it_times(tmp_path):
    status, document = run_miotriage_json("run", conv(1), "--target", CK, "--instance", 1, "--time", cwd=tmp_path)
    assert (status, document["results"][0]["ms"]) == (0, 0.125)


def test_our_own_commands_serve_as_both_drivers(tmp_path):
    driver = "driver:" + shlex.join([*PROGRAM, "--target", "specimens/over_read", "--device", "cpu"])
    one_dimensional = "ckProfiler grouped_conv_fwd 1 1 0 1 1 0 1 1 1 3 8 2 3 8 1 1 0 1"
    _, document = run_miotriage_json(
        "run", conv(1), conv(2, 9), one_dimensional, "--target", driver, "--instance", 0, cwd=tmp_path
    )
    assert [entry[2] for entry in list_outcomes(document)] == ["pass", "fault", "unsupported"]


def test_a_missing_driver_is_bad_usage_and_an_installed_one_is_suggested(tmp_path, monkeypatch):
    done = run_miotriage("run", conv(1), "--target", "driver:./absent", cwd=tmp_path)
    assert (done.returncode, "cannot run ./absent" in done.stderr) == (2, True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "MIOpenDriver").touch(0o755)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert (
        f"--target driver:{tmp_path}/bin/MIOpenDriver"
        in run_miotriage("run", conv(1), "--list-instances", "--device", "cpu", cwd=tmp_path).stderr
    )
