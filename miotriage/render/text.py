"""Formats numbers, commands and untrusted text, for every output format."""

import re
import shlex
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(text: str) -> str:
    """Escapes the characters that control a terminal, reorder bidirectional text, or are invalid in XML."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def format_shell_command(argv: Sequence[str]) -> str:
    """A path's bytes that are not UTF-8 are written with printf, since a terminal cannot display them."""
    # shlex puts every argument with such a byte in single quotes.
    return re.sub(r"[\udc80-\udcff]", lambda match: f"'\"$(printf '\\{ord(match[0]) & 0xFF:o}')\"'", shlex.join(argv))


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_omitted_count(count: int) -> list[str]:
    return [f"... and {count:,} more; `miotriage report` and --json list them all."] if count > 0 else []


def format_number(value: float | None) -> str:
    """Four significant digits, without an exponent from 0.0001 upwards."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
