"""The user's MIOpen performance databases, whose tuned parameters select kernels. A driver gets copies."""

import shutil
from pathlib import Path

USER_DB_VARIABLE = "MIOPEN_USER_DB_PATH"
# Text and SQLite, with SQLite's write-ahead log. Find-db files are *.ufdb.txt.
_PERF_DB_PATTERNS = ("*.udb.txt", "*.udb", "*.udb-wal")


def find_performance_databases(directory: str | None = None, cwd: Path | None = None) -> list[Path]:
    """`directory` defaults to MIOpen's own choice. A relative one is resolved against `cwd`."""
    directory = directory or "~/.config/miopen"
    root = (cwd or Path.cwd()) / Path(directory).expanduser()
    return sorted(path for pattern in _PERF_DB_PATTERNS for path in root.glob(pattern) if path.is_file())


def copy_databases(databases: list[Path], destination: Path) -> None:
    for database in databases:
        shutil.copyfile(database, destination / database.name)
