"""The outcome of a trial whose worker exited, timed out or raised an exception."""

import re
from typing import Any

from miotriage.devices.memory import Buffer
from miotriage.results.result import Outcome, create_outcome
from miotriage.results.verdict import Verdict
from miotriage.targets.faults import create_fault_outcome, parse_fault_output
from miotriage.workers.local import WorkerExit, WorkerFailure

# As libstdc++ and devices/host/bridge.cpp print them before the process ends.
_UNCAUGHT_EXCEPTION = re.compile(r"terminate called after throwing an instance of '(.*)'(?:\n +what\(\): +(.*))?")
_HOST_FAILURE = re.compile(r"(host code .*|terminate called without an active exception)\s*\Z")


def create_failure_outcome(failure: WorkerFailure) -> Outcome:
    """`failure.note` has the buffers and the annotations while the target runs, and is None in miotriage's own code."""
    if not isinstance(failure, WorkerExit):
        return create_outcome(Verdict.ERROR, failure.message)
    buffers, annotations = failure.note or ((), dict[str, Any]())
    access = parse_fault_output(failure.output, [Buffer(*fields) for fields in buffers])
    if access and (access.tensor or "by GPU" in failure.output):
        outcome = create_fault_outcome(access)
    elif failure.timeout is None:
        outcome = create_outcome(Verdict.CRASH, _describe_crash(failure), output=failure.output)
    elif kernel := annotations.get("may_starve"):
        reason = f"{kernel} has a memory fence, so it may wait for a warp or block that the CPU device runs only later"
        outcome = create_outcome(Verdict.UNSUPPORTED, f"{failure}: {reason}")
    else:
        outcome = create_outcome(Verdict.ERROR if failure.note is None else Verdict.HANG, str(failure))
    return Outcome(outcome.verdict, outcome.detail.add_missing_keys(annotations))


def _describe_crash(failure: WorkerExit) -> str:
    """Only the thread that called a host function can return its failure; another one ends the process."""
    if match := _UNCAUGHT_EXCEPTION.search(failure.output):
        return f"{failure}: uncaught exception {': '.join(filter(None, match.groups()))}"
    match = _HOST_FAILURE.search(failure.output)
    return f"{failure}: {match[1]}" if match else str(failure)
