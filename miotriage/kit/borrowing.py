"""Delegation of problems from one target to another."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from miotriage.devices.host.program import create_program
from miotriage.devices.source import resolve_options
from miotriage.locations import KERNELS
from miotriage.problems import Problem
from miotriage.targets.python.launcher import Function, call_instances, import_target


class BorrowedTarget:
    """Another target, whose kernel files are resolved in its own directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.module = import_target(directory)

    def instances(self, problem: Problem, device: Any = None) -> Iterator[tuple[str, Function]]:
        if problem.features <= set(getattr(self.module, "FEATURES", ())):
            for name, function in call_instances(self.module, problem, device):
                yield name, partial(self._call_instance, function)

    def run(self, problem: Problem, t: Any, device: Any) -> None:
        """Runs the target's first instance."""
        best = next(self.instances(problem, device), None)
        if best is None:
            raise LookupError(f"{self._directory.name} has no instance for this problem")
        best[1](problem, t, device)

    def override_instances(
        self, name: str, function: Function, predicate: Callable[[Problem], bool]
    ) -> Callable[[Problem], Iterable[tuple[str, Function]]]:
        """Returns an `instances` that offers `function` if `predicate(problem)`, else this target's instances."""
        return lambda problem: [(name, function)] if predicate(problem) else self.instances(problem)

    def _call_instance(self, function: Function, problem: Problem, t: Any, device: Any) -> None:
        function(problem, t, _RelocatedDevice(device, self._directory))


class _RelocatedDevice:
    """The borrower's device, with files resolved in another directory."""

    def __init__(self, device: Any, directory: Path) -> None:
        self._device = device
        self._directory = directory

    def kernel(
        self, file: str | Path, name: str, defines: Mapping[str, object] | None = None, options: Sequence[str] = ()
    ) -> Any:
        return self._device.kernel(self._directory / file, name, defines, resolve_options(options, self._directory))

    def host_function(
        self,
        files: str | Path | Sequence[str | Path],
        name: str,
        defines: Mapping[str, object] | None = None,
        options: Sequence[str] = (),
        **keywords: Any,
    ) -> Any:
        paths = [self._directory / file for file in ((files,) if isinstance(files, str | Path) else files)]
        program = create_program(self._directory, paths, (), resolve_options(options, self._directory))
        flags = (*program.sources[0].options, *program.link_options) if program.sources else ()
        return self._device.host_function(paths, name, defines, flags, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)


def borrow(target: str | Path) -> BorrowedTarget:
    """`target` is a bundled name or an absolute directory."""
    return BorrowedTarget(KERNELS / target)
