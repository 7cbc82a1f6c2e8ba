"""A cache of compiled files that is safe for concurrent processes.

An entry ends in a checksum, which the dynamic loader and pickle ignore. One that fails its checksum is a miss.
Where the cache directory is read-only or full, entries go to a temporary directory that lasts as long as the process.
"""

import fcntl
import hashlib
import os
import shutil
import threading
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from miotriage.locations import get_cache_directory
from miotriage.temporary import TemporaryDirectory

miss_listeners: list[Callable[[], None]] = []  # called before anything is built
_CHECKSUM_BYTES = 4
_fallback_directories: list[Path] = []  # at most one, created on first use
_fallback_lock = threading.Lock()


class Entry(NamedTuple):
    path: Path
    content: bytes


def get_or_build_file(key: object, suffix: str, build: Callable[[Path], object]) -> Path:
    """The file for `key`, whose `repr` must cover all that it depends on. On a miss `build` writes it, once."""
    name = hash_key(key) + suffix

    def build_entry(build_directory: Path) -> Entry:
        if entry := read_entry(name):
            return entry
        build(build_directory / name)
        return publish_entry(build_directory / name, name)

    return (read_entry(name) or run_exclusive_build(name, build_entry)).path


def hash_key(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:40]


def read_entry(name: str) -> Entry | None:
    """None if the entry is absent, unreadable or damaged."""
    for directory in (*_fallback_directories, get_cache_directory() / "compiled"):
        with suppress(OSError):
            data = (directory / name).read_bytes()
            content = data[:-_CHECKSUM_BYTES]
            if data[-_CHECKSUM_BYTES:] == _compute_checksum(name, content):
                return Entry(directory / name, content)
    return None


def publish_entry(file: Path, name: str) -> Entry:
    """Atomically turns `file`, which is directly in a build directory, into the entry `name`."""
    content = file.read_bytes()
    with file.open("ab") as stream:
        stream.write(_compute_checksum(name, content))
    return Entry(file.replace(file.parent.parent / name), content)


def run_exclusive_build[T](name: str, build: Callable[[Path], T], *, persistent: bool = True) -> T:
    """Calls `build` with an empty build directory, under the lock `name`. Raises OSError if no directory is usable."""
    for listener in miss_listeners:
        listener()
    if persistent:
        with suppress(OSError):
            return _build_in(get_cache_directory() / "compiled", name, build)
    with _fallback_lock:
        if not _fallback_directories:
            _fallback_directories.append(TemporaryDirectory("miotriage-cache-").path)
    return _build_in(_fallback_directories[0], name, build)


def _build_in[T](directory: Path, name: str, build: Callable[[Path], T]) -> T:
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:  # filelock is slow to import, and a target's modules may shadow its imports
            fcntl.flock(stack.enter_context((directory / f"{name}.lock").open("a")), fcntl.LOCK_EX)
            build_directory = directory / f"{name}.part"
        except OSError:  # some cluster file systems do not support locks; each process then builds separately
            build_directory = directory / f"{name}.{os.urandom(8).hex()}.part"
        shutil.rmtree(build_directory, ignore_errors=True)  # left by a killed build
        build_directory.mkdir()
        stack.callback(shutil.rmtree, build_directory, ignore_errors=True)
        return build(build_directory)


def _compute_checksum(name: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)
