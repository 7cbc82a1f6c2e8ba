"""Prints a command's events to the standard streams."""

import os
import sys
import threading
from contextlib import nullcontext
from typing import Any, TextIO

from miotriage.errors import UsageError
from miotriage.render.text import escape_control_characters
from miotriage.results import events


class TerminalListener:
    """Notes and the progress bar go to standard error, and partial output to `output_stream`."""

    def __init__(self, output_stream: TextIO) -> None:
        self._output_stream = output_stream
        self._progress_bar: Any = None
        self._failure_count = 0

    def report_event(self, event: events.Event) -> None:
        match event:
            case events.JobFinished(failed) if self._progress_bar is not None:
                if failed:
                    self._failure_count += 1
                    self._progress_bar.set_postfix_str(f"{self._failure_count} failed", refresh=False)
                self._progress_bar.update()
            case events.PhaseStarted():
                self._close_progress_bar()
                self._progress_bar = _create_progress_bar(event) if sys.stderr.isatty() else None
            case events.PhaseFinished():
                self._close_progress_bar()
            case events.Note(text):
                with nullcontext() if self._progress_bar is None else self._progress_bar.external_write_mode():
                    print_note(text)
            case events.PartialOutput(text):
                self.print_text(text)
            case events.FindingUpdated():
                self._print_finding(event)
            case events.CommitTested(commit, outcome):
                print_note(f"  {commit[:12]} {outcome}")

    def print_text(self, text: str) -> None:
        if text:
            write_stream(self._output_stream, f"{escape_control_characters(text)}\n")

    def _close_progress_bar(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
        self._progress_bar, self._failure_count = None, 0

    def _print_finding(self, event: events.FindingUpdated) -> None:
        from miotriage.render.finding.text import format_commit_lines, format_finding, format_finding_headline

        record = event.record
        if event.step == "found":
            print_note(f"found {format_finding_headline(record, event.problem_count)}")
        elif event.step == "explained":
            self.print_text(f"\n[{event.number}] {format_finding(record, event.problem_count)}")
        else:
            self.print_text("\n".join(f"[{event.number}] {line}" for line in format_commit_lines(record)))


def _create_progress_bar(phase: events.PhaseStarted) -> Any:
    from tqdm import tqdm

    tqdm.monitor_interval = 0
    tqdm.set_lock(threading.RLock())  # the default is a multiprocessing lock, which starts a resource tracker process
    return tqdm(desc=phase.description, total=phase.job_count, unit=" problems", leave=False)


def print_note(text: str) -> None:
    write_stream(sys.stderr, f"{escape_control_characters(text)}\n")


def write_stream(stream: TextIO, content: str | bytes) -> None:
    """A broken pipe, as after `| head`, changes neither the exit status nor the files. Other errors are raised."""
    try:
        if isinstance(content, bytes):
            stream.buffer.write(content)
        else:
            stream.write(content)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            name = "standard error" if stream is sys.stderr else "standard output"
            raise UsageError(f"cannot write to {name}: {error.strerror}") from None
