"""Digests of files, cheap enough for the thousands of modules and gigabytes of libraries of an installation."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from miotriage.results.dependency_keys import MTIME_SEPARATOR, is_installed

_MAX_HASHED_BYTES = 64 << 20  # a ckProfiler takes gigabytes
_SAMPLE_BYTES = 16 << 10  # from each end; an ELF file's build ID is in its first page
_MAX_HASHED_INSTALLED_BYTES = 128 << 10
_BUILD_ID_NOTE = b"\x03\0\0\0GNU\0"  # NT_GNU_BUILD_ID, and the note's name
# Their version files are hashed, which tells two releases apart.
_LARGE_PACKAGE_MODULE = re.compile(r"-packages/(?:torch|triton|sympy|mpmath)/(?!_?version\.py|__init__\.py).*\.py$")
_VERDICT_PACKAGES = (
    "devices",
    "execution",
    "kit",
    "oracle",
    "problems",
    "results",
    "targets",
    "timing",
    "trial",
    "workers",
)


def compute_file_digest(path: Path | str) -> str:
    """The SHA-256 of the content, or a stat signature for a large file. Empty where there is no readable file."""
    name = os.fspath(path)
    try:
        status = os.stat(name)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return ""
        if _LARGE_PACKAGE_MODULE.search(name):
            return f"{status.st_size} bytes{MTIME_SEPARATOR}{status.st_mtime_ns}"
        with open(name, "rb", buffering=0) as file:  # noqa: PTH123
            if status.st_size <= (_MAX_HASHED_INSTALLED_BYTES if is_installed(name) else _MAX_HASHED_BYTES):
                return hashlib.sha256(file.read()).hexdigest()
            sample = _read_sample(file.fileno(), status.st_size)
        sample_digest = hashlib.sha256(sample).hexdigest()[:16]
        return f"{status.st_size} bytes, sample {sample_digest}{MTIME_SEPARATOR}{status.st_mtime_ns}"
    except OSError:
        return ""


def compute_package_digest(directory: Path) -> str:
    """Of the code that decides verdicts, which changes more often than the version number."""
    digest = hashlib.sha256()
    for package in _VERDICT_PACKAGES:
        for parent, directories, names in os.walk(directory / package):
            directories[:] = sorted(name for name in directories if name != "__pycache__")
            for name in sorted(names):
                if not name.startswith("."):
                    digest.update(Path(parent, name).read_bytes())
    return digest.hexdigest()[:16]


def combine_digests(paths: Iterable[Path]) -> str:
    digests = sorted((path.name, compute_file_digest(path)) for path in paths)
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]


def _read_sample(descriptor: int, size: int) -> bytes:
    return b"".join(os.pread(descriptor, _SAMPLE_BYTES, offset) for offset in (0, max(size - _SAMPLE_BYTES, 0)))


def is_sample_ambiguous(path: Path | str, digest: str) -> bool:
    """Whether a rebuild of `path` can have the same `digest` apart from its mtime: the sample has no build ID."""
    if ", sample " not in digest:
        return False
    try:
        with Path(path).open("rb") as file:
            sample = _read_sample(file.fileno(), os.fstat(file.fileno()).st_size)
    except OSError:
        return False
    return not (sample.startswith(b"\x7fELF") and _BUILD_ID_NOTE in sample)


def compute_content_digest(path: Path | str) -> str:
    """The SHA-256 of the whole content, whatever its size. Empty where there is no readable file."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def compute_revision_digest(path: Path | str, checkout: Path, commit: str) -> str:
    """Like `compute_file_digest`, but equal in every temporary `checkout` of `commit`."""
    digest, marker, overlap = hashlib.sha256(), os.fsencode(checkout.name), b""
    try:
        with Path(path).open("rb") as file:
            while block := file.read(1 << 20):
                if marker in overlap + block:  # debug information, an RPATH or a generated header
                    return f"built from {commit}"
                digest.update(block)
                overlap = block[-len(marker) :]
    except OSError:
        return ""
    return digest.hexdigest()
