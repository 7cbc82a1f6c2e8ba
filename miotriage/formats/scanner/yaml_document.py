"""Loads YAML and JSON as values with line numbers, with limits on nesting and alias expansion.

Scalars follow YAML 1.2: `no`, `n` and dates are text, `010` is ten and `1e-3` is a number. Tags construct nothing.
"""

import difflib
import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from miotriage.formats.invocation import format_excerpt
from miotriage.formats.scanner.text import REPLACEMENT, UNDECODABLE, DocumentError, open_text, require_document_size

MAX_NESTING_DEPTH = 32
MAX_ALIASED_VALUES = 5_000_000  # in total; nested aliases can otherwise expand to billions

_DEPTH_MESSAGE = f"nested deeper than the limit of {MAX_NESTING_DEPTH} levels"
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_SURROGATE_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_FENCED = re.compile(r"(\s*)```[\w ]*(\n.*\n)```", re.DOTALL)
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_REAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")


class YamlList(list[Any]):
    """`lines[i]` is where item i starts."""

    __slots__ = ("lines",)
    lines: list[int]


class YamlMap(dict[str, Any]):
    """Keys are always text."""

    __slots__ = ("_key_lines", "line", "repeated", "source")

    def __init__(self, source: str, line: int) -> None:
        self.source, self.line = source, line
        self.repeated: str | None = None
        self._key_lines: dict[str, int] = {}

    def set_item(self, key: str, value: Any, line: int) -> None:
        if key in self:
            self.repeated = key
        self[key] = value
        if line != self.line:
            self._key_lines[key] = line

    def get_line(self, key: str | None) -> int:
        return self._key_lines.get(key or "", self.line)

    def create_error(self, reason: str, key: str | None = None) -> DocumentError:
        """Creates an error at the line of `key`, or else of the mapping."""
        return DocumentError(self.source, self.get_line(key), reason)

    def check_keys(self, allowed: Collection[str], required: Collection[str] = ()) -> None:
        if self.repeated is not None:
            raise self.create_error(f"the key {format_excerpt(self.repeated)} is repeated", self.repeated)
        for key in self:
            if key not in allowed:
                matches = difflib.get_close_matches(key[:100].lower(), list(allowed), n=1)
                hint = f"did you mean {matches[0]}?" if matches else f"the keys are {', '.join(allowed)}"
                raise self.create_error(f"unknown key {format_excerpt(key)}; {hint}", key)
        if missing := [key for key in required if key not in self]:
            raise self.create_error(f"{', '.join(missing)} {'is' if len(missing) == 1 else 'are'} missing")


def read_yaml(path: Path) -> Any:
    with open_text(path, str(path)) as text:
        document = text.read_all()
    fenced = _FENCED.fullmatch(document.rstrip())  # as copied from Markdown
    return load_yaml(fenced[1] + fenced[2] if fenced else document, str(path))


