"""The launches that a target makes for one problem, from which a standalone reproducer is generated."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Recording:
    """A step is a launch or `{"zero": buffer, "start", "stop"}`. A pointer is `(buffer, offset)`."""

    alignment: int
    scratch: dict[str, int] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    files: dict[Path, str] = field(default_factory=dict)
    include_directories: tuple[Path, ...] = ()  # of the CUDA shims
