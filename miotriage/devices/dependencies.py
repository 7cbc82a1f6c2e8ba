"""The paths that a build depends on, and their current state."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from miotriage.devices.includes import IncludeScan, join_path, read_if_present

_SEARCH_LIST = re.compile(r"^#include <\.\.\.> search starts here:\n(.*?)^End of search list", re.MULTILINE | re.DOTALL)


class CompilerInputs(NamedTuple):
    """The files that a compiler reports having loaded. Paths are spelled as it opened them."""

    headers: Sequence[str]
    system_directories: Sequence[str]  # the include directories of the toolchain and of the shims
    libraries: Sequence[str] = ()  # the compiler's own
    is_complete: bool = True  # False if this compiler cannot list its headers

    def list_user_headers(self) -> list[str]:
        prefixes = tuple(f"{directory}/" for directory in _add_resolved(self.system_directories))
        return [path for path in self.headers if not path.startswith(prefixes)]


class Dependencies(NamedTuple):
    user_paths: list[str]  # present or absent; compared by content
    system_headers: list[str]  # these and `toolchain_paths` are compared by size and modification time
    toolchain_paths: list[str]

    def compute_state(self) -> list[str]:
        system_paths = (*self.system_headers, *self.toolchain_paths)
        return [*(hash_content(read_if_present(path)) for path in self.user_paths), *map(_get_signature, system_paths)]


def collect_dependencies(scan: IncludeScan, inputs: CompilerInputs, user_directories: Sequence[str]) -> Dependencies:
    """`scan` must have had the user headers of `inputs` among its roots."""
    system_directories = _add_resolved(inputs.system_directories)
    system_headers = sorted(set(inputs.headers) - scan.contents.keys())
    user_paths = {*scan.contents, *_find_shadowing_paths(system_headers, system_directories, user_directories)}
    if scan.computed_directories:
        prefixes = {*scan.computed_directories, *system_directories, *(str(Path(h).parent) for h in inputs.headers)}
        user_paths.update(_find_shadowing_paths(inputs.headers, prefixes, scan.computed_directories))
    # A directory's modification time changes when it gains a header, which may shadow one in a later directory.
    toolchain_paths = [*inputs.libraries, *(sorted(system_directories) if system_headers else ())]
    return Dependencies(sorted(user_paths), system_headers, toolchain_paths)


def hash_content(content: bytes | None) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()


def parse_search_directories(verbose_log: str) -> list[str]:
    """The include directories in the `-v` output of g++ or clang."""
    match = _SEARCH_LIST.search(verbose_log)
    return [line.removeprefix(" ") for line in match[1].splitlines()] if match else []


def unescape_path(literal: str) -> str:
    """Decodes the body of a C string literal, in which compilers write file names."""
    return os.fsdecode(os.fsencode(literal).decode("unicode_escape").encode("latin-1"))


def _find_shadowing_paths(headers: Iterable[str], prefixes: Iterable[str], directories: Iterable[str]) -> Iterator[str]:
    """Each name by which a header can have been found under one of `prefixes`, in each of `directories`."""
    for prefix in prefixes:
        names = [header[len(prefix) + 1 :] for header in headers if header.startswith(f"{prefix}/")]
        yield from (join_path(directory, name) for directory in directories for name in names)


def _add_resolved(directories: Sequence[str]) -> set[str]:
    return {*directories, *map(os.path.realpath, directories)}


@cache
def _get_signature(path: str) -> str:
    """Once per process, since every kernel repeats the toolchain's hundreds of paths."""
    try:
        status = Path(path).stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
