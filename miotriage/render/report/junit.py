"""JUnit XML: a test case per row, a suite per check."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from miotriage.render.report.view import ERROR, FAILED, SKIPPED, WAIVED, Report, Row
from miotriage.render.terminal.run_summary import describe_selection
from miotriage.render.text import escape_control_characters

_TAGS = {FAILED: "failure", ERROR: "error", SKIPPED: "skipped", WAIVED: "skipped"}
_ACCURACY_KEYS = ("rms_relative", "max_ulp", "max_abs", "old_rms_relative")


def render_junit(report: Report) -> str:
    name = f"miotriage {report.kind}"
    by_check: dict[str, list[Row]] = defaultdict(list)
    all_rows = [*report.rows, *_create_verdict_rows(report)]
    for row in all_rows:
        by_check[row.check or name].append(row)
    root = Element("testsuites", _count_outcomes(all_rows), name=name)
    del root.attrib["skipped"]  # Jenkins' schema has it on a suite only
    for check, rows in by_check.items():
        suite = SubElement(root, "testsuite", _count_outcomes(rows), name=check + describe_selection(report.selection))
        properties = SubElement(suite, "properties")
        for label, value in report.properties:
            SubElement(properties, "property", name=label, value=value)
        name_counts: Counter[str] = Counter()  # some servers keep one case of each name
        for row in rows:
            test_name = _format_test_name(row, report.kind)
            name_counts[test_name] += 1
            suffix = f" ({name_counts[test_name]})" if name_counts[test_name] > 1 else ""
            _add_case(suite, check, test_name + suffix, row)
    ElementTree.indent(root)
    # ElementTree writes an attribute's carriage return as a character reference.
    xml = escape_control_characters(ElementTree.tostring(root, encoding="unicode").replace("&#13;", "\r"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'


def _format_test_name(row: Row, report_kind: str) -> str:
    """CI servers track a test by its name, so a comparison omits the representative instance, which varies by run."""
    name = f"{row.name}: {row.command}" if row.name else row.command
    return f"{name} [{row.instance}]" if row.instance and report_kind != "compare" else name


def _create_verdict_rows(report: Report) -> list[Row]:
    """A CI server passes a file without failures and errors, so a report that did not pass needs at least one."""
    if report.status not in (FAILED, ERROR) or any(row.status in (FAILED, ERROR) for row in report.rows):
        return []
    outcome = "failed" if report.status == FAILED else "not_judged"
    return [Row(report.status, outcome, "(overall verdict)", message=report.title)]


def _count_outcomes(rows: Sequence[Row]) -> dict[str, str]:
    tags = Counter(_TAGS.get(row.status) for row in rows)
    counts = {"tests": len(rows), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    return {key: str(count) for key, count in counts.items()}


def _add_case(suite: Element, class_name: str, name: str, row: Row) -> None:
    case = SubElement(suite, "testcase", classname=class_name, name=name)
    if row.ms is not None:
        case.set("time", f"{row.ms / 1000:.3f}")
    if row.status in _TAGS:
        text = f"{row.outcome}: {row.message}"
        outcome = SubElement(case, _TAGS[row.status], message=text.partition("\n")[0])
        outcome.text = text if row.old_instance is None else f"{text}\ninstance: {row.instances}"
        if outcome.tag != "skipped":
            outcome.set("type", row.outcome)
    if row.rms_relative is not None:
        figures = (f"{key}={value}" for key in _ACCURACY_KEYS if (value := getattr(row, key)) is not None)
        SubElement(case, "system-out").text = " ".join(figures)
