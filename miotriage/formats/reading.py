"""Resolves the INPUT arguments and reads them as cases."""

import difflib
import json
import operator
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from miotriage.errors import UsageError
from miotriage.formats.collector import Collector, ParsedInput, Skipped
from miotriage.formats.invocation import format_excerpt
from miotriage.formats.registry import FORMATS, list_programs, load_syntax
from miotriage.formats.scanner.text import REPLACEMENT, Text, open_text
from miotriage.locations import CONFIGS
from miotriage.problems import Case, Epilogue

__all__ = ["Input", "NoProblemsError", "ParsedInput", "Skipped", "list_bundled_sets", "read_inputs"]

Input = str | Case | Mapping[str, Any]

# Distinguishes inline text from a mistyped file name: a command has flags or numbers after its first token.
_INLINE = re.compile(
    r"\A\s*[{\[]|\n|\s-[-\w!@$#^%]|\s[$\d]\S*\s+[$\d]|\d-\d+x\d+.*-N[CHD]"
    + "".join(rf"|{re.escape(program)}\s" for program in list_programs())
)


class NoProblemsError(UsageError):
    """An input has no valid problem. `reading` is the result of all inputs."""

    def __init__(self, message: str, reading: ParsedInput) -> None:
        super().__init__(message)
        self.reading = reading


def list_bundled_sets() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("*.yaml") if not path.stem.endswith("_checklist"))


def read_inputs(inputs: Sequence[Input], variables: Mapping[str, str] = {}, *, base: Path = Path()) -> ParsedInput:
    """Each input is a file (relative to `base`), `-`, a bundled set's name, the text itself, a case or its mapping.

    Raises NoProblemsError unless every input has a valid problem.
    """
    collector = Collector()
    collector.unused_variables.update(variables)
    first_empty = None
    for index, argument in enumerate(inputs, 1):
        collector.mention_count = 0
        head = _read_input(argument, variables, base, collector)
        if not collector.mention_count and first_empty is None:
            first_empty = index, collector.source, head
    reading = collector.create_result()
    if first_empty:
        index, source, head = first_empty
        name = f"input {index} ({source})" if len(inputs) > 1 else "the input" if source[0] == "<" else source
        raise NoProblemsError(
            f"{name} holds no valid convolution or GEMM{_describe_cause(source, head, reading)}", reading
        )
    if not inputs:
        raise NoProblemsError("there is no input, and so no valid convolution or GEMM", reading)
    if collector.unused_variables:
        names = ", ".join(sorted(collector.unused_variables))
        raise UsageError(f"no input uses the variables that are set: {names} (names are case-sensitive)")
    return reading


def _describe_cause(source: str, head: str, reading: ParsedInput) -> str:
    if entries := [entry for entry in reading.skipped if entry.source == source]:
        return f": {max(entries, key=lambda entry: entry.invalid)}"
    return ", and is not text in UTF-8; unpack or convert it first" if REPLACEMENT in head else ""


def _read_input(argument: Input, variables: Mapping[str, str], base: Path, collector: Collector) -> str:
    """Returns the start of the input's text."""
    collector.source = "<argument>"
    if isinstance(argument, Case):
        collector.add_case(argument)
        return ""
    if not isinstance(argument, str):
        load_syntax("yaml_text").read_document(_format_mapping(argument), 1, collector)
        return ""
    path = None if argument == "-" else _resolve_path(argument, base)
    if path is None and argument != "-":
        is_problem = argument.lstrip().startswith("{") and "\n" not in argument and '"cases"' not in argument
        # Python decodes the bytes of an argument that are not UTF-8 to lone surrogates.
        decoded = re.sub(r"\r\n?", "\n", re.sub(r"[\ud800-\udfff]", REPLACEMENT, argument))
        _read_text(Text(collector.source, [decoded]), ".yaml" if is_problem else "", variables, collector)
        return decoded
    collector.source = argument if path else "<stdin>"
    with open_text(path, collector.source) as text:
        _read_text(text, path.suffix.lower() if path else "", variables, collector)
    return text.head


def _format_mapping(mapping: Mapping[str, Any]) -> str:
    """Serializes `mapping` as JSON, so that the reader of problem sets validates it."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, Epilogue):
            return vars(value)
        return dict(value) if isinstance(value, Mapping) else operator.index(value)

    try:
        return json.dumps(mapping, default=convert_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"the problem {format_excerpt(mapping)} has a value that JSON cannot hold: {error}") from None


def _resolve_path(argument: str, base: Path) -> Path | None:
    """Returns None if `argument` is inline text rather than the name of a file or a bundled set."""
    path = base / os.path.expanduser(argument)  # noqa: PTH111 (pathlib raises on an unknown user)
    is_directory = os.path.isdir(path)  # noqa: PTH112 (pathlib raises on a name that is too long)
    if os.path.exists(path) and not is_directory:  # noqa: PTH110
        return path
    if argument in list_bundled_sets():
        return CONFIGS / f"{argument}.yaml"
    if is_directory and argument.strip():
        raise UsageError(f"{argument} is a directory; name the files in it")
    if argument.strip() and _INLINE.search(argument):
        return None
    matches = difflib.get_close_matches(argument, list_bundled_sets(), n=1)
    hint = f"did you mean {matches[0]}?" if matches else f"the bundled sets are {', '.join(list_bundled_sets())}"
    raise UsageError(f"no such file or bundled set: {format_excerpt(argument, 300)}; {hint}")


def _read_text(text: Text, suffix: str, variables: Mapping[str, str], collector: Collector) -> None:
    for row in FORMATS:
        is_candidate = row.suffixes and (suffix in row.suffixes or row.has_trigger(text.head))
        if is_candidate and (syntax := load_syntax(row.module)).is_document(text.head, suffix):
            syntax.read_document(text.read_all(), 1, collector)
            return
    from miotriage.formats.scanner.text_scanner import TextScanner  # deferred: it compiles many patterns

    TextScanner(collector, variables).scan_text(text.iter_chunks(), is_script=suffix in (".sh", ".bash"))
