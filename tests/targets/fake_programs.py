"""In-process models of MIOpenDriver and ckProfiler, which replace `Program.run` and record each call."""

import json
from dataclasses import dataclass, field

from miotriage.targets.driver.program import ProcessOutput

SOLVER_IDS = {"ConvListed": "11", "ConvDirectNaiveConvFwd": "85", "ConvUnlisted": "3", "ConvInapplicable": "4"}


@dataclass
class FakeMIOpenDriver:
    """`is_wrong(solver, flags, variables)` selects the calls whose output is wrong."""

    is_wrong: object = lambda solver, flags, variables: False
    listed: tuple = ("ConvListed",)
    help_text: str = "MIOpenDriver --search --tuning_policy --math_type --use_hip_graph"
    reference_fails: bool = False
    has_cpu_reference: bool = True
    prints_json: bool = False
    launches: list = field(default_factory=list)

    def __call__(self, arguments, seconds, variables=None, tuning_directory=None):
        if "--help" in arguments:
            return ProcessOutput(0, seconds, [self.help_text])
        flags = dict(zip(arguments[1::2], arguments[2::2], strict=True))
        pin = flags.get("-S") or variables.get("MIOPEN_DEBUG_FIND_ONLY_SOLVER") or self.listed[0]
        solver = next((name for name, solver_id in SOLVER_IDS.items() if pin in (name, solver_id)), None)
        lines = [f"- id: {SOLVER_IDS[name]} algo: 1, name: {name}" for name in self.listed if "-S" in flags]
        if solver is None or (solver == "ConvInapplicable" and "-S" not in flags):
            return ProcessOutput(
                7, seconds, [*lines, "No suitable algorithm was found", "RunForwardGPU() FAILED, rc = 0x7"]
            )
        self.launches.append((solver, flags, variables))
        solution = f"{SOLVER_IDS[solver]}/{solver}"
        if self.prints_json:
            lines.append(json.dumps({"performance": {"solution": solution, "results": {"average_time_ms": 0.25}}}))
        else:
            lines.append(f"MIOpen Forward Conv. Algorithm: 1, Solution: {solution}")
        is_wrong = solver == "ConvInapplicable" or self.is_wrong(solver, flags, variables)
        uses_gpu = not (self.has_cpu_reference and variables.get("MIOPEN_DRIVER_USE_GPU_REFERENCE") == "0")
        if uses_gpu and self.reference_fails:
            lines.append("reference kernel fail to run ConvDirectNaiveConvFwd")
            is_wrong = True
        elif uses_gpu and solver == "ConvDirectNaiveConvFwd":
            is_wrong = False
        verification = (
            "FAILED: 1 > 0" if is_wrong else f"Verifies OK on {'GPU' if uses_gpu else 'CPU'} reference (0 < 1)"
        )
        return ProcessOutput(0, seconds, [*lines, f"Forward Convolution {verification}"])


@dataclass
class FakeCkProfiler:
    """`is_wrong(name, arguments)` selects the instances whose output is wrong; `faulting` ends the process."""

    is_wrong: object = lambda name, arguments: False
    names: tuple = ("A<1>", "B<2>", "C<3>")
    rejects_index: bool = False
    ignores_index: bool = False
    rejects_all: bool = False
    faulting: str = ""
    launches: list = field(default_factory=list)

    def __call__(self, arguments, seconds, variables=None):
        if "--help" in arguments:
            return ProcessOutput(1, seconds, ["cannot find operation: conv"])
        if self.rejects_all and "all" in arguments:
            return ProcessOutput(
                -6, seconds, ["terminate called after throwing an instance of 'std::invalid_argument'"]
            )
        if "--list-instances" in arguments:
            names = [name.replace(", SplitK ", " (SplitK=") + ")" * ("SplitK" in name) for name in self.names]
            return ProcessOutput(0, seconds, [f"[{index}] {name}" for index, name in enumerate(names)])
        names = self.names
        if "--instance" in arguments:
            *arguments, _, index = arguments
            if self.rejects_index and index != "0":
                return ProcessOutput(
                    1, seconds, [f"Error: instance_index {index} exceeds the number of valid instances (1)"]
                )
            names = names if self.ignores_index else [names[int(index)]]
        self.launches.append(" ".join(arguments))
        lines = []
        for name in names:
            if name == self.faulting:
                return ProcessOutput(-6, seconds, [*lines, "Memory access fault by GPU node-1"])
            lines.append(f"Perf: 0 ms, inf TFlops, inf GB/s, {name}")
            lines += ["Error: Incorrect results!"] if self.is_wrong(name, arguments) else []
        return ProcessOutput(0, seconds, [*lines, "Best configuration parameters:"])
