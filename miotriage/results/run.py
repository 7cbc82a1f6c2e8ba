"""The results of one target on a list of problems, and the header that records how they were obtained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypedDict

from miotriage.problems import Case, Problem
from miotriage.problems.settings import get_variants
from miotriage.results.dependency_keys import VARIABLE, is_machine_specific
from miotriage.results.record import JsonRecord
from miotriage.results.result import Result
from miotriage.results.verdict import ExitStatus, Verdict


class DeviceIdentity(JsonRecord):
    name: str  # cpu, cuda, hip or driver
    arch: str = ""
    model: str = ""
    driver: str = ""
    compiler: str = ""


class ShardedList(TypedDict):
    digest: str
    problems: int


class HeaderFields(TypedDict, total=False):
    """The fields of `RunHeader` that a command supplies. An absent key is not stored."""

    inputs: Sequence[str]
    skipped: list[dict[str, Any]]
    where: str | None
    shard: str | None
    whole: ShardedList
    build: str | None
    work_tree_target: str


class HeaderDifference(NamedTuple):
    key: str  # a field's name, `variable:NAME`, `library:NAME`, `--python` or `--env NAME`
    value: object
    other_value: object


class RunHeader(JsonRecord):
    """A stored header may lack any field that has a default."""

    started: str
    miotriage: str | None = None  # the version
    target: str
    bundled: bool
    driver_command: Sequence[str] = ()
    source_hash: str
    device: DeviceIdentity
    libraries: Mapping[str, str] = MappingProxyType({})  # versions, by name
    environment: Mapping[str, str] | None = None  # the kernel-selecting variables; None if they were not recorded
    python: str | None = None  # --python
    python_version: str | None = None  # of that interpreter
    env: Mapping[str, str | None] = MappingProxyType({})  # --env; None for a value that is not recorded
    seed: int
    tolerance: float
    timeout: float | None = None
    instance: str | int | None
    planned: int | None  # the problem count; None until an exploration has ended
    inputs: Sequence[str] = ()
    skipped: Sequence[Mapping[str, Any]] = ()  # `source`, `line`, `reason` and `invalid` of each input line not run
    where: str | None = None
    shard: str | None = None  # I/N
    whole: ShardedList | None = None
    build: str | None = None
    commit: str | None = None
    work_tree_target: str | None = None  # `target` without its revision
    explored: Mapping[str, Any] | None = None
    stopped: str | None = None  # why the run ended early

    @property
    def invalid_count(self) -> int:
        return sum(entry["invalid"] for entry in self.skipped)

    def list_differences(self, other: "RunHeader", *, across_machines: bool = False) -> list[HeaderDifference]:
        """The differences that prevent joining the two runs' results. What only one header records is not compared.

        `across_machines` ignores paths and the device's model, and compares the libraries' versions instead.
        """
        settings, other_settings = (header._collect_settings(across_machines) for header in (self, other))
        keys = [key for key in settings if key in other_settings]
        for name in sorted({*self.env, *other.env}):
            if not (across_machines and is_machine_specific(name)):
                keys.append(key := f"--env {name}")
                for values, header in ((settings, self), (other_settings, other)):
                    value = header.env.get(name, "unset")
                    values[key] = "set" if value is None else value
        if self.environment is not None and other.environment is not None:
            names = sorted({*self.environment, *other.environment})
            keys += ["miotriage", "build", "commit"]
            keys += [VARIABLE + name for name in names if not (across_machines and is_machine_specific(name))]
            for values, header in ((settings, self), (other_settings, other)):
                values |= {"miotriage": header.miotriage, "build": header.build, "commit": header.commit}
                values |= {VARIABLE + name: value for name, value in (header.environment or {}).items()}
        pairs = (HeaderDifference(key, settings.get(key), other_settings.get(key)) for key in keys)
        return [pair for pair in pairs if pair.value != pair.other_value]

    def _collect_settings(self, across_machines: bool) -> dict[str, object]:
        settings = {"seed": self.seed, "tolerance": self.tolerance, "instance": self.instance}
        if not across_machines:
            return {
                "device": self.device.to_json(),
                **settings,
                "driver_command": list(self.driver_command),
                "--python": self.python or "unset",
            }
        libraries = {f"library:{name}": version for name, version in self.libraries.items()}
        return {"device": (self.device.name, self.device.arch), **settings, **libraries}


@dataclass
class Run:
    header: RunHeader
    directory: Path | None = None
    cases: dict[Problem, Case] = field(default_factory=dict)
    by_problem: dict[Problem, dict[str | None, Result]] = field(default_factory=dict)
    finished: set[Problem] = field(default_factory=set)  # every instance has its result
    files: dict[str, set[str]] = field(default_factory=dict)  # the digests that each dependency was seen with

    @property
    def results(self) -> list[Result]:
        return [result for results in self.by_problem.values() for result in results.values()]

    @property
    def planned_count(self) -> int:
        """An exploration that has not ended has one problem left."""
        return len(self.finished) + 1 if self.header.planned is None else self.header.planned

    @property
    def missing_count(self) -> int:
        """The number of requested problems that are not finished."""
        return max(0, self.planned_count - len(self.finished))

    @property
    def exit_status(self) -> ExitStatus:
        results = self.results
        has_gaps = self.header.invalid_count or self.missing_count or self.header.stopped or not results
        return ExitStatus.from_flags(
            has_failure=any(result.failed for result in results),
            is_incomplete=has_gaps or not all(result.judged for result in results),
        )

    @property
    def has_only_errors(self) -> bool:
        return all(result.verdict == Verdict.ERROR for each in self.by_problem.values() for result in each.values())

    def to_json(self) -> dict[str, Any]:
        return {"run": self.header.to_json(), "results": [result.to_json() for result in self.results]}

    def add_result(self, case: Case, result: Result) -> None:
        """A later result replaces an earlier one of the same instance, and all of those under other settings."""
        previous_case = self.cases.get(case.problem, case)
        self.cases[case.problem] = case
        results = self.by_problem.setdefault(case.problem, {})
        if results and (None in results or result.instance is None or not has_same_settings(case, previous_case)):
            # A retry. A failure under the same settings is kept until its instance has a new result.
            is_same = has_same_settings(case, previous_case)
            for instance in [instance for instance, old in results.items() if not (is_same and old.failed)]:
                del results[instance]
            self.finished.discard(case.problem)
        results[result.instance] = result


def has_same_settings(case: Case, other: Case) -> bool:
    """Whether the results of `case` are valid for `other`, given that their problems are equal."""
    if case.data != other.data:
        return False
    settings, other_settings = ((each.environment, each.solvers, each.variants) for each in (case, other))
    return settings == other_settings or get_variants(case) == get_variants(other)
