"""Time and memory of `parse` on long logs and large sets, and how soon input past a limit is refused."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import MIOTRIAGE, ROOT, create_scratch_directory, print_table
from miotriage.formats.printing import format_problem_command
from miotriage.formats.reading import read_inputs

COMMANDS = [format_problem_command(case.problem) + " -t 1" for case in read_inputs(["ssd_fp16"]).cases]


def generate_command_log(lines: int) -> Iterator[str]:
    """Every line is a call, and its time stamp makes every line different."""
    for number, command in enumerate(islice(cycle(COMMANDS), lines)):
        yield f"[2026-01-05T10:00:{number / 1000:010.3f}Z] MIOpen(HIP): Command [LogCmdConvolution] ./bin/{command}"


def generate_verbose_log(lines: int) -> Iterator[str]:
    """As with MIOPEN_LOG_LEVEL=6, in colour: one line in four is a call."""
    key = "3-300-300-7x7-64-150-150-36-3x3-2x2-1x1-0-NCHW-FP16-F"
    for number, line in enumerate(generate_command_log(lines // 4)):
        yield line
        yield f"MIOpen(HIP): Info2 [FindRecordUnsafe] Looking for key {key} in cache"
        yield f"MIOpen(HIP): Info2 [run] kernel_name = naive_conv_fwd_nchw, global_work_dim = {{ {number}, 1, 1 }}"
        yield f"\x1b[32mstep {number}\x1b[0m: loss 0.{number}, learning rate 0.001"


def generate_timing_log(lines: int) -> Iterator[str]:
    """The hard case for a reader that remembers: what follows each command differs."""
    for number, command in enumerate(islice(cycle(COMMANDS), lines)):
        yield f"./bin/{command}    {number / 1000:.3f} ms"


def generate_output_log(lines: int) -> Iterator[str]:
    """A script's output: four lines in five are no command and no line of MIOpen's log, and each of those differs."""
    for number, command in enumerate(islice(cycle(COMMANDS), lines // 5)):
        yield f"2026-01-05 10:00:00 INFO sweep - case {number}: elapsed=0.{number} retries=0"
        yield command
        yield f"GPU Kernel Time Forward Conv. Elapsed: 0.{number} ms (average)"
        yield f"stats: fwd-conv3x3u1, 2, 8, 9, 9, 3, 3, 8, 186624, 3744, 2592, 2, 0, 0.{number}"
        yield f"Forward Convolution Verifies OK on GPU reference ({number}e-09 < 0.0082)"


def generate_large_set(problems: int) -> Iterator[str]:
    yield "version: 1\nproblems:"
    for n in range(1, problems + 1):
        yield f"  - {{dtype: fp16, n: {n}, c: 64, k: 64, input: [56, 56], filter: [3, 3], pad: [1, 1]}}"


def measure_parse(
    directory: Path, name: str, lines: Iterable[str], problems: int | None, *options: str
) -> list[object]:
    """`problems` is the number that must be found; None if the input must be refused."""
    path, result = directory / "input.txt", directory / "result.json"
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    command = [*MIOTRIAGE, "parse", str(path), "--json", str(result), *options]
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) != (2 if problems is None else 0):
        sys.exit(f"{name}: exit status {os.waitstatus_to_exitcode(status)}")
    if problems is not None and len(json.loads(result.read_text())["problems"]) != problems:
        sys.exit(f"{name}: the wrong number of problems")
    return [name, path.stat().st_size >> 20, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--tenfold", action="store_true", help="also a log of ten times the lines (2 GB of disk)")
    arguments = parser.parse_args()
    lines, distinct = arguments.lines, len(COMMANDS)
    with create_scratch_directory() as directory:
        rows = [
            measure_parse(directory, "one command", generate_command_log(1), 1),
            measure_parse(directory, "refused: a line of 2 MiB", ["x" * (2 << 20)], None),
            measure_parse(directory, "refused: YAML of 65 MiB", ["version: 1", *["#" * 1023] * (65 << 10)], None),
            measure_parse(directory, "refused: YAML nested 100,000 deep", ["problems: " + "[" * 100_000], None),
            measure_parse(directory, f"{lines:,} logged commands", generate_command_log(lines), distinct),
            measure_parse(directory, f"{lines:,} lines of a verbose log", generate_verbose_log(lines), distinct),
            measure_parse(directory, f"{lines:,} commands with timings", generate_timing_log(lines), distinct),
            measure_parse(directory, f"{lines:,} lines of a script's output", generate_output_log(lines), distinct),
        ]
        if arguments.tenfold:
            rows.append(
                measure_parse(directory, f"{10 * lines:,} logged commands", generate_command_log(10 * lines), distinct)
            )
        # Last, since a child's peak memory starts from this process's, which reading that result raises.
        size = lines // 10
        rows.append(
            measure_parse(directory, f"{size:,} problems, YAML to YAML", generate_large_set(size), size, "--to", "yaml")
        )
    print_table("miotriage parse, the whole process", rows, ["input", "MiB", "seconds", "CPU seconds", "peak MiB"])


if __name__ == "__main__":
    main()
