"""Tests a device: a correct kernel must pass, and a wrong element and a fault on each side must be detected."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.results.verdict import Verdict
from miotriage.targets.python.spec import PythonSpec

_CASE, _LARGE_CASE = (Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1))) for n in (32, 10_000_000))
_SIDES = {"after": "past the end", "before": "in front"}


class SelfTestResult(NamedTuple):
    name: str
    passed: bool
    message: str


def run_self_tests(settings: Settings) -> Iterator[SelfTestResult]:
    """Causes two real faults. Raises UsageError if the device does not open."""
    spec = PythonSpec.from_directory("self-test", Path(__file__).parent / "self_test_target")
    with JobExecutor(spec, settings) as executor:
        identity = executor.device
        description = f"{identity.model}, {identity.arch}, {identity.driver}, {identity.compiler}"
        yield SelfTestResult(f"the {identity.name} device opens", True, description)
        ((correct,),) = executor.run_sequence([Job(_CASE, "correct")])
        yield SelfTestResult("a correct kernel passes", correct.verdict == Verdict.PASS, correct.detail.message)
        if executor.is_gpu:  # a GPU's runtime may fail at, or lag behind, a second mapping of an address
            ((_, (large,)),) = executor.run_jobs([Job(_LARGE_CASE, "correct")])
            yield SelfTestResult(
                "it passes after its memory has grown", large.verdict == Verdict.PASS, large.detail.message
            )
        ((_, (wrong,)),) = executor.run_jobs([Job(_CASE, "wrong")])
        passed = (wrong.verdict, wrong.mismatch_detail.count) == (Verdict.MISMATCH, 1)
        yield SelfTestResult("one wrong element is found", passed, wrong.detail.message)
        for side, side_text in _SIDES.items():
            if correct.pass_detail.traced:
                ((_, (traced,)),) = executor.run_jobs([Job(_CASE, side)])
                actual = [getattr(traced.fault_detail, key) for key in ("tensor", "side", "bytes", "where")]
                passed = actual == ["x", side, 4, "scale.cu:4"]
                yield SelfTestResult(f"the tracer locates a read {side_text}", passed, traced.detail.message)
        for side, side_text in _SIDES.items():
            ((_, (guarded,)),) = executor.run_jobs([Job(_CASE, side, guard_only=("x", side))])
            yield SelfTestResult(
                f"a guard page stops a read {side_text}", guarded.verdict == Verdict.FAULT, guarded.detail.message
            )
