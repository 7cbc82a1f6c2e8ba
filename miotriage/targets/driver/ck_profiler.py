"""Calls to a real ckProfiler. The target's instances are those it lists, or one that runs all if it cannot list."""

from miotriage.formats.invocation import NotRepresentableError
from miotriage.formats.syntaxes import ck
from miotriage.problems import Case, Problem
from miotriage.problems.settings import CK_OPTIONS, OMITTED_FLAGS, Variant, filter_variants, get_variants
from miotriage.targets.driver import ck_output
from miotriage.targets.driver.outcome import DEFAULT, FATAL_VERDICTS, DriverOutcome
from miotriage.targets.driver.program import ProcessOutput, Program
from miotriage.targets.driver.variables import describe_withheld_settings


class CkProfiler:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._problem: Problem | None = None  # the two caches below are for this problem, by arguments
        self._listed: dict[tuple[str, ...], dict[str, int]] = {}
        # Each output with the instances that have read it.
        self._unpinned_runs: dict[tuple[str, ...], tuple[ProcessOutput, set[str]]] = {}
        self._older_operations: set[str] = set()  # those for which this binary takes the earlier argument count

    def list_instances(self, case: Case, requested: str | int | None, seconds: float) -> list[str]:
        """Raises NotRepresentableError."""
        names: list[str] = []
        for variant in _get_ck_variants(case):
            operation = ck.format_arguments(case.problem, options=variant)[0]
            if ck.is_swapped(operation, case.problem) and "operation" not in variant:  # else as the reporter ran it
                raise NotRepresentableError(f"{ck.PROGRAM} {operation} swaps M and N where 8 divides only M")
            listed = {} if requested == DEFAULT else self._query_instances(case.problem, variant, seconds)
            names += listed or [DEFAULT]
        return list(dict.fromkeys(names))

    def select_variants(self, case: Case, instance: str, seconds: float) -> list[Variant]:
        """Those that have `instance` among their instances; all of them if none does, as after --instance default."""
        variants = _get_ck_variants(case)
        if len(variants) == 1:
            return variants
        listings = ((variant, self._query_instances(case.problem, variant, seconds)) for variant in variants)
        # `default` runs every instance, so it covers the variants that have a list too.
        return [variant for variant, listed in listings if instance == DEFAULT or instance in listed]

    def list_guard_sides(self, case: Case) -> list[str | None]:
        return [None]

    def run_instance(
        self, problem: Problem, variant: Variant, instance: str, seconds: float, side: str | None, timed: bool
    ) -> tuple[DriverOutcome, ProcessOutput | None]:
        # Never both: timing repeats a kernel without clearing its output, so a correct one that adds to it would fail.
        arguments = ck.format_arguments(problem, verify=not timed, time=timed, options=variant)
        if instance == DEFAULT:
            output = self._run_all_instances(arguments, seconds)
            return ck_output.parse_outcome(arguments[0], output), output
        listed = self._query_instances(problem, variant, seconds)
        output = self._program.run_process([*arguments, "--instance", str(listed[instance])], seconds)
        outcome = ck_output.parse_outcome(arguments[0], output)
        ran = [name for name, _ in ck_output.parse_perf_lines(output)]
        others = [name for name in ran if not ck_output.is_same_instance(instance, name)]
        if outcome.verdict in FATAL_VERDICTS:  # a run of all instances would only repeat it
            if others and len(ran) > 1:  # --instance was ignored
                return ck_output.parse_instance_outcome(arguments[0], output, instance, list(listed)), output
            suffix = f" (the pin to {instance} did not take effect: {others[0]} ran)" if others else ""
            return outcome._replace(message=outcome.message + suffix), output
        if others or ck_output.is_index_rejected(output):
            output = self._run_unpinned(arguments, instance, seconds)
            outcome = ck_output.parse_instance_outcome(arguments[0], output, instance, list(listed))
        return outcome, output

    def describe_unapplied_settings(self, variant: Variant) -> str | None:
        return describe_withheld_settings(variant)

    def _run_unpinned(self, arguments: list[str], instance: str, seconds: float) -> ProcessOutput:
        """One run of all instances serves each of them once, so a repeated trial is a new run."""
        key = tuple(arguments)
        if key not in self._unpinned_runs or instance in self._unpinned_runs[key][1]:
            self._unpinned_runs[key] = self._run_all_instances(arguments, seconds), set()
        output, served_instances = self._unpinned_runs[key]
        served_instances.add(instance)
        return output

    def _query_instances(self, problem: Problem, variant: Variant, seconds: float) -> dict[str, int]:
        if self._problem != problem:
            self._problem, self._listed, self._unpinned_runs = problem, {}, {}
        (options,) = filter_variants([variant], exclude=["init"])  # the data does not change the list
        arguments = tuple(ck.format_arguments(problem, time=False, options=options))
        if arguments not in self._listed and arguments[0].startswith("grouped_"):
            output = self._program.run_process([*arguments, "--list-instances"], seconds)
            self._listed[arguments] = ck_output.parse_instance_list(output)
        return self._listed.get(arguments, {})

    def _run_all_instances(self, arguments: list[str], seconds: float) -> ProcessOutput:
        older = ck.convert_to_older_form(arguments)
        if not older or arguments[0] not in self._older_operations:
            output = self._program.run_process(arguments, seconds)
            if arguments[-1] == "all" and ck_output.is_argument_rejected(output):  # older versions sweep on -1
                return self._run_all_instances([*arguments[:-1], "-1"], seconds)
            if not older or not ck_output.has_printed_usage(output):
                return output
            self._older_operations.add(arguments[0])
        return self._program.run_process(older, seconds)


def _get_ck_variants(case: Case) -> list[Variant]:
    """A report's init method runs in addition to integer data, which is checked exactly."""
    variants: list[Variant] = []
    for variant in get_variants(case):
        options = {name: variant[name] for name in (*CK_OPTIONS, OMITTED_FLAGS) if name in variant}
        variants += [*filter_variants([options], exclude=["init"]), options]
    return filter_variants(variants, exclude=[])
