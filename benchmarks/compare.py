"""The accuracy of compare, and the time of compare and report.

python -m benchmarks.compare           on a GPU: false alarms, an injected slowdown, and the time of a comparison
python -m benchmarks.compare report    anywhere: the time of a report on 100,000 results
"""

import argparse
import json
import os
import statistics
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.harness import MIOTRIAGE, create_scratch_directory, print_table, run_miotriage, time_process
from benchmarks.journals import write_copies
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case
from miotriage.results.settings import Settings
from miotriage.storage.journal import read_run
from miotriage.targets.spec import resolve_target
from miotriage.timing.sampling import TimingOptions
from miotriage.triage.compare.changes import ComparedRuns
from miotriage.triage.compare.comparison import compare_runs, compare_speeds
from miotriage.triage.compare.summary import summarize_comparison

INJECTED_SLOWDOWN = 0.05
LONG_MS = 0.05
RESULTS = 100_000

# Both sides launch this kernel, so that the injected time is the wait alone and not the cost of one more launch.
_WAIT = """
__device__ unsigned long long nanoseconds() {
#ifdef MIOTRIAGE_CUDA
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    return clock64() / 2;  // roughly; the output shows what was really injected
#endif
}

extern "C" __global__ void wait_for(unsigned long long span) {
    const unsigned long long start = nanoseconds();
    while (nanoseconds() - start < span) {}
}
"""
_DELAYED = """
import json
from functools import partial
from pathlib import Path

import numpy as np

from miotriage import kit

inner = kit.borrow({target!r})
FEATURES = kit.FEATURES
DELAYS = json.loads(Path(__file__).with_name("delays.json").read_text())


def instances(problem):
    delay = np.uint64(DELAYS[json.dumps(problem.to_json())])
    for name, function in inner.instances(problem):
        yield name, partial(delayed, function, delay)


def delayed(function, delay, problem, t, device):
    function(problem, t, device)
    device.kernel("wait.cu", "wait_for")((1,), (1,), (delay,))
"""


def write_delayed_target(directory: Path, target: str, times: dict[str, float], fraction: float) -> Path:
    directory.mkdir()
    (directory / "wait.cu").write_text(_WAIT)
    (directory / "target.py").write_text(_DELAYED.format(target=target))
    (directory / "delays.json").write_text(json.dumps({key: round(ms * fraction * 1e6) for key, ms in times.items()}))
    return directory


class Comparer:
    """The first few comparisons are the whole command. The rest take its verdicts, and only time again."""

    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self._options, self._directory, self._count = options, directory, 0

    def __call__(self, title: str, old: str, new: str) -> Any:
        started, is_full_command = time.perf_counter(), self._count < self._options.whole
        document = self._run_command(old, new) if is_full_command else self._repeat_timing(old, new)
        print_comparison(
            f"{title}, {'whole command' if is_full_command else 'timing only'}", document, time.perf_counter() - started
        )
        (self._directory / f"{self._count}.json").write_text(json.dumps(document))
        self._count += 1
        return document

    def _run_command(self, old: str, new: str) -> Any:
        sides = "--old", old, "--new", new, "--instance", self._options.instance, "--seed", self._count
        output_directory = self._directory / str(self._count)
        completed = time_process(
            [*MIOTRIAGE, "compare", self._options.input, *sides, "--out", output_directory, "--json", "-"]
        )
        if completed.exit_status not in (0, 1):
            raise SystemExit(f"compare exited with {completed.exit_status}\n{completed.stderr[-3000:]}")
        return completed.document

    def _repeat_timing(self, old: str, new: str) -> Any:
        """A new worker process, new data and new samples."""
        with JobExecutor(resolve_target(new), Settings(seed=self._count)) as executor:
            before, after = read_run(self._directory / "0" / "old"), read_run(self._directory / "0" / "new")
            changes, timing_options = (
                compare_runs(after.cases.values(), before, after),
                TimingOptions(seed=1000 * self._count),
            )
            changes = list(compare_speeds(changes, before, after, resolve_target(old), executor, timing_options))
        return summarize_comparison(ComparedRuns(before, after, changes)).to_json()


