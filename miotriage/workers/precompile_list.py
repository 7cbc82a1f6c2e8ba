"""The problems that a run is about to send, in a file from which its workers precompile kernels."""

import pickle
from dataclasses import dataclass
from pathlib import Path

from miotriage.problems import Problem

PRECOMPILE_LIST_NAME = "precompile.pickle"  # in the executor's temporary directory
MAX_PROBLEMS = 3000  # by then a list has shown nearly all its kernels


@dataclass(frozen=True)
class PrecompileList:
    directory: Path
    problems: list[Problem]
    instance: str | int | None

    def write_file(self, file: Path) -> None:
        file.write_bytes(pickle.dumps(self))

    @staticmethod
    def read_file(file: Path) -> "PrecompileList":
        return pickle.loads(file.read_bytes())


def select_instances(names: list[str], requested: str | int | None) -> list[str]:
    if requested is None:
        return names
    if isinstance(requested, int):
        return names[requested : requested + 1]
    return [name for name in names if name == requested]
