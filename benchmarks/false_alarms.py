"""Runs PyTorch's kernels, which are nearly always right, and shows every failure: a false alarm or a library's bug.

python -m benchmarks.false_alarms [INPUT...]

It takes the SSD list, the GEMM sets, the inputs given, and seeded random problems. Exit status 0: all of it passed.
"""

import argparse
import json
import math
import random
import runpy
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, print_table
from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import read_inputs
from miotriage.problems import Case, Problem
from miotriage.results.result import Job, Result
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

BUNDLED = ("ssd_fp16", "batched_gemm", "fusedgemm")
TYPES = ("fp16", "bf16", "fp32", "tf32")
PROGRESS_SECONDS = 5
GENERATORS = runpy.run_path(str(ROOT / "tests" / "random_problems.py"))  # the tests are no package

Row = tuple[str, str]  # a set and an instance


def draw_case(seed: int) -> Case:
    """Half are tiny and odd. The rest are large enough for tensor cores, Winograd and split sums."""
    rng, dtype = random.Random(seed), TYPES[seed % len(TYPES)]
    if seed // len(TYPES) % 2 == 0:
        return Case(GENERATORS["draw_problem"](rng, dtype=dtype))

    def draw_size(maximum: int) -> int:
        return rng.choice((rng.randint(1, maximum), 8 * rng.randint(1, maximum // 8)))

    if rng.random() < 0.25:
        return Case(GENERATORS["draw_gemm"](rng, dtype=dtype, m=draw_size(512), n=draw_size(512), k=draw_size(8192)))
    groups, max_channels = rng.choice([(1, 128)] * 4 + [(2, 64), (8, 16), (32, 0)])
    c, k = (groups * (draw_size(max_channels) if max_channels else 1) for _ in "ck")
    extent = tuple(draw_size(maximum) for maximum in rng.choice([(512,), (56, 56), (56, 56), (56, 56), (8, 16, 16)]))
    return Case(GENERATORS["draw_conv"](rng, dtype=dtype, n=draw_size(16), c=c, k=k, groups=groups, input=extent))


def plan_rows(options: argparse.Namespace, on_gpu: bool) -> dict[Row, list[Case]]:
    """What matters most comes first, in case a limit ends the run."""
    sets = {Path(name).name: read_inputs([name]).cases for name in (*options.sets, *options.inputs)}
    randoms = [draw_case(seed) for seed in range(options.seed, options.seed + options.random)]
    sets |= {f"random {dtype}": [case for case in randoms if case.problem.dtype == dtype] for dtype in TYPES}
    rows = {(name, "default"): cases for name, cases in sets.items()}
    if on_gpu:
        rows["random", "benchmark"] = select_convolutions(randoms)[: options.searched]
        rows["all", "deterministic"] = select_convolutions([case for cases in sets.values() for case in cases])
    return rows


def select_convolutions(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.problem.op == "conv"]


def run_rows(executor: JobExecutor, rows: dict[Row, list[Case]], seconds: float) -> Iterator[tuple[Row, Result]]:
    deadline = time.monotonic() + seconds
    rows_by_job: dict[int, Row] = {}
    faulted: set[Problem] = set()

    def iterate_jobs() -> Iterator[Job]:
        for row, cases in rows.items():
            for case in cases:
                if time.monotonic() > deadline or executor.real_faults >= executor.max_faults:
                    return
                if case.problem not in faulted:
                    job = Job(case, 0 if row[1] == "default" else row[1])  # on the CPU the first may be `as_fp32`
                    rows_by_job[id(job)] = row
                    yield job

    for job, (result,) in executor.run_jobs(iterate_jobs()):
        if executor.is_real_fault(result):
            faulted.add(result.problem)
        yield rows_by_job.pop(id(job)), result


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--sets", nargs="*", default=BUNDLED, help="the bundled sets to take")
    parser.add_argument("--random", type=int, default=2000, help="how many random problems")
    parser.add_argument("--seed", type=int, default=0, help="that of the first random problem")
    parser.add_argument("--searched", type=int, default=100, help="how many of them also run in benchmark mode")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", type=int, default=8, help="processes, side by side on the device")
    parser.add_argument("--max-faults", type=int, default=6, help="stop after that many real GPU faults")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no trial after that time")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    started = reported = time.monotonic()
    counts: defaultdict[Row, Counter[str]] = defaultdict(Counter)
    with JobExecutor(resolve_target("torch"), Settings(options.device, workers=options.workers)) as executor:
        executor.max_faults = options.max_faults
        print(", ".join(executor.device.to_json().values()), flush=True)
        rows = plan_rows(options, executor.is_gpu)
        for row, result in run_rows(executor, rows, options.seconds - (time.monotonic() - started)):
            counts[row][result.verdict] += 1
            if result.verdict != "pass":
                detail = json.dumps({key: value for key, value in result.detail.to_json().items() if key != "map"})
                print(f"{result.verdict} in {row[0]}, {result.instance}\n  {result.command}\n  {detail}", flush=True)
            if time.monotonic() > reported + PROGRESS_SECONDS:
                reported = time.monotonic()
                print(f"{reported - started:.0f} s, at {row}: {dict(sum(counts.values(), Counter()))}", flush=True)
    for row, cases in rows.items():
        counts[row]["not run"] = len(cases) - counts[row].total()
    table = [
        (*row, len(rows[row]), ", ".join(f"{n} {verdict}" for verdict, n in (+counts[row]).items())) for row in rows
    ]
    title = f"torch: {time.monotonic() - started:.0f} s, {executor.real_faults} real GPU faults"
    print_table(title, table, ("input", "instance", "problems", "verdicts"))
    return int(any(counts[row]["pass"] < len(cases) for row, cases in rows.items()))


if __name__ == "__main__":
    sys.exit(main())
