"""tiled.cu: the tile shapes of each kind of device with their estimated times, and its launch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from miotriage.kit import ceil_div

from . import partitioning
from .launches import Context, Defines, Launch
from .lowering import Product
from .packing import Copies
from .partitioning import KernelCandidate, Partition, create_factor_defines, estimate_finish_time, list_split_counts

_GROUP_THREADS = {"wmma": 32, "mfma": 64, "fma": 1, "simd": 1}


@dataclass(frozen=True)
class Tile:
    multiplier: str
    m: int
    n: int
    k: int
    groups: tuple[int, int]  # along m and n
    stages: int
    resident: int  # blocks on a multiprocessor
    step_time: float  # microseconds of a busy multiprocessor for one step of one block

    @property
    def threads(self) -> int:
        return self.groups[0] * self.groups[1] * _GROUP_THREADS[self.multiplier]

    @cached_property
    def shared_bytes(self) -> int:
        if self.multiplier in ("wmma", "mfma"):
            stage = (self.m + self.n) * (self.k + 8) * 2
        else:
            stage = (self.m + self.n + 8) * self.k * 4
        return max(self.stages * stage, self.m * ((self.n + 8) * 4 + 24))

    @cached_property
    def defines(self) -> Defines:
        return {
            f"MULTIPLY_{self.multiplier.upper()}": 1,
            "TILE_M": self.m,
            "TILE_N": self.n,
            "TILE_K": self.k,
            "GROUPS_M": self.groups[0],
            "GROUPS_N": self.groups[1],
            "THREADS": self.threads,
            "STAGES": self.stages,
            "BLOCKS_PER_SM": self.resident,
            "SHARED_BYTES": self.shared_bytes,
            "ROWS_PER_BATCH": 1 if self.multiplier == "simd" else 8,
        }


TILES = {
    "wmma": (Tile("wmma", 128, 128, 32, (2, 4), 3, 1, 0.5),),
    "mfma": (Tile("mfma", 128, 64, 32, (2, 2), 2, 1, 0.3),),
    "fma": (
        Tile("fma", 128, 128, 16, (16, 16), 3, 2, 1.56),
        Tile("fma", 64, 128, 16, (8, 16), 3, 4, 0.84),
        Tile("fma", 32, 128, 16, (4, 32), 3, 4, 0.44),
        Tile("fma", 32, 32, 32, (8, 8), 4, 6, 0.33),
    ),
    "simd": (Tile("simd", 64, 64, 32, (8, 8), 2, 1, 7),),
}

# Microseconds, fitted to sweeps on an H100.
_START_TIME = 1.5  # from a block's start to its first multiplication, and for its last store
_WAIT_TIME = 0.2  # in each step, shared by the resident blocks
_STORE_TIME = 5e-5  # for one element of a tile


def list_candidates(product: Product, copies: Copies, context: Context) -> Iterator[KernelCandidate]:
    """Each candidate's `parameters` is a Tile. The split counts are chosen to fill complete waves."""
    batch, m, n, k = product.sizes
    processors = context.device.multiprocessors
    for tile in TILES[context.multiplier]:
        if tile.shared_bytes > context.device.shared_bytes:
            continue
        blocks, steps = batch * ceil_div(m, tile.m) * ceil_div(n, tile.n), ceil_div(k, tile.k)
        wave_counts = 0.25, 0.5, 1, 2, tile.resident, 2 * tile.resident, 3 * tile.resident
        for splits in list_split_counts([count * processors / blocks for count in wave_counts], steps, context):
            split_steps, waves = ceil_div(steps, splits), ceil_div(blocks * splits, processors)
            busy = waves * (split_steps * tile.step_time + tile.m * tile.n * _STORE_TIME)
            waiting = ceil_div(waves, tile.resident) * (_START_TIME + split_steps * _WAIT_TIME)
            time = busy + waiting + estimate_finish_time(batch * m * n, splits)
            yield KernelCandidate(time, Partition(tile.m, tile.n, tile.k, splits), tile)


def create_launch(product: Product, copies: Copies, candidate: KernelCandidate, context: Context) -> Launch:
    _, partition, tile = candidate
    batch, m, n, _ = product.sizes
    arguments, defines = partitioning.encode_product(product, partition, context)
    defines |= {**tile.defines, "STAGED": context.staged, **create_factor_defines(product.a, product.b)}
    for prefix, copy in zip("AB", copies, strict=True):
        defines |= {f"{prefix}_ALONG_DEPTH": int(copy.along_depth), f"{prefix}_VECTOR": copy.vector}
    blocks = batch * partition.count_work_items(m, n)
    return Launch("tiled", defines, blocks, (tile.threads,), arguments, tile.shared_bytes)
