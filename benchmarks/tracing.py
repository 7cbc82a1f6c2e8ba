"""What tracing costs, beside a plain launch and compute-sanitizer, and whether the two tools report the same access.

Needs an NVIDIA GPU and compute-sanitizer on PATH. Nothing here makes the GPU fault.
"""

import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count
from statistics import median
from types import SimpleNamespace
from typing import Any

import cupy
import ml_dtypes  # noqa: F401  (gives NumPy the name of bf16)
import numpy as np

from benchmarks.harness import print_table, time_process
from benchmarks.specimens import get_trigger
from miotriage.devices.cuda.device import CudaDevice
from miotriage.devices.launch import Launch
from miotriage.devices.memory import Buffer
from miotriage.devices.target_device import SCRATCH_ALIGNMENT, TargetDevice
from miotriage.formats.printing import format_problem_command
from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS
from miotriage.problems import DTYPES, Problem
from miotriage.problems.conv import DIRECTIONS
from miotriage.targets.python.launcher import PythonLauncher

PROBLEMS_PER_DIRECTION = 2
LARGEST_FLOPS = 5e9  # keeps `direct` under compute-sanitizer to seconds
SPECIMENS = ("over_read", "read_in_front", "tail_write", "small_workspace")
SANITIZER_OPTIONS = {
    # Without padding, memcheck accepts an access that lands in the next allocation.
    "memcheck": ("--report-api-errors", "no", "--destroy-on-device-error", "kernel", "--padding", 1 << 16),
    "racecheck": (),
}
SAMPLES = 5
_REPORT = re.compile(r"Invalid __global__ (read|write|atomic).*?(\w+\.cu:\d+).*?(0x[0-9a-f]{9,})", re.DOTALL)


class TracingHarness:
    """A target's first instance on one problem. compute-sanitizer gets ordinary allocations, whose bounds it knows."""

    def __init__(self, device: CudaDevice, target: str, problem: Problem, *, guarded: bool) -> None:
        self.buffers: list[Buffer] = []
        self._device, self._guarded = device, guarded
        self._target_device = TargetDevice(device, KERNELS / target)
        self._scratch = cache(lambda position, nbytes: self._allocate_buffer("scratch", nbytes, writable=True))
        device.arena.release_all_buffers()
        arrays = {}
        for name, tensor in problem.tensors.items():
            address = self._allocate_buffer(name, tensor.nbytes, writable=tensor.written).address
            dtype = np.dtype(DTYPES[tensor.dtype].numpy_name)
            arrays[name] = device.create_view(address, dtype, tensor.shape, tensor.strides)
        function = next(iter(PythonLauncher(KERNELS / target).list_instances(problem).values()))
        self._run = partial(function, problem, SimpleNamespace(**arrays), self._target_device)

    def launch_target(self, *, traced: bool) -> None:
        requests = count()
        with Launch(self._target_device, lambda nbytes: self._scratch(next(requests), nbytes), traced=traced) as launch:
            self._run()
        if traced and any(launch.kernels.values()):
            sys.exit(f"not traced: {launch.kernels.values()}")

    def measure_device_ms(self, *, traced: bool) -> float:
        samples = list(self._device.create_sampler(partial(self.launch_target, traced=traced))(SAMPLES))
        if self._device.drain_invalid_accesses():
            sys.exit("a correct kernel accessed out of bounds")
        return median(samples)

    def measure_wall_ms(self, *, traced: bool) -> float:
        """Of the second call, with the verdict fetched. Part of compute-sanitizer's cost is the host's."""
        for _ in range(2):
            started = time.perf_counter()
            self.launch_target(traced=traced)
            self._device.drain_invalid_accesses()
        return 1e3 * (time.perf_counter() - started)

    def _allocate_buffer(self, name: str, nbytes: int, *, writable: bool) -> Buffer:
        if self._guarded:
            buffer = self._device.arena.allocate_buffer(
                name, nbytes, "rear", alignment=SCRATCH_ALIGNMENT, writable=writable
            )
        else:
            buffer = Buffer(name, 0, cupy.cuda.runtime.malloc(nbytes), nbytes, writable, 0, 0)
        self._device.fill_bytes(buffer.address, 0x2C, nbytes)
        self.buffers.append(buffer)
        return buffer


