"""The host's C++ compiler."""

import errno
import functools
import hashlib
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from miotriage.devices.dependencies import parse_search_directories
from miotriage.devices.source import get_compiler_environment

_MIN_GCC_VERSION = 11
_INSTALL_HINT = "install it with `sudo apt install g++` or `sudo dnf install gcc-c++`, or set CXX to one"


class Toolchain(NamedTuple):
    version: str
    digest: str  # of its configuration and predefined macros, which also distinguish builds of one version
    include_directories: list[str]


class ToolchainUnavailable(Exception):
    """The message names the required compiler and how to install it."""


def get_compiler_command() -> tuple[str, ...]:
    return tuple(shlex.split(os.environ.get("CXX") or "g++"))


@functools.cache
def query_toolchain(command: tuple[str, ...]) -> Toolchain:
    try:
        process = run_process(command, "-v", "-dM", "-E", "-x", "c++", "-")
    except (OSError, subprocess.CalledProcessError):
        raise ToolchainUnavailable(f"g++, and `{shlex.join(command)}` does not run: {_INSTALL_HINT}") from None
    macros = process.stdout
    version = re.search(r'__VERSION__ "((\d+).*)"', macros)
    if "__clang__" in macros or not version or int(version[2]) < _MIN_GCC_VERSION:
        raise ToolchainUnavailable(f"g++ {_MIN_GCC_VERSION} or later, not {command[-1]}: {_INSTALL_HINT}")
    digest = hashlib.sha256(os.fsencode(process.stderr + "".join(sorted(macros.splitlines())))).hexdigest()
    return Toolchain(f"g++ {version[1]}", digest, parse_search_directories(process.stderr))


@functools.cache
def read_cpu_info() -> dict[str, str]:
    first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    return dict(re.findall(r"^(model name|flags)\s*: (.*)$", first_core, re.MULTILINE))


def run_compiler(command: tuple[str, ...], *arguments: str, text: str = "") -> str:
    """Raises OSError if the output's file system is full, so that the cache can try another."""
    try:
        return run_process(command, *arguments, text=text).stdout
    except subprocess.CalledProcessError as error:
        for code in (errno.ENOSPC, errno.EDQUOT):
            if os.strerror(code) in error.stderr:
                raise OSError(code, os.strerror(code)) from None
        raise


def run_process(command: tuple[str, ...], *arguments: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*command, *arguments],
        input=text,
        capture_output=True,
        check=True,
        encoding="utf-8",
        errors="surrogateescape",
        env={**get_compiler_environment(), "LC_ALL": "C"},
    )
