"""Compares two runs: their verdicts, then their speeds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from miotriage.execution.executor import JobExecutor
from miotriage.execution.paired_timing import PROCESS_PAIRS, compare_times_across
from miotriage.formats.printing import format_problem_command
from miotriage.problems import Case
from miotriage.results.details import LATER_CHECKS, Detail
from miotriage.results.result import Result
from miotriage.results.run import Run
from miotriage.results.verdict import Verdict
from miotriage.targets.spec import TargetSpec
from miotriage.timing.rates import mark_timing_error
from miotriage.timing.sampling import TimingComparison, TimingOptions
from miotriage.triage.compare.accuracy import lacks_accuracy
from miotriage.triage.compare.changes import (
    Change,
    ComparedRuns,
    apply_speed,
    apply_stored_speed,
    compare_verdicts,
    get_stored_band,
)
from miotriage.triage.compare.settings import apply_settings

ResultRecorder = Callable[[Run, Case, Result], None]


def describe_device_difference(old: Run, new: Run) -> str | None:
    old_device, new_device = (f"{run.header.device.name} ({run.header.device.model})" for run in (old, new))
    if old_device == new_device:
        return None
    return (
        f"The devices differ: {old_device} against {new_device}. The device may cause a change of verdict, "
        "and nothing is classified as slower or faster."
    )


def get_case_results(run: Run, case: Case) -> list[Result]:
    """At least one: a problem that the run did not finish gets an `error`."""
    results = list(run.by_problem.get(case.problem, {}).values())
    if case.problem not in run.finished:
        detail = Detail(message="the run has no complete result for it")
        results.append(Result(case.problem, None, Verdict.ERROR, detail, command=format_problem_command(case.problem)))
    return results


def compare_runs(cases: Iterable[Case], old: Run, new: Run) -> list[Change]:
    """Compares verdicts and accuracy, but not speed."""
    changes = (compare_verdicts(case, get_case_results(old, case), get_case_results(new, case)) for case in cases)
    return [apply_settings(change, old, new) for change in changes]


def count_unmeasured(cases: Iterable[Case], old: Run, new: Run) -> int:
    """The number of problems whose accuracy cannot be compared although both sides pass."""
    return sum(lacks_accuracy(get_case_results(old, case), get_case_results(new, case)) for case in cases)


def describe_missing_checks(cases: Iterable[Case], old: Run, new: Run) -> list[str]:
    notes = []
    if count := count_unmeasured(cases, old, new):
        notes.append(f"Accuracy was not compared for {count:,} of the problems: a side did not record its error.")
    old_lacks, new_lacks = (any(each.pass_detail.lacks_later_checks for each in run.results) for run in (old, new))
    if old_lacks and not new_lacks and any(result.failed for result in new.results):
        notes.append(
            f"The old run did not check {LATER_CHECKS}, so a failure of those kinds may be older than it appears. "
            "Run the old version again to tell."
        )
    return notes


def compare_speeds(
    changes: Sequence[Change],
    old: Run,
    new: Run,
    old_side: TargetSpec | JobExecutor,
    executor: JobExecutor,
    options: TimingOptions,
    record_result: ResultRecorder = Run.add_result,
) -> Iterator[Change]:
    """Yields each of `changes`, timed if both sides have a correct instance. `executor` runs the new side.

    It also runs the old side, unless that has an executor of its own; the order of `changes` may then differ.
    `record_result` replaces a run's pass that failed during timing.
    """
    if isinstance(old_side, JobExecutor):
        sides = (old, old_side.spec, old_side), (new, executor.spec, executor)
        compare_times, pass_count = partial(compare_times_across, old_side, executor), PROCESS_PAIRS
    else:
        sides = (old, old_side, executor), (new, executor.spec, executor)
        compare_times, pass_count = partial(executor.compare_times, old_side), 1
    pending: dict[int, TimingComparison | None] = dict.fromkeys(range(len(changes)))  # with the earlier passes' result
    for remaining_passes in reversed(range(pass_count)):
        if isinstance(old_side, JobExecutor):
            old_side.stop_workers()
            executor.stop_workers()
        for index, earlier in list(pending.items()):
            change, case = changes[index], changes[index].case
            old_results, new_results = get_case_results(old, case), get_case_results(new, case)
            old_names, new_names = _list_passed_instances(old_results), _list_passed_instances(new_results)
            if old_names and new_names:
                problem_options = replace(options, problems=len(changes), seed=options.seed + index)
                response = compare_times(case, old_names, new_names, problem_options)
                if isinstance(response, TimingComparison):
                    pending[index] = speed = earlier.add_repetition(response) if earlier else response
                    if remaining_passes and speed.shows_difference(problem_options):
                        continue
                    change = apply_speed(change, old_results, new_results, speed)
                else:
                    for run, result in _isolate_timing_error(case, sides, response):
                        record_result(run, case, result)
                    change = compare_verdicts(case, get_case_results(old, case), get_case_results(new, case))
            del pending[index]
            yield change


def _isolate_timing_error(
    case: Case, sides: Iterable[tuple[Run, TargetSpec, JobExecutor]], error: object
) -> list[tuple[Run, Result]]:
    """An `error` result for each instance that also fails when timed in isolation; if none does, for the new side."""
    passes = [
        (run, spec, executor, each)
        for run, spec, executor in sides
        for each in get_case_results(run, case)
        if each.verdict == Verdict.PASS
    ]
    isolated = [(run, executor.time_instance(case, result, spec)) for run, spec, executor, result in passes]
    last_run, *_, last_pass = passes[-1]
    errors = [(run, result) for run, result in isolated if result.verdict != Verdict.PASS]
    return errors or [
        (last_run, mark_timing_error(last_pass, f"{error} (with the other instances; none failed in isolation)"))
    ]


def compare_stored(cases: Sequence[Case], old: Run, new: Run, *, time: bool = True) -> ComparedRuns:
    """For runs that were not timed together."""
    changes, notes, device_note = [], [], describe_device_difference(old, new)
    if not device_note and new.header.device.name == "driver":
        device_note = "A driver's run does not record its device, so nothing is classified as slower or faster."
    device = None if device_note else new.header.device.name
    for change in compare_runs(cases, old, new):
        old_results, new_results = get_case_results(old, change.case), get_case_results(new, change.case)
        is_comparable = time and change.judged
        changes.append(apply_stored_speed(change, old_results, new_results, device) if is_comparable else change)
    if device_note:
        notes.append(device_note)
    elif device and any(change.speed for change in changes):
        notes.append(
            f"The runs were timed separately, so only a change above {get_stored_band(device):.0%} counts. "
            "Compare the two targets themselves for a more precise result."
        )
    if untimed_count := sum(change.change == "same" and not change.speed for change in changes):
        suffix = ": both runs need --time for that" if time else ""
        notes.append(f"Speed was not compared for {untimed_count:,} of the problems{suffix}.")
    old_fields, new_fields = (run.header.to_json() | run.header.device.to_json() for run in (old, new))
    for key in ("seed", "tolerance", "instance", "timeout", *(("driver", "compiler") if device else ())):
        if old_fields.get(key) != new_fields.get(key):
            default = "all" if key == "instance" else "the default"
            values = [default if value is None else value for value in (old_fields.get(key), new_fields.get(key))]
            notes.append(f"The runs differ in {key}: {values[0]} against {values[1]}.")
    return ComparedRuns(old, new, changes, notes + describe_missing_checks(cases, old, new))


def _list_passed_instances(results: Sequence[Result]) -> list[str]:
    return [result.instance for result in results if result.verdict == Verdict.PASS and result.instance]