def list_timed_problems() -> list[Problem]:
    problems = sorted((case.problem for case in read_inputs(["ssd_fp16"]).cases), key=lambda problem: -problem.flops)
    small = [problem for problem in problems if problem.flops <= LARGEST_FLOPS]
    return [p for d in DIRECTIONS for p in [p for p in small if p.direction == d][:PROBLEMS_PER_DIRECTION]]


def find_failing_problem(specimen: str) -> Problem:
    return next(case.problem for case in read_inputs(["smoke"]).cases if get_trigger(specimen)(case.problem))


def run_under_sanitizer(*arguments: str, tool: str = "memcheck") -> tuple[Any, str]:
    """What `run_child` gave, and the whole output."""
    sanitizer = ("compute-sanitizer", "--tool", tool, *SANITIZER_OPTIONS[tool])
    run = time_process([*sanitizer, sys.executable, "-m", "benchmarks.tracing", "--child", *arguments])
    response = re.search(r"^response: (.*)", run.stdout, re.MULTILINE)
    if response is None:
        sys.exit(f"compute-sanitizer failed:\n{run.stdout[-2000:]}{run.stderr[-2000:]}")
    return json.loads(response[1]), run.stdout


def run_child(job: str, target: str, *inputs: str) -> object:
    """`time` gives each problem's wall time. `launch` launches each once, and gives the last one's buffers."""
    device = CudaDevice(0, 1)
    harnesses = (TracingHarness(device, target, case.problem, guarded=False) for case in read_inputs(inputs).cases)
    if job == "time":
        return [harness.measure_wall_ms(traced=False) for harness in harnesses]
    for harness in harnesses:
        harness.launch_target(traced=False)
        device.translate_error(RuntimeError())  # waits, whatever became of the kernel
    return [(buffer.name, buffer.address, buffer.nbytes) for buffer in harness.buffers]


def locate_with_sanitizer(specimen: str) -> tuple[str, str, str] | None:
    command = format_problem_command(find_failing_problem(specimen))
    buffers, output = run_under_sanitizer("launch", f"specimens/{specimen}", command)
    report = _REPORT.search(output)
    if report is None:
        print(f"compute-sanitizer found nothing in {specimen}:\n{output[:1500]}")
        return None
    address = int(report[3], 16)
    nearest = min(buffers, key=lambda buffer: max(buffer[1] - address, address - buffer[1] - buffer[2]))
    return nearest[0], report[1].replace("atomic", "write"), report[2]


def main(targets: list[str]) -> None:
    device = CudaDevice(0, 1)
    rows = []
    for target in targets:
        times = []
        sanitized_times, _ = run_under_sanitizer("time", target, *map(format_problem_command, list_timed_problems()))
        for problem, sanitized in zip(list_timed_problems(), sanitized_times, strict=True):
            harness = TracingHarness(device, target, problem, guarded=True)
            times.append(
                [
                    harness.measure_device_ms(traced=False),
                    harness.measure_device_ms(traced=True),
                    harness.measure_wall_ms(traced=True),
                    sanitized,
                ]
            )
        for direction in DIRECTIONS:
            chosen = [problem.direction == direction for problem in list_timed_problems()]
            untraced, traced, traced_wall, sanitized = np.array(times)[chosen].sum(axis=0)
            rows.append(
                [
                    target,
                    direction,
                    untraced,
                    traced,
                    traced / untraced,
                    traced_wall,
                    sanitized,
                    sanitized / traced_wall,
                ]
            )
    headers = ["target", "", "device ms: plain", "traced", "ratio", "wall ms: traced", "compute-sanitizer", "ratio"]
    print_table(f"{len(list_timed_problems())} SSD problems on {device.query_identity()['model']}", rows, headers)

    rows = []
    for specimen, sanitizer_access in zip(
        SPECIMENS, ThreadPoolExecutor().map(locate_with_sanitizer, SPECIMENS), strict=True
    ):
        TracingHarness(device, f"specimens/{specimen}", find_failing_problem(specimen), guarded=True).launch_target(
            traced=True
        )
        traced_accesses = [(access.tensor, access.access, access.where) for access in device.drain_invalid_accesses()]
        rows.append(
            [specimen, traced_accesses, sanitizer_access, "yes" if sanitizer_access in traced_accesses else "NO"]
        )
    print_table("Tensor, access and line", rows, ["specimen", "traced", "compute-sanitizer's first", "agree"])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print("response:", json.dumps(run_child(*sys.argv[2:])), flush=True)
    else:
        main(sys.argv[1:] or ["direct", "igemm"])