def load_yaml(text: str, source: str, *, first_line: int = 1, defer_repeats: bool = False) -> Any:
    """Returns a YamlMap, a YamlList or a scalar. With `defer_repeats`, only `check_keys` rejects a repeated key."""
    require_document_size(source, len(text))
    # Text from a web page may have no-break spaces. JSON writes a surrogate pair where YAML needs one character.
    text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text.replace("\xa0", " "))
    events = yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        return _Builder(events, source, first_line, defer_repeats).build_document()
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        reason = f"not valid YAML or JSON: {error.problem}"
        if "nesting depth" in reason:  # libyaml looks ahead, and may meet a limit of its own first
            reason = _DEPTH_MESSAGE
        elif error.context and error.context_mark:
            reason += f", {error.context} from line {first_line + error.context_mark.line}"
        if "\t" in text and re.search(r"^ *\t", text, re.MULTILINE):
            reason += " (YAML is indented with spaces, not tabs)"
        if re.search(r"^ *```", text, re.MULTILINE):
            reason += " (remove the Markdown code fence and the text around it)"
        if REPLACEMENT in text:
            reason += f" (the document {UNDECODABLE})"
        raise DocumentError(source, line, reason) from None
    except (yaml.YAMLError, UnicodeError) as error:
        line = first_line + text.count("\n", 0, getattr(error, "position", 0))
        raise DocumentError(source, line, f"not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def convert_number(value: Any) -> Any:
    """Converts 12.0 and "12" to 12, and lists to tuples. Other values are unchanged, for the caller to validate."""
    if isinstance(value, list):
        return tuple(map(convert_number, value))
    if isinstance(value, str) and (_INTEGER.fullmatch(value) or _REAL.fullmatch(value)):
        value = _parse_scalar(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


@lru_cache(maxsize=4096)
def _parse_scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _REAL.fullmatch(text) else _CONSTANTS.get(text.lower(), text)


class _Builder:
    """Builds values from parser events, so that parsing stops as soon as a limit is exceeded."""

    def __init__(self, events: Iterator[Any], source: str, first_line: int, defer_repeats: bool) -> None:
        self._events, self._source, self._first_line = events, source, first_line
        self._defer_repeats = defer_repeats
        self._anchors: dict[str, tuple[Any, int]] = {}  # each value, and how many values it holds
        self._keys: dict[str, str] = {}  # interned keys
        self._value_count = 0
        self._aliased_count = 0

    def build_document(self) -> Any:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._build_value(event, 0)
                if root is not None and value is not None:
                    raise self._create_error(event, "a second document starts here; a file holds one")
                root = root if value is None else value
        return root

    def _get_line(self, event: Any) -> int:
        return self._first_line + event.start_mark.line

    def _create_error(self, event: Any, reason: str) -> DocumentError:
        return DocumentError(self._source, self._get_line(event), reason)

    def _build_value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._resolve_alias(event)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._create_error(event, f"the tag {format_excerpt(event.tag)} is not allowed")
        before = self._value_count
        self._value_count += 1
        if kind is yaml.ScalarEvent:
            self._require_decoded(event)
            value = event.value if event.style or event.tag else _parse_scalar(event.value)
        elif depth >= MAX_NESTING_DEPTH:
            raise self._create_error(event, _DEPTH_MESSAGE)
        else:
            value = self._build_map(event, depth + 1) if kind is yaml.MappingStartEvent else self._build_list(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - before
        return value

    def _require_decoded(self, event: Any) -> None:
        if REPLACEMENT in event.value:
            raise self._create_error(event, f"{format_excerpt(event.value)} {UNDECODABLE}")

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._create_error(event, f"the alias *{event.anchor} has no complete anchor above it")
        value, size = self._anchors[event.anchor]
        self._value_count += size
        self._aliased_count += size
        if self._aliased_count > MAX_ALIASED_VALUES:
            raise self._create_error(event, f"aliases stand for more than the limit of {MAX_ALIASED_VALUES:,} values")
        return value

    def _build_list(self, depth: int) -> YamlList:
        items = YamlList()
        items.lines = []
        for event in self._events:
            if type(event) is yaml.SequenceEndEvent:
                break
            items.lines.append(self._get_line(event))
            items.append(self._build_value(event, depth))
        return items

    def _build_map(self, start: Any, depth: int) -> YamlMap:
        mapping = YamlMap(self._source, self._get_line(start))
        for event in self._events:
            if type(event) is yaml.MappingEndEvent:
                break
            if type(event) is not yaml.ScalarEvent:
                raise self._create_error(event, "a key must be plain text")
            self._require_decoded(event)
            key = self._keys.setdefault(event.value, event.value)
            mapping.set_item(key, self._build_value(next(self._events), depth), self._get_line(event))
        if "<<" in mapping:
            self._merge_maps(mapping)
        if mapping.repeated is not None and not self._defer_repeats:
            mapping.check_keys(mapping)
        return mapping

    def _merge_maps(self, mapping: YamlMap) -> None:
        merged = mapping.pop("<<")
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, YamlMap):
                raise mapping.create_error("<< takes mappings", "<<")
            for key, value in other.items():
                mapping.setdefault(key, value)
