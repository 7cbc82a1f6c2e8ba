"""Maps instruction addresses and symbols to lines and names of the user's source."""

import functools
import re
import subprocess
from pathlib import Path

from miotriage.devices.cpu.compiler import SHIMS
from miotriage.locations import PACKAGE

_BUNDLED_HEADER_DIRECTORIES = (SHIMS, PACKAGE / "kit/include")
_FRAME = re.compile(r"^(/.*):([1-9]\d*)", re.MULTILINE)

Line = tuple[Path, int]


class LineTable:
    def __init__(self, library: Path) -> None:
        self._library = library
        self._lines_by_offset: dict[int, Line | None] = {}

    def find_lines(self, offsets: list[int]) -> list[Line | None]:
        """For each offset into the library, its innermost frame outside the bundled headers."""
        if new_offsets := sorted(set(offsets) - self._lines_by_offset.keys()):
            command = ["addr2line", "--addresses", "--inlines", "-e", str(self._library), *map(hex, new_offsets)]
            output = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape").stdout
            self._lines_by_offset.update(dict.fromkeys(new_offsets))
            for offset, frames in zip(new_offsets, re.split(r"^0x\w+$", output, flags=re.MULTILINE)[1:], strict=False):
                lines = ((Path(file).resolve(), int(line)) for file, line in _FRAME.findall(frames))
                self._lines_by_offset[offset] = next((line for line in lines if _is_user_file(line[0])), None)
        return [self._lines_by_offset[offset] for offset in offsets]


@functools.cache
def demangle_variable(symbol: bytes | None) -> str | None:
    """A variable's name without its scope."""
    if not symbol:
        return None
    name = subprocess.run(["c++filt"], input=symbol, capture_output=True).stdout.decode(errors="replace")
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return re.split(r"[.\s\[]", name.rpartition("::")[2])[0]


def _is_user_file(file: Path) -> bool:
    return not any(map(file.is_relative_to, _BUNDLED_HEADER_DIRECTORIES)) and not file.name.startswith("<")
