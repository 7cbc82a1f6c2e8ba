"""What a target's results depend on, with a digest of each dependency for the journal."""

import os
import re
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from miotriage.locations import PACKAGE
from miotriage.results.dependency_keys import CONTENT, GENERATED, PYTHON_PREFIX, VARIABLE, is_installed
from miotriage.targets.digests import (
    compute_content_digest,
    compute_file_digest,
    compute_package_digest,
    compute_revision_digest,
    is_sample_ambiguous,
)
from miotriage.targets.spec import TargetSpec
from miotriage.targets.variables import SEARCH_PATH_VARIABLES, compute_variable_digest
from miotriage.workers.dependency_log import OUTPUT, PROGRAM, SUBPROCESS, VERSION, DependencyLogReader

MIOTRIAGE = "setup:miotriage's code"

_VERSIONED_LIBRARY = re.compile(r"/lib(MIOpen|cudnn)\.so\.([\d.]+)$")


class Dependencies:
    """Reads the workers' log in `directory`. Digests are computed here, once, and only if a journal asks for them."""

    is_cluster = False

    def __init__(self, spec: TargetSpec, directory: Path) -> None:
        self.libraries: dict[str, str] = {}  # versions, by name
        self.revision_error: str | None = None  # why results are not those of the requested revision
        self.digests: dict[str, str] = {}  # all that `drain_digests` has returned
        self.variable_names = set(SEARCH_PATH_VARIABLES)  # with those that the target has read
        self._spec, self._variables = spec, spec.environment.get_variables()
        self._reader = DependencyLogReader(directory, spec.cwd or Path.cwd())
        self._outputs: set[str] = set()
        self._checked: set[str] = set()
        names = *SEARCH_PATH_VARIABLES, *(name for name, _ in spec.environment.assignments)
        self._pending = [MIOTRIAGE, *(VARIABLE + name for name in names)]
        self._pending += spec.compute_setup_digests()
        self._pending_records: dict[str, None] = {}
        for name in spec.files if spec.capabilities.runs_in_subprocess else ():  # no log names a script
            self._check_revision(str(spec.repository_directory / name))

    def close(self) -> None:
        self._reader.close()

    def read_log(self) -> None:
        for record in self._reader.read_records():
            if record.startswith(VERSION):
                name, _, version = record.removeprefix(VERSION).partition("=")
                self.libraries[name] = version
            elif record != SUBPROCESS and record not in self._outputs:
                self._pending_records[record] = None
                if record.startswith(OUTPUT):
                    self._outputs.add(record.removeprefix(OUTPUT))
                elif record.startswith(VARIABLE):
                    self.variable_names.add(record.removeprefix(VARIABLE))
                elif record not in self._checked:
                    self._checked.add(record)
                    path = self._find_program(record) if record.startswith(PROGRAM) else record
                    self._check_revision(path)
                    self._add_library_version(path)
        if "PyTorch" in self.libraries:  # it links cuDNN even where no kernel of that runs, and names it otherwise
            self.libraries = {name: text for name, text in self.libraries.items() if not text.startswith("so.")}

    def drain_digests(self) -> dict[str, str]:
        """The dependencies that are new, or that a later worker found changed, since the last call."""
        if not (self._pending or self._pending_records):
            return {}
        digests = self.compute_digests(self._pending)
        for record in self._pending_records:
            if record.startswith(OUTPUT):
                path = record.removeprefix(OUTPUT)
                if path in self._checked or (self._spec.directory and Path(path).is_relative_to(self._spec.directory)):
                    digests[self._get_key(path)] = GENERATED
            elif (key := self._get_key(record)) not in self.digests or (
                self.digests[key] and record.startswith("/") and not is_installed(record)
            ):
                digests[key] = self._compute_digest(key)
        self._pending, self._pending_records = [], {}
        digests = {key: digest for key, digest in digests.items() if self.digests.get(key) != digest}
        self.digests |= digests
        return digests

    def compute_digests(self, keys: Iterable[str]) -> dict[str, str]:
        return {key: self._compute_digest(key) for key in keys}

    def compute_content_digests(self, digests: dict[str, str]) -> dict[str, str]:
        """For those of `digests` that only an mtime tells from a rebuild's, since shards differ in mtimes."""
        paths = {
            key: self._find_program(key) if key.startswith(PROGRAM) else self._spec.repository_directory / key
            for key in digests
        }
        return {
            CONTENT + key: compute_content_digest(path)
            for key, path in paths.items()
            if is_sample_ambiguous(path, digests[key])
        }

    def list_inputs(self) -> list[str]:
        """The paths that the workers have loaded so far, or looked for, and did not write."""
        self.read_log()
        return [self._find_program(key) if key.startswith(PROGRAM) else key for key in self._checked - self._outputs]

    def _compute_digest(self, key: str) -> str:
        spec = self._spec
        if key.startswith(VARIABLE):
            return compute_variable_digest(name := key.removeprefix(VARIABLE), self._variables.get(name))
        if key.startswith(PROGRAM):
            return compute_file_digest(self._find_program(key))
        if key == MIOTRIAGE:
            return _compute_loaded_package_digest()
        if key.startswith("setup:") or key == PYTHON_PREFIX:
            return spec.compute_setup_digests().get(key, "")
        path = os.path.join(spec.repository_directory, key)  # noqa: PTH118
        if spec.trees and spec.commit and self._is_in_checkout(path):
            return compute_revision_digest(path, spec.trees[1], spec.commit)
        return compute_file_digest(path)

    def _find_program(self, key: str) -> str:
        return shutil.which(key.removeprefix(PROGRAM), path=self._variables.get("PATH")) or ""

    def _get_key(self, record: str) -> str:
        """A path that starts at the target's directory, or lies in a revision's checkout, moves with it."""
        spec = self._spec
        if spec.directory and record.startswith(prefix := f"{spec.directory}/"):
            return record.removeprefix(prefix)
        if spec.trees and record.startswith(prefix := f"{spec.trees[1]}/"):
            return f"{os.path.relpath(spec.trees[1], spec.repository_directory)}/{record.removeprefix(prefix)}"
        return record

    def _is_in_checkout(self, path: str) -> bool:
        return self._spec.trees is not None and os.path.normpath(path).startswith(f"{self._spec.trees[1]}/")

    def _check_revision(self, path: str) -> None:
        if self._spec.trees and not self.revision_error:
            from miotriage.targets.work_tree import describe_foreign_file

            self.revision_error = describe_foreign_file(path, *self._spec.trees)

    def _add_library_version(self, path: str) -> None:
        """Without PyTorch to ask, the version is the one in the library's file name."""
        if ("libMIOpen.so" in path or "libcudnn.so" in path) and Path(path).is_file():  # noqa: SIM102
            if match := _VERSIONED_LIBRARY.search(os.path.realpath(path)):
                self.libraries.setdefault("MIOpen" if match[1] == "MIOpen" else "cuDNN", f"so.{match[2]}")


@cache
def _compute_loaded_package_digest() -> str:
    return compute_package_digest(PACKAGE)
