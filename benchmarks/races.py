"""Events per second of the race analyzer, on synthetic logs of one block. Needs no GPU.

It uses the cores that the process may run on; prefix the command with `taskset -c 0` for one.
"""

import runpy
import sys
import time
from typing import Any

from benchmarks.harness import ROOT, print_table
from miotriage.devices.errors import RaceReport
from miotriage.devices.tracing.races.analysis import start_analysis
from miotriage.devices.tracing.races.events import Flags, Kind

LOGS = runpy.run_path(str(ROOT / "tests" / "devices" / "race_logs.py"))  # the tests are no package
STEPS = 64
SAMPLES = 30


def write_scalar_tiles() -> Any:
    log = LOGS["LogWriter"](256)
    for _ in range(STEPS):
        for start in (0, 1024):
            log.write(log.threads, lambda thread, start=start: start + thread * 4)
        log.sync_threads(line="first")
        for term in range(16):
            log.read(log.threads, lambda thread, term=term: (thread // 16 * 16 + term) * 4)
            log.read(log.threads, lambda thread, term=term: 1024 + (term * 16 + thread % 16) * 4)
        log.sync_threads(line="second")
    return log


def write_ampere_pipeline() -> Any:
    log = LOGS["LogWriter"](256)
    for step in range(STEPS):
        starts = range(step % 2 * 16384, step % 2 * 16384 + 16384, 4096)
        for start in starts:
            log.add(log.threads, Kind.ASYNC_WRITE, lambda thread, start=start: start + thread * 16, size=16)
        log.add(log.threads, Kind.ASYNC_COMMIT)
        log.add(log.threads, Kind.ASYNC_WAIT)
        log.sync_threads()
        for start in (*starts, *starts, *starts):
            log.read(log.threads, lambda thread, start=start: start + thread * 16, size=16, flags=Flags.COLLECTIVE)
    return log


def measure_analysis(name: str, writer: Any) -> list[object]:
    unused_site = writer.get_site(Kind.READ, line="unused")
    log, event_count, best_seconds = writer.create_log(), sum(map(len, writer.events[0])), []
    for is_cached in (False, True):
        samples = []
        for index in range(SAMPLES):
            log.sites["offset"][unused_site] = 0 if is_cached else index  # changes the digest
            started = time.perf_counter()
            report = start_analysis([log])()
            samples.append(time.perf_counter() - started)
            if report != RaceReport():
                sys.exit(f"{name}: expected no finding, got {report}")
        best_seconds.append(min(samples))
    replayed, cached = best_seconds
    return [name, f"{event_count:,}", replayed * 1e3, event_count / replayed / 1e6, cached * 1e3]


def main() -> None:
    writers = {
        "16 x 16 tiles, scalar loads": write_scalar_tiles(),
        "cp.async and ldmatrix": write_ampere_pipeline(),
        "cp.async, mbarriers and wgmma": LOGS["write_hopper_pipeline"](STEPS),
    }
    print_table(
        f"Race analysis of one block's {STEPS} steps, best of {SAMPLES}",
        [measure_analysis(name, writer) for name, writer in writers.items()],
        ("kernel", "events", "ms", "million events/s", "ms if seen before"),
    )


if __name__ == "__main__":
    main()
