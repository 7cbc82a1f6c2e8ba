"""A report's settings: what selects a library's kernel without being part of the problem.

A variant is the settings of one command, by name: MIOPEN_* variables, `solver`, and the options in `OPTION_PATTERNS`.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from miotriage.problems.case import Case

type Variant = Mapping[str, str]

SOLVER = "solver"
PIN_VARIABLE = "MIOPEN_DEBUG_FIND_ONLY_SOLVER"
OMITTED_FLAGS = "omitted_flags"  # a command's flags that no driver is given: data files and unknown flags
MIOPEN_OPTIONS = ("search", "tuning_policy", "use_hip_graph")  # MIOpenDriver's long flag names
CK_OPTIONS = ("operation", "init", "split_k")
# Option values become a driver's arguments, so each must match its pattern.
OPTION_PATTERNS = dict.fromkeys((*MIOPEN_OPTIONS, "init"), r"[-+]?[0-9]{1,19}") | {
    "operation": r"[a-z_]+",
    "split_k": r"all|0|-[0-9]{1,19}",
    OMITTED_FLAGS: r".+",
}
FILE_VARIABLE = re.compile(r"_(?:PATH|DIR|DIRECTORY|FILE|FILENAME)S?(?:_|$)")
_SELECTING_FILE_VARIABLE = re.compile(r"MIOPEN_(?:(?:DEBUG|EXPERIMENTAL)_\w+|\w+_DB_PATH)")
# Logging and compilation controls, and the names that scripts give to an installation.
_NON_SELECTING_VARIABLE = re.compile(
    r"MIOPEN_(?:\w*(?:LOG_|LOGGING|_LOGS|SAVE_TEMP_DIR)\w*|CHECK_NUMERICS|DISABLE_CACHE|COMPILE_PARALLEL_LEVEL"
    r"|(?:DRIVER_?)?(?:BIN|CMD|EXE|ARGS)?|ROOT|HOME|PREFIX|SRC|LIB|BUILD\w*|VERSION\w*|BRANCH|COMMIT|BACKEND)"
)


@lru_cache(maxsize=4096)
def is_kernel_variable(name: str) -> bool:
    """Whether the variable may change a kernel or its data. An unknown name counts, unless it names a file."""
    if name == PIN_VARIABLE or not name.startswith("MIOPEN_") or _NON_SELECTING_VARIABLE.fullmatch(name):
        return False
    return not FILE_VARIABLE.search(name) or bool(_SELECTING_FILE_VARIABLE.fullmatch(name))


def create_variants(environment: Variant, solvers: Iterable[str], options: Variant) -> list[Variant]:
    """One variant for each solver, or one without a solver."""
    settings = {name: value for name, value in environment.items() if is_kernel_variable(name)} | dict(options)
    return [settings | {SOLVER: solver} for solver in solvers] or [settings]


def get_variants(case: Case) -> list[Variant]:
    """At least one."""
    return list(case.variants) or create_variants(case.environment, case.solvers, {})


def filter_variants(variants: Iterable[Variant], *, exclude: Iterable[str]) -> list[Variant]:
    """The distinct variants that remain without the settings named in `exclude`."""
    excluded = set(exclude)
    filtered = ({name: value for name, value in variant.items() if name not in excluded} for variant in variants)
    return list({frozenset(variant.items()): variant for variant in filtered}.values())


def format_variant(variant: Variant) -> str:
    return " ".join(f"{name}={value}" for name, value in variant.items())
