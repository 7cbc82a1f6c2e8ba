"""The input and output syntaxes. To add one, write a module in `syntaxes/` and a row in `FORMATS`."""

import importlib
import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache
from types import ModuleType
from typing import NamedTuple


class Phase(Enum):
    """When a format receives a line, in order. Within a phase, formats are tried in the order of `FORMATS`."""

    BEFORE_SHELL = auto()  # every line, before variables and loops are expanded; it cannot consume the line
    BEFORE_COMMANDS = auto()  # every line except those of MIOpen's own log
    COMMAND = auto()
    AFTER_COMMANDS = auto()  # only lines without a command, so long lists of commands cost nothing


class Format(NamedTuple):
    """`module` is imported when a trigger or a suffix first matches. It defines:

    - in `Phase.COMMAND`, `scan_command(text, start) -> Command | None` (see `scanner/arguments.py`);
    - in any other phase, if it has triggers, `create_line_reader(context) -> LineReader` (see `line_reader.py`);
    - if it has suffixes, `is_document(head, suffix) -> bool` and `read_document(text, first_line, collector)`.

    `printer` defines `format_command(problem, options) -> str` and `OPTIONS` in `Phase.COMMAND`, else
    `format_cases(cases) -> str`. It may be the same module.
    """

    name: str
    module: str
    triggers: tuple[str, ...] = ()  # substrings; a final "\n" matches the end of a line, and "" matches every line
    phase: Phase = Phase.AFTER_COMMANDS
    suffixes: tuple[str, ...] = ()  # of files that are one document
    program: str = ""  # the executable's name, in `Phase.COMMAND`
    printer: str = ""

    def has_trigger(self, text: str) -> bool:
        return any(map(text.__contains__, self.triggers))


# These commands are often pasted without their program, or with a variable in its position.
_DRIVER_TRIGGERS = ("MIOpenDriver", "ckProfiler", "conv", "gemm", "${", " -n ")
_YAML_TRIGGERS = ("{", "[\n", "version:", "defaults:", "problems:", '"cases"')

FORMATS = [
    Format("pytorch", "pytorch", ("torch.", "d(", "inear(", "ConvolutionParams"), Phase.BEFORE_SHELL),
    Format("conv_test", "conv_test", ("conv",), Phase.COMMAND),
    Format("miopen", "miopen_command", _DRIVER_TRIGGERS, Phase.COMMAND, program="MIOpenDriver", printer="miopen"),
    Format("ck", "ck_command", _DRIVER_TRIGGERS, Phase.COMMAND, program="ckProfiler", printer="ck"),
    Format("yaml", "yaml_text", _YAML_TRIGGERS, Phase.BEFORE_COMMANDS, (".yaml", ".yml"), printer="problem_set"),
    Format("table", "tables", ("",)),  # a header has no fixed text, and any line may describe the table below it
    Format("gemm_prose", "gemm_prose", ("K=", "K =", " k=", " k =")),
]

_BY_FREQUENCY = " \n.-etaoinsrlcdhumpfgbywvkxjqz"  # in logs and prose; other characters count as rarer


def list_formats(phase: Phase) -> list[Format]:
    return [row for row in FORMATS if row.phase is phase]


def list_programs() -> list[str]:
    return [row.program for row in FORMATS if row.program]


def list_output_formats() -> dict[str, Format]:
    return {row.name: row for row in FORMATS if row.printer}


@cache
def load_syntax(module: str) -> ModuleType:
    return importlib.import_module(f"miotriage.formats.syntaxes.{module}")


def compile_prefilter(triggers: Iterable[str]) -> re.Pattern[str]:
    """A pattern that matches if any non-empty trigger does.

    `re` skips to the characters that start an alternative, so each starts at its trigger's rarest character.
    """
    tails: dict[str, list[str]] = {}
    for trigger in filter(None, dict.fromkeys(triggers)):
        anchor = max(trigger, key=lambda character: (_BY_FREQUENCY + character).index(character))
        tail = trigger.partition(anchor)[2]
        tails.setdefault(anchor, []).append(f"{re.escape(tail)}(?<={re.escape(trigger)})")
    return re.compile("|".join(f"{re.escape(anchor)}(?:{'|'.join(group)})" for anchor, group in tails.items()))
