"""Writes and reads the JSON documents of a run directory."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from miotriage.errors import UsageError
from miotriage.output_files import BISECT, COMPARE, GATE, JOURNAL, RESULT_FILES, remove_reports, write_file
from miotriage.results.comparison import Comparison
from miotriage.results.finding import BisectDocument, Finding
from miotriage.results.gate import GateResult
from miotriage.results.run import Run
from miotriage.storage.journal import read_run

VERSION = 1


class BisectedRun(NamedTuple):
    run: Run
    findings: Sequence[Finding]


def require_unused_directory(directory: Path | None) -> None:
    """Rejects a `directory` that has results: a report could show their verdict as that of the new command."""
    if not directory:
        return
    if any((directory / name).exists() for name in RESULT_FILES) or any(directory.glob(f"*/{JOURNAL}")):
        raise UsageError(f"{directory} already holds results: give --out a new directory")
    remove_reports(directory)


def write_document(directory: Path, name: str, document: dict[str, Any]) -> None:
    remove_reports(directory)  # one may have been written while the command ran
    write_file(directory / name, json.dumps(document) + "\n")


def read_results(path: Path) -> Run | BisectedRun | Comparison | GateResult:
    """`path` is a run directory, or one of its result files."""
    # Where a directory holds both, the run is the later: compare and gate reject a directory that has a journal.
    names, directory = [BISECT, JOURNAL, GATE, COMPARE], path
    if path.name in RESULT_FILES and not path.is_dir():
        names, directory = [path.name] if path.name in (GATE, COMPARE) else names, path.parent
    for name in names:
        if (directory / name).is_file():
            return read_run(directory) if name == JOURNAL else _read_document(directory / name)
    reason = "holds no finished run, bisect, compare or gate" if directory.is_dir() else "is not a directory"
    raise UsageError(f"{directory} {reason}; give the directory that such a command prints after 'Results:'")


def _read_document(path: Path) -> Run | BisectedRun | Comparison | GateResult:
    document = json.loads(path.read_bytes())
    if document["version"] != VERSION:
        raise UsageError(f"{path} has format version {document['version']}; it needs a newer miotriage")
    if path.name != BISECT:
        return GateResult.from_json(document) if path.name == GATE else Comparison.from_json(document)
    run = read_run(path.parent)
    is_resumed = "run" in document and document["run"]["started"] != run.header.started  # the findings are outdated
    return run if is_resumed else BisectedRun(run, BisectDocument.from_json(document).findings)
