"""Collects the readers' results: the distinct problems, the skipped lines and the notes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from miotriage.errors import UsageError
from miotriage.formats.invocation import InvalidCommand, OtherOperation, UnsetVariables
from miotriage.problems import Case, Problem
from miotriage.problems.settings import SOLVER, Variant, create_variants, filter_variants, get_variants

MAX_PROBLEMS = 1_000_000
MAX_SKIPPED = 10_000  # of each kind; the rest are counted
MAX_NOTES = 50
MAX_SETTINGS = 100_000  # of one problem, summed over its variants


@dataclass(frozen=True)
class Skipped:
    source: str
    line: int
    reason: str
    invalid: bool  # False: another operation

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {'invalid' if self.invalid else 'skipped'}: {self.reason}"


@dataclass
class ParsedInput:
    cases: list[Case] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def invalid_lines(self) -> list[Skipped]:
        return [entry for entry in self.skipped if entry.invalid]

    def remove_solver_pins(self) -> "ParsedInput":
        return replace(self, cases=[_remove_pins(case) if case.solvers else case for case in self.cases])


def _remove_pins(case: Case) -> Case:
    return replace(case, solvers=(), variants=tuple(filter_variants(case.variants, exclude=[SOLVER])))


class _Settings:
    """The settings of one problem's commands, accumulated in time linear in their size."""

    def __init__(self) -> None:
        self.environment: dict[str, str] = {}  # the first value of each variable
        self.solvers: dict[str, None] = {}
        self.variants: dict[frozenset[tuple[str, str]], Variant] = {}
        self.setting_count = 0

    def add_variants(self, environment: Mapping[str, str], variants: Iterable[Variant]) -> None:
        for name, value in environment.items():
            self.environment.setdefault(name, value)
        for variant in variants:
            if (key := frozenset(variant.items())) not in self.variants:
                self.variants[key] = variant
                self.setting_count += len(variant)
                if SOLVER in variant:
                    self.solvers[variant[SOLVER]] = None

    def apply_to(self, case: Case) -> Case:
        case = replace(case, environment=self.environment, solvers=tuple(self.solvers), variants=())
        # The product of variables and solvers is computed only if it is no larger than the variants.
        is_uniform = len(filter_variants(self.variants.values(), exclude=[SOLVER])) == 1
        if is_uniform and {frozenset(variant.items()) for variant in get_variants(case)} == self.variants.keys():
            return case
        return replace(case, variants=tuple(self.variants.values()))


@dataclass(slots=True, eq=False)
class CaseCounter:
    """A problem's first case and its call count. Readers cache it, to count a repeat without a lookup."""

    case: Case
    weight: int = 0
    has_command: bool = False  # False if only database keys name the problem
    has_default_call: bool = False  # a command without any setting
    settings: _Settings | None = None
    _last_settings: tuple[Mapping[str, str], tuple[str, ...], Variant] | None = None

    def add_settings(
        self, environment: Mapping[str, str], solvers: Iterable[str], options: Mapping[str, str] = {}
    ) -> None:
        """Records all settings of one command. `environment` must be a new object whenever it has changed."""
        solvers = tuple(solvers)
        if not (environment or solvers or options):
            self.has_default_call = True
        elif not self.exceeds_limit:
            last, self._last_settings = self._last_settings, (environment, solvers, options)
            if not last or last[0] is not environment or last[1:] != (solvers, options):
                self.add_variants(environment, create_variants(environment, solvers, options))

    def add_variants(self, environment: Mapping[str, str], variants: Iterable[Variant]) -> None:
        if not self.exceeds_limit:
            self.settings = self.settings or _Settings()
            self.settings.add_variants(environment, variants)

    @property
    def exceeds_limit(self) -> bool:
        return self.settings is not None and self.settings.setting_count > MAX_SETTINGS

    def create_case(self) -> Case:
        case = self.case if self.case.weight == max(1, self.weight) else replace(self.case, weight=self.weight)
        if self.settings is None:
            return case
        if self.has_default_call:
            self.settings.add_variants({}, [{}])
        return self.settings.apply_to(case)


