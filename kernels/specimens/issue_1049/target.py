"""A model of the two defects behind MIOpen's issue 1049, as the fix in its pull request 1045 shows them.

Both lie in fp16 NCHW weight gradients whose k fits none of the usual tiles, and so goes to two rarely used kernels.
Everything else runs on igemm, or if small on direct. Of the 261 SSD problems, two fault and one gives a wrong result.

1. Fault. The split kernel adds fp32 sums to a workspace. One check chooses it for grids under 1200 blocks, and
   another allows the split only if the doubled grid is that small. In between it is launched as an unsplit kernel
   would be, on the fp16 output, and runs to twice that tensor's size.
   Trigger: k % 4 != 0, n even, and 600 to 1199 tiles of 32 x 32 in the k by c * y * x matrix.
2. Wrong result. The walking kernel steps through small images, each padded with rows to whole vectors. When one step
   is longer than a padded image, the row at which it moves to the next image leaves that padding out.
   Trigger: k % 16 != 0, n % 8 == 0, and an output image that needs padding and then has under 32 positions
   (but for the very smallest, whose batch of 8 is walked in one step).
"""

from math import gcd, prod

import numpy as np

from miotriage import kit

TILE = 32
MAX_BLOCKS = 1200  # ten blocks for each of the 120 compute units of the GPU in the report
SPLITS = 2
VECTOR = 4
STEP = 32
MAX_WALK_POSITIONS = 64
MIN_IGEMM_FLOPS = 1 << 28  # below, direct is about as fast, and one compilation of it serves every shape

igemm, direct = kit.borrow("igemm"), kit.borrow("direct")


def instances(problem):
    if uses_split_kernel(problem):
        yield "split_32x32", run_split
    elif uses_walk_kernel(problem):
        yield "walk_32", run_walk
    else:
        yield next((igemm if problem.flops >= MIN_IGEMM_FLOPS else direct).instances(problem))


def fails(problem):
    return should_fault(problem) or should_mismatch(problem)


def has_unaligned_k(problem):
    if problem.op != "conv" or problem.transposed or problem.groups > 1:
        return False
    return (problem.direction, problem.dtype, problem.layout) == ("bwd_weight", "fp16", "NCHW") and problem.k % 16 != 0


def count_tiles(problem):
    return kit.ceil_div(problem.k, TILE) * kit.ceil_div(problem.c * prod(problem.filter), TILE)


def uses_split_kernel(problem):
    if not has_unaligned_k(problem) or problem.k % VECTOR == 0 or problem.n % SPLITS != 0:
        return False
    return count_tiles(problem) < MAX_BLOCKS  # BUG: should be tiles(problem) * SPLITS, as in run_split


def should_fault(problem):
    return uses_split_kernel(problem) and count_tiles(problem) * SPLITS >= MAX_BLOCKS


def run_split(problem, t, device):
    (plan,) = kit.plans(problem)
    defines = {**plan.defines, "TILE": TILE}
    clear, split, convert = (device.kernel("split.cu", step, defines=defines) for step in ("clear", "split", "convert"))
    if count_tiles(problem) * SPLITS < MAX_BLOCKS:
        sums = device.scratch(plan.elements * 4)
        kit.launch(clear, plan.elements, (plan.struct, sums))
        split((count_tiles(problem), SPLITS), (TILE, 8), (plan.struct, t.y, t.x, sums))
        kit.launch(convert, plan.elements, (plan.struct, sums, t.w))
    else:
        split((count_tiles(problem), 1), (TILE, 8), (plan.struct, t.y, t.x, t.w))


def uses_walk_kernel(problem):
    has_complete_steps = has_unaligned_k(problem) and problem.n * VECTOR % STEP == 0
    return has_complete_steps and not uses_split_kernel(problem) and 1 < prod(problem.output) <= MAX_WALK_POSITIONS


def count_padded_rows(problem):
    rows, columns = problem.output
    rows_per_vector = VECTOR // gcd(columns, VECTOR)
    return kit.ceil_div(rows, rows_per_vector) * rows_per_vector


def compute_wrap_row(problem):
    rows, columns = problem.output
    return (
        rows if count_padded_rows(problem) * columns < STEP else count_padded_rows(problem)
    )  # BUG: padded_rows in both cases


def should_mismatch(problem):
    """Whether the positions that the walk repeats or misses hold anything but padding."""
    if not uses_walk_kernel(problem) or compute_wrap_row(problem) == count_padded_rows(problem):
        return False
    (rows, columns), visits = problem.output, np.zeros((problem.n, *problem.output), int)
    padded_image = count_padded_rows(problem) * columns
    images, rest = divmod(np.arange(STEP), padded_image)
    row, column = divmod(rest, columns)
    for _ in range(problem.n * padded_image // STEP):
        real = (images < problem.n) & (row < rows)
        np.add.at(visits, (images[real], row[real], column[real]), 1)
        carry, column = divmod(column + STEP % columns, columns)
        row = row + carry + STEP % padded_image // columns
        images = images + STEP // padded_image + (row >= rows)
        row = np.where(row >= rows, row - rows, row)
    overlaps_image = (
        [any(0 <= at * stride + tap * dilation - pad < size for tap in range(taps)) for at in range(outputs)]
        for outputs, size, taps, stride, dilation, pad in zip(
            problem.output, problem.input, problem.filter, problem.stride, problem.dilation, problem.pad, strict=True
        )
    )
    return bool(((visits != 1) & np.outer(*overlaps_image)).any())


def run_walk(problem, t, device):
    (plan,) = kit.plans(problem)
    walk = device.kernel("walk.cu", "walk", defines={**plan.defines, "STEP": STEP})
    rows = np.int32(count_padded_rows(problem)), np.int32(compute_wrap_row(problem))
    kit.launch(walk, plan.elements, (plan.struct, t.y, t.x, t.w, *rows))
