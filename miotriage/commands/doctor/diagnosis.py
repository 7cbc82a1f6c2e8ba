from dataclasses import dataclass
from typing import Any

from miotriage.commands.doctor.inventory import Item, list_dependencies
from miotriage.commands.doctor.self_test import SelfTestResult, run_self_tests
from miotriage.devices.registry import resolve_device
from miotriage.errors import UsageError
from miotriage.results.settings import Settings


@dataclass(frozen=True)
class Diagnosis:
    device: str
    items: list[Item]
    self_tests: list[SelfTestResult]

    @property
    def is_ready(self) -> bool:
        return all(test.passed for test in self.self_tests)

    def to_json(self) -> dict[str, Any]:
        proofs = [{"claim": test.name, "holds": test.passed, "evidence": test.message} for test in self.self_tests]
        return {"device": self.device, "items": [item._asdict() for item in self.items], "proofs": proofs}


def diagnose_device(device: str) -> Diagnosis:
    name = resolve_device(device)
    diagnosis = Diagnosis(name, list(list_dependencies(name)), [])
    try:
        diagnosis.self_tests.extend(run_self_tests(Settings(name)))
    except UsageError as error:
        diagnosis.self_tests.append(SelfTestResult(f"the {name} device opens", False, str(error)))
    return diagnosis
