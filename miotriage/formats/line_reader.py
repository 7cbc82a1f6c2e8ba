"""The interface between the text scanner and a syntax that reads lines."""

from collections.abc import Callable
from typing import NamedTuple

from miotriage.formats.collector import Collector

Line = tuple[int, str]  # the line number and the text


class ScanContext(NamedTuple):
    collector: Collector
    rescan_line: Callable[[int, str], None]  # passes a line that a reader had buffered to all readers again
    list_size_assignments: Callable[[], list[str]]  # the shell variables M, N and K, as `NAME=VALUE`


class LineReader:
    """Reads one syntax in one input. The base class consumes nothing."""

    is_active = False  # whether it needs every line, with or without a trigger

    def continue_block(self, number: int, line: str) -> bool:
        """Called before all other readers while `is_active`. Returns whether it consumed the line."""
        return False

    def read_line(self, number: int, line: str) -> str:
        """Called for a line with a trigger. Returns the part that is left for the other readers."""
        return line

    def finish_input(self) -> None:
        """Called after the last line."""
