"""Runs problem sets on the bundled kernels, every instance, and gives each one's verdicts and whole-process time.

python -m benchmarks.sets [--target T] [--at-once N] [--set NAME=VALUE] [INPUT...]
"""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import MIOTRIAGE, create_scratch_directory, print_table, time_process

BUNDLED = ("smoke", "coverage", "ssd_fp16", "resnet50", "batched_gemm", "fusedgemm")


def measure_set(problems: str, target: str, variables: list[str]) -> list[object]:
    settings = (f"--set={variable}" for variable in variables)
    with create_scratch_directory() as directory:
        run = time_process(
            [*MIOTRIAGE, "run", problems, *settings, "--target", target, "--out", directory, "--json", "-"]
        )
    if not run.stdout:
        raise SystemExit(run.stderr)
    results = run.document["results"]
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(r["verdict"] for r in results).items())
    print(f"{problems}: {verdicts} in {run.seconds:.1f} s\n{run.stderr if run.exit_status else ''}", end="", flush=True)
    return [Path(problems).name, run.document["run"]["planned"], verdicts, run.seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="*", default=BUNDLED)
    parser.add_argument("--target", default="igemm")
    parser.add_argument("--at-once", type=int, default=1, help="more than one shares the device, and slows each")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a script's variable")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.at_once) as pool:
        rows = list(pool.map(lambda problems: measure_set(problems, options.target, options.set), options.inputs))
    print_table(f"run --target {options.target}", rows, ("input", "problems", "trials", "seconds"))


if __name__ == "__main__":
    main()
