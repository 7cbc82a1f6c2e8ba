"""Decides whether a byte that could not be decoded lies inside a command or key, or in the prose around it."""

import re

from miotriage.formats.scanner.commands import find_commands
from miotriage.formats.scanner.text import REPLACEMENT
from miotriage.formats.syntaxes import db_keys
from miotriage.formats.syntaxes.miopen_flags import CONV_FLAGS, GEMM_FLAGS

_FLAG_NAMES = "|".join(name for name in (*CONV_FLAGS.defaults, *GEMM_FLAGS.defaults))
# In a word processor's text such a byte is a flag's dash, a no-break space or a quotation mark.
_DASH = re.compile(rf"(?<![^\s\ufffd])\ufffd(?=(?:[A-Za-z]|{_FLAG_NAMES})[ \ufffd][\dA-Z]|m[ \ufffd](?:conv|trans))")
_DAMAGED_OPERATION = re.compile(r"(?:MIOpenDriver|ckProfiler) +\w{0,40}\ufffd\w{0,40} +(?:-[A-Za-z]|\d+ \d)")
_OPENING_QUOTE = re.compile(r"(?<!\S)\ufffd[\w./$]")


def has_damaged_command(line: str) -> bool:
    if _has_damaged_key(line) or _DASH.match(line.lstrip()):
        return True
    restored = _DASH.sub("-", line).replace(REPLACEMENT, " ")  # of the same length
    commands = list(find_commands(restored))
    if _DAMAGED_OPERATION.search(line) or len(list(find_commands(line.replace(REPLACEMENT, "")))) > len(commands):
        return True
    previous_end = 0
    for command in commands:
        end = command.start + len(restored[command.start : command.end].rstrip())
        if REPLACEMENT in line[command.start : end]:
            return True
        is_quoted = _OPENING_QUOTE.search(line, previous_end, command.start + 1)
        if line.startswith(REPLACEMENT, end) and (not is_quoted or line[end + 1 : end + 2].isalnum()):
            return True
        previous_end = end
    return False


def _has_damaged_key(line: str) -> bool:
    keys = set(db_keys.KEY.findall(line))
    return any(set(db_keys.KEY.findall(line.replace(REPLACEMENT, text))) - keys for text in ("", "-", "x"))
