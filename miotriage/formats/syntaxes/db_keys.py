"""The keys of MIOpen's find and performance databases, in those files and in logs."""

import re
from dataclasses import replace
from typing import Any

from miotriage.formats.invocation import InvalidCommand, format_excerpt
from miotriage.formats.syntaxes.miopen import LAYOUT_IN_3D
from miotriage.problems import Conv, InvalidProblemError
from miotriage.problems.conv import TRANSPOSED_DIRECTIONS

LAYOUT_PREFIXES = ("-NC", "-NH", "-ND", "-CHWN")  # every key contains one
# Permissive, so that a malformed key is reported rather than ignored.
KEY = re.compile(
    r"(?<![\d-])\d+(?:-\d[\dx]*){9,16}-(?:N[CHD]|CHWN)[A-Za-z\d-]*(?:_(?:g\d*|c[iwox][A-Z\d]*|s[iwo](?:_[\d-]*)?))*"
)
_COMPLETE_KEY = re.compile(
    r"(?P<sizes>\d{1,10}(?:[-x]\d{1,10})+)-(?P<layouts>[A-Z]{4,5}(?:-[A-Z]{4,5}-[A-Z]{4,5})?)"
    r"-(?P<types>(?:[A-Z]+\d+){1,3})-(?P<direction>[FBW])(?:MIOpen\w*)?(?:_g(?P<groups>\d{1,10}))?"
    r"(?P<casts>(?:_c[iwo][A-Z\d]*)*)(?P<tf32>_cxTF32)?(?P<strides>_s[iwo].*)?"
)
_START_OF_KEY = re.compile(r"(?:\d+-){3}\d+x\d+-\d+-|(?:\d+-){4}\d+x\d+x\d+-\d+-")
_DIRECTIONS = {"F": "fwd", "B": "bwd_data", "W": "bwd_weight"}


def parse_key(key: str) -> Conv:
    """Raises InvalidCommand."""
    match = _COMPLETE_KEY.fullmatch(key)
    if not match:
        if re.search(r"-[NCHW]{4}(c|_VECT)", key):
            raise InvalidCommand("vectorised layouts are not supported")
        raise InvalidCommand(f"the database key {format_excerpt(key, 120)} is cut off or malformed")
    if match["casts"]:
        raise InvalidCommand("cast types are not supported")
    if match["strides"]:
        raise InvalidCommand(f"non-packed tensors ({format_excerpt(match['strides'])}) are not supported")
    rank = 2 if "x" in match["sizes"].split("-")[3] else 3
    numbers = [int(number) for number in re.split("[-x]", match["sizes"])]
    if len(numbers) != 4 + 6 * rank:
        raise InvalidCommand(
            f"the database key {format_excerpt(key, 120)} has {len(numbers)} numbers, not {4 + 6 * rank}"
        )
    remaining = iter(numbers)
    first, filter_sizes, second, (n,), pad, stride, dilation = (
        tuple(next(remaining) for _ in range(count)) for count in (1 + rank, rank, 1 + rank, 1, rank, rank, rank)
    )
    names = [LAYOUT_IN_3D.get(name, name) if rank == 3 else name for name in match["layouts"].split("-")]
    types = re.findall(r"[a-z]+\d+", match["types"].lower())
    if match["tf32"]:
        types = ["tf32" if dtype == "fp32" else dtype for dtype in types]
    names, types = (names * 3)[:3], (types * 3)[:3]
    if match["direction"] != "F":  # a key starts with the tensor that is read
        first, second, names, types = second, first, names[::-1], types[::-1]
    fields: dict[str, Any] = dict(zip(("layout", "w_layout", "y_layout"), names, strict=True))
    fields |= dict(zip(("dtype", "w_dtype", "y_dtype"), types, strict=True))
    fields |= {"n": n, "c": first[0], "k": second[0], "groups": int(match["groups"] or 1), "input": first[1:]}
    fields |= {"filter": filter_sizes, "pad": pad, "stride": stride, "dilation": dilation}
    try:
        conv = Conv(direction=_DIRECTIONS[match["direction"]], **fields)
    except InvalidProblemError as error:
        raise InvalidCommand(f"in this database key, {error}") from None
    if conv.output != second[1:]:
        raise InvalidCommand(f"the key's output is {list(second[1:])}, but its other sizes give {list(conv.output)}")
    return conv


def is_split(above: str, below: str) -> bool:
    """Whether a key starts at the end of one line and ends at the start of the next."""
    if _START_OF_KEY.match(below):
        return False
    keys = KEY.finditer(above + below)
    return any(key.start() < len(above) < key.end() and _COMPLETE_KEY.fullmatch(key[0]) for key in keys)


def convert_to_key_problem(conv: Conv) -> Conv:
    """The problem that the key of `conv` parses to: a key has no bias and no transposed mode."""
    if not (conv.transposed or conv.epilogue or conv.bias_gradient):
        return conv
    changes: dict[str, Any] = {"epilogue": None, "bias_gradient": False}
    if conv.transposed:
        direction = TRANSPOSED_DIRECTIONS[conv.direction]
        changes |= {"transposed": False, "output_pad": (), "direction": direction, "input": conv.output}
        changes |= {"c": conv.k, "k": conv.c, "layout": conv.y_layout, "y_layout": conv.layout}
    return replace(conv, **changes)
