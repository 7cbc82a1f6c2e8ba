"""Calls to a real MIOpenDriver. Its solvers are the instances."""

import re
import tempfile
from pathlib import Path

from miotriage.formats.syntaxes import miopen
from miotriage.problems import Case, Conv, Problem
from miotriage.problems.settings import (
    CK_OPTIONS,
    MIOPEN_OPTIONS,
    PIN_VARIABLE,
    SOLVER,
    Variant,
    filter_variants,
    get_variants,
)
from miotriage.results.verdict import Verdict
from miotriage.targets.driver import miopen_output
from miotriage.targets.driver.outcome import DEFAULT, DriverOutcome, detect_abnormal_exit
from miotriage.targets.driver.program import ProcessOutput, Program
from miotriage.targets.driver.variables import describe_withheld_settings, get_forwarded_variables, is_tuning_requested

BEST_IMMEDIATE = "0"  # -S 0: the first of the listed solvers, without a Find
_INVALID_SOLVER_ID = "999999"  # the driver prints its list, and the library rejects the id before any launch
_SOLVER = re.compile(r"\w[\w<>,;-]*")
_GUARDED_SIDES = {"after": "2", "before": "1"}  # --gpubuffer_check puts each buffer at the end or start of its pages
_CHECKING = ("-V", "1", "-t", "1", "-i", "1")  # it prints the solver only with -t
_TIMING = ("-V", "0", "-t", "1", "-i", "10")  # what is timed has passed, and a reference on the host takes minutes
_CPU_REFERENCE = {"MIOPEN_DRIVER_USE_GPU_REFERENCE": "0"}
_GPU_REFERENCE_SOLVER = "ConvDirectNaiveConv"  # the prefix of its Fwd, Bwd and Wrw solvers
_TRUE_VALUES = ("1", "on", "yes", "true", "enable", "enabled")


class MIOpenDriver:
    def __init__(self, program: Program, help_text: str) -> None:
        self._program = program
        self._flags = set(re.findall(r"\w+", help_text))
        self._tuning_directories: dict[object, Path] = {}
        self._listed: tuple[Problem | None, dict[frozenset[tuple[str, str]], dict[str, str]]] = None, {}

    def list_instances(self, case: Case, requested: str | int | None, seconds: float) -> list[str]:
        """Raises NotRepresentableError."""
        miopen.format_arguments(case.problem)
        if not isinstance(case.problem, Conv):
            return [DEFAULT]
        if isinstance(requested, str):  # the list is only what immediate mode offers, so any name is worth a try
            return [requested]
        names = []
        for variant in _get_miopen_variants(case):
            if SOLVER in variant:
                names.append(variant[SOLVER])
            else:
                names += [DEFAULT, *([] if requested == 0 else self._list_solvers(case.problem, variant, seconds))]
        return list(dict.fromkeys(names))

    def select_variants(self, case: Case, instance: str, seconds: float) -> list[Variant]:
        """Those that have `instance` among their instances; all of them if none does, as after --instance."""
        variants = _get_miopen_variants(case)
        if len(variants) > 1 and isinstance(case.problem, Conv):
            variants = [
                variant
                for variant in variants
                if variant.get(SOLVER, DEFAULT) == instance
                or (SOLVER not in variant and self._is_listed(case.problem, variant, instance, seconds))
            ] or variants
        return filter_variants(variants, exclude=[SOLVER])

    def list_guard_sides(self, case: Case) -> list[str | None]:
        """One process for each."""
        return [*_GUARDED_SIDES] if isinstance(case.problem, Conv) and "gpubuffer_check" in self._flags else [None]

    def run_instance(
        self, problem: Problem, variant: Variant, instance: str, seconds: float, side: str | None, timed: bool
    ) -> tuple[DriverOutcome, ProcessOutput | None]:
        if not _SOLVER.fullmatch(instance):
            return DriverOutcome(Verdict.UNSUPPORTED, f"{instance!r} is not a solver's name"), None
        variables = get_forwarded_variables(variant)
        arguments = [*self._format_arguments(problem, variant), *(_TIMING if timed else _CHECKING)]
        if side:
            arguments += ["--gpubuffer_check", _GUARDED_SIDES[side]]
        if isinstance(problem, Conv):
            arguments += miopen.format_options({name: variant[name] for name in variant.keys() & self._flags})
            if "init_output_nan" in self._flags and not timed:
                arguments += ["--init_output_nan", "1"]
            # The GPU reference has no bias, and cannot verify its own kernel.
            if problem.epilogue or instance.startswith(_GPU_REFERENCE_SOLVER):
                variables |= _CPU_REFERENCE
            if instance != DEFAULT and self._is_immediate(problem, variant, instance, seconds):
                arguments += ["-S", instance]
            elif instance != DEFAULT:  # only the NORMAL mode heeds the pin whatever the find-db holds
                variables |= {PIN_VARIABLE: instance, "MIOPEN_FIND_MODE": "NORMAL"}
        tuning_directory = self._get_tuning_directory(problem, variant, instance)
        output = self._program.run_process(arguments, seconds, variables, tuning_directory)
        outcome = miopen_output.parse_outcome(problem, output, verified=not timed)
        if not timed and _needs_cpu_reference(outcome, output) and not _CPU_REFERENCE.items() <= variables.items():
            output = self._program.run_process(arguments, seconds, variables | _CPU_REFERENCE, tuning_directory)
            outcome = miopen_output.parse_outcome(problem, output)
        if not timed and _needs_cpu_reference(outcome, output):
            message = "the GPU reference cannot verify this run, and MIOPEN_DRIVER_USE_GPU_REFERENCE=0 had no effect"
            outcome = DriverOutcome(Verdict.ERROR, message)
        return _add_solver(outcome, output, instance), output

    def _get_tuning_directory(self, problem: Problem, variant: Variant, instance: str) -> Path | None:
        """Later calls reuse the first one's tuning results, so that they check and time the same kernel."""
        if not is_tuning_requested(variant):
            return None
        if (key := (problem, frozenset(variant.items()), instance)) not in self._tuning_directories:
            self._tuning_directories[key] = Path(tempfile.mkdtemp(dir=self._program.temporary_directory))
        return self._tuning_directories[key]

    def _format_arguments(self, problem: Problem, variant: Variant) -> list[str]:
        arguments = miopen.format_arguments(problem)
        # Later versions let the math type, whose default excludes TF32, override the variable.
        uses_tf32 = variant.get("MIOPEN_TF32_OVERRIDE", "").lower() in _TRUE_VALUES
        if uses_tf32 and isinstance(problem, Conv) and problem.dtype == "fp32" and "math_type" in self._flags:
            arguments += ["-M", "0"]
        return arguments

    def describe_unapplied_settings(self, variant: Variant) -> str | None:
        if missing := [f"--{name}" for name in MIOPEN_OPTIONS if name in variant and name not in self._flags]:
            return f"the driver's help does not list the input's {' '.join(missing)}"
        if unforwarded := self._program.find_unforwarded_variables(get_forwarded_variables(variant)):
            return f"the target's command does not forward the input's {' '.join(unforwarded)}, as with `-e NAME`"
        return describe_withheld_settings(variant)

    def _is_immediate(self, problem: Problem, variant: Variant, instance: str, seconds: float) -> bool:
        """Whether to pin with -S, which never tunes and runs an unlisted solver even if it is not applicable."""
        if instance == BEST_IMMEDIATE:
            return True
        return not is_tuning_requested(variant) and self._is_listed(problem, variant, instance, seconds)

    def _is_listed(self, problem: Problem, variant: Variant, instance: str, seconds: float) -> bool:
        solver_ids = self._list_solvers(problem, variant, seconds)
        return instance in solver_ids or instance in solver_ids.values()

    def _list_solvers(self, problem: Problem, variant: Variant, seconds: float) -> dict[str, str]:
        """The id of each solver that immediate mode offers, by name."""
        if self._listed[0] != problem:
            self._listed = problem, {}
        variables = get_forwarded_variables(variant)
        if (key := frozenset(variables.items())) not in self._listed[1]:
            arguments = [*self._format_arguments(problem, variant), "-S", _INVALID_SOLVER_ID, "-V", "0", "-i", "1"]
            output = self._program.run_process(arguments, seconds, variables)
            # A crash while listing is a defect of immediate mode, which needs a verdict.
            fallback = {BEST_IMMEDIATE: BEST_IMMEDIATE} if detect_abnormal_exit(output) else {}
            self._listed[1][key] = miopen_output.parse_solver_list(output) or fallback
        return self._listed[1][key]


