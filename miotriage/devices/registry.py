"""Describes and selects devices without opening a GPU or importing NumPy."""

import importlib
import os
from collections.abc import Mapping
from enum import Flag, auto
from pathlib import Path
from typing import Any, NamedTuple

from miotriage.errors import UsageError


class Instrumentation(Flag):
    """The checks that are compiled into a kernel."""

    NONE = 0
    BOUNDS = auto()  # tracing: each access is checked against its buffer or array
    RACES = auto()  # only with BOUNDS: sampled accesses and synchronization are logged for the race analysis


class DeviceInfo(NamedTuple):
    is_gpu: bool
    has_guard_pages: bool
    instrumentations: Instrumentation  # all that its compiler supports


_ALL_CHECKS = Instrumentation.BOUNDS | Instrumentation.RACES
DEVICES = {
    "cpu": DeviceInfo(is_gpu=False, has_guard_pages=True, instrumentations=_ALL_CHECKS),
    "cuda": DeviceInfo(is_gpu=True, has_guard_pages=True, instrumentations=_ALL_CHECKS),
    "hip": DeviceInfo(is_gpu=True, has_guard_pages=True, instrumentations=Instrumentation.NONE),
}


def resolve_device(name: str, variables: Mapping[str, str] = os.environ) -> str:
    """Resolves `auto` to the GPU whose driver is installed, else the CPU. An unusable GPU is selected, not skipped."""
    if name in DEVICES:
        return name
    if name != "auto":
        raise UsageError(f"unknown device {name!r}: choose auto, {', '.join(DEVICES)}")
    if _has_nvidia_driver() and variables.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        return "cuda"
    return "hip" if Path("/dev/kfd").exists() and variables.get("HIP_VISIBLE_DEVICES") not in ("", "-1") else "cpu"


def get_device_module(name: str) -> str:
    """The module to import before forking. Importing it opens no GPU."""
    return f"miotriage.devices.{name}.device"


def import_device_class(name: str) -> Any:
    return getattr(importlib.import_module(get_device_module(name)), f"{name.capitalize()}Device")


def _has_nvidia_driver() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists()
