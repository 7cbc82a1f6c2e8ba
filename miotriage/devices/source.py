"""A kernel file with its flags, and everything that it includes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from miotriage.devices.dependencies import Dependencies
from miotriage.devices.errors import CompileError
from miotriage.devices.includes import IncludeScan

_HEADER_SUFFIXES = {".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp", ".def", ".cu", ".hip"}
# Maps each option that takes a directory or header to its canonical spelling. Longer options come first.
_PATH_OPTIONS = {
    **dict.fromkeys(("--include-path", "--include-directory", "-isystem", "-iquote", "-idirafter", "-I"), "-I"),
    **dict.fromkeys(("--pre-include", "--include", "-include", "-imacros"), "-include"),
}
_PATH_OPTION = re.compile(rf"\s*({'|'.join(_PATH_OPTIONS)})[=\s]*(.*?)\s*")
# g++ and hipRTC would search these too, but they are not in the cache key. NVRTC never does.
_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_build_dependencies: dict["Source", list[Dependencies]] = {}  # of the builds that this process made or loaded


@dataclass(frozen=True)
class Source:
    path: Path  # absolute
    defines: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()  # paths in them are absolute

    @property
    def flags(self) -> list[str]:
        return [*(f"-D{name}={value}" for name, value in self.defines), *self.options]

    @property
    def directive(self) -> str:
        """The line that includes this file. A header name has no escapes, so its delimiter must not be in it."""
        name = str(self.path)
        if "\n" in name or ('"' in name and ">" in name):
            raise CompileError(f"{name!r}: a kernel's path cannot hold a line break, or both \" and >; rename it")
        return f"#include <{name}>\n" if '"' in name else f'#include "{name}"\n'

    def list_dependencies(self) -> set[Path]:
        """The files that this process's builds read, and the absent paths that would change them.

        Paths are not resolved, so that retargeting a symbolic link is a change.
        """
        paths = set(self.scan_includes().contents)
        for dependencies in _build_dependencies.get(self, ()):
            paths.update(dependencies.user_paths, dependencies.system_headers)
        return set(map(Path, paths))

    def find_includes(self, *shim_directories: Path) -> set[Path]:
        """The resolved paths of this file and of all that it can include on any device, except system headers."""
        reported = [path for dependencies in _build_dependencies.get(self, ()) for path in dependencies.user_paths]
        scan = self.scan_includes(reported, shim_directories)
        if scan.computed_directories:  # no build may have run yet, so any header there is a candidate
            candidates = (path for directory in scan.computed_directories for path in Path(directory).rglob("*"))
            reported += (str(path) for path in candidates if path.suffix in _HEADER_SUFFIXES)
            scan = self.scan_includes(reported, shim_directories)
        return {Path(path).resolve() for path in scan.list_files()}

    def scan_includes(self, headers: Iterable[str] = (), shim_directories: Iterable[Path] = ()) -> IncludeScan:
        """Starts from this file, the pre-included files and `headers`."""
        if not self.path.is_file():
            raise CompileError(f"{self.path}: no such kernel file")
        directories = [*self.list_include_directories(), *map(str, shim_directories)]
        return IncludeScan(directories, [*headers, *self._list_option_paths("-include"), str(self.path)], self.flags)

    def list_include_directories(self) -> list[str]:
        return [str(self.path.parent), *self._list_option_paths("-I")]

    def record_dependencies(self, dependencies: Dependencies) -> None:
        if dependencies not in (recorded := _build_dependencies.setdefault(self, [])):
            recorded.append(dependencies)

    def _list_option_paths(self, option: str) -> list[str]:
        return [path for flag, path in _parse_path_options(self.options) if path and flag == option]


def resolve_options(options: Sequence[str], directory: Path) -> list[str]:
    """Compiler options in canonical spelling, with include paths resolved against `directory`."""
    if isinstance(options, str):
        raise TypeError("options must be a sequence of strings, not one string")
    resolved: list[str] = []
    for flag, path in _parse_path_options(options):
        if path is None:
            resolved.append(flag)
        else:
            resolved += [f"-I{directory / path}"] if flag == "-I" else [flag, str(directory / path)]
    return resolved


def get_compiler_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _SEARCH_VARIABLES}


def _parse_path_options(options: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    """Yields `-I` or `-include` with its path, and any other option with None."""
    remaining = iter(options)
    for option in remaining:
        match = _PATH_OPTION.fullmatch(option)
        yield (_PATH_OPTIONS[match[1]], match[2] or next(remaining, "")) if match else (option, None)
