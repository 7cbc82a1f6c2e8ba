"""Converts a run, and the findings of its bisection, to a `Report`."""

from collections.abc import Iterable

from miotriage.formats.printing import format_problem_command
from miotriage.render.accuracy import describe_accuracy
from miotriage.render.finding.text import list_finding_fields
from miotriage.render.report.view import ERROR, FAILED, PASSED, SKIPPED, FindingView, Report
from miotriage.render.report.view_results import (
    STATUS_BY_EXIT_STATUS,
    create_finding_view,
    create_finding_views,
    create_row,
    create_untested_rows,
    describe_device,
    describe_target_version,
    list_target_caveats,
)
from miotriage.render.terminal.run_summary import describe_setup, format_headline, format_selection, list_pass_caveats
from miotriage.render.terminal.timing import format_totals
from miotriage.render.text import format_shell_command
from miotriage.results.finding import Finding
from miotriage.results.run import Run, RunHeader
from miotriage.results.verdict import FAILURES, NOT_JUDGED, Verdict

_RANKS = {outcome: rank for rank, outcome in enumerate((*FAILURES, *NOT_JUDGED, "invalid", "unfinished", Verdict.PASS))}
_STATUS_BY_VERDICT = {Verdict.PASS: PASSED, Verdict.UNSUPPORTED: SKIPPED, Verdict.ERROR: ERROR}
_REMARK_LABELS = {"smallest": "Nearest pass", "rule": "Its test", "commit": "About the commit"}


def create_run_report(run: Run) -> Report:
    header, results = run.header, run.results
    rows = list(create_untested_rows(header.skipped, run.missing_count))
    for problem, results_by_instance in run.by_problem.items():
        case_name = run.cases[problem].name
        for result in results_by_instance.values():
            message = "" if result.pass_detail.traced else result.detail.message
            status = _STATUS_BY_VERDICT.get(result.verdict, FAILED)
            rows.append(create_row(status, result.verdict, message, result, case_name))
    rows.sort(key=lambda row: _RANKS[row.outcome])
    properties = [
        ("Target", describe_target_version(header)),
        ("Device", describe_device(header)),
        ("Started", header.started),
    ]
    properties += describe_setup(header) + describe_accuracy(results)
    if totals := format_totals(run):
        properties.append(("Time", totals))
    if explored := header.explored:
        properties.append(("Explored", f"for {explored['seconds']:.1f} s; ended: {explored['ended']}"))
    notes = [*list_target_caveats([header]), *list_pass_caveats(results)]
    status = STATUS_BY_EXIT_STATUS[run.exit_status]
    kind = "explore" if explored else "run"
    findings, selection = create_finding_views(results, header), format_selection(header.where, header.shard)
    return Report(kind, status, format_headline(run), properties, rows, findings, notes=notes, selection=selection)


def create_bisect_report(run: Run, findings: Iterable[Finding]) -> Report:
    report = create_run_report(run)
    report.kind = "bisect" if report.kind == "run" else report.kind
    report.findings = [create_bisected_view(finding, run.header) for finding in findings]
    return report


def create_bisected_view(finding: Finding, header: RunHeader) -> FindingView:
    default_argv = ["miotriage", "run", format_problem_command(finding.minimal), "--target", header.target]
    run_command = finding.reproducer or format_shell_command(default_argv)
    view = create_finding_view(
        finding.verdict, finding.detail, run_command, list(map(format_problem_command, finding.problems))
    )
    for label, text, remark in list_finding_fields(finding):
        view.properties.append((label.capitalize(), text))
        if remark:
            view.properties.append((_REMARK_LABELS.get(label, "Note"), remark))
    return view