def _get_miopen_variants(case: Case) -> list[Variant]:
    return filter_variants(get_variants(case), exclude=CK_OPTIONS)


def _needs_cpu_reference(outcome: DriverOutcome, output: ProcessOutput) -> bool:
    """Whether the verdict rests on a GPU reference that did not run, or that is the solver under test."""
    if outcome.verdict in (Verdict.PASS, Verdict.MISMATCH) and miopen_output.has_reference_failed(output):
        return True
    _, solver = miopen_output.parse_solver(output) or ("", "")
    is_reference = solver.startswith(_GPU_REFERENCE_SOLVER)
    return outcome.verdict == Verdict.PASS and is_reference and miopen_output.has_used_gpu_reference(output)


def _add_solver(outcome: DriverOutcome, output: ProcessOutput, instance: str) -> DriverOutcome:
    """The driver takes an unknown name for its best solver, so a pin counts only where the output confirms it."""
    ran = miopen_output.parse_solver(output)
    if not ran and outcome.verdict != Verdict.PASS:  # the process ended before printing the solver
        ran = miopen_output.predict_solver(output, instance)
    pinned = instance not in (DEFAULT, BEST_IMMEDIATE)
    if pinned and ran and not set(ran) & set(instance.split(";")):
        message = f"the pin to {instance} did not take effect: {ran[1]} ran"
        if outcome.verdict == Verdict.PASS:
            return DriverOutcome(Verdict.UNSUPPORTED, message)
        outcome = outcome._replace(message=f"{outcome.message} ({message})")
    if pinned and not ran and outcome.verdict == Verdict.PASS:
        return DriverOutcome(
            Verdict.ERROR, f"the driver did not print which solver ran, so the pin to {instance} is unconfirmed"
        )
    if ran and not pinned and outcome.verdict != Verdict.PASS:
        outcome = outcome._replace(message=f"{outcome.message} (solver {ran[1]})")
    return outcome._replace(fields=(outcome.fields or {}) | {"solver": ran and ran[1]})
