"""Scans source text for the paths that its directives can name, whatever `#if` surrounds them.

This supplements a compiler's own list, which has neither failed lookups nor other devices' branches.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_GAP = rb"(?:\s|/\*[\s\S]*?\*/)*"
_DIRECTIVE = re.compile(
    rb"(?:#%b(?:include_next|include|import|embed)\b|(__has_(?:include_next|include|embed))%b\()%b"
    rb'(?:"([^"\n]+)"|<([^>\n]+)>|\w)' % (_GAP, _GAP, _GAP)
)
_FALLBACK_DEFINITION = re.compile(rb"#\s*define\s+__has_\w+")
_CONTINUATION = re.compile(rb"\\\r?\n")
_DEFINITION = re.compile(rb"#\s*define\b(.*)")
_FILE_NAME = re.compile(rb'"([^"\n]+)"|([\w./+-]*[./][\w./+-]+)')


class IncludeScan:
    """Paths are strings: most candidates do not exist, and testing a str is several times faster than a Path."""

    def __init__(self, directories: Sequence[str], roots: Iterable[str], flags: Iterable[str]) -> None:
        self.contents: dict[str, bytes | None] = {}  # by unresolved path; None where there is no readable file
        self.computed_directories: set[str] = set()  # those that an `#include MACRO` searches
        self.has_computed_probe = False  # `__has_include(MACRO)`, whose failed lookups no compiler reports
        self._directories = directories
        self._texts: dict[str, bytes] = {}  # by resolved directory and file name, which ends include cycles
        self._scan_files(roots)
        self._scan_macro_values([os.fsencode(flag) for flag in flags])

    def list_files(self) -> list[str]:
        return [path for path, content in self.contents.items() if content is not None]

    def _scan_files(self, candidates: Iterable[str]) -> None:
        pending = list(candidates)
        while pending:
            if (path := pending.pop()) not in self.contents:
                content = self.contents[path] = read_if_present(path)
                if content is not None:
                    pending += self._find_candidates(path, content)

    def _scan_macro_values(self, flags: list[bytes]) -> None:
        """`#include MACRO` usually names a file whose name appears in a macro definition."""
        scanned_count = 0
        while self.computed_directories and scanned_count < len(self._texts):
            scanned_count = len(self._texts)
            bodies = (body for text in self._texts.values() for body in _DEFINITION.findall(text))
            matches = _FILE_NAME.findall(b"\n".join((*flags, *bodies)))
            names = {os.fsdecode(quoted or bare) for quoted, bare in matches}
            candidates = (join_path(directory, name) for directory in self.computed_directories for name in names)
            self._scan_files(sorted(filter(os.path.isfile, candidates)))

    def _find_candidates(self, path: str, content: bytes) -> Iterator[str]:
        """A symbolic link's includes are searched in the link's directory."""
        directory, _, file_name = path.rpartition("/")
        identity = join_path(os.path.realpath(directory or "/"), file_name)
        if identity in self._texts:
            return
        self._texts[identity] = text = _CONTINUATION.sub(b"", content)
        directories = directory, *self._directories
        for probe, quoted, bracketed in _DIRECTIVE.findall(_FALLBACK_DEFINITION.sub(b"", text)):
            if name := os.fsdecode(quoted or bracketed):
                yield from (join_path(searched, name) for searched in directories)
            else:
                self.computed_directories.update(directories)
                self.has_computed_probe |= bool(probe)


def join_path(directory: str, name: str) -> str:
    return name if name.startswith("/") else f"{directory}/{name}"


def read_if_present(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if os.path.isfile(path) else None  # noqa: PTH113
    except OSError:  # the compiler reports it, if it needs the file
        return None
