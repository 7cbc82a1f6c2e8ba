"""Long journals made of copies of real results, for measuring how fast they are read."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from miotriage.formats.printing import format_problem_command
from miotriage.problems import Case
from miotriage.results.result import Result
from miotriage.results.run import RunHeader
from miotriage.storage.journal import Journal


def write_copies(directory: Path, header: RunHeader, copies: Iterable[tuple[Case, Result]]) -> None:
    """Each case is finished with a copy of the result beside it."""
    with Journal(directory) as journal:
        journal.write_header(header)
        for case, model in copies:
            journal.write_result(
                case, replace(model, problem=case.problem, command=format_problem_command(case.problem))
            )
            journal.write_finished(case)
