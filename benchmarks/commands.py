"""Every command and the Python API on a small and a large input: whole processes, with a warm compile cache.

python -m benchmarks.commands [--device D] [--count N] [--repeats N] [TEXT...]

Small is one problem. Large is --count (2,000) seeded convolutions of every direction and of several types, layouts and
ranks. They are tiny, so the time is miotriage's and not a kernel's. Commands that only read get 25 times as many,
in a noisy log or a stored run. `run` and `bisect` also get one layer of a real network.
With TEXTs, only the rows whose name contains one of them are measured.
"""

import argparse
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

from benchmarks.harness import MIOTRIAGE, create_scratch_directory, print_table, run_command, run_miotriage
from benchmarks.journals import write_copies
from miotriage.devices.registry import resolve_device
from miotriage.formats.printing import format_problem_command
from miotriage.problems import Case, Conv
from miotriage.problems.checks import InvalidProblemError
from miotriage.storage.journal import read_run

SMALL_PROBLEM = Conv(dtype="fp16", n=2, c=8, k=9, input=(9, 9), filter=(3, 3))
CORRECT_TARGET, FAULTY_TARGET = "direct", "specimens/over_read"  # the latter fails SMALL_PROBLEM
LAYER = Conv(dtype="fp16", n=8, c=64, k=60, input=(56, 56), filter=(3, 3), pad=(1, 1))
READ_PER_RUN = 25
PER_TIMED = 20  # timing takes a set time for each problem, so fewer are timed
SHARDS = 4

# The name, the problem count, a function that creates the command, and its expected exit status.
Row = tuple[str, int, Callable[[], list[object]], int]


@cache
def draw_problems(problem_count: int) -> list[Conv]:
    rng, distinct_problems = random.Random(0), {SMALL_PROBLEM: None}
    while len(distinct_problems) < problem_count:
        rank, groups = rng.choice((2, 2, 2, 3)), rng.choice((1, 1, 2))

        def draw_axis_values(*choices: int, rank: int = rank) -> tuple[int, ...]:
            return tuple(rng.choices(choices, k=rank))

        with suppress(InvalidProblemError):
            problem = Conv(
                direction=rng.choice(("fwd", "bwd_data", "bwd_weight")),
                dtype=rng.choice(("fp16", "fp32")),
                layout=rng.choice(("NCHW", "NHWC") if rank == 2 else ("NCDHW",)),
                n=rng.randint(1, 3),
                c=groups * rng.randint(1, 8),
                k=groups * rng.randint(1, 12),
                groups=groups,
                input=draw_axis_values(*range(2, 10)),
                filter=draw_axis_values(1, 2, 3),
                stride=draw_axis_values(1, 1, 2),
                pad=draw_axis_values(0, 1),
            )
            distinct_problems[problem] = None
    return list(distinct_problems)


class Inputs:
    """The files of one size, each made when a row first needs it."""

    def __init__(self, directory: Path, device: str, run: int, read: int) -> None:
        self.directory, self.device, self.run, self.read = directory / str(read), device, run, read
        self.directory.mkdir()

    def write_problem_list(self, problem_count: int) -> Path:
        return self._write_file(
            f"{problem_count}.txt",
            "".join(f"{format_problem_command(problem)}\n" for problem in draw_problems(problem_count)),
        )

    @cached_property
    def log(self) -> Path:
        """As a training job prints it: every command twice, among other lines."""
        lines = (
            f"[rank {step % 8}] step {step} loss {1 / (step + 1):.6f}\n"
            f"[rank {step % 8}] MIOpen(HIP): Command [LogCmdConvolution] ./bin/{format_problem_command(problem)}\n"
            for step, problem in enumerate(draw_problems(self.read) * 2)
        )
        return self._write_file("training.log", "".join(lines))

    @cached_property
    def checklist(self) -> Path:
        check = f"  - name: Passes\n    problems: {self.write_problem_list(self.run)}\n"
        return self._write_file("checklist.yaml", f"name: Timed\ntarget: {CORRECT_TARGET}\nchecks:\n{check}")

    @cached_property
    def stored(self) -> Path:
        return self._write_run("stored", 1, 1)

    @cached_property
    def shards(self) -> list[Path]:
        shards = min(SHARDS, self.read)
        return [self._write_run(f"shard{index}", index, shards) for index in range(1, shards + 1)]

    @cached_property
    def _model(self) -> Path:
        output_directory = self.directory / "model"
        run_miotriage(
            "run",
            self.write_problem_list(1),
            "--target",
            CORRECT_TARGET,
            "--device",
            self.device,
            "--out",
            output_directory,
        )
        return output_directory

    def _write_run(self, name: str, shard: int, shards: int) -> Path:
        """Filled with copies of one real result, since only reading it is measured."""
        model, output_directory = read_run(self._model), self.directory / name
        cases = [Case(problem) for problem in draw_problems(self.read)[shard - 1 :: shards]]
        output_directory.mkdir()
        header, result = model.header.replace_fields(planned=len(cases), shard=f"{shard}/{shards}"), model.results[0]
        write_copies(output_directory, header, ((case, result) for case in cases))
        return output_directory

    def _write_file(self, name: str, text: str) -> Path:
        (self.directory / name).write_text(text)
        return self.directory / name


def format_command(*argv: object) -> list[object]:
    return [*MIOTRIAGE, *argv]


