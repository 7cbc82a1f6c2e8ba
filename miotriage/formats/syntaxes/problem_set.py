"""Reads and prints miotriage's YAML problem sets, whose keys are those of a problem's JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, fields, replace
from typing import Any

from miotriage.formats.collector import Collector
from miotriage.formats.invocation import format_excerpt
from miotriage.formats.scanner.text import DocumentError
from miotriage.formats.scanner.yaml_document import YamlList, YamlMap, convert_number
from miotriage.formats.syntaxes import fusedgemm
from miotriage.problems import (
    DIRECTIONS,
    Case,
    Conv,
    Distribution,
    Epilogue,
    Gemm,
    InvalidProblemError,
    Problem,
    layouts,
)
from miotriage.problems.checks import require_condition, require_integers, require_one_of
from miotriage.problems.kinds import PROBLEM_TYPES
from miotriage.problems.settings import OPTION_PATTERNS, SOLVER, is_kernel_variable

VERSION = 1
_CASE_KEYS = ("name", "preset", "weight", "environment", "solvers", "variants", "data", "flops", "bytes_moved")
_OPTIONAL = ("compute", "epilogue", *_CASE_KEYS)  # which may be null
_PER_AXIS = ("filter", "stride", "dilation", "pad", "pad_end", "output_pad")
_FIELDS = {op: {field.name: field.default for field in fields(kind)} for op, kind in PROBLEM_TYPES.items()}
_REQUIRED = {op: [name for name, default in known.items() if default is MISSING] for op, known in _FIELDS.items()}
_KEYS = {op: dict.fromkeys(["op", *known, *_CASE_KEYS]) for op, known in _FIELDS.items()}
_KEYS["conv"]["output"] = None
_EPILOGUE_KEYS = [field.name for field in fields(Epilogue)]
_MAX_COUNT = 2**63 - 1


def read_set(document: Any, collector: Collector) -> None:
    """Takes a set, the JSON of `parse`, a bare list of problems or one problem."""
    defaults = YamlMap(collector.source, 1)
    if isinstance(document, YamlMap) and not document.keys() & {"version", "defaults", "problems"}:
        _read_entry(document, document.line, defaults, collector)
        return
    if isinstance(document, YamlMap):
        defaults, document = _read_header(document)
    if not isinstance(document, YamlList):
        raise DocumentError(collector.source, 1, "a problem set has `version: 1` and a list under `problems`")
    for entry, line in zip(document, document.lines, strict=True):
        if not (isinstance(entry, str) and _read_command(entry, line, collector)):
            _read_entry(entry, line, defaults, collector)


def _read_command(text: str, line: int, collector: Collector) -> bool:
    from miotriage.formats.scanner.command_scanner import CommandScanner

    return CommandScanner(collector).scan_line(line, text, {})


def _read_header(document: YamlMap) -> tuple[YamlMap, YamlList]:
    version = document.get("version", VERSION)
    if str(version) not in (str(VERSION), f"{VERSION}.0"):
        raise document.create_error(
            f"this miotriage reads sets of version {VERSION}, not {format_excerpt(version)}", "version"
        )
    document.check_keys(("version", "defaults", "problems", "origins", "huge", "skipped"), required=["problems"])
    defaults = document.get("defaults") or YamlMap(document.source, document.line)
    if not isinstance(defaults, YamlMap):
        raise document.create_error("defaults must be a mapping", "defaults")
    defaults.check_keys(_KEYS["conv"] | _KEYS["gemm"])
    if not isinstance(document["problems"], YamlList):
        raise document.create_error("problems must be a list", "problems")
    origins = document.get("origins")  # the Case fields in the output of `parse --json`
    for entry, origin in zip(document["problems"], origins if isinstance(origins, list) else (), strict=False):
        if isinstance(entry, YamlMap) and isinstance(origin, YamlMap):
            entry.update({key: origin[key] for key in _CASE_KEYS if key in origin})
    return defaults, document["problems"]


def _read_entry(entry: Any, line: int, defaults: YamlMap, collector: Collector) -> None:
    try:
        if not isinstance(entry, YamlMap):
            raise InvalidProblemError(
                f"a problem is a mapping of keys to values, or a command, not {format_excerpt(entry)}"
            )
        cases = [fusedgemm.parse_case(entry, collector)] if "inputs" in entry else list(_parse_cases(entry, defaults))
    except InvalidProblemError as error:
        collector.skip_line(line, error)
    except DocumentError as error:
        collector.skip_line(error.line, error)
    else:
        for case in cases:
            collector.add_case(case)


def _parse_cases(entry: YamlMap, defaults: YamlMap) -> Iterator[Case]:
    op = entry.get("op") or defaults.get("op") or ("gemm" if "m" in entry or "m" in defaults else "conv")
    op = _normalize_value("op", op)
    require_one_of("op", op, PROBLEM_TYPES)
    entry.check_keys(_KEYS[op])
    merged = {key: value for key, value in defaults.items() if key in _KEYS[op]} | entry
    for key in [key for key, value in merged.items() if value is None or value == ""]:
        require_condition(key in _OPTIONAL, f"{key} has no value")
        del merged[key]
    if missing := [key for key in _REQUIRED[op] if key not in merged]:
        raise InvalidProblemError(f"a {op} problem needs {', '.join(missing)}")
    extras = _parse_case_fields(merged)
    values = {key: _normalize_value(key, value) for key, value in merged.items() if key in _FIELDS[op]}
    for key, value in values.items():
        if isinstance(_FIELDS[op][key], bool) and not isinstance(value, bool):
            raise InvalidProblemError(f"{key} must be true or false, not {format_excerpt(value)}")
    if "epilogue" in values:
        epilogue = _require_mapping("epilogue", merged["epilogue"], _EPILOGUE_KEYS)
        values["epilogue"] = Epilogue(**{key: _normalize_value(key, value) for key, value in epilogue.items()})
    for problem in (
        [Gemm(**values)] if op == "gemm" else _create_convolutions(values, convert_number(merged.get("output")))
    ):
        unknown = extras["data"].keys() - problem.tensors.keys() if "data" in extras else ()
        require_condition(
            not unknown, f"data names a tensor that the problem does not have: {', '.join(sorted(unknown))}"
        )
        yield Case(problem, entry.source, entry.line, **extras)


def _normalize_value(key: str, value: Any) -> Any:
    """Normalizes the number type and the letter case of the value of `key`."""
    value = value if type(value) is int else convert_number(value)
    if isinstance(value, str):
        return value.strip().upper() if key.endswith("layout") else value.strip().lower()
    return value


def _create_convolutions(values: dict[str, Any], output: Any) -> Iterator[Conv]:
    require_condition(isinstance(values["input"], tuple), "input must list 1 to 3 sizes, such as [56, 56]")
    for key in _PER_AXIS:
        if type(values.get(key)) is int:
            values[key] = (values[key],) * len(values["input"])
    requested = values.pop("direction", "fwd")
    require_condition(requested != (), "direction lists nothing")
    for direction in DIRECTIONS if requested == "all" else requested if isinstance(requested, tuple) else [requested]:
        conv = Conv(direction=direction, **values)
        if output is not None and output != conv.output:
            raise InvalidProblemError(
                f"output is {format_excerpt(output)}, but the other sizes make it {list(conv.output)}"
            )
        yield conv


def _require_mapping(name: str, value: Any, keys: Sequence[str] | None = None) -> YamlMap:
    require_condition(isinstance(value, YamlMap), f"{name} must be a mapping of keys to values")
    value.check_keys(value if keys is None else keys)
    return value


def _parse_text(name: str, value: Any) -> str:
    require_condition(type(value) in (str, int, float), f"{name} must be text")
    return str(value)


def _parse_case_fields(merged: dict[str, Any]) -> dict[str, Any]:
    extras = {key: merged[key] for key in _CASE_KEYS if key in merged}
    for key, value in extras.items():
        if key in ("name", "preset"):
            extras[key] = _parse_text(key, value).strip()  # or a rule on it would drop the case
        elif key == "solvers":
            extras[key] = tuple(
                _parse_text("a solver", item) for item in (value if isinstance(value, list) else [value])
            )
        elif key == "environment":
            extras[key] = {name: _parse_text(name, setting) for name, setting in _require_mapping(key, value).items()}
            # They are passed to a driver's process, where LD_PRELOAD would execute arbitrary code.
            require_condition(
                all(re.fullmatch(r"MIOPEN_\w+", name) for name in value), "environment takes only MIOPEN_* names"
            )
        elif key == "variants":
            require_condition(isinstance(value, list), "variants must be a list of mappings")
            extras[key] = tuple(map(_parse_variant, value))
        elif key == "data":
            extras[key] = {
                tensor: fusedgemm.create_distribution(**_require_mapping(tensor, distribution, Distribution._fields))
                for tensor, distribution in _require_mapping(key, value).items()
            }
        else:
            extras[key] = convert_number(value)
            require_integers(key, extras[key], maximum=_MAX_COUNT)
    if extras.get("variants"):  # only they are run, so they must include what the other two keys state
        stated = {setting for variant in extras["variants"] for setting in variant.items()}
        settings = [(name, value) for name, value in extras.get("environment", {}).items() if is_kernel_variable(name)]
        for name, value in [*settings, *((SOLVER, solver) for solver in extras.get("solvers", ()))]:
            require_condition(
                (name, value) in stated, f"only variants are run, and none has {name}: {format_excerpt(value)}"
            )
    return extras


def _parse_variant(entry: Any) -> dict[str, str]:
    variant = {name: _parse_text(name, value) for name, value in _require_mapping("a variant", entry).items()}
    for name, value in variant.items():
        if name in OPTION_PATTERNS:
            require_condition(
                bool(re.fullmatch(OPTION_PATTERNS[name], value)),
                f"a variant's {name} cannot be {format_excerpt(value)}",
            )
        elif name != SOLVER and not (re.fullmatch(r"MIOPEN_\w+", name) and is_kernel_variable(name)):
            keys = ", ".join([SOLVER, *OPTION_PATTERNS])
            raise InvalidProblemError(
                f"a variant takes {keys} and kernel-selecting MIOPEN_* names, not {format_excerpt(name)}"
            )
    return variant


def format_inline_problem(problem: Problem) -> str:
    return _format_flow({"op": problem.op} | _get_explicit_fields(problem))


def format_inline_case(case: Case) -> str:
    return _format_flow({"op": case.problem.op} | _create_entry(case))


def format_cases(cases: Sequence[Case]) -> str:
    entries: list[dict[str, Any]] = []
    for case in cases:
        entry = _create_entry(case)
        if not (entries and _merge_directions(entries[-1], entry)):
            entries.append(entry)
    shared = {
        key: entries[0][key]
        for key in ("op", "dtype", "layout", "n")
        if len(entries) > 1 and key in entries[0] and all(entry.get(key) == entries[0][key] for entry in entries)
    }
    lines = [f"version: {VERSION}", *([f"defaults: {_format_flow(shared)}"] if shared else [])]
    lines.append("problems:" if entries else "problems: []")
    lines += (
        f"  - {_format_flow({key: value for key, value in entry.items() if key not in shared})}" for entry in entries
    )
    return "\n".join(lines) + "\n"


def _merge_directions(last: dict[str, Any], entry: dict[str, Any]) -> bool:
    """Merges `entry` into `last` if they differ only in direction. Returns whether it did."""
    if "direction" not in last or entry | {"direction": last["direction"]} != last:
        return False
    earlier = last["direction"]
    last["direction"] = [*([earlier] if isinstance(earlier, str) else earlier), entry["direction"]]
    return True


def _create_entry(case: Case) -> dict[str, Any]:
    entry = {key: getattr(case, key) for key in ("name", "preset") if getattr(case, key) is not None}
    if isinstance(case.problem, Gemm):
        entry["op"] = "gemm"
    entry |= _get_explicit_fields(case.problem)
    extras = {
        "weight": case.weight if case.weight != 1 else None,
        "environment": dict(case.environment),
        "solvers": case.solvers,
        "variants": [dict(variant) for variant in case.variants],
        "data": {
            tensor: _remove_defaults(distribution._asdict(), Distribution()._asdict())
            for tensor, distribution in case.data.items()
        },
        "flops": case.flops,
        "bytes_moved": case.bytes_moved,
    }
    return entry | {key: value for key, value in extras.items() if value}


def _remove_defaults(values: dict[str, Any], implied: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in implied or value != implied[key]}


def _get_explicit_fields(problem: Problem) -> dict[str, Any]:
    """The keys whose values do not follow from the others."""
    implied = _FIELDS[problem.op] | dict.fromkeys(("w_dtype", "b_dtype", "y_dtype"), problem.dtype)
    if isinstance(problem, Conv):
        ones, zeros = (1,) * problem.rank, (0,) * problem.rank
        implied |= {"stride": ones, "dilation": ones, "pad": zeros, "pad_end": problem.pad, "output_pad": zeros}
        implied |= {"w_layout": problem.layout.removeprefix("G"), "y_layout": problem.layout}
        implied["layout"] = layouts.get_channels_first_layout(problem.rank)
        leading = ["direction", "dtype", *_REQUIRED["conv"]]
    else:
        implied["row_strides"] = tuple(length for _, length in problem.stored_shapes)
        implied["batch_strides"] = replace(problem, batch_strides=()).batch_strides
        leading = ["dtype", *_REQUIRED["gemm"]]
    values = {key: getattr(problem, key) for key in _FIELDS[problem.op]}
    explicit = {key: values[key] for key in leading} | _remove_defaults(values, implied)
    if problem.epilogue:
        defaults = vars(Epilogue(activation=problem.epilogue.activation)) | {"activation": "none"}
        del explicit["epilogue"]
        explicit["epilogue"] = _remove_defaults(vars(problem.epilogue), defaults)
    return explicit


_PLAIN_TEXT = re.compile(r"(?!(?:null|true|false|yes|no|on|off)$)[A-Za-z][\w.-]*", re.ASCII | re.IGNORECASE)


def _format_flow(value: Any) -> str:
    """One line of flow-style YAML. PyYAML's emitter is ten times slower and inserts line breaks."""
    if type(value) is int:
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN_TEXT.fullmatch(value):
        return value
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value) + '"'
