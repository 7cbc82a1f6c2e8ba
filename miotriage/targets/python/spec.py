"""Resolves DIRECTORY, DIRECTORY@REVISION and the names of bundled targets."""

import ast
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from miotriage.errors import UsageError
from miotriage.locations import KERNELS
from miotriage.problems import Case
from miotriage.results.dependency_keys import PYTHON_PREFIX, SOURCE_FILE
from miotriage.targets.digests import compute_file_digest, compute_revision_digest
from miotriage.targets.environment import Environment
from miotriage.targets.loaded import Launcher, LoadContext
from miotriage.targets.revision import check_out_directory, find_repository, resolve_commit, run_git
from miotriage.targets.spec import TargetCapabilities, TargetSpec


class PythonSpec(TargetSpec):
    capabilities = TargetCapabilities(uses_worker_device=True, runs_in_subprocess=False)

    @classmethod
    def resolve_text(cls, text: str, base: Path, build_command: str | None, environment: Environment) -> Self:
        _ = environment.interpreter  # fails before anything is built or run
        if directory := _find_directory(text, base):
            return replace(cls.from_directory(text, directory), environment=environment)
        for index in reversed([match.start() for match in re.finditer("@", text)]):
            directory = _find_directory(text[:index], base) or base / _expand_home(text[:index])
            if directory.is_dir():
                work_tree = cls(text[:index], directory, environment=environment)
                return work_tree.check_out_revision(text[index + 1 :], build_command)
        if (base / text).is_dir():
            raise UsageError(f"{base / text} has no target.py; `miotriage init DIRECTORY` writes a template")
        names = _format_bundled_names(specimens=text.startswith("specimen"))
        raise UsageError(f"no target {text!r}: give a directory, DIRECTORY@REVISION, driver:COMMAND or one of {names}")

    @classmethod
    def from_directory(cls, label: str, directory: Path) -> Self:
        directory = directory.resolve()
        files = {
            str(path.relative_to(directory)): compute_file_digest(path)
            for path in list_target_files(directory)
            if SOURCE_FILE.fullmatch(path.name)
        }
        return cls(label, directory, bundled=directory.is_relative_to(KERNELS), files=files)

    def check_out_revision(self, revision: str, build_command: str | None = None) -> Self:
        directory = check_out_directory(self.repository_directory, revision, build_command)
        checkout, commit = find_repository(directory), resolve_commit(directory, "HEAD")
        spec = self.from_directory(self.format_revision_label(revision), directory)
        return replace(
            spec,
            files={name: compute_revision_digest(directory / name, checkout, commit) for name in spec.files},
            trees=(find_repository(self.repository_directory), checkout),
            commit=commit,
            environment=self.environment,
            uses_work_tree_launcher=not run_git(directory, "ls-files", "target.py"),
        )

    def format_revision_label(self, revision: str) -> str:
        return f"{self.label}@{revision}"

    def rebase_label(self, base: Path) -> Self:
        name, separator, revision = (self.label, "", "") if (base / self.label).exists() else self.label.partition("@")
        if not (base / name).exists() or Path(name).is_absolute() or (self.bundled and not name.startswith(".")):
            return self
        return replace(self, label=os.path.relpath((base / name).resolve()) + separator + revision)

    def refresh_digests(self) -> Self:
        return replace(self.from_directory(self.label, self.repository_directory), environment=self.environment)

    def compute_setup_digests(self) -> dict[str, str]:
        interpreter = self.environment.interpreter
        return {"setup:Python's version": interpreter.version, PYTHON_PREFIX: interpreter.prefix}

    def load_target(self, context: LoadContext) -> Launcher:
        from miotriage.targets.python.launcher import PythonLauncher

        return PythonLauncher(self.repository_directory)

    def list_preloads(self) -> list[str]:
        """From a literal `PRELOAD = (...)`, without running target.py. The worker reports a syntax error."""
        with suppress(OSError, SyntaxError, ValueError):
            for statement in ast.parse((self.repository_directory / "target.py").read_bytes()).body:
                match statement:
                    case ast.Assign([ast.Name("PRELOAD")], ast.Tuple(names) | ast.List(names) | ast.Set(names)):
                        return [str(ast.literal_eval(name)) for name in names]
        return []

    def describe_unapplied_settings(self, cases: Iterable[Case]) -> str | None:
        from miotriage.targets.driver.variables import describe_unapplied_torch_settings

        return describe_unapplied_torch_settings(cases, self)


def list_target_files(directory: Path) -> list[Path]:
    """Excludes hidden directories, run directories and virtual environments."""
    paths = []
    for parent, subdirectories, names in os.walk(directory):
        if parent != str(directory) and {"journal.jsonl", "pyvenv.cfg", "gate.json", "compare.json"} & set(names):
            subdirectories.clear()
            continue
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [Path(parent, name) for name in names if Path(parent, name).is_file()]
    return paths


def _format_bundled_names(specimens: bool) -> str:
    paths = KERNELS.glob("specimens/*/target.py" if specimens else "*/target.py")
    names = sorted(str(path.parent.relative_to(KERNELS)) for path in paths)
    return ", ".join(names if specimens else [*names, "specimens/NAME"])


def _expand_home(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on an unknown user)


def _find_directory(text: str, base: Path) -> Path | None:
    path = _expand_home(text)
    if path.name == "target.py":
        path = path.parent
    # The user's directory has priority: testing a bundled target of the same name instead would be a false pass.
    if (base / path / "target.py").is_file():
        return base / path
    return KERNELS / path if not text.startswith(".") and (KERNELS / path / "target.py").is_file() else None
