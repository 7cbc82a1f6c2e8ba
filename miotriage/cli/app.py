"""The `miotriage` program. It defers its imports until the fork server has been started."""

import gc
import os
import signal
import sys
import traceback
from contextlib import nullcontext, suppress
from typing import NoReturn

from miotriage.errors import UsageError
from miotriage.results.verdict import ExitStatus
from miotriage.version import __version__
from miotriage.workers.fork_server import prefork_server

_WITHOUT_WORKERS = {"parse", "report", "merge", "init", "-h", "--help"}


def main() -> None:
    _open_closed_streams()
    # Always buffered: with PYTHONUNBUFFERED, a partial write to a full disk is not reported.
    sys.stdout = open(sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
    try:
        try:
            sys.exit(_run_command(sys.argv[1:]))
        finally:
            gc.freeze()  # skips the garbage collection at interpreter exit
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(ExitStatus.INTERRUPTED)
    except (UsageError, OSError) as error:
        _exit_with_message(ExitStatus.USAGE_ERROR, f"error: {error}")
    except Exception:  # the interpreter would exit with 1, which means that a kernel failed
        message = f"{traceback.format_exc()}internal error: this is a bug in miotriage, not a verdict"
        _exit_with_message(ExitStatus.INCOMPLETE, message)


def _run_command(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"miotriage {__version__}")
        return ExitStatus.PASSED
    with prefork_server() if arguments and arguments[0] not in _WITHOUT_WORKERS else nullcontext():
        gc.set_threshold(200_000)  # collections find no garbage, and take a third of a large input's time
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # handles SIGTERM like Ctrl-C
        from miotriage.cli.destinations import clear_destination

        clear_destination(arguments)
        from miotriage.cli.dispatch import dispatch_command

        return dispatch_command(arguments)


def _exit_with_message(exit_status: int, message: str) -> NoReturn:
    from miotriage.render.terminal.listener import print_note, write_stream

    with suppress(UsageError):  # standard error is not writable
        print_note(message)
    with suppress(UsageError):  # discards unwritable output, whose flush at exit would change the status
        write_stream(sys.stdout, "")
    sys.exit(exit_status)


def _open_closed_streams() -> None:
    """Otherwise the next file or socket would reuse a closed stream's descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), mode, closefd=False))  # noqa: SIM115
