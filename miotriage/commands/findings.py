"""Bisects a run's failures and stores the findings in its run directory, for `bisect` and `explore`."""

import os
from dataclasses import dataclass

from miotriage.commands.finding_files import create_finding, write_finding_files
from miotriage.execution.executor import JobExecutor
from miotriage.formats.printing import format_problem_command
from miotriage.output_files import BISECT, write_file
from miotriage.problems.neighbours import estimate_work
from miotriage.render.finding.script import format_replay_script, is_detectable_by_guard
from miotriage.render.terminal.run_summary import format_headline
from miotriage.results.events import BisectStepFinished, Event, FindingUpdated, Listener, Note, PartialOutput
from miotriage.results.finding import BisectDocument
from miotriage.results.finding_state import FindingState
from miotriage.results.limits import DEFAULT_ALIGNMENT
from miotriage.results.recording import Recording
from miotriage.results.result import SPECIAL_DATA, Result
from miotriage.results.run import HeaderFields, Run
from miotriage.results.verdict import ExitStatus
from miotriage.storage.documents import VERSION, write_document
from miotriage.targets.spec import TargetSpec
from miotriage.triage.bisect.bisection import Bisection, Limits, bisect_failures
from miotriage.triage.bisect.commits import CommitSearch, History, OpenRevision
from miotriage.triage.bisect.shrinking import is_expensive
from miotriage.workers.protocol import RecordLaunchesRequest


@dataclass(frozen=True)
class BisectResult:
    run: Run
    bisection: Bisection
    stored: BisectDocument

    @property
    def exit_status(self) -> int:
        return ExitStatus.INTERRUPTED if self.bisection.interrupted else self.run.exit_status


def get_work_tree_fields(spec: TargetSpec) -> HeaderFields:
    """Run header fields with the label of `spec` without its revision, for reproducers that can show a fix."""
    label = spec.label
    if spec.trees:
        # Both a directory and a revision may contain "@". As in resolve_target, the longest directory wins.
        prefixes = [label[:index] for index, character in enumerate(label) if character == "@"]
        label = next((each for each in reversed(prefixes) if os.path.exists(os.path.expanduser(each))), prefixes[0])  # noqa: PTH110, PTH111
    return {"work_tree_target": label}


