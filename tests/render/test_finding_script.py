import importlib.util
import random
import runpy
import subprocess
import sys

import numpy as np
import pytest
from factories import create_result
from oracle.host_kernel import compute_exact, get_numpy_dtype, round_to_dtype
from program import run_miotriage_json
from random_problems import draw_problem
from small_targets import format_pointwise_command, write_target
from triage.fake_executor import create_conv

from miotriage.commands.findings import get_no_script_reason
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case
from miotriage.render.finding.script import format_replay_script
from miotriage.results.details import MismatchDetail
from miotriage.results.recording import Recording
from miotriage.results.result import Job, Result
from miotriage.results.settings import Settings
from miotriage.results.verdict import Verdict
from miotriage.targets.spec import resolve_target
from miotriage.triage.bisect.grouping import create_finding_state
from miotriage.workers.protocol import RecordLaunchesRequest


def load_script(path):
    return runpy.run_path(str(path))


def create_script(tmp_path, problem, target, device="cpu"):
    arguments = (problem, "--target", target, "--device", device, "--no-rules", "--out", "out")
    finding = run_miotriage_json("bisect", *arguments, cwd=tmp_path)[1]["findings"][0]
    return finding, tmp_path / "out" / finding["folder"] / "reproduce.py"


def view_tensor(raw, tensor):
    values = raw.view(get_numpy_dtype(tensor.dtype))
    return np.ndarray(tensor.shape, values.dtype, raw, strides=[values.itemsize * step for step in tensor.strides])


@pytest.mark.parametrize("data", ["integer", "real"])
def test_scripts_check_accepts_correct_outputs_and_no_unwritten_one(tmp_path, data):
    for seed in range(20):
        problem = draw_problem(random.Random(f"{data} {seed}"))
        failure = Result(problem, "only", Verdict.MISMATCH, MismatchDetail(message='"""\n\\', data=data))
        (tmp_path / "script.py").write_text(format_replay_script(failure, Recording(16)))
        script, tensors = load_script(tmp_path / "script.py"), problem.tensors
        inputs = script["draw_inputs"](0)
        expected_outputs = compute_exact(
            problem, {name: view_tensor(raw, tensors[name]).astype(float) for name, raw in inputs.items()}
        )
        outputs = {name: np.full(tensors[name].nbytes, 0xFF, np.uint8) for name in expected_outputs}
        if not tensors["y"].dtype.startswith("int"):
            assert len(list(script["list_mismatches"](inputs, outputs))) == len(expected_outputs), problem
        for name, expected_output in expected_outputs.items():
            view_tensor(outputs[name], tensors[name])[...] = round_to_dtype(
                expected_output.reshape(tensors[name].shape), tensors[name].dtype
            )
        assert not list(script["list_mismatches"](inputs, outputs)), problem


def test_script_carries_its_sources_and_compiles_without_the_target(tmp_path, monkeypatch):
    directory = write_target(tmp_path / "mine", "t.y.fill(0)\nconvolve(problem, t, device, extra=1)")
    (directory / "scale.h").write_text('#include <stdint.h>\n#include "../shared.h" // """ \\\n\n')
    (tmp_path / "shared.h").write_text("#include <miotriage/elements.cuh>\n#define SCALE 1\n")
    _, path = create_script(tmp_path, format_pointwise_command(9), "mine")
    assert "import miotriage" not in path.read_text() and str(tmp_path) not in path.read_text()
    script = load_script(path)
    clearing, launch = script["FINDING"]["steps"]
    assert clearing == {"zero": "y", "start": 0, "stop": 4}
    assert launch["arguments"] == [("pointer", "x", 0), ("pointer", "w", 0), ("pointer", "y", 0), ("int32", 1)]
    if importlib.util.find_spec("cupy"):
        (tmp_path / "shared.h").unlink()
        script["write_sources"](tmp_path / "elsewhere")
        monkeypatch.chdir(tmp_path / "elsewhere")
        ((cubin, symbols),) = script["compile_kernels"](importlib.import_module("cupy"), "sm_80").values()
        assert cubin.startswith(b"\x7fELF") and symbols == {"fwd": "fwd"}


def test_no_script_is_written_that_would_not_do_what_the_target_does(tmp_path):
    write_target(tmp_path / "mine", "convolve(problem, t, device)\nt.y[...] += 1")
    finding, path = create_script(tmp_path, format_pointwise_command(9), "mine")
    assert not path.exists() and "array code" in finding["no_script"]


