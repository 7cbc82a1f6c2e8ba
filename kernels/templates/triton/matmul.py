"""y = a @ b, one square tile per program. To see what a bug looks like, remove a condition from a mask."""

import triton
import triton.language as tl

# Triton would compile again for every mix of values that are 1 or divisible by 16, and bisect tries hundreds of shapes.
_SIZES = "m n k a_batch a_row a_column b_batch b_row b_column y_batch y_row y_column".split()


@triton.jit(do_not_specialize=_SIZES)
def matmul(
    a, b, y, m, n, k, a_batch, a_row, a_column, b_batch, b_row, b_column, y_batch, y_row, y_column, TILE: tl.constexpr
):
    steps = tl.arange(0, TILE).to(tl.int64)
    rows = (tl.program_id(0) * TILE + steps)[:, None]
    columns = (tl.program_id(1) * TILE + steps)[None, :]
    matrix = tl.program_id(2).to(tl.int64)
    sums = tl.zeros((TILE, TILE), tl.float32)
    start = 0
    while start < k:
        across, down = (start + steps)[None, :], (start + steps)[:, None]
        left_mask = (rows < m) & (across < k)
        left = tl.load(a + matrix * a_batch + rows * a_row + across * a_column, mask=left_mask, other=0)
        right_mask = (down < k) & (columns < n)
        right = tl.load(b + matrix * b_batch + down * b_row + columns * b_column, mask=right_mask, other=0)
        sums = tl.dot(left, right, sums, input_precision="ieee")
        start += TILE
    inside = (rows < m) & (columns < n)
    tl.store(y + matrix * y_batch + rows * y_row + columns * y_column, sums.to(y.dtype.element_ty), mask=inside)
