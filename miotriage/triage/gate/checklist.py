"""Reads a checklist. It is validated completely before any check runs."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from miotriage.errors import UsageError
from miotriage.formats.reading import ParsedInput, read_inputs
from miotriage.formats.scanner.yaml_document import YamlMap, convert_number, read_yaml
from miotriage.problems import Case
from miotriage.problems.rules import Rule
from miotriage.results.result import parse_instance
from miotriage.results.verdict import FAILURES, NOT_JUDGED
from miotriage.targets.environment import INHERITED, Environment, create_environment
from miotriage.targets.spec import TargetSpec, resolve_target
from miotriage.timing.sampling import DEFAULT_BUDGET

VERSION = 1
DEFAULT_SLOWDOWN_PERCENT = 5.0
WAIVABLE = (*FAILURES, *NOT_JUDGED, "dropped", "less_accurate", "slower")
_TOP_KEYS = ("name", "target", "checks", "waivers", "build", "version")
_BASELINE_KEYS = ("max_slowdown_percent", "budget", "max_error_ratio", "baseline_python", "baseline_env")
_CHECK_KEYS = (
    *("name", "problems", "where", "set", "instance", "timeout", "tolerance", "target", "build", "baseline"),
    *("python", "env", *_BASELINE_KEYS),
)
_WAIVER_KEYS = ("where", "verdict", "instance", "reason", "expires")


@dataclass(frozen=True)
class Waiver:
    rule: Rule
    reason: str
    expires: date  # the last day on which it applies
    verdict: str | None = None
    instance: str | None = None

    def matches_result(self, case: Case, verdict: str, instance: str | None) -> bool:
        """A waiver without `verdict` matches only failures, so that waiving a mismatch does not hide a build error."""
        is_verdict_matched = verdict == self.verdict if self.verdict else verdict in FAILURES
        return is_verdict_matched and self.instance in (None, instance) and self.rule.matches(case)


@dataclass(frozen=True)
class Check:
    name: str
    parsed_input: ParsedInput  # with the cases that the check selects
    target: TargetSpec
    where: str | None = None
    instance: str | int | None = None
    timeout: float | None = None
    tolerance: float = 1.0
    build: str | None = None
    baseline: TargetSpec | None = None
    max_slowdown_percent: float = DEFAULT_SLOWDOWN_PERCENT
    budget: float = DEFAULT_BUDGET
    max_error_ratio: float | None = None  # None: the default, and a side need not record its error


@dataclass(frozen=True)
class Checklist:
    name: str
    checks: list[Check]
    waivers: list[Waiver]
    excluded_names: tuple[str, ...] = ()  # the names of the checks that `name_filters` excluded


def read_checklist(
    path: Path, name_filters: Sequence[str] = (), build: str | None = None, environment: Environment = INHERITED
) -> Checklist:
    """Selects the checks whose name contains one of `name_filters`. Of the others only the keys are validated."""
    root = read_yaml(path)
    if not isinstance(root, YamlMap):
        raise UsageError(f"{path} is not a checklist: expected a mapping with a target and a list of checks")
    root.check_keys(_TOP_KEYS, required=["checks"])
    if convert_number(root.get("version", VERSION)) != VERSION:
        raise root.create_error(f"this miotriage reads checklists of version {VERSION}", "version")
    name = _read_text(root, "name") or path.stem
    waivers = [_read_waiver(entry) for entry in _read_mappings(root, "waivers")]
    entries: dict[str, YamlMap] = {}
    for entry in _read_mappings(root, "checks"):
        entry.check_keys(_CHECK_KEYS, required=["name", "problems"])
        if entries.setdefault(_read_text(entry, "name") or "", entry) is not entry:
            raise entry.create_error(f"two checks are named {entry['name']!r}", "name")
    if not entries:
        raise root.create_error("checks is empty", "checks")
    for text in name_filters:
        if not any(text.lower() in check_name.lower() for check_name in entries):
            raise UsageError(f"--only {text!r} matches none of the checks: {'; '.join(entries)}")
    excluded_names = tuple(
        check_name
        for check_name in entries
        if name_filters and not any(text.lower() in check_name.lower() for text in name_filters)
    )
    checks = [
        _read_check(entry, root, path.parent, build, environment)
        for check_name, entry in entries.items()
        if check_name not in excluded_names
    ]
    # A shared `build` may serve only the checks that `name_filters` excludes, whose targets are not resolved.
    has_revision = any(map(_has_revision, checks)) or any(
        "@" in f"{entries[check_name].get('target', root.get('target'))}{entries[check_name].get('baseline')}"
        for check_name in excluded_names
    )
    for check in checks:
        entry = entries[check.name]
        if check.build and not (_has_revision(check) if "build" in entry else has_revision):
            reason = "runs only in a revision (DIRECTORY@REVISION); build the work tree yourself and omit it"
            if "build" in entry or "build" in root:
                raise (entry if "build" in entry else root).create_error(f"build {reason}", "build")
            raise UsageError(f"--build {reason}")
    return Checklist(name, checks, waivers, excluded_names)


def _has_revision(check: Check) -> bool:
    return bool(check.target.commit or (check.baseline and check.baseline.commit))


def _read_check(entry: YamlMap, root: YamlMap, base: Path, build: str | None, shared: Environment) -> Check:
    for key in _BASELINE_KEYS:
        if key in entry and "baseline" not in entry:
            raise entry.create_error(f"{key} needs a baseline to compare with", key)
    if "target" not in entry and "target" not in root:
        raise entry.create_error("target is missing, in this check and at the top level")
    build = _read_text(entry, "build") or _read_text(root, "build") or build
    environment, baseline_environment = (
        shared.apply_overrides(_read_environment(entry, prefix, base)) for prefix in ("", "baseline_")
    )
    return Check(
        name=_read_text(entry, "name") or "",
        where=_read_text(entry, "where"),
        instance=_read_instance(entry),
        timeout=_read_number(entry, "timeout", 0) or None,
        tolerance=_read_number(entry, "tolerance", 1.0),
        max_slowdown_percent=_read_number(entry, "max_slowdown_percent", DEFAULT_SLOWDOWN_PERCENT, allow_zero=True),
        budget=_read_number(entry, "budget", DEFAULT_BUDGET),
        max_error_ratio=_read_error_ratio(entry),
        build=build,
        parsed_input=_read_problems(entry, base),
        target=_read_target(entry if "target" in entry else root, "target", base, build, environment),
        baseline=_read_target(entry, "baseline", base, build, baseline_environment) if "baseline" in entry else None,
    )


def _read_error_ratio(entry: YamlMap) -> float | None:
    if "max_error_ratio" not in entry:
        return None
    if (ratio := _read_number(entry, "max_error_ratio", 1)) < 1:
        message = f"max_error_ratio is the new error divided by the baseline's, so it must be >= 1, not {ratio:g}"
        raise entry.create_error(message, "max_error_ratio")
    return ratio


def _read_problems(entry: YamlMap, base: Path) -> ParsedInput:
    raw_value = entry["problems"]
    inputs = raw_value if isinstance(raw_value, list) else [raw_value]
    if not inputs or not all(isinstance(each, str) and each.strip() not in ("", "-") for each in inputs):
        raise entry.create_error("problems takes a file, a bundled set or a command, or a list of those", "problems")
    rule, variables = _read_rule(entry) if "where" in entry else None, _read_variables(entry)
    with _locate_errors(entry, "problems"):
        parsed_input = read_inputs(inputs, variables, base=base)
    cases = [case for case in parsed_input.cases if not rule or rule.matches(case)]
    if not cases:
        raise entry.create_error(
            f"this check selects no problem: none of the {len(parsed_input.cases)} matches its rule", "where"
        )
    selected = replace(parsed_input, cases=cases)
    return selected.remove_solver_pins() if "instance" in entry else selected


def _read_variables(entry: YamlMap) -> dict[str, str]:
    raw_value = entry.get("set", {})
    if not isinstance(raw_value, dict) or not all(type(value) in (str, int, float) for value in raw_value.values()):
        raise entry.create_error("set takes a mapping of names to values, as in {N: 256, DATATYPE: 1}", "set")
    return {name: str(value) for name, value in raw_value.items()}


def _read_environment(entry: YamlMap, prefix: str, base: Path) -> Environment:
    raw_value, python = entry.get(f"{prefix}env", {}), _read_text(entry, f"{prefix}python")
    if not isinstance(raw_value, dict) or not all(type(value) in (str, int) for value in raw_value.values()):
        message = f'{prefix}env takes a mapping of names to strings, as in {{LD_LIBRARY_PATH: new/lib, MY_MODE: "on"}}'
        raise entry.create_error(message, f"{prefix}env")
    with _locate_errors(entry, f"{prefix}python"):
        interpreter = create_environment(python, {}, prefix, base)
    with _locate_errors(entry, f"{prefix}env"):
        assignments = {str(name): str(value) for name, value in raw_value.items()}
        return interpreter.apply_overrides(create_environment(None, assignments, prefix, base))


def _read_instance(entry: YamlMap) -> str | int | None:
    raw_value = _read_text(entry, "instance") or "all"
    if re.fullmatch(r"-\d+", raw_value):
        raise entry.create_error("instance takes all, a name, or an index from 0", "instance")
    return parse_instance(raw_value)


def _read_target(entry: YamlMap, key: str, base: Path, build: str | None, environment: Environment) -> TargetSpec:
    """The label is relative to the working directory, because reproducers contain it."""
    text = _read_text(entry, key) or ""
    with _locate_errors(entry, key):
        return resolve_target(text, base=base, build=build, environment=environment).rebase_label(base)


def _read_waiver(entry: YamlMap) -> Waiver:
    entry.check_keys(_WAIVER_KEYS, required=["where", "reason", "expires"])
    verdict = _read_text(entry, "verdict")
    if verdict not in (None, *WAIVABLE):
        raise entry.create_error(f"verdict must be one of {', '.join(WAIVABLE)}, not {verdict!r}", "verdict")
    return Waiver(
        _read_rule(entry),
        _read_text(entry, "reason") or "",
        _read_expiry_date(entry),
        verdict,
        _read_text(entry, "instance"),
    )


def _read_expiry_date(entry: YamlMap) -> date:
    if match := re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", str(entry["expires"])):
        with contextlib.suppress(ValueError):
            return date(*map(int, match.groups()))
    raise entry.create_error(f"expires must be a date written YYYY-MM-DD, not {entry['expires']!r}", "expires")


def _read_rule(entry: YamlMap) -> Rule:
    text = _read_text(entry, "where") or ""
    with _locate_errors(entry, "where"):
        return Rule(text)


def _read_mappings(root: YamlMap, key: str) -> list[YamlMap]:
    raw_value = [] if root.get(key) is None else root[key]
    if not isinstance(raw_value, list) or not all(isinstance(entry, YamlMap) for entry in raw_value):
        raise root.create_error(f"{key} must be a list of mappings, each starting with '- '", key)
    return raw_value


def _read_text(entry: YamlMap, key: str) -> str | None:
    """None only if `key` is absent: an empty value is an error."""
    if key not in entry:
        return None
    value = entry[key]
    if value is None or not str(value).strip():
        raise entry.create_error(f"{key} is empty", key)
    if type(value) not in (str, int, float):
        raise entry.create_error(f"{key} must be a single string, not {value!r}", key)
    return str(value).strip()


def _read_number(entry: YamlMap, key: str, default: float, *, allow_zero: bool = False) -> float:
    if key not in entry:
        return default
    text = str(entry[key])
    with contextlib.suppress(ValueError):
        value = float(text.removesuffix("%") if key.endswith("percent") else text)
        if 0 <= value < math.inf and (value or allow_zero):
            return value
    raise entry.create_error(f"{key} must be a finite number {'>=' if allow_zero else '>'} 0, not {entry[key]!r}", key)


@contextlib.contextmanager
def _locate_errors(entry: YamlMap, key: str) -> Iterator[None]:
    """Adds the file and line of `key` to a UsageError."""
    try:
        yield
    except UsageError as error:
        raise entry.create_error(str(error), key) from None
