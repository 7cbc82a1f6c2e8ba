"""Runs the user's driver, never through a shell."""

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil

from miotriage.targets.driver.databases import USER_DB_VARIABLE, copy_databases, find_performance_databases

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ENVIRONMENT_RESETTING_PROGRAMS = {"docker", "podman", "nerdctl", "kubectl", "ssh", "sudo", "doas"}
_ENVIRONMENT_PRESERVING_FLAGS = {"-E", "--preserve-env", "--env-host"}
_LOADER_LINE = re.compile(r"\s*\d+:(?:\t|$)")  # LD_DEBUG prints to stdout where its output file cannot be created
_MAX_LINE_BYTES = 1 << 16


class ProcessOutput(NamedTuple):
    status: int | None  # None where it was killed at the timeout
    seconds: float  # the timeout
    lines: list[str]  # standard output and error, interleaved as they were written
    call: str = ""  # as a shell command

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    cwd: Path | None
    temporary_directory: Path  # replaces the user's kernel cache and databases

    @cached_property
    def performance_databases(self) -> list[Path]:
        return self.find_user_databases(os.environ)

    def find_user_databases(self, variables: Mapping[str, str]) -> list[Path]:
        directory = self._database_assignments[-1].partition("=")[2] if self._database_assignments else None
        return find_performance_databases(directory or variables.get(USER_DB_VARIABLE), self.cwd)

    @cached_property
    def _database_assignments(self) -> list[str]:
        """In a command such as `env MIOPEN_USER_DB_PATH=DIRECTORY MIOpenDriver`."""
        is_env = Path(self.argv[0]).name == "env" and not self._resets_environment
        return [argument for argument in self.argv if is_env and argument.startswith(f"{USER_DB_VARIABLE}=")]

    @cached_property
    def _resets_environment(self) -> bool:
        programs = {Path(argument).name for argument in self.argv} & _ENVIRONMENT_RESETTING_PROGRAMS
        return len(programs) > len(_ENVIRONMENT_PRESERVING_FLAGS.intersection(self.argv))

    def find_unforwarded_variables(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that a container, sudo or ssh prefix does not mention, and so keeps from the driver."""
        mentioned = set(re.findall(r"\w+", " ".join(self.argv)))
        return [name for name in names if self._resets_environment and name not in mentioned]

    def run_process(
        self,
        arguments: Sequence[str],
        seconds: float,
        variables: Mapping[str, str] | None = None,
        tuning_directory: Path | None = None,
    ) -> ProcessOutput:
        """`tuning_directory` keeps the perf-db from one call to the next."""
        # A find-db of its own for each process: a record made under one pin must not decide the next trial.
        with tempfile.TemporaryDirectory(dir=self.temporary_directory) as database, tempfile.TemporaryFile() as output:
            tuned_databases = find_performance_databases(str(tuning_directory)) if tuning_directory else []
            copy_databases(tuned_databases or self.performance_databases, Path(database))
            isolation = {USER_DB_VARIABLE: database, "MIOPEN_CUSTOM_CACHE_DIR": str(self.temporary_directory)}
            # An assignment in the command would override the copy, and expose the user's databases to writes.
            command = [
                f"{USER_DB_VARIABLE}={database}" if argument in self._database_assignments else argument
                for argument in self.argv
            ]
            process = subprocess.Popen(
                [*command, *arguments],
                cwd=self.cwd,
                env={**os.environ, **(variables or {}), **isolation},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            try:
                status: int | None = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
                _kill_process_tree(process.pid)
                process.wait()
            if tuning_directory and status == 0:
                copy_databases(find_performance_databases(database), tuning_directory)
            output.seek(0)
            chunks = iter(lambda: output.readline(_MAX_LINE_BYTES), b"")
            lines = [_COLOUR.sub("", chunk.decode(errors="replace")).rstrip() for chunk in chunks]
        lines = [line for line in lines if not _LOADER_LINE.match(line)]
        settings = [f"{name}={shlex.quote(value)}" for name, value in (variables or {}).items()]
        return ProcessOutput(status, seconds, lines, " ".join([*settings, shlex.join([*self.argv, *arguments])]))


def _kill_process_tree(pid: int) -> None:
    parent = psutil.Process(pid)
    for process in (*parent.children(recursive=True), parent):
        with contextlib.suppress(psutil.Error):
            process.kill()
