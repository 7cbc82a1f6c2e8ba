import re
import shlex
import subprocess

import pytest
from program import PROGRAM, run_miotriage
from small_targets import write_target

from miotriage.cli.compat import handle_drop_in, is_drop_in
from miotriage.problems import Conv
from miotriage.render.compat.driver_output import format_miopen_results
from miotriage.results.details import PassDetail
from miotriage.results.result import Result
from miotriage.results.verdict import Verdict

DIRECT = ("--target", "direct", "--device", "cpu")
POINTWISE = "conv -n 3 -c 1 -H 1 -W 1 -k 1 -y 1 -x 1 -F 1".split()
CK_POINTWISE = "grouped_conv_fwd 0 3 0 1 1 0 1 2 1 3 1 1 1 1 1 1 1 1 1 1 0 0 0 0".split()


@pytest.fixture
def run_drop_in(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, to avoid the start-up time."""
    monkeypatch.chdir(tmp_path)

    def run_drop_in(*arguments):
        argv = list(map(str, arguments))
        assert is_drop_in(argv)
        return subprocess.CompletedProcess(argv, handle_drop_in(argv), *capsys.readouterr())

    return run_drop_in


def test_miopendriver_lines(tmp_path, run_drop_in):
    completed = run_drop_in(*"./bin/MIOpenDriver convfp16 -n 2 -c 3 -H 6 -W 5 -k 4 -t 1 -i 3 -b 1".split(), *DIRECT)
    assert completed.returncode == 0
    assert re.findall(r"^(.*) Verifies OK on CPU reference", completed.stdout, re.MULTILINE) == [
        "Forward Convolution",
        "Backward Convolution Data",
        "Backward Convolution Weights",
        "Backward Convolution Bias",
    ]
    assert len(re.findall(r"^GPU Kernel Time .* Conv. Elapsed: [\d.]+ ms", completed.stdout, re.MULTILINE)) == 3
    assert "stats: fwd-conv3x3u1, 2, 3, 4, 3, 3, 3, 4, 5184, 584, 192, " in completed.stdout
    assert not list(tmp_path.iterdir())


def test_a_wrong_instance_fails_the_command_even_with_verification_off(tmp_path, run_drop_in):
    write_target(tmp_path / "mine", instances='yield "good", run\nyield "bad", lambda *_: None')
    mine = ("--target", "mine", "--device", "cpu")
    completed = run_drop_in(*mine, *POINTWISE, "-V", 0)
    assert (completed.returncode, "Forward Convolution FAILED: 3 > 0" in completed.stdout) == (1, True)
    for solver, status in (("good", 0), (0, 0), (2, 1), (9, 125)):
        completed = run_drop_in(*POINTWISE, "-S", solver, *mine)
        assert (completed.returncode, "Verifies OK" in completed.stdout) == (status, status == 0)
    assert "instance 9 is not among good, bad" in completed.stderr
    listed = run_drop_in(CK_POINTWISE[0], "--list-instances", *CK_POINTWISE[1:], *mine).stdout
    assert listed.splitlines()[1:] == ["[0] good", "[1] bad", "Total: 2 valid instances"]
    completed = run_drop_in(*CK_POINTWISE, *mine)
    assert (
        completed.returncode,
        "number of errors: 3" in completed.stderr,
        "name: good (instance 0)" in completed.stdout,
    ) == (
        1,
        True,
        True,
    )
    assert run_drop_in("--instance", 0, *CK_POINTWISE, *mine).returncode == 0


def test_changing_driver_is_enough_for_a_ckprofiler_script(tmp_path):
    program = tmp_path / "miotriage"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(PROGRAM)} "$@"\n')
    program.chmod(0o755)
    script = f"""set -e
        DRIVER="{program} {" ".join(DIRECT)}"
        $DRIVER batched_gemm 1 0 1 1 0 1 8 9 10 -1 -1 -1 -1 -1 -1 2
        $DRIVER gemm 1 1 1 1 0 1 8 9 10 -1 -1 -1
        $DRIVER conv_fwd_bias_relu 1 1 1 1 1 1 0 1 2 4 3 1 1 5 5 1 1 1 1 0 0 0 0
    """
    completed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True, cwd=tmp_path)
    assert (
        len(
            re.findall(
                r"^Best Perf.*: [\d.e-]+ ms, [\d.e-]+ TFlops, [\d.e-]+ GB/s, \w+", completed.stdout, re.MULTILINE
            )
        )
        == 3
    )


def test_bad_arguments_and_other_operations_exit_with_2(tmp_path):
    invalid_cases = (["conv", "-n", "abc"], "'abc'"), (["pool", "-n", 1], "another operation")
    for argv, message in (*invalid_cases, (["conv", "--seed=-1"], "--seed must be from 0")):
        completed = run_miotriage(*argv, cwd=tmp_path)
        assert (completed.returncode, message in completed.stderr) == (2, True)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"input": (8, 11), "filter": (3, 5)}, {"ho": "6", "wo": "7", "y": "3", "x": "5"}),
        ({"input": (9, 8, 11), "filter": (2, 3, 5)}, {"do": "8", "ho": "6", "wo": "7", "z": "2", "y": "3", "x": "5"}),
    ],
)
@pytest.mark.parametrize("direction", ["fwd", "bwd_data", "bwd_weight"])
def test_stats_columns_match_their_header(sizes, expected, direction):
    result = Result(
        Conv(direction=direction, n=1, c=2, k=4, **sizes), "a", Verdict.PASS, PassDetail(tflops=1, gbps=1), 1.0
    )
    lines = format_miopen_results([result], ["a"], verify=False, device="cpu")
    header, row = (line.split(", ") for line in lines if line.startswith("stats: "))
    columns = list(zip(header, row, strict=True))
    assert columns[1 : 4 + len(expected)] == [("n", "1"), ("c", "2"), *expected.items(), ("k", "4")]
