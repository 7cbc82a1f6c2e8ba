"""A run's results on disk: JSON lines, appended as they arrive. docs/results.md gives the format."""

import contextlib
import json
import os
from collections.abc import Generator, Mapping
from dataclasses import MISSING, fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from miotriage.errors import JournalWriteError, UsageError
from miotriage.output_files import JOURNAL as JOURNAL
from miotriage.output_files import prepare_for_journal
from miotriage.problems import Case, Distribution, Problem
from miotriage.problems.kinds import restore_problem
from miotriage.results.result import Result
from miotriage.results.run import Run, RunHeader
from miotriage.results.verdict import FAILURES, Verdict

VERSION = 1
_CASE_DEFAULTS = {
    each.name: each.default if each.default_factory is MISSING else each.default_factory()
    for each in fields(Case)
    if each.name != "problem"
}
_get_run_identity = attrgetter("device", "seed", "tolerance", "instance", "driver_command")


class Journal:
    """A context manager that appends to a directory's journal, and locks it against other runs."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / JOURNAL
        self._lock = FileLock(directory / ".lock")
        if not self._path.exists():
            prepare_for_journal(directory)
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
            self._file = self._path.open("a+b", buffering=0)
        except Timeout:
            raise UsageError(f"another run is writing to {directory}") from None
        except OSError as error:
            raise UsageError(f"cannot write to {directory}: {error.strerror}") from None
        size = self._file.seek(0, os.SEEK_END)
        self._has_header = False
        # Terminates a truncated last line.
        self._line_prefix = b"\n" if size and os.pread(self._file.fileno(), 1, size - 1) != b"\n" else b""

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
        self._lock.release()

    def write_header(self, header: RunHeader) -> None:
        prepare_for_journal(self._path.parent)
        is_first = not self._has_header and read_header(self._path.parent) is None
        self._append_record({"version": VERSION, "run": header.to_json(), "first": is_first})
        self._has_header = True

    def write_libraries(self, versions: Mapping[str, str]) -> None:
        self._append_record({"libraries": versions})

    def discard_content(self) -> None:
        self._file.truncate(0)

    def write_files(self, digests: dict[str, str]) -> None:
        self._append_record({"files": digests})

    def write_result(self, case: Case, result: Result) -> None:
        origin = {key: getattr(case, key) for key, default in _CASE_DEFAULTS.items() if getattr(case, key) != default}
        self._append_record({**result.to_json(), "process": result.process, "turn": result.turn, "case": origin})

    def write_finished(self, case: Case) -> None:
        self._append_record({"finished": case.problem.to_json()})

    def _append_record(self, record: dict[str, Any]) -> None:
        line = self._line_prefix + json.dumps(record, separators=(",", ":")).encode() + b"\n"
        self._line_prefix = b""
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise JournalWriteError(f"cannot write to {self._path}: {error.strerror}") from None


def read_header(directory: Path) -> RunHeader | None:
    with contextlib.closing(_read_records(directory)) as records, _report_damage(directory):
        return next((RunHeader.from_json(record["run"]) for record in records if "run" in record), None)


@contextlib.contextmanager
def _report_damage(directory: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {directory / JOURNAL}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{directory / JOURNAL} is damaged: {error!r}") from None


def read_run(directory: Path) -> Run:
    if not (first_header := read_header(directory)):
        raise UsageError(f"{directory} holds no run")
    run = Run(first_header, directory)
    last: tuple[object, Any] = None, None  # a problem's lines mostly follow one another

    def decode_problem(record: dict[str, Any]) -> Problem:
        nonlocal last
        if record is not last[0] and record != last[0]:
            last = record, restore_problem(record)
        return last[1]

    concatenated_error = UsageError(
        f"{directory / JOURNAL} holds the journals of several runs: "
        "keep each in its own directory, and join them with `miotriage merge`"
    )
    final_failures: set[Problem] = set()  # those that --resume would not have run again
    header_count = 0
    with _report_damage(directory):
        for record in _read_records(directory):
            if "verdict" in record:
                case, result = _decode_entry(record, decode_problem(record["problem"]))
                if final_failures and case.problem in final_failures and case.data == run.cases[case.problem].data:
                    replaced = run.by_problem[case.problem].get(result.instance)
                    if replaced and replaced.failed:
                        raise concatenated_error
                run.add_result(case, result)
            elif "finished" in record and (problem := decode_problem(record["finished"])) in run.by_problem:
                run.finished.add(problem)
            elif "run" in record:
                header = RunHeader.from_json(record["run"])
                if header_count:
                    if record.get("first") or _get_run_identity(header) != _get_run_identity(run.header):
                        raise concatenated_error
                    final_failures = set() if "first" in record else _find_final_failures(run)
                    if run.has_only_errors and header.explored is None:  # --resume has kept nothing
                        run.files.clear()
                run.header, header_count = header, header_count + 1
            elif "libraries" in record:
                run.header.libraries = record["libraries"]
            for path, digest in record.get("files", {}).items():
                run.files.setdefault(path, set()).add(digest)
    run.header.planned = run.planned_count
    if header_count > 1 and (len(run.finished) > run.planned_count or len(run.files.get("target.py", ())) > 1):
        raise concatenated_error
    return run


def _find_final_failures(run: Run) -> set[Problem]:
    """For a header without the key `first`, only a replaced failure shows that another run's journal follows."""
    verdicts = {problem: {result.verdict for result in run.by_problem[problem].values()} for problem in run.finished}
    return {
        problem
        for problem, found in verdicts.items()
        if found & {*FAILURES} and not found & {Verdict.ERROR, Verdict.HANG}
    }


def _decode_entry(record: dict[str, Any], problem: Problem) -> tuple[Case, Result]:
    origin = record["case"]
    for key in ("solvers", "variants"):
        if key in origin:
            origin[key] = tuple(origin[key])
    if "data" in origin:
        origin["data"] = {name: Distribution(*values) for name, values in origin["data"].items()}
    return Case(problem, **origin), Result.from_json(record, problem)


def _parse_line(line: bytes, previous_line: bytes, previous_record: Any) -> Any:
    """Half of a journal's lines only mark the previous line's problem as finished."""
    start, _, problem = line.partition(b":")
    if start == b'{"finished"' and line.endswith(b"}}\n") and previous_line.startswith(b'{"problem":' + problem[:-2]):
        return {"finished": previous_record["problem"]}
    return json.loads(line.decode())


def _read_records(directory: Path) -> Generator[dict[str, Any], None, None]:
    path = directory / JOURNAL
    if not path.is_file():
        return
    with path.open("rb") as file:
        truncated_number = 0
        previous: tuple[bytes, Any] = b"", None
        for number, line in enumerate(file, 1):
            try:
                record = _parse_line(line, *previous)
            except ValueError:
                truncated_number = truncated_number or (number if line.strip() else 0)
                continue
            # A kill or a full disk truncates only the last line before a resume. Any other may have held a failure.
            if not isinstance(record, dict) or (truncated_number and "run" not in record):
                raise UsageError(f"{path}:{truncated_number or number}: this line is damaged")
            truncated_number, previous = 0, (line, record)
            if record.get("version", VERSION) != VERSION:
                raise UsageError(f"{path} has format version {record['version']}; it needs a newer miotriage")
            yield record
