"""Writes a command's result as text and JSON."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from miotriage.errors import UsageError
from miotriage.output_files import write_file
from miotriage.render.terminal.listener import TerminalListener, write_stream


class Console(TerminalListener):
    """Text moves to standard error if the JSON goes to standard output."""

    def __init__(self, json_destination: str | None) -> None:
        super().__init__(sys.stderr if json_destination == "-" else sys.stdout)
        self._json_destination = json_destination
        if json_destination and json_destination != "-":
            _require_writable(Path(json_destination))

    def write_result(self, text: str, create_document: Callable[[], dict[str, Any]]) -> None:
        """Calls `create_document` only for --json, since a large document is slow to build."""
        self.print_text(text)
        if self._json_destination == "-":
            write_stream(sys.stdout, json.dumps(create_document()) + "\n")
        elif self._json_destination:
            write_file(Path(self._json_destination), json.dumps(create_document()) + "\n")


def _require_writable(path: Path) -> None:
    """Runs before the command, so that a mistyped path does not lose its result."""
    if path.is_dir():
        raise UsageError(f"--json needs a file, and {path} is a directory")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch()
            path.unlink()
    except OSError as error:
        raise UsageError(f"cannot write --json {path}: {error.strerror}") from None
