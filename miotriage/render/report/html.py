"""Renders a report as one self-contained HTML page."""

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import jinja2
from markupsafe import Markup

from miotriage.render.report.plot import plot_speedups
from miotriage.render.report.view import STATUS_SYMBOLS, STATUSES, Report
from miotriage.render.text import escape_control_characters, format_count, format_number

MAX_FINDINGS, MAX_COMMANDS = 100, 20  # the table is not truncated
_COLUMNS = {
    "outcome": "Outcome",
    "check": "Check",
    "name": "Name",
    "command": "Problem",
    "instances": "Instance",
    "old_ms": "Old ms",
    "ms": "ms",
    "speedup": "Speed-up",
    "tflops": "TFLOP/s",
    "gbps": "GB/s",
    "old_rms_relative": "Old RMS error",
    "rms_relative": "RMS error",
    "max_ulp": "Max ULP",
    "max_abs": "Max abs error",
    "message": "Detail",
}


def render_html(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("miotriage.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: (
            escape_control_characters(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html").render(
        report=report,
        table=_create_table_data(report),
        plot=plot_speedups(report.rows),
        format_cell_path=_format_cell_path,
        status_symbols=STATUS_SYMBOLS,
        format_count=format_count,
        format_number=format_number,
        max_findings=MAX_FINDINGS,
        max_commands=MAX_COMMANDS,
    )


def _format_cell_path(cells: Sequence[str], symbol: str) -> str:
    """An SVG path that covers the cells that equal `symbol`."""
    spans = ((y, *match.span()) for y, row in enumerate(cells) for match in re.finditer(f"{symbol}+", row))
    return "".join(f"M{start} {y}H{end}v1H{start}z" for y, start, end in spans)


def _create_table_data(report: Report) -> dict[str, Any]:
    """Data for the page's script, which builds only the visible rows. A row is its status, then its cells."""
    columns = {key: list(map(attrgetter(key), report.rows)) for key in _COLUMNS}
    cells = {key: _encode_cells(values) for key, values in columns.items() if any(values)}
    return {
        "statuses": STATUSES,
        "columns": [{"key": key, "title": _COLUMNS[key]} for key in cells],
        "rows": list(zip([STATUSES.index(row.status) for row in report.rows], *cells.values(), strict=True)),
    }


def _encode_cells(values: Sequence[Any]) -> list[Any]:
    if isinstance(values[0], str):
        return list(map(escape_control_characters, values))
    return [value and float(f"{value:.4g}") for value in values]
