from typing import Any

from miotriage.commands.inputs import encode_skipped_lines
from miotriage.formats.reading import ParsedInput
from miotriage.problems import Case
from miotriage.problems.limits import list_index_overflows


def encode_parsed_input(parsed: ParsedInput) -> dict[str, Any]:
    return {
        "problems": [case.problem.to_json() for case in parsed.cases],
        "origins": [_encode_origin(case) for case in parsed.cases],
        "huge": [[overflow._asdict() for overflow in list_index_overflows(case.problem)] for case in parsed.cases],
        "skipped": encode_skipped_lines(parsed),
    }


def _encode_origin(case: Case) -> dict[str, Any]:
    """Every field of `case` but the problem, so that the JSON reads back to the same run."""
    origin = {key: value for key, value in vars(case).items() if key != "problem"}
    return origin | {"data": {tensor: distribution._asdict() for tensor, distribution in case.data.items()}}
