"""Converts a `Comparison` to a `Report`."""

from collections.abc import Iterator

from miotriage.render.accuracy import describe_accuracy
from miotriage.render.report.view import ERROR, FAILED, PASSED, SKIPPED, Report, Row
from miotriage.render.report.view_results import (
    STATUS_BY_EXIT_STATUS,
    create_finding_views,
    create_row,
    create_untested_rows,
    describe_device,
    describe_target_version,
    format_timing_summary,
    list_target_caveats,
)
from miotriage.render.terminal.run_summary import (
    describe_selection,
    describe_setup,
    format_selection,
    list_skipped_checks,
    suggest_rule,
)
from miotriage.render.text import format_count
from miotriage.results.comparison import REGRESSIONS, Comparison, ProblemChange
from miotriage.results.run import RunHeader

_VERDICTS = {PASSED: "NOTHING GOT WORSE", FAILED: "WORSE", ERROR: "INCOMPLETE"}


def create_compare_report(comparison: Comparison) -> Report:
    old, new, changes = comparison.old, comparison.new, comparison.changes
    rows = [*map(_create_change_row, changes), *create_untested_rows(comparison.skipped, comparison.unfinished)]
    rows.sort(key=lambda row: (row.status != FAILED, row.status != ERROR))
    status = STATUS_BY_EXIT_STATUS[comparison.exit_status]
    selection = comparison.selection
    if selection is None:
        selection = format_selection(new.where, new.shard)
    headline = _format_headline(comparison, status) + describe_selection(selection)
    properties = [
        ("Old", describe_target_version(old)),
        ("New", describe_target_version(new)),
        *_describe_sides(old, new),
        ("Started", new.started),
    ]
    if comparison.timing:
        properties.append(("Time", format_timing_summary(comparison.timing)))
    new_results = [change.new for change in changes]
    properties += describe_accuracy((change.old for change in changes), "Old largest errors")
    properties += describe_accuracy(new_results, "New largest errors")
    hint = suggest_rule(new_results, [change.new for change in changes if not change.judged], new.where)
    notes = [*comparison.notes, *hint, *list_target_caveats([old, new]), *list_skipped_checks(new_results)]
    findings = create_finding_views(new_results, new)
    return Report("compare", status, headline, properties, rows, findings, notes=notes, selection=selection)


def _format_headline(comparison: Comparison, status: str) -> str:
    counts = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in comparison.counts.items())
    verdict = "NOTHING PROVED WORSE" if status == PASSED and "undecided" in comparison.counts else _VERDICTS[status]
    headline = f"{verdict}  {format_count(len(comparison.changes), 'problem')}: {counts or 'none to compare'}"
    if comparison.unfinished:
        headline += f"; {comparison.unfinished:,} more not finished"
    if invalid_count := sum(entry["invalid"] for entry in comparison.skipped):
        headline += f"; {format_count(invalid_count, 'invalid command')} not run"
    return headline


def _describe_sides(old: RunHeader, new: RunHeader) -> Iterator[tuple[str, str]]:
    """The device, libraries and environment: once where both sides agree, otherwise for each side."""
    old_fields, new_fields = (
        dict([("Device", describe_device(header)), *describe_setup(header)]) for header in (old, new)
    )
    for label in old_fields | new_fields:
        if old_fields.get(label) == new_fields.get(label):
            yield label, new_fields[label]
        else:
            yield f"Old {label.lower()}", old_fields.get(label, "none recorded")
            yield f"New {label.lower()}", new_fields.get(label, "none recorded")


def _create_change_row(change: ProblemChange) -> Row:
    if change.change in REGRESSIONS:
        status = FAILED
    elif not change.judged:
        status = ERROR
    else:  # as in the exit status, a failure on both sides is no regression; but neither is it a pass
        status = SKIPPED if change.change in ("still_failing", "undecided") else PASSED
    is_timed = change.old.ms is not None and change.new.ms is not None
    row = create_row(status, change.change, change.message, change.new, change.name, change.speed if is_timed else None)
    row.old_instance, row.old_ms = change.old.instance or "", change.old.ms
    row.old_rms_relative = change.old.detail.accuracy.rms_relative if change.old.detail.accuracy else None
    return row
