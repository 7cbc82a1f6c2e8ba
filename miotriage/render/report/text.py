"""Renders a report for a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from miotriage.render.report.view import ERROR, PASSED, SKIPPED, STATUS_SYMBOLS, FindingView, Report, Row
from miotriage.render.text import format_count, format_number, format_omitted_count
from miotriage.results.verdict import Verdict

_MAX_ROWS, _MAX_EQUIVALENT_ROWS, _MAX_FINDINGS = 300, 5, 30
_OMITTED_OUTCOMES = (Verdict.PASS, "same", "within_limit")


def render_text(report: Report, run_directory: Path) -> str:
    rows = [row for row in report.rows if row.status != PASSED or row.outcome not in _OMITTED_OUTCOMES]
    printed_rows = list(islice(_limit_equivalent_rows(rows), _MAX_ROWS))
    sections = [
        [report.headline],
        [f"[{STATUS_SYMBOLS[check.status]}] {check.name}: {check.summary}" for check in report.checks],
        [*map(_format_row, printed_rows), *format_omitted_count(len(rows) - len(printed_rows))],
        [
            *map(_format_finding, report.findings[:_MAX_FINDINGS]),
            *format_omitted_count(len(report.findings) - _MAX_FINDINGS),
        ],
        [*(f"{label}: {value}" for label, value in report.properties), *report.notes, f"Results: {run_directory}"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _limit_equivalent_rows(rows: list[Row]) -> Iterator[Row]:
    """Hundreds of timings can be undecided under load, and as many problems unsupported for one reason."""
    counts = Counter[object]()
    for row in rows:
        is_undecided_timing = (row.status, row.outcome) == (SKIPPED, "undecided")
        kind = "timing" if is_undecided_timing else (row.check, row.message) if row.status == ERROR else None
        counts[kind] += 1
        if kind is None or counts[kind] <= _MAX_EQUIVALENT_ROWS:
            yield row


def _format_row(row: Row) -> str:
    labels = [row.instances, row.check]
    if row.old_ms and row.ms:
        old_ms, new_ms, tflops, gbps = map(format_number, (row.old_ms, row.ms, row.tflops, row.gbps))
        labels.insert(0, f"{old_ms} → {new_ms} ms, {tflops} TFLOP/s, {gbps} GB/s")
    brackets = f"  [{'; '.join(filter(None, labels))}]" if any(labels) else ""
    return f"{row.outcome}: {row.message}{brackets}\n    {row.command}"


def _format_finding(finding: FindingView) -> str:
    problems = format_count(len(finding.commands), "problem")
    return f"To reproduce the {finding.outcome} in {problems}:\n    {finding.reproducer}"
