"""Bisects specimens as a user would, and judges each rule by the specimen's own trigger on problems of another kind.

python -m benchmarks.bisect                 every convolution specimen with the smoke set
python -m benchmarks.bisect ssd huge        on a GPU: the SSD list against issue_1049; a 32-bit offset past 2^31
python -m benchmarks.bisect over_read ...   the specimens named
"""

import random
import sys
from typing import Any

from benchmarks.harness import print_table, run_miotriage
from benchmarks.specimens import CONV_SPECIMENS, get_trigger
from miotriage.problems import Conv, InvalidProblemError, decode_problem
from miotriage.problems.neighbours import get_parameter_minimum, get_parameters
from miotriage.problems.rules import Rule

JOBS = {
    "ssd": ("issue_1049", "ssd_fp16"),
    "huge": ("offset_32_bit", "convfp16 -n 1 -c 1 -H 1100 -W 1024 -k 2048 -y 1 -x 1 -F 1"),
}
HOLDOUT_COUNT = 2000


def draw_holdout_problems(direction: str) -> list[Conv]:
    rng, problems = random.Random(1), list[Conv]()
    while len(problems) < HOLDOUT_COUNT:
        groups = rng.choice([1, 1, 1, 2])
        axes = {
            "input": range(1, 60),
            "filter": (1, 1, 3, 3, 5),
            "stride": (1, 1, 2),
            "pad": (0, 1, 2),
            "dilation": (1, 1, 2),
        }
        fields: dict[str, Any] = {name: (rng.choice(choices), rng.choice(choices)) for name, choices in axes.items()}
        fields |= {name: groups * rng.choice([rng.randint(1, 99), 16 * rng.randint(1, 32)]) for name in "ck"}
        try:
            dtype = rng.choice(["fp16", "fp32"])
            problems.append(Conv(direction=direction, dtype=dtype, n=rng.randint(1, 40), groups=groups, **fields))
        except InvalidProblemError:
            continue
    return problems


def measure_specimen(specimen: str, problems: str, verbose: bool) -> list[list[object]]:
    arguments = (problems, "--target", f"specimens/{specimen}", "--json", "-")
    cold = run_miotriage("bisect", *arguments, expected_status=1)
    warm = cold if specimen == JOBS["huge"][0] else run_miotriage("bisect", *arguments, expected_status=1)
    if verbose:
        print(warm.stderr, flush=True)
    fails = get_trigger(specimen)
    rows: list[list[object]] = []
    for finding in warm.document["findings"]:
        minimal, agreement = decode_problem(finding["minimal"]), ""
        if finding["rule"] and isinstance(minimal, Conv):
            rule = Rule(finding["rule"])
            agreed = sum(
                rule.matches(problem) == fails(problem) for problem in draw_holdout_problems(minimal.direction)
            )
            agreement = f"{agreed / HOLDOUT_COUNT:.1%}"
        sizes = " ".join(
            f"{parameter}={value}"
            for parameter, value in get_parameters(minimal).items()
            if value > get_parameter_minimum(parameter)
        )
        rows.append([specimen, finding["verdict"], sizes or "all 1", finding["rule"] or "none", agreement])
    rows[0] += [cold.seconds, None if warm is cold else warm.seconds, *map(warm.document.get, ("seconds", "trials"))]
    return rows


def main() -> None:
    names = sys.argv[1:] or [name for name in CONV_SPECIMENS if name != JOBS["huge"][0]]
    rows = [row for name in names for row in measure_specimen(*JOBS.get(name, (name, "smoke")), verbose=name in JOBS)]
    headers = ("specimen", "verdict", "smallest", "rule", "as the trigger", "first s", "warm s", "probing s", "trials")
    print_table("Bisect, whole process", rows, headers)


if __name__ == "__main__":
    main()
