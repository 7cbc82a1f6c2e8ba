"""Recognises a GEMM that a sentence states, as in "GEMM M=64, N=64, K=32 fails". Its type and layout are unknown."""

import re

from miotriage.formats.collector import MAX_SKIPPED
from miotriage.formats.line_reader import LineReader, ScanContext
from miotriage.formats.syntaxes.unsupported import UnsupportedSyntax
from miotriage.problems import Gemm

_SIZES = re.compile(r"\bm ?= ?(\d{1,18})[, ]+n ?= ?(\d{1,18})[, ]+(?:and )?k ?= ?(\d{1,18})")
_OPERATION = re.compile(r"(?<!implicit )(?<!implicit-)\b[a-z]?gemms?\b|\bmatmul")


class _ProseReader(LineReader):
    def __init__(self, context: ScanContext) -> None:
        self._collector = context.collector
        self._first_lines: dict[tuple[int, ...], int] = {}  # by M, N and K

    def read_line(self, number: int, line: str) -> str:
        if _OPERATION.search(lower := line.lower()) and len(self._first_lines) < MAX_SKIPPED:
            for sizes in _SIZES.findall(lower):
                self._first_lines.setdefault(tuple(map(int, sizes)), number)
        return line

    def finish_input(self) -> None:
        """A sentence that only describes a GEMM which was read is valid."""
        gemms = (problem for problem in self._collector.list_problems() if isinstance(problem, Gemm))
        parsed_sizes = {(gemm.m, gemm.n, gemm.k) for gemm in gemms}
        for sizes, number in self._first_lines.items():
            if sizes not in parsed_sizes:
                self._collector.skip_line(number, UnsupportedSyntax("the text with M, N and K"))


create_line_reader = _ProseReader
