"""Converts physical lines to logical ones: removes color codes, normalizes typography and joins wrapped commands."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from miotriage.formats.scanner.commands import PROGRAM_PATTERN, find_number_separator
from miotriage.formats.syntaxes import ck, conv_test, db_keys, miopen
from miotriage.formats.syntaxes.miopen_flags import CONV_FLAGS, FLAG, GEMM_FLAGS

MAX_JOINED_LINES = 500
LOG_MARK = "MIOpen("  # MIOpen's own log lines have it after any time stamp

_COLOR = re.compile(r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\(B)")
# Pagers, syslog, JSON and browsers escape or drop the ESC character of a color code.
_COLOR_END = re.compile(r"\[[0-9;]{1,20}m")
_ESCAPED_COLOR = re.compile(rf"(?:\^\[|ESC|[#\\]033|\\(?:e|x1[bB]|u001[bB])|[\u241b\ufffd])?{_COLOR_END.pattern}")
_WITHOUT_CONTROLS = dict.fromkeys([*range(9), *range(14, 32), 127]) | dict.fromkeys(b"\v\f\r", " ")
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u2060\ufeff]")
_UNICODE_SPACE = re.compile(r"[^\S \t\n]")
# Word processors turn the hyphen of a short flag, or both of a long one, into one dash.
_DASHES = re.compile(r"(?<!\S)[\u2010-\u2015\u2212]{1,2}(?=(?P<long>[a-z]\w\w)?)")

_TIME_STAMP = re.compile(r"\[[\d:.,/+ TZ-]{1,40}\]|\d{4}-\d\d-\d\d[T ][\d:.,]+Z?")
# The prefix of every line of a quotation or of a build log.
_MARGIN = re.compile(rf"""[\s>]*(?:(?:{_TIME_STAMP.pattern}|\[[^\]'"]{{1,60}}\]:?|\d+:\s)[\s>]*){{0,4}}""")
_FIRST_FLAG = re.compile(r"-(?<![\w-]-)-?[A-Za-z]\w* ")
_DIGITS = re.compile(r" *\d+")
_POSSIBLE_CONTINUATION = re.compile(r"""[-'"$]|\w+,?(?:\s+-?\d+(?:\s|$)|\s*$)|\w[\w-]*(?: +[^\s:]+)?(?: +-| *$)""")
_END_OF_KEY = re.compile(r"[\dxA-Z-]{0,120}(?:[FBW]\b|_g\d)\w*|g\d+")
_CONTINUED = re.compile(r"(?:\\|\s\^|^[^`]*\s`)\s*$")  # by a POSIX shell, cmd.exe or PowerShell
_LIST_ITEM = re.compile(r"""(['"])[^\s'"]+\1,$""")
_LITERAL_END = re.compile(r"""['"]\s*[\\+]?$""")  # of a string that Python joins to the next
_NEXT_LITERAL = re.compile(r"""[\s+]*f?['"] ?(?=--?\w+ )""")
_HAS_COMMAND = re.compile(rf"conv|gemm|{PROGRAM_PATTERN}|\$")
_NUMBERS = re.compile(r"(?:-?\d+,?(?:\s+|$))+(?:--.*)?")
_PROSE = re.compile(r"\S+\s+\S+(?:\s+[A-Za-z]+\b){2}")
_VALUES = {"NCHW", "NHWC", "CHWN", "NCDHW", "NDHWC", "conv", "trans", "default", "same", "valid"}
_FLAGS = CONV_FLAGS.names.keys() | GEMM_FLAGS.names.keys()


def _normalize_text(text: str) -> str:
    text = _COLOR.sub("", text).translate(_WITHOUT_CONTROLS).replace("&nbsp;", " ")
    if _COLOR_END.search(text):
        text = _ESCAPED_COLOR.sub("", text)
    if text.isascii():
        return text
    return "\n".join(line if line.isascii() else _normalize_typography(line) for line in text.split("\n"))


def _normalize_typography(line: str) -> str:
    line = _UNICODE_SPACE.sub(" ", _INVISIBLE.sub("", line))
    return _DASHES.sub(lambda match: "--" if match["long"] else "-", line).replace("\u2026", "...")


def iter_logical_lines(chunks: Iterable[str], is_script: bool) -> Iterator[tuple[int, str]]:
    """Yields each with its first line number. Joined lines keep their line breaks, so that offsets map to lines."""
    pending, first = "", 0
    for number, line in enumerate(chain.from_iterable(_normalize_text(text).split("\n") for text in chunks), 1):
        if "#" in line or "```" in line:
            if line.startswith(("#!/", "#! /", "```")):
                is_script = line[0] == "#"
            if is_script:
                line = re.sub(r"(?:^|\s)#.*", "", line)
        # A log line is not a continuation, unless it directly follows the end of a wrapped command.
        if pending and (LOG_MARK not in line or " -" in line.partition(LOG_MARK)[0]):
            joined = _join_lines(pending, line)
            if joined is not None:
                if number - first < MAX_JOINED_LINES and not line.startswith("```"):
                    pending = joined
                    continue
                pending = _mark_truncated(pending)
        if first:
            yield first, pending
        pending, first = line, number
    yield first, _mark_truncated(pending) if pending.endswith((" \\", "\n\\")) else pending


def _mark_truncated(pending: str) -> str:
    """Appends an ellipsis, so that a command in the line is reported as truncated."""
    return pending.rstrip("\\ \n") + " ..."


def _join_lines(pending: str, line: str) -> str | None:
    """Returns the joined line if `line` continues `pending`, else None."""
    if (
        pending[-1] in "'\"\\+"
        and (literal := _NEXT_LITERAL.match(line))
        and (end := _LITERAL_END.search(pending[-20:]))
    ):
        return pending[: -len(end[0])] + "\n" + line[literal.end() :]
    is_continued = pending[-1] in "\\^` \t" and _CONTINUED.search(pending[-300:])
    if not is_continued and line.startswith(("./", "/", miopen.PROGRAM)):
        return None
    has_command = _HAS_COMMAND.search(pending)
    if not (is_continued or has_command or "do" in line) and pending.rpartition(" ")[2].strip(".:()").isalpha():
        return None  # fast path: prose that does not end in part of a key
    start = _measure_shared_margin(pending, line) or _MARGIN.match(line).end()  # type: ignore[union-attr]
    if is_continued:
        above, below = pending.rstrip(), line[start:]
        if not below:
            return f"{above[:-1]}\n{above[-1]}"
        splits_token = (above[-2:-1].isalnum() or above[-3:-1] == " -") and not start and line[:1].isalnum()
        return above[:-1] + ("" if splits_token else "\n") + below
    if (end := _END_OF_KEY.match(line, start)) and db_keys.is_split(pending[-120:], end[0]):
        return pending + line[start:]
    if line.startswith("do", start) and re.match(r"do(?:\s|$)", line[start:]):
        return f"{pending};\n{line[start:]}" if pending.lstrip().startswith("for ") else None
    if not (has_command and _POSSIBLE_CONTINUATION.match(line, start)):
        return None
    separator = _find_separator(pending, line[start:])
    return None if separator is None else pending + separator + line[start:]


def _measure_shared_margin(pending: str, line: str) -> int:
    """The length of the text before the first flag of `line`, if `pending` has that prefix up to digits; else 0."""
    flag = _FIRST_FLAG.search(line, 0, 120)
    margin = line[: flag.start()] if flag else ""
    if not margin or miopen.PROGRAM in margin or _HAS_COMMAND.search(margin):
        return 0
    return len(margin) if _DIGITS.sub("0", pending[:160]).startswith(_DIGITS.sub("0", margin.rstrip())) else 0


def _is_miopen_last(line: str) -> bool:
    """Fast path: MIOpenDriver takes no positional numbers, so its commands need not be scanned for them."""
    return line.rfind(miopen.PROGRAM) > max(line.rfind(ck.PROGRAM), line.rfind("test_"))


def _find_separator(above: str, below: str) -> str | None:
    """Returns "" if a wrap split a token, a line break if it fell between tokens, and None if there was no wrap."""
    before, last = ["", "", *above.rsplit(None, 2)][-2:]
    token, after = [*below.split(None, 2), ""][:2]
    if token[0] in "'\"":
        return "\n" if _LIST_ITEM.search(last) else None
    if last.endswith((miopen.PROGRAM, ck.PROGRAM)):
        return "\n" if token in miopen.BASE_ARGUMENTS or token in ck.OPERATIONS else None
    if last[0] == "-" and last not in _FLAGS and last + token in _FLAGS:
        return ""
    if last + token in miopen.BASE_ARGUMENTS or last + token in ck.OPERATIONS:
        return ""
    if (
        _NUMBERS.fullmatch(below)
        and not _is_miopen_last(above)
        and (separator := find_number_separator(above, below)) is not None
    ):
        return separator
    if "test_conv" in above or "test_immed_conv" in above:
        if last + token in conv_test.FLAGS:
            return ""
        is_value = last.startswith("--") and token.isalpha()
        return "\n" if token.startswith("--") or is_value else None
    only_value = not after or after[0] == "-"
    if FLAG.fullmatch(last) and not FLAG.fullmatch(token):
        is_new_command = miopen.PROGRAM in token or (token in miopen.BASE_ARGUMENTS and last not in ("-m", "--mode"))
        return "\n" if only_value and not is_new_command else None
    if FLAG.fullmatch(token):
        is_open = FLAG.fullmatch(before) or FLAG.fullmatch(last) or last in miopen.BASE_ARGUMENTS or last[0] == "$"
        is_help = FLAG.fullmatch(after) or _PROSE.match(below)
        return "\n" if (is_open and not is_help) or token.startswith(("--instance", "--list-instances")) else None
    if FLAG.fullmatch(before) and only_value and not above[-1].isspace():
        return "" if last + token in _VALUES or (after and (last + token).isdecimal()) else None
    return None
