"""Rewrites the launch syntax and the kernels of preprocessed host code: see include/host/launch.h."""

import re
from collections.abc import Iterator
from pathlib import Path

from miotriage.devices.cpu.rewrite import LITERAL, Edit, apply_edits, find_body_end, find_end, find_user_ranges

_CONSTRUCT = re.compile(rf"^#.*|{LITERAL}|\boperator\s*<<|(?P<kernel>\b__global__\b)|(?P<launch><<\s*<)", re.MULTILINE)
_CONFIGURATION_END = re.compile(r">>\s*>(?=\s*(?:#.*\s*)*\()")
_LINE_MARKER = re.compile(r"\n#.*")


def rewrite_host_code(text: str, shims: Path) -> str:
    return apply_edits(text, _iter_edits(text, shims))


def _iter_edits(text: str, shims: Path) -> Iterator[Edit]:
    for bounds in find_user_ranges(text, shims, with_system_headers=True):
        for match in _CONSTRUCT.finditer(text, *bounds):
            if match["kernel"]:
                yield *match.span(), ""
                start = find_end(text, match.end(), "{;") - 1
                if end := find_body_end(text, start):
                    yield start, start, "{ ::host::begin_launch(__func__, [=]() mutable "
                    yield end, end, "); }"
            elif match["launch"] and (closing := _CONFIGURATION_END.search(text, match.end())):
                configuration = _LINE_MARKER.sub("", text[match.end() : closing.start()]).replace("\n", " ")
                end = find_end(text, text.index("(", closing.end()) + 1, ")")
                yield match.start(), closing.end(), ""
                yield end, end, f", ::host::finish_launch({configuration})"
