from pathlib import Path

from miotriage.errors import UsageError
from miotriage.output_files import REPORT_FILES, REPORT_PATTERN, remove_stale_file
from miotriage.render.report.html import render_html
from miotriage.render.report.junit import render_junit
from miotriage.render.report.markdown import render_markdown
from miotriage.render.report.view import Report
from miotriage.render.report.view_compare import create_compare_report
from miotriage.render.report.view_gate import create_gate_report
from miotriage.render.report.view_run import create_bisect_report, create_run_report
from miotriage.results.comparison import Comparison
from miotriage.results.gate import GateResult
from miotriage.storage.documents import BisectedRun, read_results

_RENDERERS = {"html": render_html, "markdown": render_markdown, "junit": render_junit}


def render_report(run_directory: Path, report_format: str, output: str | None) -> tuple[bytes, Path | None]:
    """The report and its path, at which an earlier report is removed first. The path is None if `output` is -."""
    if report_format not in REPORT_FILES:
        raise UsageError(f"--format takes {', '.join(REPORT_FILES)}, not {report_format!r}")
    path = None
    if output != "-":
        directory = run_directory.parent if run_directory.is_file() else run_directory
        path = Path(output) if output else directory / REPORT_FILES[report_format]
        remove_stale_file(path, REPORT_PATTERN)
    return _RENDERERS[report_format](read_report(run_directory)).encode(), path


def read_report(run_directory: Path) -> Report:
    try:  # decoding does not check the types of values, so a wrong one raises when the report is created
        match read_results(run_directory):
            case BisectedRun(run, findings):
                return create_bisect_report(run, findings)
            case Comparison() as comparison:
                return create_compare_report(comparison)
            case GateResult() as gate:
                return create_gate_report(gate)
            case run:
                return create_run_report(run)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"a result file in {run_directory} is damaged: {error!r}") from None
