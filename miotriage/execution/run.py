"""Runs a list of cases, and records the header and the results in the journal."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from miotriage.errors import JournalWriteError, UsageError
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case
from miotriage.results.events import JobFinished, PhaseStarted
from miotriage.results.result import Job, Result
from miotriage.results.run import Run, RunHeader, has_same_settings
from miotriage.results.verdict import Verdict
from miotriage.storage.journal import Journal, read_header, read_run
from miotriage.storage.resume import require_resumable
from miotriage.version import __version__


def run_cases(
    cases: Sequence[Case],
    executor: JobExecutor,
    directory: Path | None = None,
    *,
    instance: str | int | None = None,
    resume: bool = False,
    time: bool = False,
    header_fields: Mapping[str, Any] | None = None,
    on_pending: Callable[[Sequence[Case]], None] = lambda cases: None,
) -> Run:
    """The results are in the order of `cases`. `on_pending` receives the cases that no stored result covers.

    After Ctrl-C or a full disk the run has the results so far, and the reason in its header's `stopped`.
    """
    report_event = executor.listener.report_event
    with RunRecorder(executor, create_header(executor, instance, len(cases), header_fields), directory) as recorder:
        run, pending = recorder.run, list(cases)
        if directory and read_header(directory):
            if not resume:
                raise UsageError(f"{directory} already holds a run: name a new directory, or use `run --resume`")
            pending = _resume_run(run, directory, cases, executor)
        for stored in run.by_problem.values():
            report_event(JobFinished(any(result.failed for result in stored.values())))
        on_pending(pending)
        with recorder.record_results():
            executor.schedule_precompile(pending, instance)
            for _, results in recorder.run_jobs([Job(case, instance, executor.settings.seed) for case in pending]):
                report_event(JobFinished(any(result.failed for result in results)))
            if time:  # only after the last trial, which would disturb the timing
                report_event(PhaseStarted("timing", len(cases)))
                for case in list(run.cases.values()):
                    for result in list(run.by_problem[case.problem].values()):
                        if result.verdict == Verdict.PASS and result.ms is None:
                            recorder.add_result(case, executor.time_instance(case, result))
                    report_event(JobFinished())
    run.by_problem = {case.problem: found for case in cases if (found := run.by_problem.get(case.problem))}
    return run


class RunRecorder:
    """A context manager that adds results to `run`, and to the journal in `directory` unless that is None."""

    def __init__(self, executor: JobExecutor, header: RunHeader, directory: Path | None) -> None:
        self.run, self._executor = Run(header, directory), executor
        self._journal = Journal(directory) if directory else None
        self._has_header = False

    def __enter__(self) -> "RunRecorder":
        return self

    def __exit__(self, *error: object) -> None:
        if self._journal:
            self._journal.__exit__()

    @contextmanager
    def record_results(self) -> Iterator[None]:
        """Ctrl-C or a full disk ends the block without an exception, and sets the header's `stopped`."""
        try:
            yield
        except KeyboardInterrupt:
            self.run.header.stopped = "interrupted"
        except JournalWriteError as error:
            self.run.header.stopped = str(error)

    def run_jobs(
        self, jobs: Iterable[Job], should_record: Callable[[Job, Result], bool] = lambda job, result: True
    ) -> Iterator[tuple[Job, list[Result]]]:
        def record_result(job: Job, result: Result) -> None:
            if should_record(job, result):
                self.add_result(job.case, result)

        if self._journal and not self._has_header:
            self._has_header = True
            self._journal.write_header(self.run.header)
            self._write_digests(self._journal, self._executor.spec.files)
            if digests := self._executor.dependencies.digests:  # of the executor's earlier runs
                self._write_digests(self._journal, digests)
        for job, results in self._executor.run_confirmed_jobs(jobs, record_result):
            if job.case.problem in self.run.by_problem:
                if self._journal:
                    self._journal.write_finished(job.case)
                self.run.finished.add(job.case.problem)
            yield job, results

    def add_result(self, case: Case, result: Result) -> None:
        self.run.add_result(case, result)
        dependencies, header = self._executor.dependencies, self.run.header
        if has_new_libraries := not dependencies.libraries.items() <= header.libraries.items():
            header.libraries = {**header.libraries, **dependencies.libraries}
        if self._journal:
            if has_new_libraries:
                self._journal.write_libraries(header.libraries)
            if digests := dependencies.drain_digests():
                self._write_digests(self._journal, digests)
            self._journal.write_result(case, result)

    def rewrite_header(self) -> None:
        if self._journal:
            with suppress(JournalWriteError):  # the journal then reads as unfinished
                self._journal.write_header(self.run.header)

    def _write_digests(self, journal: Journal, digests: dict[str, str]) -> None:
        journal.write_files(digests)
        dependencies = self._executor.dependencies
        if not self.run.header.shard or dependencies.is_cluster:
            return
        if content_digests := dependencies.compute_content_digests(digests):
            journal.write_files(content_digests)


def create_header(
    executor: JobExecutor, instance: str | int | None, planned: int | None, fields: Mapping[str, Any] | None = None
) -> RunHeader:
    """`planned` is None for an exploration, until it has ended."""
    spec, settings = executor.spec, executor.settings
    header = RunHeader(
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        miotriage=__version__,
        target=spec.label,
        bundled=spec.bundled,
        driver_command=list(spec.argv),
        source_hash=spec.source_hash,
        device=executor.device,
        libraries={},
        environment=executor.environment,
        seed=settings.seed,
        tolerance=settings.tolerance,
        timeout=settings.timeout,
        instance=instance,
        planned=planned,
        inputs=[],
        skipped=[],
    )
    if python := spec.environment.python:
        header = header.replace_fields(python=python, python_version=spec.environment.interpreter.version)
    if assignments := spec.environment.get_recorded_assignments():
        header = header.replace_fields(env=assignments)
    return header.replace_fields(**{**(fields or {}), **({"commit": spec.commit} if spec.commit else {})})


def _resume_run(run: Run, directory: Path, cases: Sequence[Case], executor: JobExecutor) -> list[Case]:
    """Adds the stored results to `run`, and returns the pending cases. Each problem is hashed few times."""
    stored = read_run(directory)
    require_resumable(
        stored,
        run.header,
        executor.spec.repository_directory,
        executor.spec.files,
        executor.dependencies.compute_digests,
        is_cluster=executor.dependencies.is_cluster,
    )
    if not stored.has_only_errors:
        run.header.libraries = dict(stored.header.libraries)
    # An error, such as too little memory or a lost device, may not recur. Nor may a hang under another timeout.
    retried = (Verdict.ERROR,) if stored.header.timeout == run.header.timeout else (Verdict.ERROR, Verdict.HANG)
    unfinished = set(stored.by_problem) - stored.finished
    pending = []
    for case in cases:
        results = stored.by_problem.pop(case.problem, {})
        if (
            not results
            or (unfinished and case.problem in unfinished)
            or not has_same_settings(case, stored.cases[case.problem])
            or any(result.verdict in retried or result.pass_detail.lacks_later_checks for result in results.values())
        ):
            pending.append(case)
        else:
            run.cases[case.problem], run.by_problem[case.problem] = case, results
    if stored.by_problem:
        raise UsageError(f"{directory} holds problems that this input lacks; start a new run without --resume")
    run.finished.update(run.by_problem)
    return pending
