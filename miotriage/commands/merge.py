from collections.abc import Sequence
from pathlib import Path

from miotriage.commands.directories import create_run_directory
from miotriage.results.run import Run
from miotriage.storage.merge import merge_runs, store_run


def merge_shards(run_directories: Sequence[Path], output_directory: Path | None) -> Run:
    run = merge_runs(run_directories)
    store_run(run, output_directory or create_run_directory("merge"))
    return run