class Collector:
    def __init__(self) -> None:
        self.source = ""  # the input being read
        self.mention_count = 0  # of problems in that input, which may only repeat those of an earlier one
        self.unused_variables: set[str] = set()  # the names from --set that no input has referenced yet
        self._counters: dict[Problem, CaseCounter] = {}
        self._skipped: list[Skipped] = []
        self._skip_counts: Counter[bool] = Counter()
        self._notes: dict[str, str] = {}
        self._has_omitted_notes = False
        self._unset_names: dict[str, None] = {}
        self._first_unset_location = ""

    def get_counter(self, problem: Problem, line: int) -> CaseCounter:
        """Registers the problem without counting a call, as a database key does."""
        self.mention_count += 1
        return self._counters.get(problem) or self._create_counter(Case(problem, self.source, line))

    def list_problems(self) -> list[Problem]:
        return list(self._counters)

    def drop_mention(self, problem: Problem) -> None:
        """Removes a problem that only database keys named."""
        if problem in self._counters and not self._counters[problem].has_command:
            del self._counters[problem]

    def add_case(self, case: Case) -> None:
        self.mention_count += 1
        counter = self._counters.get(case.problem)
        if counter is None:
            counter = self._create_counter(case)
        elif case.data and counter.case.data and case.data != counter.case.data:
            first = counter.case.name or f"line {counter.case.line}"
            reason = f"{case.name or 'a case'} repeats the problem of {first} with different data; run it separately"
            self.skip_line(case.line, InvalidCommand(reason))
            return
        elif case.name and not counter.case.name:
            counter.case = replace(case, data=case.data or counter.case.data)
        elif case.name and case.name != counter.case.name:
            self.add_note(
                f"{case.name} is the same problem as {counter.case.name}, and runs under that name", case.line
            )
        if case.data and not counter.case.data:
            counter.case = replace(counter.case, data=case.data)
        counter.weight += case.weight
        counter.has_command = True
        if case.variants:
            counter.add_variants(case.environment, case.variants)
        else:
            counter.add_settings(case.environment, case.solvers)

    def _create_counter(self, case: Case) -> CaseCounter:
        if len(self._counters) >= MAX_PROBLEMS:
            raise UsageError(f"{case.source}:{case.line}: more than the limit of {MAX_PROBLEMS:,} distinct problems")
        counter = self._counters[case.problem] = CaseCounter(case)
        return counter

    def skip_line(self, line: int, error: Exception) -> None:
        invalid = not isinstance(error, OtherOperation)
        self._skip_counts[invalid] += 1
        if self._skip_counts[invalid] <= MAX_SKIPPED:
            self._skipped.append(Skipped(self.source, line, getattr(error, "reason", str(error))[:400], invalid))
            if isinstance(error, UnsetVariables):
                self._first_unset_location = self._first_unset_location or f"{self.source}:{line}"
                self._unset_names |= dict.fromkeys(error.names)

    def add_note(self, text: str, line: int) -> None:
        """Records each distinct `text` once, with its first line number."""
        if text not in self._notes:
            if len(self._notes) < MAX_NOTES:
                self._notes[text] = f"{self.source}:{line}: {text[:400]}"
            else:
                self._has_omitted_notes = True

    def create_result(self) -> ParsedInput:
        notes = list(self._notes.values())
        if self._has_omitted_notes:
            notes.append(f"there are more notes than these {MAX_NOTES}")
        for invalid, count in self._skip_counts.items():
            if count > MAX_SKIPPED:
                kind = "invalid commands" if invalid else "other operations"
                notes.append(f"{count:,} {kind} were skipped; the first {MAX_SKIPPED:,} are listed")
        if self._unset_names:
            message = f"{self._first_unset_location}: {UnsetVariables(list(self._unset_names)[:MAX_NOTES])}"
            if not self._counters:
                raise UsageError(message)
            notes.append(message)
        cases = [counter.create_case() for counter in self._counters.values()]
        reason = f"this problem's commands have more than the limit of {MAX_SETTINGS:,} settings; the rest are not run"
        skipped = self._skipped + [
            Skipped(counter.case.source, counter.case.line, reason, True)
            for counter in self._counters.values()
            if counter.exceeds_limit
        ]
        return ParsedInput(cases, skipped, notes)
