"""The files through which workers tell their parent what they load. They outlast a worker that dies."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LOG_NAME = "dependencies"
LOADER_DIRECTORY_NAME = "loader"

# A record is an absolute path, or a name after `variable:` or one of these prefixes. A NUL byte ends it.
PROGRAM = "program:"  # started by name, so PATH selects the file
OUTPUT = "output:"  # a file that the target created before it read it
VERSION = "version:"  # LIBRARY=VERSION
SUBPROCESS = "subprocess:"  # the dynamic loader writes logs from now on

_LOADER_LINE = re.compile(rb"(?:trying file=|calling init: |(initialize program: ))(.+)")


def get_loader_variables(directory: Path) -> dict[str, str]:
    """With these, glibc logs each library that a process searches for or loads, to one file for each process."""
    return {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(directory / LOADER_DIRECTORY_NAME / "log")}


class DependencyLogReader:
    def __init__(self, directory: Path, working_directory: Path) -> None:
        self._loader_directory, self._working_directory = directory / LOADER_DIRECTORY_NAME, working_directory
        self._loader_directory.mkdir()
        self._descriptor = os.open(directory / LOG_NAME, os.O_RDONLY | os.O_CREAT, 0o600)
        self._partial_record = b""
        self._has_subprocesses = False
        self._loader_records: set[tuple[bytes, bytes]] = set()

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def read_records(self) -> list[str]:
        """The records since the last call. Without any, this is one system call."""
        records: list[str] = []
        while self._descriptor >= 0 and (block := os.read(self._descriptor, 1 << 16)):
            *complete, self._partial_record = (self._partial_record + block).split(b"\0")
            records += map(os.fsdecode, complete)
        self._has_subprocesses = self._has_subprocesses or SUBPROCESS in records
        if self._has_subprocesses and self._descriptor >= 0:
            records += self._read_loader_logs()
        return records

    def _read_loader_logs(self) -> Iterator[str]:
        for path in self._loader_directory.iterdir():
            has_ended = not Path("/proc", path.suffix[1:]).exists()
            with suppress(FileNotFoundError):
                text = path.read_bytes()
                if has_ended:
                    path.unlink()
                for record in set(_LOADER_LINE.findall(text[: text.rfind(b"\n") + 1])) - self._loader_records:
                    self._loader_records.add(record)
                    is_program, name = record[0], os.fsdecode(record[1])
                    yield PROGRAM + name if is_program and "/" not in name else str(self._working_directory / name)
