"""Chooses a command's run directory."""

from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from miotriage.errors import UsageError

REPORTS = Path("reports")


def create_run_directory(command: str) -> Path:
    """A new directory in reports/, named by the time and `command`."""
    try:
        REPORTS.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the directory {REPORTS}: {error.strerror}; name another with --out") from None
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{command}"
    for attempt in count(1):
        directory = REPORTS / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            directory.mkdir()
            break
    return directory
