"""The summary of a run: verdict counts, failures grouped by signature, the target and the device."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from miotriage.problems import Case, Problem
from miotriage.problems.selection import create_exclusion_rule
from miotriage.render.accuracy import describe_accuracy
from miotriage.render.terminal.timing import format_timing_sections
from miotriage.render.text import format_count, format_omitted_count, format_shell_command
from miotriage.results.details import LATER_CHECKS
from miotriage.results.grouping import group_failures
from miotriage.results.result import Result, sort_by_severity
from miotriage.results.run import Run, RunHeader
from miotriage.results.verdict import FAILURES, NOT_JUDGED, Verdict

_MAX_FAILURE_GROUPS = 300
_MAX_REASONS = 20


class FailureGroup(NamedTuple):
    example: Result  # on the problem with the fewest FLOPs
    commands: list[str]  # one per problem
    instances: list[str]


def format_run_summary(run: Run) -> str:
    sections = [
        format_headline(run),
        *format_timing_sections(run),
        *_format_failures(run),
        *format_unjudged_results(run),
        _format_footer(run),
    ]
    return "\n\n".join(sections)


def list_failure_groups(results: Iterable[Result]) -> list[FailureGroup]:
    """One for each signature: the most severe first, then the most frequent."""
    groups = [
        FailureGroup(
            min(failures, key=lambda result: result.problem.flops),
            list(dict.fromkeys(result.command for result in failures)),
            list(dict.fromkeys(str(result.instance) for result in failures)),
        )
        for failures in group_failures(results)
    ]
    return sorted(groups, key=lambda group: (-group.example.verdict.severity, -len(group.commands)))


def format_reproducer(result: Result, header: RunHeader) -> str:
    """A shell command that reruns only the problem and instance of `result`."""
    return format_shell_command(list_reproducer_arguments(result, header))


def list_reproducer_arguments(result: Result, header: RunHeader) -> list[str]:
    argv = ["miotriage", "run", result.command, "--target", header.target]
    if result.instance is not None and result.instance != "all" and not result.instance.isdecimal():
        argv += ["--instance", result.instance]
    for key, default in (("seed", 0), ("tolerance", 1.0), ("timeout", None), ("build", None)):
        if (value := getattr(header, key)) != default:
            argv += [f"--{key}", str(value)]
    argv += ["--python", header.python] if header.python else []
    for name, value in header.env.items():
        argv += ["--env", name if value is None else f"{name}={value}"]
    if header.device.name == "cpu":  # the default device is a GPU wherever there is one
        argv += ["--device", "cpu"]
    return argv


def describe_target(header: RunHeader) -> list[str]:
    device = header.device
    if device.name == "driver":
        return [f"Judged: target {header.target}."]
    lines = [f"Judged: target {header.target} on the {device.name} device ({device.model})."]
    if header.bundled and header.target not in ("torch", "cudnn"):
        lines.append(
            "These are miotriage's own kernels: the verdicts say nothing about MIOpen, cuDNN or your library. "
            "For those, use --target torch, cudnn, driver:COMMAND or a directory."
        )
    if device.name == "cpu":
        lines.append("A pass on the CPU device says nothing of branches that only a GPU takes.")
    return lines


def describe_setup(header: RunHeader) -> list[tuple[str, str]]:
    """Labelled lines for --python, the library versions, and the variables of --env and those that select kernels."""
    python = header.python and f"{header.python_version} ({header.python})"
    libraries = ", ".join(f"{name} {version}" for name, version in header.libraries.items())
    variables = " ".join(
        f"{name}={'(not recorded)' if value is None else shlex.quote(value)}"
        for name, value in {**(header.environment or {}), **header.env}.items()
    )
    lines = ("Interpreter", python), ("Libraries", libraries), ("Environment", variables)
    return [(label, text) for label, text in lines if text]


def format_selection(where: str | None, shard: str | None) -> str:
    """The arguments that selected a subset of the input; empty if there are none."""
    arguments = {"--where": where and _quote_rule(where), "--shard": shard}
    return " ".join(f"{option} {value}" for option, value in arguments.items() if value)


def describe_selection(selection: str) -> str:
    """A suffix for a headline, whose verdict would otherwise read as that of the entire input."""
    return f" (only {selection})" if selection else ""


def format_headline(run: Run) -> str:
    verdicts = Counter(sort_by_severity(results.values())[0].verdict for results in run.by_problem.values())
    parts = [
        f"{verdicts[verdict]:,} {verdict}" for verdict in (Verdict.PASS, *FAILURES, *NOT_JUDGED) if verdicts[verdict]
    ]
    if run.missing_count:
        parts.append(f"{run.missing_count:,} not finished")
    line = f"{format_count(run.planned_count, 'problem')}: {', '.join(parts) or 'nothing to run'}"
    trial_count = sum(result.instance is not None for result in run.results)
    if trial_count > len(run.by_problem):
        line += f" ({format_count(trial_count, 'instance')} run)"
    line += describe_selection(format_selection(run.header.where, run.header.shard))
    if invalid := run.header.invalid_count:
        line += f"; {format_count(invalid, 'invalid command')} not run"
    return f"{run.exit_status.name}  {line}"


def _format_failures(run: Run) -> list[str]:
    if not (groups := list_failure_groups(run.results)):
        return []
    lines = []
    for example, commands, instances in groups[:_MAX_FAILURE_GROUPS]:
        labels = "; ".join(filter(None, (", ".join(instances), _format_origin(run.cases[example.problem]))))
        count = f"{len(commands):,} of {format_count(run.planned_count, 'problem')}"
        lines.append(f"{example.verdict}: {example.detail.message}  [{labels}]     {count}")
        lines += [f"    | {line}" for line in example.detail.output.splitlines()[-3:]]
        lines += [f"    kernel {name}" for name in example.detail.kernels]
        lines.append(f"    {format_reproducer(example, run.header)}")
    lines += format_omitted_count(len(groups) - _MAX_FAILURE_GROUPS)
    if any(len(group.commands) > 1 for group in groups):
        report_command = format_shell_command(["miotriage", "report", str(run.directory or "RUN_DIRECTORY")])
        lines.append(f"Each command runs the smallest problem of its group. To list every failure: {report_command}")
        lines.append("To find each group's minimal problem and rule: `miotriage bisect` on the same input and target.")
    return ["\n".join(lines)]


def _format_origin(case: Case) -> str:
    return case.name or (f"{case.source}:{case.line}" if case.line else "")


def format_unjudged_results(run: Run) -> list[str]:
    by_reason: dict[str, dict[Problem, Result]] = defaultdict(dict)
    for result in run.results:
        if not result.judged:
            by_reason[f"{result.verdict}: {result.detail.message}"][result.problem] = result
    lines = []
    for reason, results in list(by_reason.items())[:_MAX_REASONS]:
        suffix = f"  and {format_count(len(results) - 1, 'more problem')}" if len(results) > 1 else ""
        first = next(iter(results.values()))
        origin = _format_origin(run.cases[first.problem])
        lines += [reason, f"    {first.command}{f'  [{origin}]' if origin else ''}{suffix}"]
    if len(by_reason) > _MAX_REASONS:
        lines.append(f"... and {format_count(len(by_reason) - _MAX_REASONS, 'other reason')}.")
    lines += suggest_rule(run.results, run.results, run.header.where)
    return ["\n".join(lines)] if lines else []


def suggest_rule(
    results: Sequence[Result], blocking_results: Sequence[Result], where: str | None, option: str = "--where"
) -> list[str]:
    """One line, if a rule excludes exactly the problems that are unsupported in `blocking_results`."""
    unsupported = dict.fromkeys(result.problem for result in blocking_results if result.verdict == Verdict.UNSUPPORTED)
    if not unsupported:
        return []
    supported = dict.fromkeys(result.problem for result in results if result.problem not in unsupported)
    if not (rule := create_exclusion_rule(list(unsupported), list(supported))):
        return []
    rule = f"({where}) and ({rule})" if where else rule
    return [f"To leave the unsupported problems out: {option} {_quote_rule(rule)}"]


def _quote_rule(rule: str) -> str:
    """Prefers double quotes, because rules often contain single ones."""
    return shlex.quote(rule) if set(rule) & set('"$`\\') else f'"{rule}"'


def _format_footer(run: Run) -> str:
    lines = describe_target(run.header)
    lines += [f"{label}: {text}" for label, text in describe_setup(run.header) + describe_accuracy(run.results)]
    lines += list_pass_caveats(run.results)
    return "\n".join([*lines, f"Results: {run.directory}"] if run.directory else lines)


def list_skipped_checks(results: Iterable[Result]) -> list[str]:
    """An untraced pass has no race check either, and gets only its own line."""
    passes = [result.pass_detail for result in results if result.verdict == Verdict.PASS]
    reasons_by_template = {
        "{:,} of the passes: {}.": (detail.message for detail in passes if not detail.traced),
        "Races were not checked in {:,} of the passes: {}.": (
            detail.races_unchecked for detail in passes if detail.traced
        ),
        "Races were checked in part in {:,} of the passes: {}.": (detail.races_incomplete for detail in passes),
        "The error on real data was not bounded in {:,} of the passes: {}.": (
            detail.tolerance_skipped for detail in passes
        ),
        "{:,} of the passes were stored by a release that did not check {}.": (
            LATER_CHECKS for detail in passes if detail.lacks_later_checks
        ),
    }
    return [
        template.format(count, reason)
        for template, reasons in reasons_by_template.items()
        for reason, count in Counter(filter(None, reasons)).most_common(3)
    ]


def list_pass_caveats(results: Sequence[Result]) -> list[str]:
    lines = list_skipped_checks(results)
    passes = (result.pass_detail for result in results)
    if densities := [detail.density for detail in passes if detail.density < 1]:
        lines.append(
            f"Integer data was thinned for {len(densities):,} of the passes, to a density of {min(densities):.2g} "
            "or more."
        )
    return lines
