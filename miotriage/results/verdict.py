"""The verdict of a trial, and the exit status of a command."""

from enum import IntEnum, StrEnum, auto


class Verdict(StrEnum):
    """In order of decreasing severity."""

    FAULT = auto()
    CRASH = auto()
    HANG = auto()
    FLAKY = auto()
    MISMATCH = auto()
    UNSUPPORTED = auto()
    ERROR = auto()
    PASS = auto()

    @property
    def severity(self) -> int:
        """0 for `PASS`. Where several verdicts apply, the one with the highest severity is reported."""
        return _SEVERITIES[self]

    @property
    def is_failure(self) -> bool:
        return self in FAILURES


_SEVERITIES = {verdict: severity for severity, verdict in enumerate(reversed(Verdict))}
FAILURES = (Verdict.FAULT, Verdict.CRASH, Verdict.HANG, Verdict.FLAKY, Verdict.MISMATCH)
NOT_JUDGED = (Verdict.UNSUPPORTED, Verdict.ERROR)
WRONG_OUTPUT_VERDICTS = (Verdict.FLAKY, Verdict.MISMATCH)  # a race gives either, from one run to the next


class ExitStatus(IntEnum):
    PASSED = 0  # everything requested was tested and passed
    FAILED = 1
    USAGE_ERROR = 2
    INCOMPLETE = 125  # `git bisect run` skips the commit
    INTERRUPTED = 130  # 128 + SIGINT

    @classmethod
    def from_flags(cls, *, has_failure: bool = False, is_incomplete: object) -> "ExitStatus":
        """A failure takes precedence: it remains one whatever the untested problems would show."""
        return cls.FAILED if has_failure else cls.INCOMPLETE if is_incomplete else cls.PASSED
