"""An executor for several runs, whose workers are replaced once they hold outdated code or variables."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from miotriage.execution.executor import JobExecutor
from miotriage.results.settings import Settings
from miotriage.targets.spec import TargetSpec
from miotriage.targets.variables import get_published_variables


class ReusableExecutor:
    def __init__(self, spec: TargetSpec, settings: Settings) -> None:
        self._start_executor(spec, settings)

    def close(self) -> None:
        self._executor.__exit__()

    @contextmanager
    def acquire_executor(self) -> Iterator[JobExecutor]:
        if self._is_stale():
            spec = self._executor.spec
            spec = spec if spec.commit else spec.refresh_digests()  # a revision stays at its commit
            self.close()
            self._start_executor(spec, self._executor.settings)
        try:
            yield self._executor
        finally:
            self._add_paths(self._executor.dependencies.list_inputs())

    def _start_executor(self, spec: TargetSpec, settings: Settings) -> None:
        self._executor = JobExecutor(spec, settings)
        self._environment = dict(spec.environment.get_variables())
        self._signatures: dict[str, tuple[int, ...]] = {}
        self._add_paths(str(spec.repository_directory / name) for name in spec.files)

    def _is_stale(self) -> bool:
        names = self._executor.dependencies.variable_names
        variables = self._executor.spec.environment.get_variables()
        return (
            get_published_variables(variables) != self._executor.environment
            or any(variables.get(name) != self._environment.get(name) for name in names)
            or any(_get_signature(path) != signature for path, signature in self._signatures.items())
        )

    def _add_paths(self, paths: Iterable[str]) -> None:
        self._signatures |= {path: _get_signature(path) for path in paths if path not in self._signatures}


def _get_signature(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116 (PyTorch has thousands of modules)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