class BisectSession:
    """Call `bisect_failures` while `executor` is open, then optionally `search_commits`, then `store_findings`."""

    def __init__(self, run: Run, executor: JobExecutor, listener: Listener) -> None:
        self.bisection = Bisection(interrupted=run.header.stopped == "interrupted")
        self._run, self._executor, self._listener = run, executor, listener
        self._explained: list[FindingState] = []
        self._scripts: dict[FindingState, str] = {}
        self._no_script_reasons: dict[FindingState, str] = {}

    def bisect_failures(self, limits: Limits) -> None:
        run, header = self._run, self._run.header
        if self.bisection.interrupted or run.exit_status != ExitStatus.FAILED:
            return
        self._listener.report_event(PartialOutput(format_headline(run)))
        self.bisection = bisect_failures(
            run.results,
            self._executor,
            cases=run.cases,
            instance=header.instance,
            seed=header.seed,
            on_gpu=header.device.name != "cpu",
            limits=limits,
            listener=self,
        )

    def search_commits(self, history: History, open_revision: OpenRevision) -> None:
        findings, header, listener = self.bisection.findings, self._run.header, self._listener
        search = CommitSearch(history, open_revision, findings, header.instance, header.seed, listener)
        try:
            for number, finding in enumerate([] if self.bisection.interrupted else findings, 1):
                listener.report_event(Note(f"\nsearching {history.good[:12]}..{history.bad[:12]} for finding {number}"))
                finding.commit_search = search.find_first_commit(finding)
                finding.other_commits += search.list_other_commits(finding)
                self._report_finding("commits_searched", finding, number)
        except KeyboardInterrupt:
            self.bisection.interrupted = True

    def store_findings(self) -> BisectResult:
        """Writes each finding's directory, and bisect.json."""
        run, bisection = self._run, self.bisection
        assert run.directory
        records = []
        for number, finding in enumerate(bisection.findings, 1):
            if finding not in self._explained:
                finding.notes.append("interrupted before it was finished")
                self._report_explained(finding)
            directory = run.directory / f"finding-{number}"
            script_name = "reproduce.py" if finding in self._scripts else None
            record = create_finding(finding, run.header).replace_fields(
                folder=directory.name, script=script_name, no_script=self._no_script_reasons.get(finding)
            )
            write_finding_files(directory, record, finding, run)
            if script_name:
                write_file(directory / script_name, self._scripts[finding])
            records.append(record)
        document = BisectDocument(
            version=VERSION,
            run=run.header,
            findings=records,
            unexplored=bisection.unexplored,
            trials=bisection.trials,
            real_faults=bisection.real_faults,
            seconds=round(bisection.seconds, 2),
            interrupted=bisection.interrupted,
        )
        write_document(run.directory, BISECT, document.to_json())
        return BisectResult(run, bisection, document)

    def report_event(self, event: Event) -> None:
        match event:
            case BisectStepFinished("explained", finding):
                self._report_explained(finding)
                self._record_script(finding)
            case BisectStepFinished("shrunk", finding):
                command = format_problem_command(finding.minimal)
                self._listener.report_event(Note(f"shrank the {finding.first.verdict} to {command}"))
            case BisectStepFinished(step, finding):
                self._report_finding(step, finding)
            case _:
                self._listener.report_event(event)

    def _report_explained(self, finding: FindingState) -> None:
        self._explained.append(finding)
        self._report_finding("explained", finding, len(self._explained))

    def _report_finding(self, step: str, finding: FindingState, number: int | None = None) -> None:
        record = create_finding(finding, self._run.header)
        self._listener.report_event(FindingUpdated(step, number, record, self._run.planned_count))

    def _record_script(self, finding: FindingState) -> None:
        spec, failure = self._executor.spec, select_replay_failure(finding)
        reason = get_no_script_reason(finding, failure)
        if reason or not spec.capabilities.uses_worker_device or not failure.instance:
            self._no_script_reasons[finding] = reason or "the target has no sources"
            return
        response = self._executor.submit_request(
            RecordLaunchesRequest(spec.repository_directory, failure.problem, failure.instance)
        )
        if isinstance(response, Recording):
            self._scripts[finding] = format_replay_script(failure, response, is_intermittent=bool(finding.rate))
        else:
            self._no_script_reasons[finding] = str(response)


def select_replay_failure(finding: FindingState) -> Result:
    """The smallest failure, unless its read ends before the guard page and that of a cheap input problem does not."""
    cheap = [result for result in finding.results if not is_expensive(result.problem)]
    cheap.sort(key=lambda result: estimate_work(result.problem))
    detectable = (result for result in (finding.smallest, *cheap) if is_detectable_by_guard(result, DEFAULT_ALIGNMENT))
    return next(detectable, finding.smallest)


def get_no_script_reason(finding: FindingState, failure: Result) -> str | None:
    """Why a replay of `failure` could pass while the bug is still there."""
    if finding.earlier:
        return "it needs earlier problems"
    if failure.is_launcher_error:
        return "the launcher fails, and a script holds only the kernels"
    if failure.detail.alignment:
        return "it needs misaligned tensors"
    if failure.mismatch_detail.cache_key:
        return "it needs the state that the target keeps between calls, so only the command in command.txt shows it"
    if (data := failure.detail.data) in SPECIAL_DATA:
        return f"it needs {data} data, which only the command in command.txt generates"
    if finding.is_data_dependent or (finding.create_case(failure.problem).data and data == "real"):
        return "it depends on the data, and a script generates its own"
    return None
