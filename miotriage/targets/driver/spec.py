"""Resolves driver:COMMAND."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from miotriage.errors import UsageError
from miotriage.results.dependency_keys import is_installed
from miotriage.targets.digests import combine_digests, compute_file_digest, compute_revision_digest
from miotriage.targets.environment import Environment
from miotriage.targets.loaded import LoadContext, LoadedTarget
from miotriage.targets.revision import check_out_repository, find_repository, resolve_commit, run_build
from miotriage.targets.spec import TargetCapabilities, TargetSpec

# Search paths for files that the dynamic loader's log does not show.
_DATA_PATH_VARIABLES = ("PYTHONPATH", "MIOPEN_SYSTEM_DB_PATH", "ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH")
_ASSIGNMENT = re.compile(r"\w+=")


class DriverSpec(TargetSpec):
    capabilities = TargetCapabilities(uses_worker_device=False, runs_in_subprocess=True)

    @classmethod
    def resolve_text(cls, text: str, base: Path, build_command: str | None, environment: Environment) -> Self:
        if environment.python:
            raise UsageError(f"{text} is a program of its own, so no Python interpreter can be selected for it")
        argv = _split_command(text.removeprefix("driver:"))
        files = {str(path): compute_file_digest(path) for path in _find_files(argv, environment.get_variables())}
        return cls(text, argv=argv, files=files, environment=environment)

    def check_out_revision(self, revision: str, build_command: str | None = None) -> Self:
        """The driver runs in the checkout, and paths into the repository in its command are redirected there."""
        if not build_command:
            raise UsageError("a driver has to be built at each revision: give the command with --build")
        repository = find_repository(self.repository_directory)
        commit = resolve_commit(repository, revision)
        checkout = check_out_repository(repository, commit)
        cwd = checkout / self.repository_directory.resolve().relative_to(repository)
        cwd.mkdir(parents=True, exist_ok=True)
        run_build(build_command, cwd, revision)
        variables = self.environment.get_variables()
        argv = _redirect_variables(self.argv, variables, repository, checkout)
        argv = tuple(argument.replace(f"{repository}/", f"{checkout}/") for argument in argv)
        paths = _find_files(argv, variables, cwd)
        files = {
            os.path.relpath(path, cwd): compute_revision_digest(path, checkout, commit)
            for path in paths
            if path.is_relative_to(checkout)
        }
        files |= {str(path): compute_file_digest(path) for path in paths if not path.is_relative_to(checkout)}
        label = f"{self.label}@{revision}"
        return type(self)(
            label,
            argv=argv,
            cwd=cwd,
            files=files,
            trees=(repository, checkout),
            commit=commit,
            environment=self.environment,
        )

    def format_revision_label(self, revision: str) -> str:
        return self.label  # driver:COMMAND has no syntax for a revision

    def rebase_label(self, base: Path) -> Self:
        text = "driver:" + shlex.join(_rebase_argument(argument, base) for argument in self.argv)
        return self.resolve_text(text, Path(), None, self.environment)

    def refresh_digests(self) -> Self:
        return self.resolve_text(self.label, Path(), None, self.environment)

    def compute_setup_digests(self) -> dict[str, str]:
        from miotriage.targets.driver.program import Program

        databases = Program(self.argv, self.cwd, self.repository_directory).find_user_databases(
            self.environment.get_variables()
        )
        return {"setup:the user's perf-db": combine_digests(databases)}

    def load_target(self, context: LoadContext) -> LoadedTarget:
        from miotriage.targets.driver.external_driver import ExternalDriver

        return ExternalDriver(self.argv, self.cwd, context)


def _rebase_argument(argument: str, base: Path) -> str:
    """`argument`, or its part after `=`, is a path if it has a slash and exists relative to `base`."""
    name, equals, value = argument.rpartition("=")
    is_path = "/" in value and os.path.exists(base / value)  # noqa: PTH110 (pathlib raises on a name that is too long)
    return f"{name}{equals}{(base / value).absolute()}" if is_path else argument


def _redirect_variables(
    argv: tuple[str, ...], variables: Mapping[str, str], repository: Path, checkout: Path
) -> tuple[str, ...]:
    """`argv`, with assignments that make inherited search paths lead into `checkout` instead of `repository`."""
    assignments = []
    for name in _DATA_PATH_VARIABLES:
        entries = variables.get(name, "").split(":")
        redirected = [
            str(checkout / path.relative_to(repository))
            if entry.startswith("/")
            and (path := Path(entry).resolve()).is_relative_to(repository)
            and not is_installed(f"{path}/")
            else entry
            for entry in entries
        ]
        if redirected != entries and not any(argument.startswith(f"{name}=") for argument in argv):
            assignments.append(f"{name}={':'.join(redirected)}")
    if not assignments:
        return argv
    has_plain_env = argv[0] == "env" and len(argv) > 1 and not argv[1].startswith("-")
    return ("env", *assignments, *argv[has_plain_env:])


def _find_files(argv: tuple[str, ...], variables: Mapping[str, str], directory: Path = Path()) -> list[Path]:
    """The programs and scripts in `argv`, and the MIOpen libraries in the directories that it names."""
    parts = [part for argument in argv for part in re.split("[=:]", argument) if len(os.fsencode(part)) < 255]
    paths = [
        directory / (part if "/" in part else shutil.which(part, path=variables.get("PATH")) or part) for part in parts
    ]
    candidates = [file for path in paths for file in (path.glob("libMIOpen*") if path.is_dir() else [path])]
    return [path.absolute() for path in candidates if path.is_file()]


def _split_command(command: str) -> tuple[str, ...]:
    try:
        argv = tuple(map(_expand_home, shlex.split(command)))
    except ValueError as error:
        raise UsageError(f"cannot split driver:{command} into arguments: {error}") from None
    if not argv:
        raise UsageError("driver: needs a command, as in driver:/opt/rocm/bin/MIOpenDriver")
    return ("env", *argv) if _ASSIGNMENT.match(argv[0]) else argv


def _expand_home(argument: str) -> str:
    """The `driver:` prefix prevents the shell's own tilde expansion."""
    assignment = _ASSIGNMENT.match(argument)
    name, paths = (assignment[0], argument[assignment.end() :].split(":")) if assignment else ("", [argument])
    return name + ":".join(map(os.path.expanduser, paths))
