"""The CPU device: speed on one core and on all, plain and traced; compile time; the cost of a launch."""

import os
import time
import timeit
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.harness import create_scratch_directory, print_table
from miotriage.devices.cpu.device import CpuDevice
from miotriage.devices.launch import Launch
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.target_device import SCRATCH_ALIGNMENT, TargetDevice
from miotriage.locations import KERNELS
from miotriage.problems import DIRECTIONS, Conv
from miotriage.targets.python.launcher import import_target
from miotriage.trial.session import get_numpy_dtype

N = 384
SOURCE = Source(Path(__file__).with_suffix(".cu").resolve())
LAUNCHES = {
    "naive": ((N // 64, N), (64,)),
    "tiled": ((N // 64, N // 64), (256,)),
    "tensor_cores<2>": ((N // 64, N // 64), (128,)),
    "tensor_cores<4>": ((N // 128, N // 128), (128,)),
}


def allocate_guarded_array(device: CpuDevice, name: str, values: np.ndarray) -> np.ndarray:
    buffer = device.arena.allocate_buffer(name, values.nbytes, "rear", alignment=32, writable=True)
    array = device.create_view(buffer.address, values.dtype, (N, N), (N, 1))
    array[:] = values
    return array


def measure_gemm(threads: int) -> None:
    device = CpuDevice(0, threads)
    left, right = np.random.default_rng(0).integers(-2, 3, (2, N, N))
    a, b = (
        allocate_guarded_array(device, "a", left.astype(np.float16)),
        allocate_guarded_array(device, "b", right.astype(np.float16)),
    )
    c, expected = allocate_guarded_array(device, "c", np.zeros((N, N), np.float32)), left @ right
    arguments = a, b, c, np.int32(N)
    rows = []
    for name, (grid, block) in LAUNCHES.items():
        started = time.perf_counter()
        kernels = [
            device.get_kernel(SOURCE, name, instrumentation)
            for instrumentation in (Instrumentation.NONE, Instrumentation.BOUNDS)
        ]
        loading, rates = time.perf_counter() - started, []
        for kernel in kernels:
            c[:] = np.nan
            rates.append(2 * N**3 / min(device.create_sampler(partial(kernel, grid, block, arguments))(7)) / 1e6)
            np.testing.assert_array_equal(c, expected)
        rows.append([name, *rates, loading / 2])
    print_table(f"{N}^3 GEMM, {threads} host thread(s), best of 7", rows, ["", "GFLOP/s", "traced", "seconds to load"])
    launch = partial(device.get_kernel(SOURCE, "empty"), (2,), (128,), arguments)
    print(f"a launch of 2 blocks of 128 threads: {min(timeit.repeat(launch, number=1000)) * 1000:.0f} us")


def measure_igemm(threads: int) -> None:
    device, directory = CpuDevice(0, threads), KERNELS / "igemm"
    target_device, target = TargetDevice(device, directory), import_target(directory)

    def measure_gflops(problem: Conv, traced: bool) -> float:
        device.arena.release_all_buffers()
        t = SimpleNamespace()
        for name, tensor in problem.tensors.items():
            buffer = device.arena.allocate_buffer(name, tensor.nbytes, "rear", alignment=16, writable=True)
            array = device.create_view(buffer.address, get_numpy_dtype(tensor.dtype), tensor.shape, tensor.strides)
            setattr(t, name, array)
            array[:] = np.random.default_rng(0).standard_normal(tensor.shape)
        _, best = next(target.instances(problem))
        scratch = partial(
            device.arena.allocate_buffer, "scratch", placement="rear", alignment=SCRATCH_ALIGNMENT, writable=True
        )
        with Launch(target_device, cache(scratch), traced=traced):
            return problem.flops / min(device.create_sampler(partial(best, problem, t, target_device))(5)) / 1e6

    shape = {"n": 4, "c": 128, "k": 128, "input": (38, 38), "filter": (3, 3), "pad": (1, 1)}
    problems = [
        Conv(dtype=dtype, direction=direction, **shape) for dtype in ("fp16", "fp32") for direction in DIRECTIONS
    ]
    rows = [[p.dtype, p.direction, measure_gflops(p, False), measure_gflops(p, True)] for p in problems]
    print_table(
        f"igemm's best_tile on {shape}, {threads} host thread(s), best of 5", rows, ["", "", "GFLOP/s", "traced"]
    )


if __name__ == "__main__":
    with create_scratch_directory() as empty_cache:
        os.environ["MIOTRIAGE_CACHE"] = str(empty_cache)  # the first table compiles, the second finds the cache warm
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            measure_gemm(threads)
            measure_igemm(threads)
