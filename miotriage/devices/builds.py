"""Caches a build of a Source under the state of everything that the compiler loaded for it.

The dependencies are known only after compiling, so a lookup has two steps. A manifest, keyed by the kernel
file, its flags and the compiler, lists the dependencies of the last build. The entry is keyed by their current state.
"""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from miotriage.cache import Entry, hash_key, publish_entry, read_entry, run_exclusive_build
from miotriage.devices.dependencies import CompilerInputs, Dependencies, collect_dependencies, hash_content
from miotriage.devices.errors import CompileError
from miotriage.devices.includes import IncludeScan, read_if_present
from miotriage.devices.source import Source

Build = Callable[[Path], CompilerInputs]  # writes the given file


def get_or_build(source: Source, settings: object, suffix: str, build: Build) -> Entry:
    """The `repr` of `settings` must cover every input except `source` and those that `build` reports."""
    key = hash_key((source.path, source.flags, hash_content(read_if_present(str(source.path))), settings))
    if entry := _find_entry(source, key, suffix):
        return entry
    # With a computed `__has_include` no entry could be validated, so none is kept.
    persistent = not source.scan_includes().has_computed_probe
    try:
        return run_exclusive_build(key, partial(_build_entry, source, key, suffix, build), persistent=persistent)
    except OSError as error:
        raise CompileError(
            f"{source.path.name}: cannot build in the cache (MIOTRIAGE_CACHE) or temporary directory (TMPDIR): {error}"
        ) from None


def _find_entry(source: Source, key: str, suffix: str) -> Entry | None:
    if not (manifest := read_entry(f"{key}.json")):
        return None
    dependencies = Dependencies(*json.loads(manifest.content))
    if entry := read_entry(hash_key((key, dependencies, dependencies.compute_state())) + suffix):
        source.record_dependencies(dependencies)
    return entry


def _build_entry(source: Source, key: str, suffix: str, build: Build, build_directory: Path) -> Entry:
    if entry := _find_entry(source, key, suffix):  # another process held the lock
        return entry
    output_path = build_directory / f"output{suffix}"
    scan = source.scan_includes()
    while True:
        before = _index_by_real_path(scan)
        inputs = build(output_path)
        scan = source.scan_includes(inputs.list_user_headers())
        dependencies = collect_dependencies(scan, inputs, source.list_include_directories())
        state = dependencies.compute_state()
        if edited := next((path for path, content in before.items() if read_if_present(path) != content), None):
            raise CompileError(f"{edited} was edited while it was being compiled; run again")
        # A header that only the compiler found was not read beforehand, so an edit of it would be undetected.
        if _index_by_real_path(scan).keys() <= before.keys():
            break
    source.record_dependencies(dependencies)
    if scan.has_computed_probe or (scan.computed_directories and not inputs.is_complete):
        return publish_entry(output_path, os.urandom(20).hex() + suffix)
    entry = publish_entry(output_path, hash_key((key, dependencies, state)) + suffix)
    (build_directory / "manifest").write_text(json.dumps(dependencies))
    publish_entry(build_directory / "manifest", f"{key}.json")
    return entry


def _index_by_real_path(scan: IncludeScan) -> dict[str, bytes | None]:
    return {os.path.realpath(path): scan.contents[path] for path in scan.list_files()}
