"""A correct tiled GEMM. Other specimens enable one defect in it each, and are compared with it."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from miotriage import kit

ALIGNMENT = 1
FEATURES = {"epilogue"}

SOURCE = Path(__file__).with_name("gemm.cu")
DEFECTS = re.findall(r"\w+", SOURCE.read_text().partition("enum class Defect : int {")[2].partition("}")[0])

TILE, STRIP, WARP_ROWS = 16, 4, 8
STAGED_BYTES = TILE * (TILE + 1) * 4
EXPONENT_COUNT = 256
SLICES, MAX_UNSPLIT_TERMS = 4, 128
MAX_GRID_LENGTH = 65535


def is_applicable(problem):
    return (
        problem.op == "gemm"
        and problem.dtype in ("fp32", "fp16", "bf16", "int8")
        and problem.m <= MAX_GRID_LENGTH * TILE
        and not (problem.epilogue and problem.epilogue.residual)
    )


def fails(problem):
    return False


def get_activation(problem):
    return problem.epilogue.activation if problem.epilogue else "none"


def is_split(problem):
    return problem.dtype == "fp32" and problem.k > MAX_UNSPLIT_TERMS and not problem.epilogue


def run(problem, t, device, *, defect="none", shared_bytes=STAGED_BYTES, table_bytes=EXPONENT_COUNT):
    (plan,) = kit.plans(problem)
    kernel = device.kernel(SOURCE, "gemm", defines=plan.defines)
    arguments = (*plan.arguments(t)[:5], device.scratch(table_bytes))  # scratch bytes are 0xFF: every flag is set
    length = kit.ceil_div(problem.k, SLICES * TILE) * TILE if is_split(problem) else problem.k
    # The first slice stores its sums, so y needs no clearing. The others then add theirs.
    for first_term, slices in ((0, 1), (length, kit.ceil_div(problem.k, length) - 1)):
        if slices:
            grid = (
                kit.ceil_div(problem.n, TILE),
                kit.ceil_div(problem.m, TILE),
                min(problem.batch * slices, MAX_GRID_LENGTH),
            )
            scalars = map(np.int32, (first_term, length, slices, DEFECTS.index(defect)))
            kernel(grid, (TILE * TILE // STRIP,), (*arguments, *scalars), shared_mem=shared_bytes)


def create_instances(predicate=is_applicable, function=run, **options):
    """An `instances` that runs `function` with `options` where `predicate` holds, and the correct code elsewhere."""
    correct = kit.borrow("direct").override_instances("tiled", run, is_applicable)
    return lambda problem: [("tiled", partial(function, **options))] if predicate(problem) else correct(problem)


instances = create_instances()
