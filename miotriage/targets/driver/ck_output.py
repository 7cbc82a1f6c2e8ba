"""What ckProfiler prints. It exits with 0 where no instance ran, and its fused operations do so on a mismatch."""

import re
from collections.abc import Sequence

from miotriage.results.verdict import Verdict
from miotriage.targets.driver.outcome import (
    FATAL_VERDICTS,
    DriverOutcome,
    create_unverified_outcome,
    detect_abnormal_exit,
    find_line,
)
from miotriage.targets.driver.program import ProcessOutput

_PERF = re.compile(r"\s*Perf:\s*(\S+) ms,.*?GB/s(?:,\s*(.*))?")
_SPLIT = re.compile(r"(?:, (?:SplitK|KBatch) | \(SplitK=)(-?\d+)( \(best occupancy\))?\)?$")
_BEST = re.compile(r"Best configuration parameters|Best Perf")
_WRONG = re.compile(r"Incorrect results!|max err: |number of errors: [1-9]|Fail info: ")
_LISTED = re.compile(r"\s*\[(\d+)\] (.+)")
_NOT_BUILT = re.compile(r"cannot find operation|data_type & layout is not implemented|No suitable algorithm")
_INDEX_REJECTED = re.compile(r"instance_index \d+ exceeds the number of valid instances")
_USAGE = re.compile(r"\barg1: ")


def parse_outcome(operation: str, output: ProcessOutput) -> DriverOutcome:
    wrong = find_line(_WRONG, output)
    if outcome := detect_abnormal_exit(output, None if wrong else _NOT_BUILT):
        return outcome
    if wrong:
        mismatches = _parse_mismatches(operation, output)
        message = f"{wrong} ({'; '.join(mismatches)})" if mismatches else wrong
        return DriverOutcome(Verdict.MISMATCH, message, {"kind": "wrong"})
    if output.status:
        return create_unverified_outcome(output, "printed no mismatch")
    ran = parse_perf_lines(output)
    finished = _has_finished(output)
    if not ran and (finished or re.search(r"found \d+ instances", output.text)):
        return DriverOutcome(Verdict.UNSUPPORTED, "no instance supports this problem")
    if not ran or not finished:
        return create_unverified_outcome(output, "did not print a Perf line and its closing summary")
    return DriverOutcome(Verdict.PASS, "", ms=min(ms for _, ms in ran) or None)


def parse_instance_outcome(
    operation: str, output: ProcessOutput, instance: str, listed: Sequence[str]
) -> DriverOutcome:
    """One instance's verdict from a run of all instances, whose Perf lines identify which one a mismatch belongs to."""
    overall = parse_outcome(operation, output)
    mismatches = _parse_mismatches(operation, output)
    if line := next((line for name, line in mismatches.items() if is_same_instance(instance, name)), None):
        return DriverOutcome(Verdict.MISMATCH, f"{line} ({instance})", {"kind": "wrong"})
    ran = parse_perf_lines(output)
    times = [ms for name, ms in ran if is_same_instance(instance, name)]
    # An instance has been verified once the next one's Perf line, or the closing summary, is printed.
    is_attributed = overall.verdict == Verdict.PASS or (overall.verdict == Verdict.MISMATCH and mismatches)
    is_verified = is_attributed if _has_finished(output) else ran and not is_same_instance(instance, ran[-1][0])
    if times and is_verified:
        return DriverOutcome(Verdict.PASS, "", ms=min(times) or None)
    if is_attributed:
        return create_unverified_outcome(output, f"did not print a Perf line for {instance}")
    message = f"{overall.message} (in a run of all instances, as --instance had no effect)"
    if overall.verdict in FATAL_VERDICTS and not _has_finished(output):
        suspects = _list_suspects(listed, ran[-1][0] if ran else None)
        if suspects and instance not in suspects:
            return DriverOutcome(Verdict.ERROR, f"not run: the process ended in {' or '.join(suspects)}: {message}")
        if len(suspects) > 1:
            message += f"; the output does not tell whether in {' or '.join(suspects)}"
    return overall._replace(message=message)


def _list_suspects(listed: Sequence[str], last_printed: str | None) -> list[str]:
    """The instances that a process can have ended in. Launches are asynchronous, so a Perf line may precede a fault."""
    if last_printed is None:
        return list(listed[:1])
    indices = [index for index, name in enumerate(listed) if is_same_instance(name, last_printed)]
    return list(listed[indices[0] : indices[-1] + 2]) if indices else []


def is_argument_rejected(output: ProcessOutput) -> bool:
    """Whether std::stoi threw on an argument."""
    return "std::invalid_argument" in output.text and not parse_perf_lines(output)


def is_index_rejected(output: ProcessOutput) -> bool:
    return find_line(_INDEX_REJECTED, output) is not None


def _has_finished(output: ProcessOutput) -> bool:
    return bool(find_line(_BEST, output)) or ": Passed" in output.text


def parse_perf_lines(output: ProcessOutput) -> list[tuple[str, float]]:
    matches = filter(None, map(_PERF.fullmatch, output.lines))
    return [(_normalize_name(match[2] or ""), float(match[1])) for match in matches]


def parse_instance_list(output: ProcessOutput) -> dict[str, int]:
    listed: dict[str, int] = {}
    for match in filter(None, map(_LISTED.fullmatch, output.lines)):
        name = _normalize_name(match[2])
        listed[f"{name}#{match[1]}" if name in listed else name] = int(match[1])
    return listed


def is_same_instance(listed: str, ran: str) -> bool:
    """Lists and Perf lines do not both show the split in every revision."""
    listed = listed.partition("#")[0]
    return (
        listed == ran if " (SplitK=" in listed and " (SplitK=" in ran else _SPLIT.sub("", listed) == _SPLIT.sub("", ran)
    )


def has_printed_usage(output: ProcessOutput) -> bool:
    return find_line(_USAGE, output) is not None and not parse_perf_lines(output)


def _normalize_name(name: str) -> str:
    return _SPLIT.sub(r" (SplitK=\1\2)", name.strip())


def _parse_mismatches(operation: str, output: ProcessOutput) -> dict[str, str]:
    """A mismatch line by instance. It follows the instance's Perf line; in gemm_universal it precedes it."""
    mismatches: dict[str, str] = {}
    current = ""
    for line in reversed(output.lines) if operation == "gemm_universal" else output.lines:
        if match := _PERF.fullmatch(line):
            current = _normalize_name(match[2] or "")
        elif current and _WRONG.search(line):
            mismatches.setdefault(current, line.strip()[:300])
    return mismatches
