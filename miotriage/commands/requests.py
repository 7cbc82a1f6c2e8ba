"""The parts that the commands' requests share, and their validation."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from miotriage.commands.inputs import InputSelection
from miotriage.errors import UsageError
from miotriage.locations import find_rocm_program
from miotriage.results.events import Listener, Note
from miotriage.results.settings import Settings
from miotriage.targets.environment import INHERITED
from miotriage.targets.environment import Environment as Environment
from miotriage.targets.environment import create_environment as create_environment
from miotriage.targets.environment import parse_assignments as parse_assignments
from miotriage.targets.spec import TargetSpec, resolve_target

MAX_WORKERS = 256


@dataclass(frozen=True)
class ExecutionOptions:
    """Which problems run, how, and where the results are stored."""

    selection: InputSelection
    settings: Settings
    instance: str | None = None  # "all", an index or a name; None keeps the input's solver pins
    build_command: str | None = None
    output_directory: Path | None = None  # None: a new directory in reports/
    environment: Environment = INHERITED


def create_settings(**values: Any) -> Settings:
    """`values` are fields of `Settings`, which this validates."""
    settings = Settings(**values)
    require_positive("--timeout", settings.timeout)
    require_positive("--tolerance", settings.tolerance)
    if not 0 <= settings.seed < 2**32:
        raise UsageError(f"--seed must be from 0 to {2**32 - 1}, not {settings.seed}")
    if settings.workers is not None and not 1 <= settings.workers <= MAX_WORKERS:
        raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}, not {settings.workers}")
    return replace(settings, device=settings.device.lower())


def select_target(target: str | None, listener: Listener) -> str:
    """`target`, or the default target if it is None."""
    if target is not None:
        return target
    if driver := find_rocm_program("MIOpenDriver"):
        text = f"note: this tests miotriage's own kernels. To test your MIOpen, add --target driver:{driver}"
        listener.report_event(Note(text))
    return "igemm"


def resolve_single_target(target: str, build_command: str | None, environment: Environment) -> TargetSpec:
    spec = resolve_target(target, build=build_command, environment=environment)
    require_revision(build_command, spec)
    return spec


def require_revision(build_command: str | None, *targets: object) -> None:
    """Without a revision `build_command` would not run, and a stale binary would be tested."""
    if build_command and not any(isinstance(target, TargetSpec) and target.commit for target in targets):
        raise UsageError(
            "--build runs only in a revision (DIRECTORY@REVISION or --good); build the work tree yourself and omit it"
        )


def require_positive(option: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise UsageError(f"{option} must be a number above 0, not {value}")
