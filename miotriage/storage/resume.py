"""Checks that a stored run can be resumed."""

from collections.abc import Callable, Iterable
from pathlib import Path

from miotriage.errors import UsageError
from miotriage.locations import PACKAGE
from miotriage.results.dependency_keys import (
    CONTENT,
    GENERATED,
    VARIABLE,
    describe_dependency,
    is_unchanged,
    remove_mtime,
)
from miotriage.results.run import Run, RunHeader

_ADVICE = "start a new run without --resume"


def require_resumable(
    stored: Run,
    header: RunHeader,
    target_directory: Path,
    source_digests: dict[str, str],
    compute_digests: Callable[[Iterable[str]], dict[str, str]],
    *,
    is_cluster: bool,
) -> None:
    """`compute_digests` gives the current digests where the target runs. A cluster's nodes differ in their mtimes."""
    for key, stored_value, value in stored.header.list_differences(header):
        if key == "driver_command":
            raise UsageError(f"{stored.directory} holds a run of {stored.header.target}; {_ADVICE}")
        if not key.startswith(VARIABLE):
            raise UsageError(f"{stored.directory} was run with {key} {stored_value}, not {value}; {_ADVICE}")
        if not stored.has_only_errors:
            raise UsageError(f"{describe_dependency(key)} has changed since {stored.directory} was run; {_ADVICE}")
    if stored.has_only_errors:  # no result is kept, and installing what was missing is the usual remedy
        return
    files = {
        key: digests
        for key, digests in stored.files.items()
        if GENERATED not in digests and not key.startswith(CONTENT)
    }
    if stored.header.environment is None:  # as in its header, the version of miotriage is not compared
        files = {
            key: digests
            for key, digests in files.items()
            if not (target_directory / key).resolve().is_relative_to(PACKAGE / "kit")
        }
    current = compute_digests(files) | source_digests
    changed = sorted(source_digests.keys() - stored.files.keys())
    for key, digests in files.items():
        if is_cluster and key not in source_digests:
            is_same = {remove_mtime(digest) for digest in digests} == {remove_mtime(current[key])}
        else:
            is_same = all(is_unchanged(digest, current[key]) for digest in digests)
        if not is_same:
            changed.append(key)
    if changed:
        raise UsageError(f"{describe_dependency(changed[0])} has changed since {stored.directory} was run; {_ADVICE}")
