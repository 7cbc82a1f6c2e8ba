"""A finding as text, for the terminal and the reports."""

from collections.abc import Iterator

from miotriage.problems.neighbours import get_parameters, replace_parameters
from miotriage.render.accuracy import format_accuracy
from miotriage.render.text import format_count
from miotriage.results.details import FaultDetail, MismatchDetail
from miotriage.results.finding import CommitReport, Finding, RuleScore

Field = tuple[str, str, str]  # a label, its text and a remark, which may be empty
_MAX_PRINTED_EARLIER = 10
_SHORT_HASH_LENGTH = 12


def format_finding_headline(finding: Finding, problem_count: int) -> str:
    count = len(finding.problems)
    share = (
        f"{count:,} of {format_count(problem_count, 'problem')}" if count else "found while shrinking another finding"
    )
    return f"{finding.verdict}: {finding.detail.message}     {share}"


def format_finding(finding: Finding, problem_count: int) -> str:
    lines = [format_finding_headline(finding, problem_count)]
    if finding.source_line:
        lines.append(f"{finding.detail.where}: {finding.source_line}")
    detail = finding.detail
    if finding.other_source_line and isinstance(detail, FaultDetail) and detail.other_where != detail.where:
        lines.append(f"{detail.other_where}: {finding.other_source_line}")
    return "\n  ".join([*lines, *map(_format_field, list_finding_fields(finding)), f"reproduce: {finding.reproducer}"])


def format_commit_lines(finding: Finding) -> list[str]:
    return list(map(_format_field, _list_commit_fields(finding)))


def list_finding_fields(finding: Finding) -> Iterator[Field]:
    detail = finding.detail
    if isinstance(detail, FaultDetail):
        yield from _list_fault_fields(detail)
    if isinstance(detail, MismatchDetail) and detail.data == "real" and detail.accuracy:
        yield "accuracy", format_accuracy(detail.accuracy), ""
    if detail.alignment:
        yield "needs", f"tensors with ALIGNMENT = {detail.alignment}", ""
    yield from (("kernel", str(name), "") for name in detail.kernels)
    if finding.instances:
        yield "instances" if len(finding.instances) > 1 else "instance", ", ".join(finding.instances), ""
    if len(finding.earlier) > _MAX_PRINTED_EARLIER:
        yield "after", format_count(len(finding.earlier), "earlier problem"), ""
    else:
        yield from (("after", entry.command, "") for entry in finding.earlier)
    yield "smallest", finding.command, "passes alone" if finding.earlier else _describe_passing_problem(finding)
    yield from (("also", entry.command, "") for entry in finding.also_minimal)
    if rate := finding.rate:
        yield "intermittent", f"it failed {rate.failed} of {format_count(rate.trials, 'trial')}", ""
    if finding.required_passes > 1:
        yield "to confirm a fix", f"the reproducer must pass {finding.required_passes} times in a row", ""
    if finding.rule or finding.rule_score:
        text = finding.rule or ("no simple rule" if finding.rule_search_finished else "none found")
        yield "rule", text, _format_score(finding.rule_score, finding.rule) if finding.rule_score else ""
    if finding.necessary:
        yield "every failure seen has", finding.necessary, ""
    if finding.commit or finding.commit_search:
        yield from _list_commit_fields(finding)
    yield from (("note", note, "") for note in finding.notes)
    if finding.revision_reproducer:
        yield "at the bisected revision", finding.revision_reproducer, ""


def _list_fault_fields(fault: FaultDetail) -> Iterator[Field]:
    if fault.block is not None and fault.thread is not None:
        text = f"{fault.kernel or 'a kernel'}, block {tuple(fault.block)}, thread {tuple(fault.thread)}"
        if fault.other_thread is not None:
            other_block = tuple(fault.other_block or fault.block)
            text += f"; the other is block {other_block}, thread {tuple(fault.other_thread)}"
        yield "seen in", text, ""


def _format_field(field: Field) -> str:
    label, text, remark = field
    return f"{label}: {text}     ({remark})" if remark else f"{label}: {text}"


def _list_commit_fields(finding: Finding) -> Iterator[Field]:
    search = finding.commit_search or CommitReport()
    yield "commit", _abbreviate_commit(finding.commit), search.note
    if search.run_command and search.reproducer and search.reproducer.problem != finding.minimal:
        yield "regression", search.run_command, "the smallest problem does not pass at the good end"
    for other in finding.other_commits:
        command = other.reproducer and other.reproducer.command
        yield "commit", _abbreviate_commit(other.commit), f"{other.note}; a second bug, in {command}"


def _abbreviate_commit(commit: str | None) -> str:
    return "..".join(end[:_SHORT_HASH_LENGTH] for end in (commit or "none").split(".."))


def _format_score(score: RuleScore, rule: str | None) -> str:
    agreed, tested, failing = score
    if not rule:
        return f"the best one held on {agreed} of {format_count(tested, 'new problem')}" if tested else ""
    if not tested:
        return "not tested on new problems"
    imbalance = f", {failing} of them failing" if min(failing, tested - failing) < tested / 5 else ""
    return f"held on {agreed} of {format_count(tested, 'new problem')}{imbalance}"


def _describe_passing_problem(finding: Finding) -> str:
    if not finding.passing:
        return ""
    failing, passing = finding.minimal, finding.passing.problem
    old, new = finding.command.split(), finding.passing.command.split()
    if old[0] == new[0] == "MIOpenDriver" and old[2::2] == new[2::2]:
        arguments = zip(new[2::2], old[3::2], new[3::2], strict=True)
        flags = [f"{flag} {value}" for flag, old_value, value in arguments if old_value != value]
        return f"passes with {' '.join([new[1]] * (old[1] != new[1]) + flags)}"
    changes = {
        name: value for name, value in get_parameters(passing).items() if get_parameters(failing).get(name) != value
    }
    resized_fields = (replace_parameters(failing, changes) or failing).to_json()
    changes |= {key: value for key, value in passing.to_json().items() if resized_fields[key] != value}
    return "passes with " + ", ".join(f"{name} = {value}" for name, value in changes.items())
