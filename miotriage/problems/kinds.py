"""The problem types, and their decoding from JSON."""

from collections.abc import Mapping
from typing import Any

from miotriage.problems.base import get_field_names
from miotriage.problems.checks import require_one_of
from miotriage.problems.conv import Conv
from miotriage.problems.epilogue import Epilogue
from miotriage.problems.gemm import Gemm

Problem = Conv | Gemm
PROBLEM_TYPES: dict[str, type[Problem]] = {Conv.op: Conv, Gemm.op: Gemm}


def decode_problem(record: Mapping[str, Any]) -> Problem:
    """The inverse of `to_json`. Missing keys take their defaults."""
    return _get_problem_type(record)(**_decode_fields(record))


def restore_problem(record: Mapping[str, Any]) -> Problem:
    """Decodes the output of `to_json` without repeating its validation, which would dominate the time."""
    problem_type, values = _get_problem_type(record), _decode_fields(record)
    if values.keys() != get_field_names(problem_type):
        return problem_type(**values)
    problem = object.__new__(problem_type)
    vars(problem).update(values)
    if "output" in record:  # a cached property
        vars(problem)["output"] = tuple(record["output"])
    return problem


def _get_problem_type(record: Mapping[str, Any]) -> type[Problem]:
    op = record.get("op", "conv")
    require_one_of("op", op, PROBLEM_TYPES)
    return PROBLEM_TYPES[op]


def _decode_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {key: tuple(value) if type(value) is list else value for key, value in record.items()}
    values.pop("op", None)
    values.pop("output", None)
    if values.get("epilogue") is not None:
        values["epilogue"] = Epilogue(**values["epilogue"])
    return values