def list_rows(inputs: Inputs) -> Iterator[Row]:
    run, read, timed_count = inputs.run, inputs.read, max(1, inputs.run // PER_TIMED)

    def create_list_row(name: str, problem_count: int, *argv: object, status: int = 0) -> Row:
        first, *options = name.split()
        argv = *options, *argv, "--device", inputs.device
        return (
            name,
            problem_count,
            lambda: format_command(first, inputs.write_problem_list(problem_count), *argv),
            status,
        )

    def format_read_command(name: str, *options: str) -> list[object]:
        return format_command(name, inputs.log if name == "parse" else inputs.stored, *options)

    def create_api_row(name: str, problem_count: int, *more: str, status: int = 0) -> Row:
        def format_script() -> list[object]:
            arguments = (
                f"{str(inputs.write_problem_list(problem_count))!r}, {', '.join(more)}, device={inputs.device!r}"
            )
            return format_python_command(f"raise SystemExit(miotriage.{name}({arguments})['exit_status'])")

        return f"miotriage.{name}", problem_count, format_script, status

    for form in ("table", "yaml", "ck"):
        yield f"parse --to {form}", read, partial(format_read_command, "parse", "--to", form), 0
    yield "parse --json", read, partial(format_read_command, "parse", "--json", "-"), 0
    yield create_list_row("run", run, "--target", CORRECT_TARGET)
    yield "run, many failing", *create_list_row("run", run, "--target", FAULTY_TARGET, status=1)[1:]
    yield create_list_row("run --time", timed_count, "--target", CORRECT_TARGET)
    yield create_list_row("run --list-instances", run)
    yield create_list_row("bisect", run, "--target", FAULTY_TARGET, status=1)
    yield create_list_row("compare", timed_count, "--old", CORRECT_TARGET, "--new", FAULTY_TARGET, status=1)
    yield (
        "compare of stored runs",
        read,
        lambda: format_command("compare", "--old", inputs.stored, "--new", inputs.stored),
        0,
    )
    yield create_list_row(
        "explore", run, "--target", CORRECT_TARGET, "--count", run + 1, "--budget", 600, "--max-memory", 0.001
    )
    yield "gate", run, lambda: format_command("gate", inputs.checklist, "--device", inputs.device), 0
    yield "merge", read, lambda: format_command("merge", *inputs.shards), 0
    for form in ("html", "markdown", "junit"):
        yield f"report --format {form}", read, partial(format_read_command, "report", "--format", form), 0
    yield (
        "miotriage.read_problems",
        read,
        lambda: format_python_command(f"miotriage.read_problems({str(inputs.log)!r})"),
        0,
    )
    yield create_api_row("run", run, repr(CORRECT_TARGET))
    yield create_api_row("bisect", timed_count, repr(FAULTY_TARGET), status=1)
    yield create_api_row("compare", timed_count, repr(CORRECT_TARGET), repr(FAULTY_TARGET), status=1)
    loop_source = """
with miotriage.Target({!r}, device={!r}) as target:
    raise SystemExit(max(target.run(case)["exit_status"] for case in miotriage.read_problems({!r})))"""
    yield (
        "Target.run, a call for each",
        run,
        lambda: format_python_command(
            loop_source.format(CORRECT_TARGET, inputs.device, str(inputs.write_problem_list(run)))
        ),
        0,
    )


def list_single_rows(device: str) -> Iterator[Row]:
    yield "--help", 0, lambda: format_command("--help"), 0
    yield "init", 0, lambda: format_command("init", "mine"), 0
    yield "doctor", 0, lambda: format_command("doctor", "--device", device), 0
    yield (
        "convfp16 ...",
        1,
        lambda: format_command(*format_problem_command(SMALL_PROBLEM).split()[1:], "--device", device),
        0,
    )
    layer = format_problem_command(LAYER), "--device", device
    yield "run, a real layer", 1, lambda: format_command("run", *layer), 0
    yield "bisect, a real layer", 1, lambda: format_command("bisect", *layer, "--target", FAULTY_TARGET), 1


def format_python_command(code: str) -> list[object]:
    return [sys.executable, "-c", f"import miotriage\n{code}"]


def measure_row(row: Row, repeats: int) -> tuple[int, float, float]:
    """The problems, and the least wall and CPU seconds."""
    name, size, create_command, status = row
    argv = create_command()
    runs = [run_command(argv, status) for _ in range(repeats)]
    figures = size, min(run.seconds for run in runs), min(run.cpu_seconds for run in runs)
    print("{}, {:,} problems: {:.2f} s, CPU {:.2f} s".format(name, *figures), file=sys.stderr, flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("filters", nargs="*", metavar="TEXT")
    parser.add_argument("--device", default="auto", type=resolve_device)
    parser.add_argument("--count", default=2000, type=int)
    parser.add_argument("--repeats", default=2, type=int, help="of each small input; a large one runs once")
    options = parser.parse_args()

    def is_selected(row: Row) -> bool:
        return not options.filters or any(argument in row[0] for argument in options.filters)

    table: list[tuple[object, ...]] = [
        (row[0], *measure_row(row, options.repeats)[1:]) for row in list_single_rows(options.device) if is_selected(row)
    ]
    with create_scratch_directory() as directory:
        small = Inputs(directory, options.device, 1, 1)
        large = Inputs(directory, options.device, options.count, options.count * READ_PER_RUN)
        for target, status in (CORRECT_TARGET, 0), (FAULTY_TARGET, 1):  # compiles every variant
            run_miotriage(
                "run",
                large.write_problem_list(min(options.count, 200)),
                "--target",
                target,
                "--device",
                options.device,
                expected_status=status,
            )
        for one, many in zip(list_rows(small), list_rows(large), strict=True):
            if is_selected(one):
                first, (size, wall, cpu) = measure_row(one, options.repeats), measure_row(many, 1)
                table.append((one[0], *first[1:], size, wall, cpu, round(1000 * (cpu - first[2]) / size, 3)))
    headers = "", "one: wall s", "CPU s", "problems", "wall s", "CPU s", "CPU ms for each more"
    print_table(f"Whole processes on the {options.device} device", table, headers)


if __name__ == "__main__":
    main()
