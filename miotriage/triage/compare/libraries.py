"""Checks that each side of a comparison runs its own libraries."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from miotriage.errors import UsageError
from miotriage.results.dependency_keys import is_installed
from miotriage.targets.spec import TargetSpec


def have_conflicting_libraries(old_paths: Iterable[str], new_paths: Iterable[str]) -> bool:
    """Whether each side loaded a shared library that the other did not.

    In one process, the loader would reuse the first library with a soname, and merge static variables of templates.
    """
    old, new = _resolve_libraries(old_paths), _resolve_libraries(new_paths)
    return bool(old - new and new - old)


def require_search_paths_used(side: str, spec: TargetSpec, other: TargetSpec, loaded_paths: Sequence[str]) -> None:
    """Raises UsageError if `spec` loaded no file from the directories that only its --env has in a search path."""
    if spec.environment.python != other.environment.python:
        return
    assignments, other_variables = dict(spec.environment.assignments), other.environment.get_variables()
    # A driver's Python modules are not observed.
    for name in ("LD_LIBRARY_PATH", *(() if spec.capabilities.runs_in_subprocess else ("PYTHONPATH",))):
        shared = {"", *other_variables.get(name, "").split(":"), *os.environ.get(name, "").split(":")}
        entries = [entry for entry in assignments.get(name, "").split(":") if entry not in shared]
        if entries and not _contains_any_file(entries, loaded_paths):
            raise UsageError(
                f"the {side} side loaded no file from {name}={':'.join(entries)}, so that version was not tested. "
                "An RPATH, or a file that is loaded by its path, takes precedence."
            )


def _contains_any_file(directories: Sequence[str], paths: Iterable[str]) -> bool:
    """A file may have been recorded by the name of a link in a directory, or by the link's destination."""
    prefixes = tuple(f"{os.path.realpath(directory)}/" for directory in directories)
    for path in filter(Path.is_file, map(Path, paths)):
        if f"{path.parent.resolve()}/".startswith(prefixes) or str(path.resolve()).startswith(prefixes):
            return True
        if any((candidate := Path(each, path.name)).exists() and candidate.samefile(path) for each in directories):
            return True
    return False


def _resolve_libraries(paths: Iterable[str]) -> set[Path]:
    """Installed packages are equal for both sides of one interpreter."""
    libraries = (Path(path) for path in paths if not is_installed(path))
    return {path.resolve() for path in libraries if ".so" in path.suffixes and path.is_file()}
