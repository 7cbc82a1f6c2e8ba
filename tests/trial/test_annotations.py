"""What a target may declare or report beyond its kernels: PRELOAD, device.note and device.preparing."""

import pytest

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

CASE = Case(Conv(n=1, c=1, k=1, input=(1, 1), filter=(1, 1)))
TARGET = """
import os, sys, time

PRELOAD = ("colorsys", "not_installed")
PRELOADED = "colorsys" in sys.modules
delays = [1.2]

def instances(problem, device):
    yield f"{device.name} {PRELOADED}", silent
    yield from ((function.__name__, function) for function in (correct, wrong, aborts, hangs, silent))

def correct(problem, t, device):
    device.note(code=1)
    with device.preparing(30):
        time.sleep(delays.pop() if delays else 0)
    t.y[...] = t.x * t.w

def wrong(problem, t, device):
    device.note(code=2, message="mine", deferred="guess")
    device.note(deferred=lambda: device.scratch(3).size)

def aborts(problem, t, device):
    wrong(problem, t, device)
    os.abort()

def hangs(problem, t, device):
    wrong(problem, t, device)
    time.sleep(30)

def silent(problem, t, device):
    pass
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("target")
    (directory / "target.py").write_text(TARGET)
    with JobExecutor(resolve_target(str(directory)), Settings("cpu", timeout=1)) as executor:
        names = ["correct", "wrong", "silent", "aborts", "hangs", 0]
        return {results[0].instance: results[0] for _, results in executor.run_jobs(Job(CASE, name) for name in names)}


def test_instances_see_the_device_and_the_preloaded_modules(results):
    assert "cpu True" in results


def test_preparing_suspends_the_timeout_and_a_pass_has_no_annotations(results):
    assert results["correct"].verdict == "pass"
    assert "code" not in results["correct"].detail.to_json()


@pytest.mark.parametrize(
    ("instance", "verdict", "deferred"),
    [("wrong", "mismatch", 3), ("aborts", "crash", "guess"), ("hangs", "hang", "guess")],
)
def test_annotations_reach_a_failure(results, instance, verdict, deferred):
    result = results[instance]
    assert (result.verdict, result.detail.to_json()["code"], result.detail.to_json()["deferred"]) == (
        verdict,
        2,
        deferred,
    )
    assert result.detail.message != "mine"


def test_annotations_end_with_their_trial(results):
    assert results["silent"].failed
    assert "code" not in results["silent"].detail.to_json()
