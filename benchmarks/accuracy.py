"""False alarms of `less_accurate`: on random problems, every pass is compared with every other pass.

The passes are those of each instance of each target, with each seed. Exit status 0: no pair is `less_accurate`.
"""

import argparse
import random
import sys
from collections import defaultdict
from itertools import permutations

from benchmarks.false_alarms import GENERATORS
from benchmarks.harness import print_table
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Problem
from miotriage.results.result import Job, Result
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target
from miotriage.triage.compare.accuracy import DEFAULT_ERROR_RATIO, pair_accuracies

MAX_PRINTED_ALARMS = 20


def draw_case(seed: int, dtypes: list[str]) -> Case:
    """A third are GEMMs with few outputs and long sums, whose errors vary most."""
    rng, dtype = random.Random(seed), dtypes[seed % len(dtypes)]
    if rng.random() < 1 / 3:
        sizes = {"m": rng.randint(1, 4), "n": rng.randint(1, 8), "k": int(2 ** rng.uniform(0, 12))}
        return Case(GENERATORS["draw_gemm"](rng, dtype=dtype, index_bits=32, **sizes))
    return Case(GENERATORS["draw_problem"](rng, dtype=dtype, index_bits=32))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["direct", "specimens/tiled_gemm"])
    parser.add_argument("--problems", type=int, default=600)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--dtypes", nargs="+", default=["fp16", "fp32", "bf16"])
    parser.add_argument("--tolerance", type=float, default=1.0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    cases = {case.problem: case for case in (draw_case(seed, options.dtypes) for seed in range(options.problems))}
    passes: dict[Problem, list[Result]] = defaultdict(list)
    settings = Settings(options.device, tolerance=options.tolerance, workers=options.workers)
    for target in options.targets:
        with JobExecutor(resolve_target(target), settings) as executor:
            jobs = (Job(case, seed=seed) for case in cases.values() for seed in range(options.seeds))
            for job, results in executor.run_jobs(jobs):
                passes[job.case.problem] += (result for result in results if result.pass_detail.accuracy)

    pairs = [
        pair
        for results in passes.values()
        for old, new in permutations(results, 2)
        for pair in pair_accuracies([old], [new])
    ]
    grown_count = sum(
        pair.new_accuracy.rms_relative > DEFAULT_ERROR_RATIO * pair.old_accuracy.rms_relative for pair in pairs
    )
    alarms = [pair for pair in pairs if pair.exceeds_limit()]
    for pair in list({pair.new.problem: pair for pair in alarms}.values())[:MAX_PRINTED_ALARMS]:
        print(f"{pair.old.instance} → {pair.new.instance}: {pair.describe_growth()}\n  {pair.new.command}")
    row = (sum(map(bool, passes.values())), len(pairs), grown_count, len(alarms))
    print_table(", ".join(options.targets), [row], ("problems", "pairs", "ratio above 1.5", "less_accurate"))
    return int(bool(alarms) or not pairs)


if __name__ == "__main__":
    sys.exit(main())
