"""Detects files that a revision's process loaded and that are not the revision's."""

import csv
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlparse

from miotriage.locations import KERNELS, PACKAGE
from miotriage.results.dependency_keys import is_installed
from miotriage.targets.digests import compute_content_digest
from miotriage.targets.revision import read_lfs_pointer


def describe_foreign_file(name: str, work_tree: Path, checkout: Path) -> str | None:
    """An error message if results that depend on the file `name` do not describe the revision in `checkout`."""
    if not os.path.isfile(name):  # noqa: PTH113
        return None
    file = Path(name).resolve()
    if file.is_relative_to(checkout):
        if read_lfs_pointer(file):
            return f"{file.relative_to(checkout)} is a Git LFS pointer at this revision: run `git lfs fetch` for it"
        return None
    if file.is_relative_to(PACKAGE) or file.is_relative_to(KERNELS):
        return None
    site_directory, separator, relative_name = str(file).rpartition("-packages/")
    if separator and relative_name in _find_installed_copies(site_directory + separator, work_tree):
        if _is_copy_of(file, checkout / relative_name) or _is_copy_of(file, checkout / "src" / relative_name):
            return None
        return f"this revision uses {file}, which was installed from the work tree: import the revision's own copy"
    if not file.is_relative_to(work_tree):
        return None
    counterpart = checkout / file.relative_to(work_tree)
    if not counterpart.exists() and _is_in_environment(file, work_tree):
        return None
    # A link in the checkout may lead back to this very file. A cluster's node has no checkout to compare with.
    if counterpart.resolve() != file and _is_copy_of(file, counterpart):
        return None
    return (
        f"this revision uses the work tree's {file}, not its own: "
        "find it by a path relative to the target's directory, and create it with --build if it is not committed"
    )


def _is_copy_of(file: Path, other: Path) -> bool:
    if not other.is_file() or file.stat().st_size != other.stat().st_size:
        return False
    return compute_content_digest(file) == compute_content_digest(other)


def _is_in_environment(file: Path, work_tree: Path) -> bool:
    """Whether `file` belongs to a virtual or conda environment inside `work_tree`."""
    return is_installed(f"./{file.relative_to(work_tree)}") or any(
        (parent / "pyvenv.cfg").exists() or (parent / "conda-meta").exists()
        for parent in file.parents
        if work_tree in parent.parents
    )


@cache
def _find_installed_copies(site_directory: str, work_tree: Path) -> set[str]:
    """The files in `site_directory` that `pip install DIRECTORY` copied or built from `work_tree`."""
    names: set[str] = set()
    for path in Path(site_directory).glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads(path.read_bytes())
            is_local = Path(unquote(urlparse(origin["url"]).path)).resolve().is_relative_to(work_tree)
            if is_local and "dir_info" in origin and not origin["dir_info"].get("editable"):
                rows = csv.reader(path.with_name("RECORD").read_text(encoding="utf-8").splitlines())
                names.update(row[0] for row in rows if row and ".dist-info/" not in row[0])
    return names
