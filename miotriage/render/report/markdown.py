"""Renders a report as Markdown, within the size limit of an issue or pull request comment."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from miotriage.render.report.view import PASSED, STATUS_SYMBOLS, FindingView, Report, Row
from miotriage.render.report.view_results import describe_device, describe_target_version
from miotriage.render.report.view_run import create_bisected_view
from miotriage.render.text import escape_control_characters, format_count, format_number
from miotriage.results.finding import Finding
from miotriage.results.run import RunHeader
from miotriage.results.verdict import Verdict

MAX_CHARACTERS = 60_000  # GitHub rejects a comment of more than 65,536
MAX_FINDINGS, MAX_ROWS, MAX_TEXT_LENGTH = 20, 50, 600
# Text without syntax that Markdown or GitHub interprets: no tag, link, mention, emoji or emphasis.
_LITERAL_TEXT = re.compile(r"(?!.*www\.)(?:[^\W_]|[ ,.;()%+='/→—-]|(?<=[^\W_])_(?=[^\W_])|:(?=[ \d])(?!\d+:))*")


def render_markdown(report: Report) -> str:
    blocks, length = [], 0
    for block in _render_blocks(report):
        length += len(block) + 2
        if length > MAX_CHARACTERS:
            blocks.append("The rest does not fit here; the HTML report has everything.")
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def render_bug_report(bisected: Finding, header: RunHeader) -> str:
    finding = create_bisected_view(bisected, header)
    finding.properties += [("Target", describe_target_version(header)), ("Device", describe_device(header))]
    _, *blocks = _render_finding_blocks(1, finding)
    blocks.insert(0, f"## {_escape_text(finding.outcome)}: {_escape_text(finding.message.partition(';')[0])}")
    if commands := finding.commands:
        omitted = [f"# and {len(commands) - MAX_ROWS:,} more"] * (len(commands) > MAX_ROWS)
        blocks += [
            f"It shows in {format_count(len(commands), 'problem')}:",
            _render_code_block("\n".join(commands[:MAX_ROWS] + omitted), "sh"),
        ]
    return "\n\n".join(blocks) + "\n"


def _render_blocks(report: Report) -> Iterator[str]:
    yield f"## {STATUS_SYMBOLS[report.status]} miotriage {report.kind}: {_escape_text(report.title)}"
    yield _render_properties(report.properties)
    if report.checks:
        boxes = ((" " if check.status in ("failed", "error") else "x", check) for check in report.checks)
        yield "\n".join(f"- [{box}] {_escape_text(check.name)}: {_escape_text(check.summary)}" for box, check in boxes)
    yield from (f"Note: {_escape_text(note)}" for note in report.notes[:MAX_FINDINGS])
    yield from _render_omitted_count(len(report.notes) - MAX_FINDINGS, "note")
    for number, finding in enumerate(report.findings[:MAX_FINDINGS], start=1):
        yield from _render_finding_blocks(number, finding)
    yield from _render_omitted_count(len(report.findings) - MAX_FINDINGS, "finding")
    yield "### Results"
    yield ", ".join(f"{count:,} {_render_outcome(*key)}" for key, count in report.counts.items())
    notable_rows = [row for row in report.rows if row.status != PASSED or row.outcome not in (Verdict.PASS, "same")]
    rows = notable_rows or [row for row in report.rows if row.ms is not None]
    if rows:
        yield _render_table(rows[:MAX_ROWS])
        yield from _render_omitted_count(len(rows) - MAX_ROWS, "row")


def _render_finding_blocks(number: int, finding: FindingView) -> Iterator[str]:
    yield f"### {number}. {_escape_text(finding.outcome)} in {format_count(len(finding.commands), 'problem')}"
    yield _render_properties([("What", finding.message), *finding.properties])
    for excerpt in finding.excerpts:
        lines = (f"{'>' if line.is_faulting else ' '} {line.number:4}  {line.text}" for line in excerpt)
        yield _render_code_block("\n".join(lines), "cpp")
    yield _render_code_block(finding.reproducer, "sh")


def _render_table(rows: Sequence[Row]) -> str:
    columns = {
        "Outcome": [_render_outcome(row.status, row.outcome) for row in rows],
        "Check": [_escape_text(row.check) for row in rows],
        "Name": [_escape_text(row.name) for row in rows],
        "Problem": [_render_code_span(row.command) for row in rows],
        "Instance": [_escape_text(row.instances) for row in rows],
        "Old ms": [format_number(row.old_ms) for row in rows],
        "ms": [format_number(row.ms) for row in rows],
        "Speed-up": [f"{row.speedup:.3f}" if row.speedup else "" for row in rows],
        "TFLOP/s": [format_number(row.tflops) for row in rows],
        "GB/s": [format_number(row.gbps) for row in rows],
        "Old RMS error": [format_number(row.old_rms_relative) for row in rows],
        "RMS error": [format_number(row.rms_relative) for row in rows],
        "Max ULP": [format_number(row.max_ulp) for row in rows],
        "Max abs error": [format_number(row.max_abs) for row in rows],
        "Detail": [_escape_text(textwrap.shorten(row.message, 200, placeholder=" ...")) for row in rows],
    }
    nonempty_columns = [[title, "---", *cells] for title, cells in columns.items() if any(cells)]
    lines = zip(*nonempty_columns, strict=True)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _render_outcome(status: str, outcome: str) -> str:
    return _escape_text(f"{outcome} (waived)" if status == "waived" else outcome)


def _render_properties(properties: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{label}:** {_escape_text(value)}" for label, value in properties)


def _render_omitted_count(count: int, noun: str) -> Iterator[str]:
    if count > 0:
        yield f"And {format_count(count, f'more {noun}')} in the HTML report."


def _escape_text(text: str) -> str:
    """The result must not start a line. Only a code span stops GitHub from linking @name and #12."""
    return text if len(text) <= MAX_TEXT_LENGTH and _LITERAL_TEXT.fullmatch(text) else _render_code_span(text)


def _render_code_span(text: str) -> str:
    line = " ".join(escape_control_characters(text[:MAX_TEXT_LENGTH]).split()) + " ..." * (len(text) > MAX_TEXT_LENGTH)
    fence = _create_fence(line, 1)
    padding = " " * ("`" in line)
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""


def _render_code_block(text: str, language: str) -> str:
    fence = _create_fence(text, 3)
    return f"{fence}{language}\n{escape_control_characters(text)}\n{fence}"


def _create_fence(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
