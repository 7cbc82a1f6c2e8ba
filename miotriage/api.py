"""The commands as functions. Each returns the document that its command's --json writes, with an `exit_status`."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from miotriage.commands.bisect import BisectRequest, bisect_problems
from miotriage.commands.compare import DEFAULT_BUDGET, CompareRequest, compare_versions
from miotriage.commands.inputs import InputSelection, read_selection
from miotriage.commands.requests import (
    Environment,
    ExecutionOptions,
    create_environment,
    create_settings,
    resolve_single_target,
)
from miotriage.commands.run import RunRequest, TargetSession
from miotriage.errors import RunStoppedError, UsageError
from miotriage.formats.invocation import format_excerpt
from miotriage.problems import Case, Conv, Gemm, Problem
from miotriage.render.terminal.listener import TerminalListener
from miotriage.results.settings import Settings

__all__ = ["Case", "Conv", "Gemm", "Target", "UsageError", "bisect", "compare", "read_problems", "run"]

Location = str | os.PathLike[str]
Input = Location | Problem | Case | Mapping[str, Any]
Inputs = Input | Iterable[Input]
Variables = Mapping[str, Location | int]
Document = dict[str, Any]

# What the command line's parser enforces for each option: the types, and their description for a message.
_SETTING_TYPES: dict[str, tuple[Any, str]] = {
    "device": (str, "a str"),
    "timeout": (int | float | None, "a number"),
    "tolerance": (int | float, "a number"),
    "seed": (int, "an int"),
    "workers": (int | None, "an int"),
}
_KEYWORD_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("target", "old", "new"), (str | os.PathLike, "a str or a path")),
    **dict.fromkeys(("where", "build", "good", "bad"), (str | None, "a str")),
    **dict.fromkeys(("skip_invalid", "time", "resume", "rules"), (bool, "a bool")),
    **dict.fromkeys(("out", "python", "old_python", "new_python"), (str | os.PathLike | None, "a str or a path")),
    **dict.fromkeys(("variables", "env", "old_env", "new_env"), (Mapping | None, "a mapping of names to values")),
    "instance": (str | int | None, "a name or an index"),
    "budget": (int | float, "a number"),
    "max_faults": (int, "an int"),
}


def read_problems(
    inputs: Inputs, *, where: str | None = None, variables: Mapping[str, str] | None = None, skip_invalid: bool = False
) -> list[Case]:
    """The distinct problems in files, texts, bundled sets and problem objects, in order of first appearance."""
    _validate_keywords(locals())
    return read_selection(_create_selection(inputs, where, variables, skip_invalid), _create_listener()).cases


class Target:
    """A context manager that keeps a target's workers and compiled kernels alive between runs."""

    def __init__(
        self,
        target: Location = "igemm",
        *,
        build: str | None = None,
        python: Location | None = None,
        env: Variables | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are `device`, `timeout`, `tolerance`, `seed` and `workers`."""
        _validate_keywords(locals())
        self._settings = _parse_settings(settings)
        spec = resolve_single_target(os.fspath(target), build, _create_environment(python, env))
        self._session = TargetSession(spec, self._settings)
        self._build = build
        self._closed = False

    def __enter__(self) -> "Target":
        return self

    def __exit__(self, *error: object) -> None:
        self._closed = True
        self._session.close()

    def run(
        self,
        problems: Inputs,
        *,
        instance: str | int | None = None,
        time: bool = False,
        out: Location | None = None,
        resume: bool = False,
    ) -> Document:
        if self._closed:
            raise UsageError("this Target is closed: call `run` inside its `with` block")
        _validate_keywords(locals())
        if resume and out is None:
            raise UsageError("resume needs the run directory as `out`")
        options = _create_options(problems, self._settings, instance, self._build, out)
        result = self._session.run_problems(RunRequest(options, time=time, resume=resume), _create_listener())
        if result.header.stopped == "interrupted":
            raise KeyboardInterrupt
        return _encode_document(result.to_json(), result.exit_status)


def run(
    problems: Inputs,
    target: Location = "igemm",
    *,
    instance: str | int | None = None,
    time: bool = False,
    out: Location | None = None,
    resume: bool = False,
    build: str | None = None,
    python: Location | None = None,
    env: Variables | None = None,
    **settings: Any,
) -> Document:
    """As `miotriage run`."""
    with Target(target, build=build, python=python, env=env, **settings) as open_target:
        return open_target.run(problems, instance=instance, time=time, out=out, resume=resume)


def bisect(
    problems: Inputs,
    target: Location = "igemm",
    *,
    good: str | None = None,
    bad: str | None = None,
    instance: str | int | None = None,
    budget: float = 60.0,
    max_faults: int = 12,
    rules: bool = True,
    out: Location | None = None,
    build: str | None = None,
    python: Location | None = None,
    env: Variables | None = None,
    **settings: Any,
) -> Document:
    """As `miotriage bisect`."""
    _validate_keywords(locals())
    with _open_output_directory(out) as directory:
        options = _create_options(problems, _parse_settings(settings), instance, build, directory)
        options = replace(options, environment=_create_environment(python, env))
        request = BisectRequest(options, os.fspath(target), good, bad, budget, max_faults, rules)
        result = bisect_problems(request, _create_listener())
    if result.bisection.interrupted:
        raise KeyboardInterrupt
    return _encode_document(result.stored.to_json(), result.exit_status)


def compare(
    problems: Inputs,
    old: Location,
    new: Location,
    *,
    instance: str | int | None = None,
    time: bool = True,
    budget: float = DEFAULT_BUDGET,
    out: Location | None = None,
    build: str | None = None,
    python: Location | None = None,
    env: Variables | None = None,
    old_python: Location | None = None,
    old_env: Variables | None = None,
    new_python: Location | None = None,
    new_env: Variables | None = None,
    **settings: Any,
) -> Document:
    """As `miotriage compare`. Either side is a target or a run directory."""
    _validate_keywords(locals())
    with _open_output_directory(out) as directory:
        options = _create_options(problems, _parse_settings(settings), instance, build, directory)
        options = replace(options, environment=_create_environment(python, env))
        seed, tolerance = settings.get("seed"), settings.get("tolerance")
        sides = _create_environment(old_python, old_env, "old_"), _create_environment(new_python, new_env, "new_")
        request = CompareRequest(options, os.fspath(old), os.fspath(new), time, budget, seed, tolerance, *sides)
        try:
            document = compare_versions(request, _create_listener()).document
        except RunStoppedError as error:
            raise KeyboardInterrupt if error.is_interrupted else OSError(str(error)) from None
    return _encode_document(document, document["exit_status"])


def _validate_keywords(keywords: Mapping[str, Any], types: Mapping[str, tuple[Any, str]] = _KEYWORD_TYPES) -> None:
    """Ignores the names that `types` lacks."""
    for name, value in keywords.items():
        expected, description = types.get(name, (None, ""))
        if expected and (not isinstance(value, expected) or (isinstance(value, bool) and expected is not bool)):
            raise UsageError(f"{name} must be {description}, not {format_excerpt(value)}")


def _parse_settings(settings: Mapping[str, Any]) -> Settings:
    if unknown_names := settings.keys() - _SETTING_TYPES:
        raise UsageError(f"unknown keyword {min(unknown_names)!r}; the settings are {', '.join(_SETTING_TYPES)}")
    _validate_keywords(settings, _SETTING_TYPES)
    return create_settings(**settings)


def _create_environment(python: Location | None, env: Variables | None, prefix: str = "") -> Environment:
    assignments = {}
    for name, value in (env or {}).items():
        if isinstance(value, bool) or not isinstance(value, str | os.PathLike | int):
            raise UsageError(f"{prefix}env[{name!r}] must be a str, a path or an int, not {type(value).__name__}")
        assignments[str(name)] = str(value) if isinstance(value, int) else os.fspath(value)
    return create_environment(None if python is None else os.fspath(python), assignments, prefix)


def _create_listener() -> TerminalListener:
    return TerminalListener(sys.stderr)  # the API never writes to standard output


def _create_options(
    problems: Inputs, settings: Settings, instance: str | int | None, build: str | None, out: Location | None
) -> ExecutionOptions:
    instance_text, directory = None if instance is None else str(instance), None if out is None else Path(out)
    return ExecutionOptions(_create_selection(problems), settings, instance_text, build, directory)


def _create_selection(
    inputs: Inputs, where: str | None = None, variables: Mapping[str, str] | None = None, skip_invalid: bool = False
) -> InputSelection:
    is_single = isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable)
    items: Any = [inputs] if is_single else inputs
    converted = [_convert_input(item) for item in items]
    assignments = [f"{name}={value}" for name, value in (variables or {}).items()]
    return InputSelection(converted, where, assignments, raise_on_invalid=not skip_invalid, record_in_header=False)


def _convert_input(item: object) -> str | Case | Mapping[str, Any]:
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item)
    if isinstance(item, Conv | Gemm):
        return Case(item)
    if isinstance(item, Mapping) or (isinstance(item, Case) and isinstance(item.problem, Conv | Gemm)):
        return item
    raise UsageError(
        f"an input must be a str, a path, a mapping, a Conv, a Gemm or a Case of one, not {format_excerpt(item)}"
    )


def _encode_document(document: Document, exit_status: int) -> Document:
    """Round-trips `document` through JSON, so that it equals the parsed output of --json."""
    decoded: Document = json.loads(json.dumps(document))
    return decoded | {"exit_status": int(exit_status)}


def _open_output_directory(out: Location | None) -> AbstractContextManager[Location]:
    return tempfile.TemporaryDirectory(prefix="miotriage-") if out is None else nullcontext(out)
