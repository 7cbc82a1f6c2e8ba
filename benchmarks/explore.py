"""Explores every shape-dependent convolution specimen from one list that they all pass, until its first failure.

python -m benchmarks.explore [--device D] [--seed N] [SPECIMEN...]

The explorations run side by side and share the device, so each alone is quicker than shown. On a GPU this causes one
real page fault (library_over_read). offset_32_bit needs a GPU.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

from benchmarks.harness import MIOTRIAGE, create_scratch_directory, print_table, time_process
from benchmarks.specimens import CONV_SPECIMENS, get_trigger
from miotriage.devices.registry import resolve_device
from miotriage.formats.reading import read_inputs
from miotriage.problems import decode_problem

LIMIT_SECONDS = 30
# Aligned in every size, unpadded, with a batch of one and a small image.
START = "convfp16 -n 1 -c 16 -H 8 -W 8 -k 16 -y 3 -x 3"
NOT_BY_SHAPE = {"stale_cache"}
# On a GPU its kernel gives up after about 3 s, so it is a hang only under a timeout that no huge problem would meet.
GPU_OPTIONS = {"hang": ["--timeout", 2, "--max-memory", 0.1]}


def explore_specimen(options: argparse.Namespace, name: str) -> list[object]:
    fails = get_trigger(name)
    assert not any(fails(case.problem) for case in read_inputs([START]).cases), f"{name} fails the starting list"
    arguments = ["--device", options.device, "--seed", options.seed, "--budget", options.budget, "--max-faults", 1]
    if options.device != "cpu":
        arguments += GPU_OPTIONS.get(name, [])
    with create_scratch_directory() as directory:
        command = ["explore", START, "--target", f"specimens/{name}", "--first", "--no-bisect", "--json", "-"]
        completed = time_process([*MIOTRIAGE, *command, *arguments], cwd=directory)
    if not completed.stdout:
        return [name, f"exit {completed.exit_status}: {completed.stderr[-300:]}", None, None, completed.seconds]
    document = completed.document
    failed = [result for result in document["results"] if result["verdict"] not in ("pass", "unsupported", "error")]
    explored = document["run"]["explored"]
    seconds, stalled, tried = explored["first_failure_seconds"], explored["stalled_seconds"], len(document["tried"])
    if not failed:
        return [name, "not found", None, stalled, completed.seconds, tried, dict(explored["verdicts"])]
    outcome = "found" if seconds <= options.budget else "late"
    if not all(fails(decode_problem(result["problem"])) for result in failed):
        outcome = f"not its trigger: {failed[0]['command']}: {failed[0]['detail']['message']}"
    mutations = next(each["how"] for each in document["tried"] if each["problem"] == failed[0]["problem"])
    return [name, outcome, seconds, stalled, completed.seconds, tried, failed[0]["verdict"], ", ".join(mutations)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("specimens", nargs="*")
    parser.add_argument("--device", default="auto", type=resolve_device)
    parser.add_argument("--seed", default=0, type=int)
    parser.add_argument("--budget", default=LIMIT_SECONDS, type=float)
    parser.add_argument("--at-once", type=int, help="explorations side by side; by default as many as the cores allow")
    options = parser.parse_args()
    excluded = NOT_BY_SHAPE | ({"offset_32_bit"} if options.device == "cpu" else set())
    names = options.specimens or [name for name in CONV_SPECIMENS if name not in excluded]
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(options.at_once or (max(1, cores // 2) if options.device == "cpu" else cores + 2)) as pool:
        explorations = [pool.submit(explore_specimen, options, name) for name in names]
        for finished in as_completed(explorations):
            print(*finished.result(), sep="  ", file=sys.stderr, flush=True)
    rows = [exploration.result() for exploration in explorations]
    headers = (
        "specimen",
        "outcome",
        "found after s",
        "compiling s",
        "whole process s",
        "tried",
        "verdict",
        "reached by",
    )
    print_table(f"Explore from `{START}` on the {options.device} device, seed {options.seed}", rows, headers)
    sys.exit(any(row[1] != "found" for row in rows))


if __name__ == "__main__":
    main()
