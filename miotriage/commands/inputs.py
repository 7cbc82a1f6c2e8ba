"""Reads the inputs and selects their cases."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from miotriage.errors import UsageError
from miotriage.formats.reading import Input, NoProblemsError, ParsedInput, read_inputs
from miotriage.problems import Case
from miotriage.problems.rules import Rule
from miotriage.results.events import Listener, Note

_MAX_PRINTED_SKIPPED_LINES = 50


@dataclass(frozen=True)
class InputSelection:
    inputs: Sequence[Input] | None  # None: compare takes the problems of its stored runs
    where: str | None = None
    variables: Sequence[str] | None = None  # each as NAME=VALUE
    shard: str | None = None
    raise_on_invalid: bool = False  # otherwise an invalid command makes the result incomplete
    record_in_header: bool = True  # False for the Python API, whose inputs may be objects


def read_selection(
    selection: InputSelection, listener: Listener, read: Callable[[Any, dict[str, str]], ParsedInput] = read_inputs
) -> ParsedInput:
    """Reports the notes and the skipped lines, also if it raises NoProblemsError."""
    try:
        parsed = read(selection.inputs or (), _parse_variables(selection.variables or ()))
    except NoProblemsError as error:
        report_diagnostics(error.reading, listener)
        raise
    report_diagnostics(parsed, listener)
    cases = select_cases(parsed.cases, selection.where, selection.shard)
    if selection.raise_on_invalid and parsed.invalid_lines:
        raise UsageError(str(parsed.invalid_lines[0]))
    return replace(parsed, cases=cases)


def report_diagnostics(parsed: ParsedInput, listener: Listener) -> None:
    lines = [f"note: {text}" for text in parsed.notes]
    skipped = sorted(parsed.skipped, key=lambda entry: not entry.invalid)
    lines += map(str, skipped[:_MAX_PRINTED_SKIPPED_LINES])
    if (omitted_count := len(skipped) - _MAX_PRINTED_SKIPPED_LINES) > 0:
        lines.append(f"{omitted_count} more lines were skipped; `parse --json` lists them all")
    if lines:
        listener.report_event(Note("\n".join(lines)))


def select_cases(cases: Sequence[Case], where: str | None, shard: str | None) -> list[Case]:
    rule = Rule(where) if where is not None else None
    selected = [case for case in cases if not rule or rule.matches(case)]
    if not selected:
        raise UsageError(f"none of the {len(cases)} problems matches --where {where!r}")
    if not (in_shard := selected[_parse_shard(shard)]):
        raise UsageError(f"--shard {shard} selects none of the {len(selected)} problems; use fewer shards")
    return in_shard


def encode_skipped_lines(parsed: ParsedInput) -> list[dict[str, Any]]:
    return [dict(vars(entry)) for entry in parsed.skipped]


def _parse_variables(assignments: Sequence[str]) -> dict[str, str]:
    for assignment in assignments:
        if not re.match(r"\w+=", assignment):
            raise UsageError(f"--set takes NAME=VALUE, not {assignment!r}")
    return dict(assignment.split("=", 1) for assignment in assignments)


def _parse_shard(text: str | None) -> slice:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", "1/1" if text is None else text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, not {text!r}")
    return slice(int(match[1]) - 1, None, int(match[2]))
