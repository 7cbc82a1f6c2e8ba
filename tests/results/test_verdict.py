import pytest

from miotriage.results.result import sort_by_severity
from miotriage.results.verdict import NOT_JUDGED, ExitStatus, Verdict


def test_severity_order_and_categories():
    verdicts = sort_by_severity(sorted(Verdict), Verdict)
    assert verdicts == ["fault", "crash", "hang", "flaky", "mismatch", "unsupported", "error", "pass"]
    assert [verdict for verdict in verdicts if verdict.is_failure] == verdicts[:5]
    assert [verdict for verdict in verdicts if verdict in NOT_JUDGED] == ["unsupported", "error"]


@pytest.mark.parametrize(
    ("has_failure", "is_incomplete", "expected"), [(False, False, 0), (False, True, 125), (True, True, 1)]
)
def test_failure_takes_precedence_in_the_exit_status(has_failure, is_incomplete, expected):
    assert ExitStatus.from_flags(has_failure=has_failure, is_incomplete=is_incomplete) == expected
