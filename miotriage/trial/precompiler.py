"""Compiles the kernels of the pending problems, on the cores that a worker leaves idle.

A process without a visible GPU calls the target with a `NullDevice` and records which kernels it launches. Its only
effect is on the compile cache, so it may fail, or be killed with its worker, at any point.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from miotriage.devices.base import Device
from miotriage.devices.host.program import Program
from miotriage.devices.launch import Launch
from miotriage.devices.memory import Buffer
from miotriage.devices.null import NullDevice
from miotriage.devices.registry import DEVICES, Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.target_device import TargetDevice
from miotriage.oracle.oracle import list_oracle_kernels
from miotriage.problems import Problem
from miotriage.targets.python.launcher import PythonLauncher
from miotriage.trial.session import get_numpy_dtype
from miotriage.workers.precompile_list import PrecompileList, select_instances

MIN_CORES = 4  # the worker keeps two busy while it compiles
_MAX_COMPILERS = 16
_BOOTSTRAP = f"import sys; del sys.path[0]; from {__name__} import main; main()"  # never import from the cwd
_NO_GPU_VARIABLES = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}

KernelKey = tuple[Source | Program, str]  # the file and name of a kernel, or those of a host function


class Precompiler:
    """A worker's handle. It is created before any target has changed the import path."""

    def __init__(self, device: Device, list_path: Path) -> None:
        self._device, self._list_path = NullDevice.from_device(device), list_path
        self._variables = os.environ | _NO_GPU_VARIABLES | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self.processes: dict[int, subprocess.Popen[bytes]] = {}  # by the list's mtime

    def start_process(self) -> None:
        """Once for each version of the list."""
        with suppress(OSError):
            if (mtime := self._list_path.stat().st_mtime_ns) not in self.processes:
                self.processes[mtime] = subprocess.Popen(
                    [sys.executable, "-Bc", _BOOTSTRAP, pickle.dumps((self._device, self._list_path)).hex()],
                    env=self._variables,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )


def list_kernels(pending: PrecompileList, device: NullDevice) -> Iterator[KernelKey]:
    """Each once, in the order in which the run will need them."""
    target, target_device = PythonLauncher(pending.directory), TargetDevice(device, pending.directory)
    seen: set[KernelKey] = set()
    for problem in pending.problems:
        launch = Launch(target_device, lambda nbytes: Buffer("scratch", 0, 0, nbytes, True, 0, 0))
        with suppress(Exception):  # such as a library that needs real tensors
            functions = target.list_instances(problem, target_device) if problem.features <= target.features else {}
            for name in select_instances(list(functions), pending.instance):
                with target.activate_modules(), launch:
                    functions[name](problem, _create_tensors(problem, device), target_device)
        keys: list[KernelKey] = [(kernel.source, kernel.name) for kernel in launch.kernels]
        for key in keys + [(program, name) for program, name in launch.host_functions if program.sources]:
            if key not in seen:
                seen.add(key)
                yield key


def _create_tensors(problem: Problem, device: NullDevice) -> SimpleNamespace:
    tensors = problem.tensors.items()
    return SimpleNamespace(
        **{name: device.create_view(0, get_numpy_dtype(t.dtype), t.shape, t.strides) for name, t in tensors}
    )


def _build_variants(device: NullDevice, source: Source | Program, name: str) -> None:
    if isinstance(source, Program):
        device.build_host_library(source, name)
    else:
        device.build_kernel(source, name, Instrumentation.BOUNDS)
        device.build_kernel(source, name, Instrumentation.NONE)


def main() -> None:
    from concurrent.futures import ProcessPoolExecutor  # workers import this module too, and need none of these
    from multiprocessing import get_context

    from filelock import FileLock

    from miotriage.devices.tracing.races.library import build_analyzer

    device, list_path = pickle.loads(bytes.fromhex(sys.argv[1]))
    os.nice(5)
    compiler_count = min(max(len(os.sched_getaffinity(0)) - 1, 1), _MAX_COMPILERS)
    # With a worker for each GPU, the first to take the lock compiles for all.
    with FileLock(f"{list_path}.lock"), ProcessPoolExecutor(compiler_count, get_context("fork")) as pool:
        if Instrumentation.RACES in DEVICES[device.name].instrumentations:
            pool.submit(build_analyzer)
        for source, name in list_oracle_kernels(device):
            pool.submit(device.build_kernel, source, name, Instrumentation.NONE)
        for key in list_kernels(PrecompileList.read_file(list_path), device):
            pool.submit(_build_variants, device, *key)
