"""Formats problems as text that parses back to the same problems."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import ModuleType

from miotriage.formats.invocation import NotRepresentableError
from miotriage.formats.registry import FORMATS, Phase, list_output_formats, load_syntax
from miotriage.problems import Case, Problem
from miotriage.problems.settings import (
    OMITTED_FLAGS,
    OPTION_PATTERNS,
    SOLVER,
    Variant,
    filter_variants,
    format_variant,
    get_variants,
)

_UNQUOTED_VALUE = re.compile(r"[\w/.,:+-]+")


def _iter_command_printers() -> Iterator[ModuleType]:
    return (load_syntax(row.printer) for row in FORMATS if row.printer and row.phase is Phase.COMMAND)


@lru_cache(maxsize=64)
def format_problem_command(problem: Problem) -> str:
    """One line, in the first command syntax that can represent `problem`, or else in inline YAML."""
    for printer in _iter_command_printers():
        with suppress(NotRepresentableError):
            return printer.format_command(problem, {})
    return load_syntax("problem_set").format_inline_problem(problem)


def format_case_command(case: Case) -> str:
    """One line with the problem, its data and its settings. Pinned solvers are omitted, because they are instances."""
    if not (case.data or case.environment or case.variants):
        return format_problem_command(case.problem)
    variants = filter_variants(get_variants(case), exclude=[SOLVER, OMITTED_FLAGS])
    if not case.data and variants == [{}]:
        return format_problem_command(case.problem)
    if not case.data and len(variants) == 1:
        with suppress(NotRepresentableError):
            return _format_variant_command(case.problem, variants[0])
    reduced = Case(case.problem, data=case.data, variants=() if variants == [{}] else tuple(variants))
    return load_syntax("problem_set").format_inline_case(reduced)


def _format_variant_command(problem: Problem, variant: Variant) -> str:
    variables = {name: value for name, value in variant.items() if name not in OPTION_PATTERNS}
    if all(map(_UNQUOTED_VALUE.fullmatch, variables.values())):
        for printer in _iter_command_printers():
            if variant.keys() <= {*variables, *printer.OPTIONS}:
                return f"{format_variant(variables)} {printer.format_command(problem, variant)}".lstrip()
    raise NotRepresentableError("no command line expresses these settings")


def format_cases(cases: Sequence[Case], syntax: str) -> str:
    """`syntax` is a key of `list_output_formats()`. A command omits the name, weight and other fields of its case."""
    row = list_output_formats()[syntax]
    printer = load_syntax(row.printer)
    if row.phase is not Phase.COMMAND:
        return printer.format_cases(cases)
    lines: list[str] = []
    for case in cases:
        try:
            commands = (printer.format_command(case.problem, variant) + "\n" for variant in case.variants or [{}])
            lines += dict.fromkeys(commands)
        except NotRepresentableError as error:
            location = f"{case.source}:{case.line}: " if case.source else ""
            raise NotRepresentableError(f"{location}{error}; --to yaml expresses everything") from None
    return "".join(lines)
