"""What MIOpenDriver prints, from MIOpen 1.x on. Its exit status cannot show a pass, so only these lines do."""

import json
import re
from collections.abc import Iterator

from miotriage.formats.miopen_labels import VERIFICATION_LABELS
from miotriage.problems import Conv, Problem
from miotriage.results.verdict import Verdict
from miotriage.targets.driver.outcome import DriverOutcome, create_unverified_outcome, detect_abnormal_exit, find_line
from miotriage.targets.driver.program import ProcessOutput

_IN_JSON = {"forward": "fwd", "backward_data": "bwd_data", "backward_weights": "bwd_weight", "backward_bias": "bias"}

_VERIFICATION = re.compile(f"({'|'.join(VERIFICATION_LABELS.values())}) (Verifies|FAILED|Failed)(.*)")
_NOT_FINITE = re.compile(r"\b(?:nan|inf)\b", re.IGNORECASE)
_RUN_ERROR_MARK = "1.79769e+308"  # replaces the error after a run that failed
_SOLUTION = re.compile(r"Conv\. Algorithm: -?\d+, Solution: (\d+)/(\S+)")
# MIOPEN_PERFORMANCE_LOGS replaces the Solution and Elapsed lines with one JSON record.
_JSON_SOLUTION = re.compile(r'\{"performance":.*?"solution":\s*"(\d+)/([^"]+)"')
_JSON_TIME = re.compile(r'\{"performance":.*?"average_time_ms":\s*([\d.]+(?:e[-+]?\d+)?)')
_GPU_REFERENCE = re.compile(r'Verifies OK on GPU reference|"reference":\s*"GPU"')
_LISTED = re.compile(r"- id: (\d+) algo: .* name: (\S+)")
_TRIED_UNLISTED = "is not reported by the library. Trying it anyway"
_TIME = re.compile(r"(?:GPU Kernel Time .*|Kernel Time .*)Elapsed: ([\d.]+(?:e[-+]?\d+)?) ms")
_RUN_ERROR = re.compile(r"Run(?:Forward|Backward)GPU\(\) (?:FAILED|failed)")
_NO_SOLVER = re.compile(
    r"No suitable algorithm was found|is not applicable to the current problem|Invalid Base Input Argument"
    r"|Invalid value of MIOPEN_DEBUG_FIND_ONLY_SOLVER"
    r"|Convolution cannot be executed due to incorrect params|Algo cannot be executed"  # ROCm 5.6 and older
    r"|GPU\(\) (?:FAILED|failed), rc = (?:0x[68]|[68]|0x[68]0000|393216)\s*$"
)
_REJECTED = re.compile(r"Not Found ?!|Illegal input flag|ParseCmdLineArgs\(\) (?:FAILED|failed)")


def parse_outcome(problem: Problem, output: ProcessOutput, *, verified: bool = True) -> DriverOutcome:
    verifications = list(_parse_verifications(output))
    wrong = next((line for _, passed, line in verifications if not passed and _RUN_ERROR_MARK not in line), None)
    passed = {direction for direction, passed, _ in verifications if passed}
    missing = [
        VERIFICATION_LABELS[direction]
        for direction in _list_required_directions(problem)
        if verified and direction not in passed
    ]
    run_error = find_line(_RUN_ERROR, output)
    # After a failed run, verification compares with an unwritten buffer.
    can_be_rejected = bool(missing and (run_error or not wrong))
    if outcome := detect_abnormal_exit(output, _NO_SOLVER if can_be_rejected else None):
        return outcome
    if run_error:
        return DriverOutcome(Verdict.CRASH, run_error)
    if wrong:
        return DriverOutcome(Verdict.MISMATCH, wrong, {"kind": "wrong"})
    if line := find_line(_REJECTED, output):
        return DriverOutcome(Verdict.ERROR, f"the driver refused the command: {line}")
    if missing or not all(ok for _, ok, _ in verifications):
        return create_unverified_outcome(output, f"did not print that {' and '.join(missing) or 'everything'} verifies")
    if output.status:
        return create_unverified_outcome(output, "that contradicts its verification")
    times = _TIME.findall(output.text) or _JSON_TIME.findall(output.text)
    return DriverOutcome(Verdict.PASS, "", ms=float(times[0]) if times else None)


def parse_solver(output: ProcessOutput) -> tuple[str, str] | None:
    """Its number and name, where the driver printed them."""
    match = _SOLUTION.search(output.text) or _JSON_SOLUTION.search(output.text)
    return (match[1], match[2]) if match and match[2] != "UNKNOWN" else None


def parse_solver_list(output: ProcessOutput) -> dict[str, str]:
    """Each solver's id, by name."""
    return {name: solver_id for solver_id, name in _LISTED.findall(output.text)}


def has_reference_failed(output: ProcessOutput) -> bool:
    """The driver then compares with an unwritten buffer."""
    return "reference kernel fail to run" in output.text


def has_used_gpu_reference(output: ProcessOutput) -> bool:
    return find_line(_GPU_REFERENCE, output) is not None


def predict_solver(output: ProcessOutput, requested: str) -> tuple[str, str] | None:
    """What `-S` picks from the list that it printed: the first, unless it knows the name or number requested."""
    listed = [] if _TRIED_UNLISTED in output.text else _LISTED.findall(output.text)
    return next((entry for entry in listed if requested in entry), listed[0]) if listed else None


def _list_required_directions(problem: Problem) -> list[str]:
    if not isinstance(problem, Conv):
        return ["gemm"]
    return [problem.direction, *(["bias"] if problem.bias_gradient else [])]


def _parse_verifications(output: ProcessOutput) -> Iterator[tuple[str, bool, str]]:
    """The direction, whether it passed, and the line. Drivers before 5.1 call a NaN error OK."""
    names = {label: direction for direction, label in VERIFICATION_LABELS.items()}
    for line in output.lines:
        if match := _VERIFICATION.search(line):
            yield names[match[1]], match[2] == "Verifies" and not _NOT_FINITE.search(match[3]), match[0]
        elif '{"verification"' in line:
            try:
                record = json.JSONDecoder().raw_decode(line, line.index('{"verification"'))[0]["verification"]
                yield _IN_JSON[record["direction"]], record["status"] == "OK" and not _NOT_FINITE.search(line), line
            except (ValueError, KeyError, TypeError):  # C++ prints a NaN bare, which is no JSON
                if "FAILED" in line or _NOT_FINITE.search(line):
                    yield "", False, line
