"""The argument parser, and the options that several commands share."""

import argparse
import difflib
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from miotriage.commands.inputs import InputSelection
from miotriage.commands.requests import (
    Environment,
    ExecutionOptions,
    create_environment,
    create_settings,
    parse_assignments,
)
from miotriage.errors import UsageError
from miotriage.results.settings import Settings

SELECTION_OPTIONS = ("--where", "--set", "--shard")
ENVIRONMENT_OPTIONS = ("--python", "--env")
WORKER_OPTIONS = (*ENVIRONMENT_OPTIONS, "--device", "--timeout", "--workers", "--build", "--out", "--json")
EXECUTION_OPTIONS = ("inputs", "--target", "--instance", *SELECTION_OPTIONS, "--tolerance", "--seed", *WORKER_OPTIONS)

_TARGETS = (
    "A bundled target (igemm, direct, torch, cudnn, specimens/NAME), a directory, DIRECTORY@REVISION or driver:COMMAND"
)
# The metavar and the help of each.
_SHARED_OPTIONS = {
    "inputs": ("INPUT", "A file, - for standard input, a quoted command, or a bundled set such as smoke or ssd_fp16."),
    "--target": ("T", f"{_TARGETS}. By default igemm."),
    "--instance": ("all|N|NAME", "Which instances to run; N counts from 0."),
    "--where": ("RULE", 'Keep the problems that match, as in "n < 64 and k %% 8 != 0".'),
    "--set": ("NAME=VALUE", "A variable of a script."),
    "--shard": ("I/N", "Take every Nth problem, starting with the Ith."),
    "--tolerance": ("FACTOR", "Scale the error bound, for kernels that round partial sums by design. By default 1."),
    "--seed": ("N", "The seed of the test data, and of explore's problems. By default 0."),
    "--python": ("PATH", "The interpreter that runs the target. It needs this miotriage installed."),
    "--env": ("NAME=VALUE", "An environment variable of the target; may be repeated."),
    "--device": ("auto|cpu|cuda|hip", "auto, the default, selects the GPU if there is one."),
    "--timeout": ("SECONDS", "For each launch of a problem. By default it grows with the work."),
    "--workers": ("N", "Worker processes. By default one per GPU."),
    "--build": ("COMMAND", "Run this in each revision checked out."),
    "--out": ("RUN_DIRECTORY", "The output directory. By default a new one in reports/."),
    "--json": ("FILE", "Write JSON to FILE; - is standard output."),
}
_TYPES = {"--tolerance": float, "--seed": int, "--timeout": float, "--workers": int, "--out": Path}
_KEYWORDS: dict[str, dict[str, Any]] = {
    "inputs": {"nargs": "+"},
    "--set": {"action": "append"},
    "--env": {"action": "append"},
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str = "") -> None:
        super().__init__(f"miotriage {command}", description=description, allow_abbrev=False)

    def add_option(self, name: str, metavar: str, help_text: str, **keywords: Any) -> None:
        suffix = " By default %(default)s." if "default" in keywords else ""
        self.add_argument(name, metavar=metavar, help=help_text + suffix, **keywords)

    def add_flag(self, name: str, help_text: str, *, default: bool = False, **keywords: Any) -> None:
        """A flag that is on by default also has the form --no-NAME."""
        action: Any = argparse.BooleanOptionalAction if default else "store_true"
        self.add_argument(name, action=action, default=default, help=help_text, **keywords)

    def add_shared_options(self, *names: str) -> None:
        for name in names:
            self.add_option(name, *_SHARED_OPTIONS[name], type=_TYPES.get(name, str), **_KEYWORDS.get(name, {}))

    def parse_arguments(self, argv: Sequence[str]) -> argparse.Namespace:
        """Options may stand between the positional arguments."""
        arguments, unknown = self.parse_known_intermixed_args(argv)
        if unknown:
            matches = difflib.get_close_matches(unknown[0], re.findall(r"--[\w-]+", self.format_usage()), n=1)
            self.error(f"unexpected argument {unknown[0]!r}" + (f" (did you mean {matches[0]}?)" if matches else ""))
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def read_settings(arguments: argparse.Namespace) -> Settings:
    values = {field.name: vars(arguments).get(field.name) for field in fields(Settings)}
    return create_settings(**{name: value for name, value in values.items() if value is not None})


def read_environment(arguments: argparse.Namespace, prefix: str = "--") -> Environment:
    """Of the options `prefix` and `python` or `env`."""
    python, assignments = (getattr(arguments, f"{prefix[2:]}{name}".replace("-", "_")) for name in ("python", "env"))
    return create_environment(python, parse_assignments(assignments or (), prefix), prefix)


def read_input_selection(arguments: argparse.Namespace) -> InputSelection:
    return InputSelection(arguments.inputs or None, arguments.where, arguments.set, arguments.shard)


def create_request[T](request_type: type[T], arguments: argparse.Namespace) -> T:
    """Each field of `request_type` other than `options` and a side's environment is the `dest` of an argument."""
    selection, settings = read_input_selection(arguments), read_settings(arguments)
    values = vars(arguments) | {
        "options": ExecutionOptions(
            selection, settings, arguments.instance, arguments.build, arguments.out, read_environment(arguments)
        )
    }
    values |= {
        f"{side}_environment": read_environment(arguments, f"--{side}-") for side in ("old", "new") if side in values
    }
    return request_type(**{field.name: values[field.name] for field in fields(request_type)})  # type: ignore[arg-type]
