"""An external driver as a target: one process for each launch, with a verdict parsed from its output."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from miotriage.devices.errors import DeviceUnavailable
from miotriage.formats.invocation import NotRepresentableError
from miotriage.problems import Case, Problem
from miotriage.problems.settings import CK_OPTIONS, Variant, filter_variants, format_variant
from miotriage.results.result import Job, Outcome, create_outcome, sort_by_severity
from miotriage.results.verdict import Verdict
from miotriage.targets.driver.ck_profiler import CkProfiler
from miotriage.targets.driver.miopen_driver import MIOpenDriver
from miotriage.targets.driver.outcome import FATAL_VERDICTS, format_tail
from miotriage.targets.driver.program import Program
from miotriage.targets.driver.variables import is_tuning_requested
from miotriage.targets.loaded import LoadContext, TrialSkippedError

_PASS_MESSAGE = "checked by the driver's own verification, which is weaker than miotriage's"
_UNKNOWN_ACCESS = dict.fromkeys(("tensor", "access", "side", "bytes", "where", "path", "kernel", "block", "thread"))
_HELP_SECONDS = 120.0
_GRACE_SECONDS = 60  # the driver is killed on time; the watchdog is for a process that cannot be
_MAX_PROCESSES_PER_RUN = 4  # a listing, the run, and its reruns with another reference or argument count
_TUNING_SECONDS = 4 * 7200  # MIOpen tunes each solver for up to 2 hours by default


class ExternalDriver:
    def __init__(self, argv: tuple[str, ...], cwd: Path | None, context: LoadContext) -> None:
        self._context = context
        program = Program(argv, cwd, Path(tempfile.mkdtemp(dir=context.temporary_directory)))
        try:
            help_text = program.run_process(["conv", "--help"], _HELP_SECONDS).text
        except OSError as error:
            raise DeviceUnavailable(f"cannot run {argv[0]}: {error.strerror}") from None
        self._miopen, self._ck = MIOpenDriver(program, help_text), CkProfiler(program)
        identification = f"{help_text} {Path(argv[-1]).name}"
        is_ck = re.search("cannot find operation|ckProfiler", identification, re.IGNORECASE)
        is_miopen = re.search("MIOpen ?Driver", identification, re.IGNORECASE)
        # A program that matches neither, or both as miotriage does, gets each problem in the first syntax that has it.
        self._drivers: list[MIOpenDriver | CkProfiler] = [self._miopen, self._ck]
        if bool(is_ck) != bool(is_miopen):
            self._drivers = [self._ck if is_ck else self._miopen]
        self._selected: tuple[Case | None, MIOpenDriver | CkProfiler] = None, self._drivers[0]

    def list_instances(self, case: Case, requested: str | int | None = None) -> list[str]:
        errors = []
        has_ck_options = any(not variant.keys().isdisjoint(CK_OPTIONS) for variant in case.variants)
        for driver in reversed(self._drivers) if has_ck_options else self._drivers:
            seconds = self._restart_timeout(case.problem, call_count=len(case.variants))
            try:
                names = driver.list_instances(case, requested, seconds)
            except NotRepresentableError as error:
                errors.append(str(error))
            else:
                self._selected = case, driver
                return names
        raise TrialSkippedError(Verdict.UNSUPPORTED, "; ".join(errors))

    def run_trial(self, job: Job, instance: str) -> Outcome:
        if job.guard_only:
            raise TrialSkippedError(Verdict.UNSUPPORTED, "an outside driver places its own buffers")
        driver = self._get_driver(job.case, instance)
        seconds = self._restart_timeout(job.case.problem, call_count=len(job.case.variants))
        variants = driver.select_variants(job.case, instance, seconds)
        outcomes = []
        for variant in variants:
            outcome = self._run_variant(driver, job.case, variant, instance)
            if len(variants) > 1 and outcome.verdict != Verdict.PASS:
                message = f"{outcome.detail.message} (with {format_variant(variant) or 'default settings'})"
                outcome = Outcome(outcome.verdict, outcome.detail.replace_fields(message=message))
            outcomes.append(outcome)
            if outcome.verdict in FATAL_VERDICTS:  # one real fault is enough
                break
        worst = sort_by_severity(outcomes)[0]
        if worst.verdict == Verdict.PASS and job.case.data:
            raise TrialSkippedError(
                Verdict.UNSUPPORTED, "an outside driver generates its own data, so this case's `data` is not run"
            )
        return worst

    def _run_variant(self, driver: MIOpenDriver | CkProfiler, case: Case, variant: Variant, instance: str) -> Outcome:
        outcomes = {}
        for side in driver.list_guard_sides(case):
            seconds = self._restart_timeout(case.problem, variant)
            parsed, output = driver.run_instance(case.problem, variant, instance, seconds, side, timed=False)
            detail = (_UNKNOWN_ACCESS if parsed.verdict == Verdict.FAULT else {}) | (parsed.fields or {})
            if output and parsed.verdict not in (Verdict.PASS, Verdict.UNSUPPORTED):
                detail |= {"call": output.call, "output": format_tail(output)}
            outcomes[side] = create_outcome(parsed.verdict, parsed.message, **detail, checked_by="driver")
            if parsed.verdict not in (Verdict.PASS, Verdict.MISMATCH):  # one real fault is enough
                break
        outcome = _combine_sides(outcomes)
        if outcome.verdict == Verdict.PASS and (reason := driver.describe_unapplied_settings(variant)):
            return create_outcome(Verdict.UNSUPPORTED, reason, checked_by="driver")
        return outcome

    def create_sampler(self, case: Case, instance: str, seed: int) -> Callable[[int], list[float]]:
        """A sample is the mean over the instance's variants, so that a slowdown in any of them shows."""
        driver = self._get_driver(case, instance)
        variants = filter_variants(
            driver.select_variants(case, instance, self._restart_timeout(case.problem)), exclude=["init"]
        )

        def take_sample(variant: Variant) -> float:
            seconds = self._restart_timeout(case.problem, variant)
            parsed, _ = driver.run_instance(case.problem, variant, instance, seconds, side=None, timed=True)
            if parsed.verdict != Verdict.PASS or not parsed.ms:
                raise TrialSkippedError(Verdict.ERROR, parsed.message or "the driver printed no time")
            return parsed.ms

        return lambda samples: [sum(map(take_sample, variants)) / len(variants) for _ in range(samples)]

    def _get_driver(self, case: Case, instance: str) -> MIOpenDriver | CkProfiler:
        if self._selected[0] != case:
            self.list_instances(case, instance)
        return self._selected[1]

    def _restart_timeout(self, problem: Problem, variant: Variant | None = None, call_count: int = 0) -> float:
        """The timeout of one process. `variant` is that of a call that may tune; `call_count` counts listings."""
        tuning_seconds = _TUNING_SECONDS if variant is not None and is_tuning_requested(variant) else 0
        # A driver compiles, tries every solver, and may verify with loops on one host core.
        seconds = self._context.timeout or 300 + problem.flops / 2e7 + tuning_seconds
        self._context.restart_watchdog((_MAX_PROCESSES_PER_RUN + call_count) * seconds + _GRACE_SECONDS)
        return seconds


def _combine_sides(by_side: dict[str | None, Outcome]) -> Outcome:
    side, worst = sort_by_severity(by_side.items(), lambda entry: entry[1].verdict)[0]
    verdicts = [outcome.verdict for outcome in by_side.values()]
    if worst.verdict == Verdict.PASS:
        guards = "" if side else ", and without guard pages"
        return Outcome(Verdict.PASS, worst.detail.replace_fields(message=_PASS_MESSAGE + guards, traced=False))
    if worst.verdict == Verdict.FAULT and Verdict.PASS in verdicts:  # else it might fault wherever the buffers lie
        return Outcome(Verdict.FAULT, worst.detail.replace_fields(side=side))
    if worst.verdict == Verdict.MISMATCH and Verdict.PASS in verdicts:
        return Outcome(Verdict.FLAKY, worst.detail.prefix_message("the same data passed and failed"))
    return worst
