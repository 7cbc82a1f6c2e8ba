"""Makes each problem a pytest case. Copy this file next to your kernels and set TARGET and PROBLEMS.

pytest examples/test_kernels.py -k bwd_weight
MIOTRIAGE_TARGET=specimens/over_read pytest examples/test_kernels.py
"""

import os
import shlex

import pytest

import miotriage

TARGET = os.environ.get("MIOTRIAGE_TARGET", "direct")
PROBLEMS = os.environ.get("MIOTRIAGE_PROBLEMS", "smoke")
WHERE = os.environ.get("MIOTRIAGE_WHERE") or None  # a rule that selects what TARGET supports: "dtype == 'fp32'"


def format_test_id(case):
    return f"{case.name or f'line{case.line}'}-{getattr(case.problem, 'direction', 'gemm')}"


@pytest.fixture(scope="session")
def target():
    # Kernels run in a worker process, so a fault or a hang fails one case and pytest continues.
    with miotriage.Target(TARGET) as loaded_target:
        yield loaded_target


@pytest.mark.parametrize("case", miotriage.read_problems(PROBLEMS, where=WHERE), ids=format_test_id)
def test_problem(target, case):
    document = target.run(case)
    # An unsupported problem fails too: if it were skipped, pytest would exit with 0 without having tested it.
    if document["exit_status"] != 0:
        results = [result for result in document["results"] if result["verdict"] != "pass"]
        lines = [
            f"{result['verdict']} in {result['instance'] or TARGET}: {result['detail']['message']}"
            for result in results
        ]
        if failures := [result for result in results if result["verdict"] not in ("unsupported", "error")]:
            lines.append(shlex.join(["miotriage", "bisect", failures[0]["command"], "--target", TARGET]))
        else:
            lines.append("The problem was not judged. To exclude it, set WHERE or MIOTRIAGE_WHERE.")
        pytest.fail("\n".join(lines), pytrace=False)