def print_comparison(title: str, document: Any, seconds: float) -> None:
    speeds = [change["speed"] for change in document["changes"] if change["speed"]]
    ratios = sorted(1 / speed["speedup"] - 1 for speed in speeds)
    rounds = statistics.median(speed["rounds"] for speed in speeds)
    spread = f"time {statistics.median(ratios):+.2%} ({ratios[0]:+.1%} to {ratios[-1]:+.1%})"
    print(f"{title}: {seconds:.1f} s, {dict(document['counts'])}, {spread}, median {rounds:g} rounds", flush=True)


def compare_with_itself(compare: Comparer, target: str) -> tuple[bool, Any]:
    document = compare("with itself", target, target)
    alarms = [change for change in document["changes"] if change["change"] not in ("same", "undecided")]
    for change in alarms:
        print("   ", change["message"], "of", change["old"]["ms"], "ms:", change["new"]["command"], flush=True)
    return not alarms, document


def measure_accuracy(options: argparse.Namespace, directory: Path) -> None:
    if options.compilers:
        run_miotriage(
            "run",
            options.input,
            "--target",
            options.target,
            "--instance",
            options.instance,
            "--workers",
            options.compilers,
        )
    deadline, compare = time.perf_counter() + options.seconds, Comparer(options, directory)
    has_no_alarm, document = compare_with_itself(compare, options.target)
    print(document["new"]["device"]["model"], flush=True)
    times = {json.dumps(change["problem"]): change["speed"]["old_ms"] for change in document["changes"]}

    sides = (
        write_delayed_target(directory / name, options.target, times, fraction)
        for name, fraction in (("a", 0), ("b", INJECTED_SLOWDOWN))
    )
    document = compare(f"injected {INJECTED_SLOWDOWN:.0%}", *map(str, sides))
    long = Counter(each["change"] for each in document["changes"] if times[json.dumps(each["problem"])] > LONG_MS)
    print(f"found on {long['slower']} of the {long.total()} problems over {LONG_MS * 1000:g} us", flush=True)

    clean, seconds = [has_no_alarm], 0.0
    while len(clean) < options.runs and (started := time.perf_counter()) + seconds < deadline:
        clean.append(compare_with_itself(compare, options.target)[0])
        seconds = time.perf_counter() - started
    print(f"no slower or faster in {sum(clean)} of {len(clean)} comparisons of a target with itself", flush=True)


def measure_reports(directory: Path) -> None:
    """Real results, copied to many problems: one in a hundred is a failure with its source lines."""
    run_miotriage(
        "run", "smoke", "--target", "specimens/over_read", "--time", "--out", directory / "real", expected_status=1
    )
    real = read_run(directory / "real")
    passed, failed = (
        next(result for result in real.results if result.failed == has_failed) for has_failed in (False, True)
    )
    models = (passed if number % 100 else failed for number in range(RESULTS))
    copies = ((Case(replace(model.problem, n=n)), model) for n, model in enumerate(models, 1))
    write_copies(directory / "large", real.header.replace_fields(planned=RESULTS), copies)
    rows = []
    for name in ("html", "markdown", "junit"):
        before = sum(os.times()[2:4])
        seconds = run_miotriage("report", directory / "large", "--format", name, "--output", directory / name).seconds
        rows.append((name, seconds, sum(os.times()[2:4]) - before, (directory / name).stat().st_size / 1e6))
    print_table(f"report on {RESULTS:,} results", rows, ("format", "seconds", "processor seconds", "MB"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=("trust", "report"), default="trust")
    parser.add_argument("--input", default="ssd_fp16")
    parser.add_argument("--target", default="igemm", help="a bundled one")
    parser.add_argument("--instance", default="all")
    parser.add_argument("--runs", type=int, default=10, help="comparisons of the target with itself")
    parser.add_argument("--whole", type=int, default=11, help="how many comparisons judge too; at least 1")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="begin none that would end later")
    parser.add_argument("--compilers", type=int, default=4, help="workers that fill the compile cache first, or 0")
    parser.add_argument("--keep", type=Path, help="a new directory for each comparison's JSON")
    options = parser.parse_args()
    with create_scratch_directory() as directory:
        if options.part == "report":
            measure_reports(directory)
        else:
            measure_accuracy(options, options.keep or directory)


if __name__ == "__main__":
    main()
