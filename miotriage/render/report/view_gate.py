"""Converts a `GateResult` to a `Report`."""

from collections import Counter, defaultdict

from miotriage.render.accuracy import describe_accuracy
from miotriage.render.report.view import ERROR, FAILED, PASSED, STATUSES, WAIVED, CheckSummary, FindingView, Report, Row
from miotriage.render.report.view_results import (
    STATUS_BY_EXIT_STATUS,
    create_finding_views,
    create_row,
    describe_device,
    describe_target_version,
    format_timing_summary,
    list_target_caveats,
)
from miotriage.render.terminal.run_summary import describe_setup, list_skipped_checks, suggest_rule
from miotriage.render.text import format_count
from miotriage.results.gate import GateCheckResult, GateEntry, GateResult
from miotriage.results.result import Result
from miotriage.results.verdict import Verdict

_STATUS_BY_STATE = {"failed": FAILED, "not_judged": ERROR, "waived": WAIVED, "passed": PASSED}


def create_gate_report(gate: GateResult) -> Report:
    summaries = [_summarize_check(check) for check in gate.checks]
    passed_count = sum(summary.status in (PASSED, WAIVED) for summary in summaries)
    headline = f"{gate.name}: {passed_count} of {format_count(len(gate.checks), 'check')} held"
    rows = [_create_entry_row(entry, check.name) for check in gate.checks for entry in check.entries]
    notes = [f"Left out by --only: {'; '.join(gate.left_out)}."] if gate.left_out else []
    notes += (f"{check.name}: {hint}" for check in gate.checks for hint in _suggest_check_rule(check))
    for waiver in gate.waivers:
        name = f"Waiver for {waiver.where}"
        if waiver.state == "expired":
            message = f"expired on {waiver.expires} ({waiver.reason}); renew or remove it"
            summaries.append(CheckSummary(FAILED, name, message))
            rows.append(Row(FAILED, "expired", name, message=message, check="Waivers"))
        elif waiver.state == "unused":
            advice = " in the checks that ran" if gate.left_out else " any more; remove it"
            notes.append(f"The waiver for {waiver.where} ({waiver.reason}) matches no failure{advice}.")
    if expired_count := len(summaries) - len(gate.checks):
        headline += f", {format_count(expired_count, 'waiver')} expired"
    if gate.left_out:
        headline += f", {len(gate.left_out)} not run"
    return Report(
        "gate",
        STATUS_BY_EXIT_STATUS[gate.exit_status],
        f"{'BLOCKED' if gate.exit_status else 'PASSED'}  {headline}",
        _list_properties(gate),
        sorted(rows, key=lambda row: STATUSES.index(row.status)),
        [finding for check in gate.checks for finding in _create_check_findings(check)],
        summaries,
        [
            *notes,
            *list_target_caveats(check.run for check in gate.checks),
            *list_skipped_checks(_list_results(*gate.checks)),
        ],
    )


def _list_properties(gate: GateResult) -> list[tuple[str, str]]:
    headers = [check.run for check in gate.checks]
    baselines = [check.baseline for check in gate.checks if check.baseline]
    pairs = [("Target", describe_target_version(header)) for header in headers]
    pairs += [("Baseline", describe_target_version(header)) for header in baselines]
    pairs += [("Device", describe_device(header)) for header in headers]
    pairs += [pair for header in headers for pair in describe_setup(header)]
    pairs += [(f"Baseline {label.lower()}", text) for header in baselines for label, text in describe_setup(header)]
    pairs += describe_accuracy(_list_results(*gate.checks))
    values_by_label = defaultdict(list)
    for label, text in dict.fromkeys([*pairs, ("Date", gate.date)]):
        values_by_label[label].append(text)
    return [(label, "; ".join(values)) for label, values in values_by_label.items()]


def _summarize_check(check: GateCheckResult) -> CheckSummary:
    counts = ", ".join(
        f"{count:,} {outcome.replace('_', ' ')}{' (waived)' * (state == 'waived')}"
        for (outcome, state), count in Counter((entry.outcome, entry.state) for entry in check.entries).items()
    )
    text = f"{format_count(check.problems, 'problem')} on {check.run.target}; results: {counts}"
    if check.timing:
        text += f"; {format_timing_summary(check.timing)}"
    return CheckSummary(_STATUS_BY_STATE[check.state], check.name, text)


def _list_results(*checks: GateCheckResult) -> list[Result]:
    return [entry.result for check in checks for entry in check.entries if entry.result]


def _suggest_check_rule(check: GateCheckResult) -> list[str]:
    blocking_results = [entry.result for entry in check.entries if entry.result and entry.state == "not_judged"]
    return suggest_rule(_list_results(check), blocking_results, check.run.where, option="where:")


def _create_entry_row(entry: GateEntry, check_name: str) -> Row:
    status = _STATUS_BY_STATE[entry.state]
    if not entry.result:
        return Row(status, entry.outcome, "(the check itself)", message=entry.message, check=check_name)
    message = "" if entry.outcome == Verdict.PASS and entry.result.pass_detail.traced else entry.message
    row = create_row(status, entry.outcome, message, entry.result, entry.name, entry.speed)
    row.check = check_name
    row.old_rms_relative = entry.baseline_accuracy.rms_relative if entry.baseline_accuracy else None
    return row


def _create_check_findings(check: GateCheckResult) -> list[FindingView]:
    failures = (entry.result for entry in check.entries if entry.result and entry.state == "failed")
    findings = create_finding_views(failures, check.run)
    for finding in findings:
        finding.properties.insert(0, ("Check", check.name))
    return findings
