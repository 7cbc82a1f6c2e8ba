"""Joins the run directories of shards into one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from miotriage.errors import JournalWriteError, UsageError
from miotriage.problems import Problem
from miotriage.results.dependency_keys import (
    CONTENT,
    GENERATED,
    VARIABLE,
    describe_dependency,
    is_installed,
    is_portable,
    is_source_key,
    remove_mtime,
)
from miotriage.results.run import Run, RunHeader, has_same_settings
from miotriage.results.verdict import Verdict
from miotriage.storage.journal import Journal, read_header, read_run

_SHARED_LIBRARY = re.compile(r"/(lib[^/]+\.so(?:\.\d+)?)[.\d]*$")


def merge_runs(directories: Sequence[Path]) -> Run:
    """Problems that no run finished, or of an absent shard, stay missing. The more severe of two results is kept."""
    runs = [read_run(directory) for directory in directories]
    _require_one_partition(runs)
    merged = Run(_merge_headers(runs))
    setup: dict[str, object] = {}
    generated_keys = {key for run in runs for key, digests in run.files.items() if GENERATED in digests}
    for run in runs:
        for name, value in _describe_setup(run, generated_keys).items():
            if setup.setdefault(name, value) != value:
                raise UsageError(f"{run.directory} and the directories before it differ in {name}")
        for key, *_ in run.header.list_differences(merged.header, across_machines=True):
            name = key.replace("library:", "the version of ").replace(VARIABLE, "the variable ")
            raise UsageError(f"{run.directory} and the other directories differ in {name}")
        for key, digests in run.files.items():
            merged.files.setdefault(key, digests)
        for problem, results in run.by_problem.items():
            if not has_same_settings(run.cases[problem], merged.cases.get(problem, run.cases[problem])):
                command = next(iter(results.values())).command
                raise UsageError(f"{run.directory} and the directories before it differ in the settings of {command}")
            for result in results.values():
                known = merged.by_problem.get(problem, {})
                previous = known.get(result.instance)
                if (result.instance or not known) and (
                    not previous or _get_precedence(result.verdict) < _get_precedence(previous.verdict)
                ):
                    merged.add_result(run.cases[problem], result)
    # A run that could not list a problem's instances does not finish another run's partial results.
    merged.finished = {
        problem
        for run in runs
        for problem in run.finished
        if None not in run.by_problem[problem] or None in merged.by_problem[problem]
    }
    return merged


def store_run(merged: Run, output_directory: Path) -> None:
    merged.directory = output_directory
    with Journal(output_directory) as journal:
        if read_header(output_directory):
            raise UsageError(f"{output_directory} already holds a run: name a new directory")
        try:
            _write_run(merged, journal)
        except JournalWriteError as error:
            journal.discard_content()  # a partial journal could lack the failures
            raise UsageError(str(error)) from None


def _write_run(run: Run, journal: Journal) -> None:
    journal.write_header(run.header)
    for key, digests in run.files.items():
        for digest in digests:
            journal.write_files({key: digest})
    for problem, results in run.by_problem.items():
        for result in results.values():
            journal.write_result(run.cases[problem], result)
        if problem in run.finished:
            journal.write_finished(run.cases[problem])


def _get_precedence(verdict: Verdict) -> int:
    """The lowest value is kept. Any verdict of a rerun replaces `error`."""
    return 1 if verdict == Verdict.ERROR else -verdict.severity


def _require_one_partition(runs: list[Run]) -> None:
    lists = {run.header.whole["digest"]: run.directory for run in runs if run.header.whole}
    if len(lists) > 1:
        raise UsageError("{} and {} are shards of different lists".format(*lists.values()))
    counts = {int(run.header.shard.split("/")[1]): run.directory for run in runs if run.header.shard}
    if len(counts) > 1:
        raise UsageError("{} and {} overlap: they were run with different N in --shard I/N".format(*counts.values()))


def _describe_setup(run: Run, generated_keys: set[str]) -> dict[str, object]:
    """The source and dependency digests that runs must share, by description, without locations and mtimes."""
    header = run.header
    setup: dict[str, object] = {"the target's source": header.source_hash}
    if not header.driver_command and any(map(is_source_key, generated_keys)):
        # `source_hash` includes what an earlier shard wrote. The other files' digests are compared below.
        keys = {key for key, digests in run.files.items() if is_source_key(key) and any(digests)}
        setup["the target's source"] = keys - generated_keys
    files: dict[str, set[str]] = defaultdict(set)
    for key, digests in run.files.items():
        portable_key = _get_portable_key(key.removeprefix(CONTENT))
        if key.startswith(CONTENT):
            files[f"the content of {portable_key}"].update(digests)
        elif is_portable(key) and not (key in generated_keys or (portable_key != key and digests == {""})):
            files[describe_dependency(portable_key)].update(map(remove_mtime, digests))
    return setup | files


def _get_portable_key(key: str) -> str:
    """Identical installations may have different prefixes."""
    if key.startswith("/") and (match := _SHARED_LIBRARY.search(key)):
        return match[1]
    return key.rpartition("-packages/")[2] if is_installed(key) else key


def _count_absent_shards(runs: list[Run]) -> int:
    """For commands that do not record the list that they sharded: each absent shard counts as one problem."""
    shards = {tuple(map(int, run.header.shard.split("/"))) for run in runs if run.header.shard}
    return sum({total for _, total in shards}) - len(shards)


def _merge_headers(runs: list[Run]) -> RunHeader:
    finished: dict[tuple[str, int], set[Problem]] = defaultdict(set)  # by the list that was sharded
    for run in runs:
        whole = run.header.whole or {"digest": str(run.directory), "problems": run.planned_count}
        finished[whole["digest"], whole["problems"]] |= run.finished
    missing = sum(size - len(problems) for (_, size), problems in finished.items())
    missing += _count_absent_shards([run for run in runs if not run.header.whole])
    skipped = {repr(entry): entry for run in runs for entry in run.header.skipped}
    header = next((run.header for run in runs if run.header.environment is not None), runs[0].header)
    return header.replace_fields(
        libraries={name: version for run in reversed(runs) for name, version in run.header.libraries.items()},
        planned=len(set().union(*finished.values())) + missing,
        inputs=list(dict.fromkeys(name for run in runs for name in run.header.inputs)),
        skipped=list(skipped.values()),
        shard=None,
        whole=header.whole if len(finished) == 1 else None,
    )
