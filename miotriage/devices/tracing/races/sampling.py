"""Chooses the blocks and the global addresses that a launch logs."""

from functools import lru_cache
from itertools import product

from miotriage.devices.tracing.races.events import GRANULE_BITS

MAX_SAMPLED_BLOCKS = 9
GLOBAL_LOG_CAPACITY = 1 << 15  # events, for reads and for writes
_SAMPLED_GRANULES = 32  # per buffer


@lru_cache(maxsize=1024)
def select_blocks(grid: tuple[int, ...]) -> tuple[int, ...]:
    """Ascending linear indices: the corners and the center, and the middle of each edge if the limit allows."""
    width, height, _ = sizes = (*grid, 1, 1)[:3]
    blocks = set(product(*((0, size // 2, size - 1) for size in sizes)))
    if len(blocks) > MAX_SAMPLED_BLOCKS:
        blocks = {*product(*((0, size - 1) for size in sizes)), tuple(size // 2 for size in sizes)}
    return tuple(sorted(x + width * (y + height * z) for x, y, z in blocks))


def compute_address_threshold(nbytes: int, sample_factor: int = 1) -> int:
    """The `threshold` of `is_address_sampled` for a buffer of `nbytes`. `sample_factor` scales the sample."""
    return min((sample_factor * _SAMPLED_GRANULES << 32 + GRANULE_BITS) // max(nbytes, 1), 0xFFFFFFFF)
