"""How often each defect of the tiled GEMM is found. On CUDA, also compute-sanitizer's lines and time.

A run has its own seed, the first two problems of `small_gemm` that trigger the defect, and one that does not. It counts
if each has the predicted result. The correct kernel runs the whole set.
"""

import argparse
import re
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

from benchmarks.harness import print_table, run_miotriage
from benchmarks.specimens import CORRECT_GEMM, GEMM_SPECIMENS, get_trigger
from miotriage.devices.registry import resolve_device
from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import read_inputs
from miotriage.problems import Case
from miotriage.results.result import Job, Result
from miotriage.results.settings import Settings
from miotriage.results.verdict import Verdict
from miotriage.targets.spec import resolve_target
from miotriage.triage.compare.changes import compare_verdicts

PROBLEM_SET = "small_gemm"
CASES = read_inputs([PROBLEM_SET]).cases
TOOLS = ("memcheck", "racecheck")
MAX_TRIGGERING_PROBLEMS = 2
LARGE_PROBLEM = "{op: gemm, dtype: fp16, m: 512, n: 512, k: 512}"

Runs = list[list[Result]]  # by seed


def select_cases(name: str) -> list[Case]:
    triggering = [case for case in CASES if get_trigger(name)(case.problem)]
    return triggering[:MAX_TRIGGERING_PROBLEMS] + [case for case in CASES if case not in triggering][:1]


def run_specimen(name: str, cases: Sequence[Case], device: str, run_count: int) -> Runs:
    with JobExecutor(resolve_target(f"specimens/{name}"), Settings(device, workers=1)) as executor:
        return [
            [result for _, (result,) in executor.run_jobs(Job(case, seed=seed) for case in cases)]
            for seed in range(run_count)
        ]


def is_detected(name: str, results: Sequence[Result], correct_results: Sequence[Result]) -> bool:
    """Whether `compare` with the correct kernel reports a regression on exactly the triggering problems."""
    old_results = {result.problem: result for result in correct_results}
    changes = {new.problem: compare_verdicts(Case(new.problem), [old_results[new.problem]], [new]) for new in results}
    return all(
        change.change in (("broken", "less_accurate") if get_trigger(name)(problem) else ("same",))
        for problem, change in changes.items()
    )


def find_sanitizer_lines(name: str, failure: Result, tool: str) -> set[str]:
    from benchmarks.tracing import run_under_sanitizer

    _, output = run_under_sanitizer("launch", f"specimens/{name}", failure.command, tool=tool)
    return set(re.findall(r"\w+\.cu:\d+", output))


def compare_lines(failures: dict[str, Result]) -> None:
    with ThreadPoolExecutor(8) as pool:
        futures = {
            (name, tool): pool.submit(find_sanitizer_lines, name, failure, tool)
            for name, failure in failures.items()
            for tool in TOOLS
        }
    rows = []
    for name, failure in failures.items():
        lines = set(filter(None, (failure.signature.where, failure.fault_detail.other_where)))
        tool_lines = [futures[name, tool].result() for tool in TOOLS]
        agreement = "" if not any(tool_lines) else "yes" if any(lines <= each for each in tool_lines) else "NO"
        rows.append([name, *(" ".join(sorted(each)) or "not found" for each in (lines, *tool_lines)), agreement])
    print_table("Lines, on the first failing problem", rows, ["specimen", "miotriage", *TOOLS, "agree"])


def compare_times() -> None:
    """One process at a time, with every build cached. compute-sanitizer launches once, and checks no output."""
    from benchmarks.tracing import run_under_sanitizer

    target, inputs = f"specimens/{CORRECT_GEMM}", (PROBLEM_SET, LARGE_PROBLEM)
    (large_case,) = read_inputs([LARGE_PROBLEM]).cases
    with JobExecutor(resolve_target(target), Settings("cuda", workers=1)) as executor:
        for seed in range(2):  # the first loads the kernels
            started = time.perf_counter()
            ((_, (result,)),) = executor.run_jobs([Job(large_case, seed=seed)])
            problem_ms = [1e3 * (time.perf_counter() - started)]
    if not result.pass_detail.races_checked:
        sys.exit(f"the timed trial did not pass every check: {result}")
    process_seconds = [run_miotriage("run", *inputs, "--target", target, "--device", "cuda").seconds]
    print(f"miotriage: {process_seconds[0]:.2f} s, {problem_ms[0]:.1f} ms", flush=True)
    for tool in TOOLS:
        started = time.perf_counter()
        launch_ms, _ = run_under_sanitizer("time", target, *inputs, tool=tool)
        # The child launches each problem twice and times the second launch, which a user would not make.
        process_seconds.append(time.perf_counter() - started - sum(launch_ms) / 1e3)
        problem_ms.append(launch_ms[-1])
        print(f"{tool}: {process_seconds[-1]:.2f} s, {problem_ms[-1]:.1f} ms", flush=True)
    times_by_label = {
        f"{PROBLEM_SET} and the large problem, whole process, s": process_seconds,
        "the large problem: a whole trial, or one launch, ms": problem_ms,
    }
    rows = [[label, *times, sum(times[1:]) / times[0]] for label, times in times_by_label.items()]
    print_table(
        f"Time on {CORRECT_GEMM}; the large problem is {LARGE_PROBLEM}", rows, ["", "miotriage", *TOOLS, "both / ours"]
    )


def count_detections(names: Sequence[str], device: str, run_count: int) -> dict[str, Result]:
    """Prints a line for each specimen. Returns the first fault or crash of those that have one."""
    run = partial(run_specimen, device=device, run_count=run_count)
    correct_runs, failures = run(CORRECT_GEMM, CASES), {}  # first, since it compiles what the others share
    print(f"Runs as predicted on the {device} device, and the first failure")
    with ThreadPoolExecutor(1 if device == "cpu" else 4) as pool:
        all_runs = pool.map(run, names, map(select_cases, names))
        for name, runs in chain([(CORRECT_GEMM, correct_runs)], zip(names, all_runs, strict=True)):
            count = sum(is_detected(name, *pair) for pair in zip(runs, correct_runs, strict=True))
            failure = next((result for result in runs[0] if result.failed), None)
            message = f"{failure.verdict}: {failure.detail.message:.110}" if failure else ""
            print(f"{name:21} {count:2} of {run_count}  {message}", flush=True)
            if failure and failure.verdict != Verdict.MISMATCH:
                failures[name] = failure
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specimens", nargs="*", default=GEMM_SPECIMENS)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", choices=("runs", "lines", "time"), help="lines and time need compute-sanitizer")
    options = parser.parse_args()
    device = resolve_device(options.device)
    parts = [options.only] if options.only else ["runs", "lines", "time"] if device == "cuda" else ["runs"]
    if parts != ["time"]:
        failures = count_detections(options.specimens, device, options.runs)
        if "lines" in parts:
            compare_lines(failures)
    if "time" in parts:
        compare_times()


if __name__ == "__main__":
    main()
