"""Caches the parsed form of large inputs, which a sweep reads again for every shard and every resume."""

import hashlib
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from miotriage.cache import get_or_build_file
from miotriage.formats.reading import ParsedInput, read_inputs
from miotriage.locations import PACKAGE

MIN_CACHED_BYTES = 1 << 20


class _InputChangedError(Exception):
    pass


def read_inputs_cached(inputs: Sequence[str], variables: Mapping[str, str]) -> ParsedInput:
    """`read_inputs`, cached by the digests of the input files and of the parser's source."""
    files = [Path(argument) for argument in inputs]
    if "-" in inputs or not _are_large_files(files):
        return read_inputs(inputs, variables)
    files += sorted([*PACKAGE.glob("formats/**/*.py"), *PACKAGE.glob("problems/**/*.py")])
    try:
        digests = _compute_digests(files)
    except OSError:  # read_inputs reports it
        return read_inputs(inputs, variables)
    results: list[ParsedInput] = []

    def write_entry(path: Path) -> None:
        results.append(read_inputs(inputs, variables))
        if _compute_digests(files) != digests:
            raise _InputChangedError
        path.touch(0o600)
        path.write_bytes(pickle.dumps(results[0]))

    with suppress(_InputChangedError, OSError):  # the cache is optional
        entry = get_or_build_file((list(inputs), dict(variables), digests, sys.version), ".reading", write_entry)
        with entry.open("rb") as file:
            if not results and os.fstat(file.fileno()).st_uid == os.getuid():  # never unpickle another user's file
                return cast(ParsedInput, pickle.load(file))  # get_or_build_file has verified its checksum
    return results[0] if results else read_inputs(inputs, variables)


def _are_large_files(paths: list[Path]) -> bool:
    try:
        return all(path.is_file() for path in paths) and sum(path.stat().st_size for path in paths) >= MIN_CACHED_BYTES
    except OSError:  # inline text may exceed the maximum length of a file name
        return False


def _compute_digests(files: list[Path]) -> list[str]:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests
