"""What the benchmarks share. Run each from the repository's root, as `python -m benchmarks.NAME`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

ROOT = Path(__file__).resolve().parent.parent
MIOTRIAGE = (sys.executable, "-m", "miotriage")


class TimedProcess(NamedTuple):
    seconds: float
    exit_status: int
    stdout: str
    stderr: str
    cpu_seconds: float  # with the processes that it started and waited for

    @property
    def document(self) -> Any:
        return json.loads(self.stdout)


def time_process(
    command: Sequence[object], environment: Mapping[str, str] | None = None, cwd: Path = ROOT
) -> TimedProcess:
    """Measures the wall time of the whole process."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
    started, used = time.perf_counter(), _measure_child_cpu_seconds()
    completed = subprocess.run(
        [str(argument) for argument in command],
        cwd=cwd,
        env=variables | dict(environment or {}),
        capture_output=True,
        text=True,
    )
    seconds, cpu_seconds = time.perf_counter() - started, _measure_child_cpu_seconds() - used
    return TimedProcess(seconds, completed.returncode, completed.stdout, completed.stderr, cpu_seconds)


def _measure_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_command(
    command: Sequence[object], expected_status: int = 0, environment: Mapping[str, str] | None = None
) -> TimedProcess:
    """Runs in a directory of its own. A figure counts only if the command ended as expected."""
    with create_scratch_directory() as directory:
        run = time_process(command, environment, directory)
    if run.exit_status != expected_status:
        output = f"{run.stdout[-2000:]}{run.stderr[-2000:]}"
        sys.exit(f"{command} exited with {run.exit_status}, not {expected_status}\n{output}")
    return run


def run_miotriage(*arguments: object, **options: Any) -> TimedProcess:
    return run_command([*MIOTRIAGE, *arguments], **options)


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="miotriage-benchmark-") as directory:
        yield Path(directory)


def print_table(title: str, rows: Sequence[Sequence[object]], headers: Sequence[str] = ()) -> None:
    print(f"\n{title}\n{tabulate(rows, headers, floatfmt='.3g')}", flush=True)
