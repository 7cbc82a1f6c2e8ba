"""The parts of a report that all commands share."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from miotriage.render.report.view import ERROR, FAILED, PASSED, FindingView, MismatchMapView, Row, SourceLine
from miotriage.render.terminal.run_summary import describe_target, format_reproducer, list_failure_groups
from miotriage.render.text import format_count, format_number
from miotriage.results.comparison import Speedup, TimingSummary
from miotriage.results.details import Detail, FaultDetail, GridAxis, MismatchDetail
from miotriage.results.result import Result
from miotriage.results.run import RunHeader
from miotriage.results.verdict import ExitStatus

STATUS_BY_EXIT_STATUS: dict[int, str] = {
    ExitStatus.PASSED: PASSED,
    ExitStatus.FAILED: FAILED,
    ExitStatus.INCOMPLETE: ERROR,
}


def create_row(
    status: str, outcome: str, message: str, result: Result, case_name: str | None, speed: Speedup | None = None
) -> Row:
    row = Row(status, outcome, result.command, result.instance or "", message, name=case_name or "", ms=result.ms)
    row.tflops, row.gbps = result.detail.tflops, result.detail.gbps
    if accuracy := result.detail.accuracy:
        row.rms_relative, row.max_ulp, row.max_abs = accuracy.rms_relative, accuracy.max_ulp, accuracy.max_abs
    if speed:
        row.old_ms, row.ms, row.speedup = speed.old_ms, speed.new_ms, speed.speedup
        row.speedup_interval = tuple(speed.interval or ())
        row.old_instance, row.instance = speed.old_instance, speed.new_instance
    return row


def create_untested_rows(skipped: Iterable[Mapping[str, Any]], unfinished_count: int) -> Iterator[Row]:
    for entry in skipped:
        if entry["invalid"]:
            yield Row(ERROR, "invalid", f"{entry['source']}:{entry['line']}", message=entry["reason"])
    if unfinished_count:
        yield Row(ERROR, "unfinished", format_count(unfinished_count, "problem"), message="the run stopped before them")


def describe_target_version(header: RunHeader) -> str:
    """Prefers the commit: `source_hash` covers only the target's directory, and its kernels may be outside it."""
    version = f"commit {header.commit[:12]}" if header.commit else f"source {header.source_hash}"
    return f"{header.target} ({version})"


def describe_device(header: RunHeader) -> str:
    return ", ".join(dict.fromkeys(filter(None, header.device.to_json().values())))


def list_target_caveats(headers: Iterable[RunHeader]) -> list[str]:
    return list(dict.fromkeys(line for header in headers for line in describe_target(header)[1:]))


def format_timing_summary(timing: TimingSummary) -> str:
    old_ms, new_ms = format_number(timing.old.weighted_ms), format_number(timing.new.weighted_ms)
    return (
        f"speed-up {timing.speedup:.3f} (geometric mean of {timing.new.problems:,}); "
        f"total weighted by calls {old_ms} ms before, {new_ms} ms now"
    )


def create_finding_views(results: Iterable[Result], header: RunHeader) -> list[FindingView]:
    findings = []
    for example, commands, instances in list_failure_groups(results):
        finding = create_finding_view(example.verdict, example.detail, format_reproducer(example, header), commands)
        finding.properties.insert(0, ("Instance", ", ".join(instances)))
        findings.append(finding)
    return findings


def create_finding_view(verdict: str, detail: Detail, run_command: str, commands: list[str]) -> FindingView:
    fault = detail if isinstance(detail, FaultDetail) else FaultDetail()
    properties = {
        "Source": detail.where,
        "Other source": fault.other_where,
        "Kernel": fault.kernel or ", ".join(detail.kernels),
        "Driver's call": detail.call,
        "Also": "; ".join(fault.others),
        "Output": "\n".join(detail.output.splitlines()[-3:]),
    }
    return FindingView(
        verdict,
        detail.message,
        run_command,
        commands,
        [(label, value) for label, value in properties.items() if value],
        _list_excerpts(fault),
        _create_mismatch_map(detail) if isinstance(detail, MismatchDetail) else None,
    )


def _list_excerpts(fault: FaultDetail) -> list[list[SourceLine]]:
    """One for each distinct location."""
    excerpts = {fault.where: fault.excerpt}
    excerpts.setdefault(fault.other_where, fault.other_excerpt)
    return [
        [
            SourceLine(number, text, (where or "").endswith(f":{number}"))
            for number, text in enumerate(excerpt.lines, start=excerpt.first)
        ]
        for where, excerpt in excerpts.items()
        if excerpt
    ]


def _create_mismatch_map(detail: MismatchDetail) -> MismatchMapView | None:
    grid = detail.map
    if not grid or grid.version != 1 or not all(re.fullmatch("[.xu]+", row) for row in grid.cells):
        return None
    row_label, column_label = (
        ", ".join(f"{axis} ({size:,})" for axis, size in zip(side.axes, side.shape, strict=True))
        for side in (grid.down or GridAxis(), grid.across or GridAxis())
    )
    return MismatchMapView(detail.tensor or "", row_label, column_label, list(grid.cells))
