"""The MIOPEN_* variables of an untrusted report: which a target is given, and which leave a problem not judged."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping

from miotriage.problems import Case, Conv
from miotriage.problems.settings import (
    FILE_VARIABLE,
    MIOPEN_OPTIONS,
    OMITTED_FLAGS,
    PIN_VARIABLE,
    SOLVER,
    Variant,
    get_variants,
    is_kernel_variable,
)
from miotriage.targets.driver.databases import USER_DB_VARIABLE
from miotriage.targets.spec import TargetSpec

_COMPILER_ARGUMENTS = re.compile(r"_(?:OPTIONS|FLAGS)(?:_|$)")  # MIOpen puts these on a shell's command line
_PLAIN_VALUE = re.compile(r"[\w<>,;:+ -]*")  # no slash, dot or tilde: nothing that a path is made of
_TUNING_POLICIES = {"3", "4", "SEARCH", "SEARCH_DB_UPDATE"}
_MAX_PRINTED_SETTINGS = 6


def get_forwarded_variables(variant: Variant) -> dict[str, str]:
    """Those that steer the library's choices and cannot make it read or write a file. Pins are instances instead."""
    return {name: value for name, value in variant.items() if is_kernel_variable(name) and _is_safe(name, value)}


def is_tuning_requested(variant: Variant, variables: Mapping[str, str] = os.environ) -> bool:
    """By the report, or by a variable that the user exported."""
    enforce = variant.get("MIOPEN_FIND_ENFORCE", variables.get("MIOPEN_FIND_ENFORCE", ""))
    return "search" in variant or not _TUNING_POLICIES.isdisjoint((enforce.upper(), variant.get("tuning_policy")))


def describe_withheld_settings(variant: Variant) -> str | None:
    """Why a driver cannot test `variant`, if it cannot."""
    withheld = [
        name
        for name, value in variant.items()
        if is_kernel_variable(name) and not _is_safe(name, value) and name not in os.environ
    ]
    if USER_DB_VARIABLE in withheld and is_tuning_requested(variant):  # only the destination of the tuning results
        withheld.remove(USER_DB_VARIABLE)
    if withheld:
        return (
            f"the driver is not given the input's {_format_list(withheld)}, which may name a file: export it yourself"
        )
    if OMITTED_FLAGS in variant:
        return f"the driver is not given the input's {variant[OMITTED_FLAGS][:200]} (a data file or an unknown flag)"
    return None


def describe_unapplied_torch_settings(cases: Iterable[Case], spec: TargetSpec) -> str | None:
    """The MIOpen settings of `cases` that a PyTorch target runs without, if any. They matter only on ROCm.

    PyTorch is given none: its MIOpen reads them once for a whole process, and would write what it finds under them
    into the user's own find-db.
    """
    unapplied: dict[str, None] = {}
    variables = spec.environment.get_variables()
    for case in cases:
        if isinstance(case.problem, Conv) and (case.environment or case.solvers or case.variants):
            for variant in get_variants(case):
                unapplied |= dict.fromkeys(_find_unexported_settings(variant, variables))
    if not unapplied or "torch" not in spec.list_preloads():
        return None
    advice = "To judge the reporter's kernels on ROCm, export that yourself, or use --target driver:MIOpenDriver"
    return f"PyTorch is not given the input's {_format_list(unapplied)}. {advice}"


def _find_unexported_settings(variant: Mapping[str, str], variables: Mapping[str, str]) -> Iterable[str]:
    for name, value in variant.items():
        if name == SOLVER:
            if value != "0" and variables.get(PIN_VARIABLE) != value:  # -S 0 pins nothing
                yield f"{PIN_VARIABLE}={shlex.quote(value)}"
        elif name in MIOPEN_OPTIONS:
            if name == "use_hip_graph" or not is_tuning_requested({}, variables):
                yield f"--{name} {value}"
        elif is_kernel_variable(name):
            if not _is_safe(name, value):
                yield from [] if name in variables else [name]
            elif variables.get(name) != value:
                yield f"{name}={shlex.quote(value)}"


def _is_safe(name: str, value: str) -> bool:
    return not (FILE_VARIABLE.search(name) or _COMPILER_ARGUMENTS.search(name)) and bool(_PLAIN_VALUE.fullmatch(value))


def _format_list(entries: Iterable[str]) -> str:
    names = list(entries)
    omitted_count = len(names) - _MAX_PRINTED_SETTINGS
    return " ".join(names[:_MAX_PRINTED_SETTINGS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