def test_no_script_is_written_for_data_dependent_failure(tmp_path):
    write_target(tmp_path / "mine", "convolve(problem, t, device)")
    source = tmp_path / "mine" / "conv.cu"
    source.write_text(source.read_text().replace("SCALE *", "!(fabsf(x[min(i, n - 1)] - 3) < 0.5f) *"))
    finding, path = create_script(tmp_path, format_pointwise_command(2000), "mine")
    assert finding["data_dependent"] and not path.exists() and "data" in finding["no_script"]


def run_script(path, *arguments):
    completed = subprocess.run([sys.executable, path, *arguments], cwd=path.parent, capture_output=True, text=True)
    print(completed.stdout, completed.stderr)
    return completed.returncode, completed.stdout.partition("REPRODUCED")[2]


@pytest.mark.gpu
def test_script_faults_on_a_gpu_until_its_source_is_fixed(tmp_path):
    _, path = create_script(
        tmp_path, "convfp16 -n 1 -c 6 -H 3 -W 3 -k 12 -y 1 -x 1 -F 1", "specimens/over_read", "cuda"
    )
    status, message = run_script(path, "--sources", "sources")
    assert status == 1 and "illegal" in message.lower()
    (source,) = (path.parent / "sources").rglob("conv.cu")
    source.write_text(source.read_text().replace("widen(w[start.second + c * terms.second_stride])", "0"))
    assert run_script(path, "--sources", "sources") == (0, "")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("specimen", "problem", "expected"),
    [
        ("tail_write", create_conv(k=3), "2 bytes past the end of y"),
        ("uncleared_workspace", create_conv(c=3, k=3, direction="bwd_weight"), "elements are wrong"),
        ("fp16_accumulator", create_conv(c=4096, k=32), "elements are wrong"),
    ],
    ids=["out-of-bounds write", "scratch", "real data"],
)
def test_script_shows_other_failures_on_a_gpu(tmp_path, specimen, problem, expected):
    with JobExecutor(resolve_target(f"specimens/{specimen}"), Settings("cuda")) as executor:
        ((_, (failure,)),) = executor.run_jobs([Job(Case(problem))])
        recording = executor.submit_request(
            RecordLaunchesRequest(executor.spec.repository_directory, problem, failure.instance)
        )
    (tmp_path / "script.py").write_text(format_replay_script(failure, recording))
    status, message = run_script(tmp_path / "script.py")
    assert status == 1 and expected in message


@pytest.mark.parametrize(
    ("fields", "expected_status"),
    [
        ({"tensor": "y", "access": "write"}, 0),
        ({"tensor": "y", "kind": "race"}, 2),
        ({"kind": "divergence"}, 2),
        ({"tensor": "shared", "kind": "out_of_bounds"}, 2),
        ({"tensor": "local", "kind": "out_of_bounds"}, 2),
    ],
)
def test_script_claims_no_pass_for_a_defect_that_it_can_miss(tmp_path, monkeypatch, capsys, fields, expected_status):
    (tmp_path / "script.py").write_text(format_replay_script(create_result("fault", **fields), Recording(16)))
    main = load_script(tmp_path / "script.py")["main"]
    monkeypatch.setitem(main.__globals__, "find_first_failure", lambda allocate: None)
    monkeypatch.setattr(sys, "argv", ["script.py"])
    monkeypatch.chdir(tmp_path)
    assert main() == expected_status
    assert ("command.txt" in capsys.readouterr().err) == bool(expected_status)


@pytest.mark.parametrize(
    ("verdict", "fields"),
    [("mismatch", {"data": "non_finite"}), ("fault", {"data": "wide_range"}), ("mismatch", {"cache_key": "w"})],
)
def test_no_script_is_written_for_inputs_that_it_does_not_generate(verdict, fields):
    failure, ordinary = create_result(verdict, **fields), create_result(verdict, data="real")
    assert "command.txt" in get_no_script_reason(create_finding_state([failure], {}), failure)
    assert get_no_script_reason(create_finding_state([ordinary], {}), ordinary) is None


@pytest.mark.gpu
def test_script_does_not_pass_a_shared_overrun_that_leaves_the_output_correct(tmp_path):
    _, path = create_script(tmp_path, "gemmfp16 -m 16 -n 1 -k 1", "specimens/shared_overrun", "cuda")
    completed = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert (completed.returncode, "command.txt detects it" in completed.stderr) == (2, True), completed


def test_script_exits_with_2_if_it_cannot_write_its_sources(tmp_path):
    (tmp_path / "script.py").write_text(format_replay_script(create_result("fault"), Recording(16)))
    assert run_script(tmp_path / "script.py", "--sources", "script.py") == (2, "")
