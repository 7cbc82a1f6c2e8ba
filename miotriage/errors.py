class UsageError(Exception):
    """An invalid argument, input or environment. It is printed without a traceback, and the exit status is 2."""


class RunStoppedError(Exception):
    """A run of `compare` or `gate` stopped early, by Ctrl-C or a failed journal write, so there is no verdict."""

    def __init__(self, message: str, *, is_interrupted: bool) -> None:
        super().__init__(message)
        self.is_interrupted = is_interrupted


class JournalWriteError(Exception):
    """A journal cannot be appended to, as on a full disk."""
