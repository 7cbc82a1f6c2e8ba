"""Decodes a file or a pipe in chunks."""

import codecs
import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from miotriage.errors import UsageError

MAX_LINE_LENGTH = 1 << 20  # characters; MIOpen's longest log lines, compiler options, have a few thousand
MAX_DOCUMENT_LENGTH = 64 << 20  # characters of YAML or JSON, which is read whole
_CHUNK_BYTES = 1 << 16
REPLACEMENT = "\ufffd"  # stands for bytes that could not be decoded
UNDECODABLE = "has a byte that is not valid UTF-8; save the input as UTF-8"
_INTERLEAVED_NULS = re.compile(r"\0(?:[ -~]\0){8}")


class DocumentError(UsageError):
    def __init__(self, source: str, line: int, reason: str) -> None:
        super().__init__(f"{source}:{line}: {reason}")
        self.line, self.reason = line, reason


class Text:
    """A text stream that can be consumed once. `head` is its first chunk, for detecting the syntax."""

    def __init__(self, source: str, chunks: Iterable[str]) -> None:
        self.source = source
        rest = iter(chunks)
        self.head = next(rest, "")
        self._chunks = chain([self.head], rest)

    def iter_chunks(self) -> Iterator[str]:
        """Yields chunks of complete lines, without the final line break."""
        partial_line, count = "", 0
        for chunk in self._chunks:
            text = partial_line + chunk
            if len(text) > MAX_LINE_LENGTH:
                for number, line in enumerate(text.split("\n"), count + 1):
                    if len(line) > MAX_LINE_LENGTH:
                        raise UsageError(
                            f"{self.source}:{number}: a line is past the limit of {MAX_LINE_LENGTH:,} characters"
                        )
            lines, line_break, partial_line = text.rpartition("\n")
            if line_break:
                count += text.count("\n")
                yield lines
        yield partial_line

    def read_all(self) -> str:
        chunks, size = [], 0
        for chunk in self._chunks:
            chunks.append(chunk)
            size += len(chunk)
            require_document_size(self.source, size)
        return "".join(chunks)


def require_document_size(source: str, size: int) -> None:
    if size > MAX_DOCUMENT_LENGTH:
        raise UsageError(f"{source} is larger than the limit of {MAX_DOCUMENT_LENGTH >> 20} MiB for YAML and JSON")


@contextmanager
def open_text(path: Path | None, source: str) -> Iterator[Text]:
    """Opens `path`, or standard input if it is None."""
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
            yield Text(source, _decode_stream(stream, source))
    except OSError as error:
        raise UsageError(f"cannot read {source}: {error.strerror or error}") from None


def _decode_stream(stream: BinaryIO, source: str) -> Iterator[str]:
    first = stream.read(_CHUNK_BYTES)
    encoding = "utf-16" if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for chunk in codecs.iterdecode(chain([first], iter(lambda: stream.read(_CHUNK_BYTES), b"")), encoding, "replace"):
        # Such text may follow valid UTF-8, as after PowerShell's `>>`, and its commands would be lost or misread.
        if "\0" in chunk and _INTERLEAVED_NULS.search(chunk):
            raise UsageError(
                f"{source} has NUL bytes between its characters, as UTF-32 or UTF-16 without a byte-order mark has; "
                "save it as UTF-8"
            )
        yield line_ends.decode(chunk.replace("\0", "").removeprefix("\ufeff"))
    yield line_ends.decode("", final=True)
