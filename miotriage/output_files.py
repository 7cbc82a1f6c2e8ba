"""Writes and removes output files, so that none is left truncated or stale. It imports nothing slow."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from miotriage.errors import UsageError

GATE, COMPARE, BISECT, JOURNAL = RESULT_FILES = "gate.json", "compare.json", "bisect.json", "journal.jsonl"
REPORT_FILES = {"html": "report.html", "markdown": "report.md", "junit": "junit.xml"}
REPORT_PATTERN = re.compile(
    rb'## \S+ miotriage |<\?xml [^>]*>\s*<testsuites [^>]*name="miotriage |(?is:<!doctype html>.{0,999}miotriage)'
)


def write_file(path: Path, content: str | bytes) -> None:
    """Text is written as UTF-8, in which a path keeps its original bytes. A failed write leaves no partial file."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("wb")
        try:
            with file:
                file.write(data)
        except BaseException:
            _remove_regular_file(path)
            raise
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def remove_stale_file(path: Path, content_pattern: re.Pattern[bytes]) -> None:
    """Removes an earlier command's output. A file that does not match `content_pattern` is the user's, and stays."""
    try:
        is_stale = path.is_file() and content_pattern.match(path.read_bytes())
    except OSError:  # the write reports it
        return
    if is_stale:
        _remove_regular_file(path)


def remove_reports(run_directory: Path) -> None:
    for name in REPORT_FILES.values():
        remove_stale_file(run_directory / name, REPORT_PATTERN)


def prepare_for_journal(run_directory: Path) -> None:
    """Call before a run header is written: rejects another command's results, and removes the outdated reports."""
    names = (GATE, COMPARE) if (run_directory / JOURNAL).exists() else (GATE, COMPARE, BISECT)
    if name := next((name for name in names if (run_directory / name).exists()), None):
        raise UsageError(f"{run_directory} already holds results ({name}): name a new directory")
    remove_reports(run_directory)


def is_same_file(path: Path, candidates: Iterable[str | Path | int]) -> bool:
    """Whether `path` exists and one of `candidates`, which are paths or file descriptors, refers to it."""
    for candidate in candidates:
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.stat(candidate)):  # noqa: PTH116
                return True
    return False


def _remove_regular_file(path: Path) -> None:
    """A device stays, and so does a file that the shell has opened for this process, as behind /dev/stdout."""
    if not path.is_file() or is_same_file(path, Path("/proc/self/fd").glob("*")):
        return
    if not path.is_symlink():
        with contextlib.suppress(OSError):  # a read-only directory or a bind mount
            path.unlink()
            return
    os.truncate(path, 0)
