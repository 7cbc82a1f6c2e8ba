"""Long runs: rate, memory, the time to read them, and recovery from interruptions. Exits with 1 if a goal is missed.

python -m benchmarks.sweeps [--device D] [PART...]

rate     --count small problems (20,000); on a GPU at 200 a second or more, with flat memory
stored   `report` and `run --resume` on a run of --stored problems (100,000), within 10 s each
kills    --kills (50) SIGKILLs at random moments, a full disk and a cut line lose no finished result
cache    two runs at once on one empty compile cache
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import MIOTRIAGE, ROOT, create_scratch_directory, print_table, run_miotriage
from benchmarks.journals import write_copies
from miotriage.devices.registry import resolve_device
from miotriage.formats.reading import read_inputs
from miotriage.storage.journal import JOURNAL, read_run

MIN_GPU_RATE = 200
MAX_WORKER_GROWTH = 1.1  # its peak over what it was three tenths into the run
MAX_READ_SECONDS = 10
MEGABYTE = 1 << 20


def write_small_problems(path: Path, count: int) -> Path:
    sizes = list(product(range(1, 5), range(1, 13), range(1, 13), range(3, 13), range(3, 13), (1, 3), (1, 2, 4)))
    template = "MIOpenDriver convfp16 -n {0} -c {1} -k {2} -H {3} -W {4} -y {5} -x {5} -F {6}\n"
    path.write_text("".join(template.format(*each) for each in random.Random(0).sample(sizes, count)))
    return path


def format_run_arguments(options: argparse.Namespace, problems: Path, output_directory: Path) -> list[object]:
    return ["run", problems, "--target", options.target, "--device", options.device, "--out", output_directory]


def start_miotriage(arguments: list[object], **more: Any) -> subprocess.Popen[bytes]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*MIOTRIAGE, *map(str, arguments)], cwd=ROOT, **quiet | more)


def read_journal_bytes(output_directory: Path) -> bytes:
    return (output_directory / JOURNAL).read_bytes() if (output_directory / JOURNAL).exists() else b""


def measure_rate(options: argparse.Namespace, directory: Path) -> bool:
    warm_up = write_small_problems(directory / "warm-up.txt", 100)
    run_miotriage(*format_run_arguments(options, warm_up, directory / "warm-up"))  # compiling is not part of the rate
    problems, output_directory = write_small_problems(directory / "small.txt", options.count), directory / "out"
    began, samples = time.perf_counter(), []
    with (
        start_miotriage(format_run_arguments(options, problems, output_directory), stdout=None, stderr=None) as process,
        suppress(KeyboardInterrupt),
    ):
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error, FileNotFoundError):
                workers = [child.memory_info().rss for child in parent.children(recursive=True)]
                written = (output_directory / JOURNAL).stat().st_size
                if len(workers) > 1:  # the fork server, and a worker
                    samples.append((time.perf_counter() - began, written, parent.memory_info().rss, max(workers)))
            time.sleep(0.1)
    seconds, journal = time.perf_counter() - began, read_journal_bytes(output_directory)
    deciles = [next((s for s in samples if s[1] >= len(journal) * tenth / 10), samples[-1]) for tenth in range(1, 11)]
    rows = [
        (f"{at:.1f}", journal.count(b'{"finished"', 0, written), own // MEGABYTE, worker // MEGABYTE)
        for at, written, own, worker in deciles
    ]
    print_table("Memory over one run", rows, ("seconds", "problems", "parent MB", "largest worker MB"))
    finished = journal.count(b'{"finished"')  # fewer than asked for after Ctrl-C
    steady = (rows[-1][1] - rows[0][1]) / max(deciles[-1][0] - deciles[0][0], 0.1)
    per_second, growth = finished / seconds, max(sample[3] for sample in samples) / deciles[2][3]
    each = (deciles[-1][2] - deciles[2][2]) / max(1, rows[-1][1] - rows[2][1])
    figures = [(finished, seconds, round(per_second), round(steady), growth, round(each))]
    headers = ("problems", "whole process s", "problems/s", "once started", "worker growth", "parent bytes/problem")
    print_table(f"Target {options.target} on the {options.device} device", figures, headers)
    fast_enough = options.device == "cpu" or per_second >= MIN_GPU_RATE
    return process.returncode == 0 and fast_enough and growth <= MAX_WORKER_GROWTH


def measure_stored_run(options: argparse.Namespace, directory: Path) -> bool:
    """A real run of ten of the problems is filled up with copies of a result: only reading them is measured."""

    def measure_seconds(*arguments: object) -> float:
        return run_miotriage(*arguments, environment={"MIOTRIAGE_CACHE": os.fspath(directory / "cache")}).seconds

    problems, output_directory = write_small_problems(directory / "small.txt", options.stored), directory / "out"
    command = format_run_arguments(options, problems, output_directory)
    first = measure_seconds(*command, "--shard", f"1/{max(1, options.stored // 10)}")
    seed = read_run(output_directory)
    model, cases = seed.results[0], read_inputs([str(problems)]).cases
    copies = [(case, model) for case in cases if case.problem not in seed.finished][:-10]
    write_copies(output_directory, seed.header.replace_fields(planned=len(cases)), copies)
    del cases, copies
    rows = [("run --resume, 10 problems left", measure_seconds(*command, "--resume"))]
    for form in ("html", "markdown", "junit"):
        rows.append(
            (
                f"report --format {form}",
                measure_seconds("report", output_directory, "--format", form, "-o", directory / form),
            )
        )
    print_table(
        f"A run of {options.stored:,} problems",
        [("first run of 10, empty cache (no goal)", first), *rows],
        ("command", "whole process s"),
    )
    return len(read_run(output_directory).finished) == options.stored and all(
        row[1] <= MAX_READ_SECONDS for row in rows
    )


def check_kills(options: argparse.Namespace, directory: Path) -> bool:
    count, rng = 25 * options.kills + 200, random.Random(0)
    problems, output_directory = write_small_problems(directory / "small.txt", count), directory / "out"
    command = [*format_run_arguments(options, problems, output_directory), "--resume"]
    finished: dict[str, object] = {}
    lost = 0

    def count_lost_results() -> None:
        """A result that is run again counts as lost too: it would carry another process's name."""
        nonlocal finished, lost
        run = read_run(output_directory)
        now: dict[str, object] = {repr(problem): run.by_problem[problem] for problem in run.finished}
        lost += sum(now.get(problem) != results for problem, results in finished.items())
        finished = now

    def fill_disk() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))

    kill_count, start_up = 0, 1.0
    for number in range(options.kills):
        size, began = len(read_journal_bytes(output_directory)), time.perf_counter()
        with start_miotriage(command) as process:
            if number % 5 == 4:  # while it starts, reads the journal or writes its header
                time.sleep(rng.uniform(0, start_up))
            else:
                target_size = size + rng.randint(3000, 25_000)
                while process.poll() is None and not (output_directory / JOURNAL).exists():
                    time.sleep(0.002)
                while process.poll() is None and (output_directory / JOURNAL).stat().st_size < target_size:
                    time.sleep(0.002)
                start_up = time.perf_counter() - began
                time.sleep(rng.uniform(0, 0.005))
            process.kill()
        kill_count += process.returncode < 0
        count_lost_results()
    rows = [(f"{kill_count} kills", len(finished), lost)]

    size_limit = len(read_journal_bytes(output_directory)) + 20_011
    full_status = start_miotriage(command, preexec_fn=fill_disk).wait()
    count_lost_results()
    rows.append((f"disk full at {size_limit:,} bytes: exit {full_status}", len(finished), lost))

    last_result = next(
        line for line in reversed(read_journal_bytes(output_directory).splitlines()[:-1]) if b'"verdict"' in line
    )
    kept = read_journal_bytes(output_directory).rpartition(b"\n")[0]
    (output_directory / JOURNAL).write_bytes(kept + b"\n" + last_result[: len(last_result) // 2])
    count_lost_results()
    rows.append(("a line cut in the middle", len(finished), lost))

    results = run_miotriage(*command, "--json", "-").document["results"]
    count_lost_results()
    rows.append(("resumed to the end", len(finished), lost))
    print_table(f"Interruptions during one run of {count:,} problems", rows, ("after", "finished", "lost so far"))
    duplicate_count = len(results) - len({json.dumps([result["problem"], result["instance"]]) for result in results})
    return (kill_count, full_status, len(finished), lost, duplicate_count) == (options.kills, 125, count, 0, 0)


def check_shared_cache(options: argparse.Namespace, directory: Path) -> bool:
    problems = write_small_problems(directory / "small.txt", 30)
    compiled = directory / "cache" / "compiled"

    def run_problems(name: str) -> tuple[str, float, int]:
        arguments = [*format_run_arguments(options, problems, directory / name), "--json", "-"]
        completed = run_miotriage(*arguments, environment={"MIOTRIAGE_CACHE": os.fspath(compiled.parent)})
        return name, completed.seconds, sum(result["verdict"] == "pass" for result in completed.document["results"])

    def list_cache_entries() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in compiled.iterdir() if path.suffix != ".lock"}

    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(run_problems, ("first", "second")))
    built = list_cache_entries()
    rows.append(run_problems("afterwards"))
    print_table(f"Two runs at once filled an empty cache with {len(built)} files", rows, ("run", "seconds", "passes"))
    all_passed = len({row[2] for row in rows}) == 1 and rows[0][2] >= 30
    return all_passed and bool(built) and list_cache_entries() == built and all(path.is_file() for path in built)


PARTS: dict[str, Callable[[argparse.Namespace, Path], bool]] = {
    "rate": measure_rate,
    "stored": measure_stored_run,
    "kills": check_kills,
    "cache": check_shared_cache,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--device", default="auto", type=resolve_device)
    parser.add_argument("--target", default="direct")
    parser.add_argument("--count", default=20_000, type=int)
    parser.add_argument("--stored", default=100_000, type=int)
    parser.add_argument("--kills", default=50, type=int)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    goals_met = {}
    for name in options.parts or PARTS:
        with create_scratch_directory() as directory:
            goals_met[name] = PARTS[name](options, directory)
    print_table("Goals", [(name, "met" if met else "MISSED") for name, met in goals_met.items()])
    sys.exit(not all(goals_met.values()))


if __name__ == "__main__":
    main()
