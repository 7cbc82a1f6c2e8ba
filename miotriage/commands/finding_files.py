"""Adds the command lines to a finding, and writes its directory."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from miotriage.formats.printing import format_case_command, format_cases, format_problem_command
from miotriage.output_files import write_file
from miotriage.problems import Case, Problem
from miotriage.render.report.markdown import render_bug_report
from miotriage.render.terminal.run_summary import list_reproducer_arguments
from miotriage.render.text import format_shell_command
from miotriage.results.finding import CommitReport, Finding, ProblemCommand
from miotriage.results.finding_state import CommitSearchResult, FindingState, InferredRule
from miotriage.results.result import Result
from miotriage.results.run import Run, RunHeader
from miotriage.triage.bisect.repeats import compute_repeat_count


def create_finding(state: FindingState, header: RunHeader) -> Finding:
    """`header` is that of the run whose failures were bisected."""
    # A command that names a revision always fails, so it cannot show that a fix works.
    work_tree_header = header.replace_fields(target=header.work_tree_target or header.target, build=None)
    is_pinned = work_tree_header.target != header.target
    inferred = state.inferred_rule or InferredRule(None)
    return Finding(
        verdict=state.first.verdict,
        detail=state.first.detail,
        problems=state.problems,
        minimal=state.minimal,
        rule=inferred.rule,
        commit=state.commit_search.commit if state.commit_search else None,
        instances=list(state.instances),
        source_line=state.first.source_line,
        other_source_line=state.first.other_source_line,
        command=format_case_command(state.create_case(state.minimal)),
        reproducer=_format_reproducer(state, state.smallest, work_tree_header),
        revision_reproducer=_format_reproducer(state, state.smallest, header) if is_pinned else None,
        minimal_detail=state.smallest.detail,
        also_minimal=[_add_command(result.problem) for result in state.also_smallest],
        earlier=[_add_command(case.problem) for case in state.earlier],
        passing=_add_command(state.passing) if state.passing else None,
        rate=state.rate,
        required_passes=compute_repeat_count(state.rate) if state.rate else 1,
        data_dependent=state.is_data_dependent,
        rule_score=inferred.score if state.inferred_rule else None,
        rule_search_finished=inferred.finished if state.inferred_rule else None,
        necessary=inferred.necessary,
        commit_search=_create_commit_report(state, state.commit_search, work_tree_header)
        if state.commit_search
        else None,
        other_commits=[
            _create_commit_report(state, other, work_tree_header).replace_fields(commit=other.commit)
            for other in state.other_commits
        ],
        notes=list(state.notes),
    )


def write_finding_files(directory: Path, finding: Finding, state: FindingState, run: Run) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    write_file(directory / "report.md", render_bug_report(finding, run.header))
    write_file(directory / "command.txt", f"{finding.reproducer}\n")
    write_file(directory / "regression.yaml", format_cases(_list_regression_cases(state, run.cases), "yaml"))


def _add_command(problem: Problem) -> ProblemCommand:
    return ProblemCommand(problem=problem, command=format_problem_command(problem))


def _create_commit_report(state: FindingState, search: CommitSearchResult, header: RunHeader) -> CommitReport:
    failure = search.reproducer
    return CommitReport(
        note=search.note,
        suspects=search.suspects,
        reproducer=_add_command(failure.problem) if failure else None,
        run_command=_format_reproducer(state, failure, header) if failure else None,
    )


def _format_reproducer(state: FindingState, failure: Result, header: RunHeader) -> str:
    command = format_case_command(state.create_case(failure.problem))
    result = replace(failure, command=command, instance=None if state.earlier else failure.instance)
    program, verb, *arguments = list_reproducer_arguments(result, header)
    arguments += ["--workers", "1"] if state.earlier else []
    return format_shell_command([program, verb, *map(format_case_command, state.earlier), *arguments])


def _list_regression_cases(state: FindingState, cases: Mapping[Problem, Case]) -> list[Case]:
    """A fix must make all of them pass, including the nearest passing problem."""
    named = [(state.minimal, "smallest"), *((result.problem, "also-smallest") for result in state.also_smallest)]
    named += [(state.passing, "nearest-passing")] if state.passing else []
    selected = [*state.earlier, *(replace(state.create_case(problem), name=name) for problem, name in named)]
    selected += [cases[problem] for problem in state.problems if not state.earlier]
    by_problem: dict[Problem, Case] = {}
    for case in selected:
        by_problem.setdefault(case.problem, case)
    return list(by_problem.values())
