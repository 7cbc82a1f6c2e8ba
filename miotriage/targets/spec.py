"""The interface of every kind of target, from the argument of `--target` to what a worker loads."""

import hashlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from miotriage.errors import UsageError
from miotriage.problems import Case
from miotriage.results.dependency_keys import remove_mtime
from miotriage.targets.environment import INHERITED, Environment
from miotriage.targets.loaded import Launcher, LoadContext, LoadedTarget
from miotriage.targets.registry import find_kind


class TargetCapabilities(NamedTuple):
    uses_worker_device: bool  # it is a `Launcher`: it gets every check, and its kernels can be precompiled and recorded
    runs_in_subprocess: bool  # each launch has a process of its own, which only the dynamic loader's log observes


@dataclass(frozen=True)
class TargetSpec(ABC):
    """Picklable data. The fields are those of the run header and the journal; a kind leaves unused ones empty."""

    capabilities: ClassVar[TargetCapabilities]

    label: str  # as typed
    directory: Path | None = None  # of the sources
    argv: tuple[str, ...] = ()  # of an external program
    bundled: bool = False
    cwd: Path | None = None  # of an external program; None is the current directory
    files: dict[str, str] = field(default_factory=dict, compare=False)  # digests, by path relative to the target
    trees: tuple[Path, Path] | None = field(default=None, compare=False)  # a revision's work tree and checkout
    commit: str | None = field(default=None, compare=False)  # of a revision
    uses_work_tree_launcher: bool = field(default=False, compare=False)  # the revision has the work tree's target.py
    environment: Environment = field(default=INHERITED, compare=False)  # a worker has the default: it runs in it

    @classmethod
    @abstractmethod
    def resolve_text(cls, text: str, base: Path, build_command: str | None, environment: Environment) -> Self:
        """`text` includes the kind's prefix. Raises UsageError."""

    @abstractmethod
    def check_out_revision(self, revision: str, build_command: str | None = None) -> Self:
        """Raises BuildError."""

    @abstractmethod
    def format_revision_label(self, revision: str) -> str:
        """The closest argument of `--target` that selects this target at `revision`."""

    @abstractmethod
    def rebase_label(self, base: Path) -> Self:
        """A spec that was resolved against `base`, with a label that resolves from the current directory."""

    @abstractmethod
    def refresh_digests(self) -> Self:
        """The spec of a work tree, with the current digests in `files`."""

    @abstractmethod
    def compute_setup_digests(self) -> dict[str, str]:
        """The dependencies that no worker's log reports, by journal key."""

    @abstractmethod
    def load_target(self, context: LoadContext) -> Launcher | LoadedTarget:
        """In a worker. The result is a `Launcher` if `capabilities.uses_worker_device`."""

    def list_preloads(self) -> list[str]:
        """The modules to import before workers are forked."""
        return []

    def describe_unapplied_settings(self, cases: Iterable[Case]) -> str | None:
        """The MIOpen settings of `cases` that this target would ignore on ROCm, unless its own verdicts report them."""
        return None

    @property
    def repository_directory(self) -> Path:
        """A directory inside the repository whose history is the target's."""
        return self.directory or self.cwd or Path.cwd()

    @property
    def source_hash(self) -> str:
        files = sorted((name, remove_mtime(digest)) for name, digest in self.files.items())
        return hashlib.sha256(repr((self.argv, files)).encode()).hexdigest()[:16]

    def __reduce__(self) -> tuple[object, ...]:
        # A spec is pickled with every request, and workers do not use the digests.
        fields = self.label, str(self.directory or ""), self.argv, self.bundled, str(self.cwd or "")
        return _restore_spec, (type(self), *fields)


@lru_cache(maxsize=16)
def _restore_spec(
    spec_class: type[TargetSpec], label: str, directory: str, argv: tuple[str, ...], bundled: bool, cwd: str
) -> TargetSpec:
    return spec_class(label, Path(directory) if directory else None, argv, bundled, Path(cwd) if cwd else None)


def resolve_target(
    text: str, *, base: Path = Path(), build: str | None = None, environment: Environment = INHERITED
) -> TargetSpec:
    if not text:  # an unset variable in a script must not select another target
        raise UsageError("the target's name is empty")
    kind = find_kind(text)
    spec_class = getattr(importlib.import_module(f"miotriage.targets.{kind.package}.spec"), kind.spec_class)
    return spec_class.resolve_text(text, base, build, environment)
