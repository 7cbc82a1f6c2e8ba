"""Implicit GEMM for every problem, on tensor cores where the types allow. docs/igemm.md has the design."""

from functools import lru_cache, partial

from miotriage import kit

from .indexing import BoundsOverflowError
from .launches import DeviceProperties
from .planning import create_plan, select_matrix_type

FEATURES = kit.FEATURES

_MFMA_ARCHITECTURES = ("gfx90a", "gfx94", "gfx95")
_MIN_SHARED_BYTES = 48 << 10  # of any GPU. Most of AMD's have 64 KiB, too little for a larger tile.


def instances(problem):
    yield "best_tile", run
    yield "second_tile", partial(run, second_best=True)
    if select_matrix_type(problem.reductions[0], problem.compute):
        yield "warp_tile", partial(run, hopper=False)


def run(problem, t, device, *, second_best=False, hopper=True):
    try:
        sizes, steps = prepare_launches(problem, device, second_best, hopper)
    except BoundsOverflowError:
        kit.borrow("direct").run(problem, t, device)
        return
    memory = {None: kit.NULL, **vars(t)}
    for name, nbytes in sizes.items():
        memory[name] = device.scratch(nbytes)
    for kernel, (_, _, blocks, block, (words, *names), shared_bytes) in steps:
        kernel((blocks,), block, (words, *map(memory.__getitem__, names)), shared_bytes)


@lru_cache(maxsize=16)
def prepare_launches(problem, device, second_best, hopper):
    """The scratch, and each launch with its kernel. A trial calls an instance several times."""
    scratch, launches = create_plan(problem, get_device_properties(device, hopper), second_best)
    kernels = [device.kernel(f"{launch.kernel}.cu", launch.kernel, launch.defines) for launch in launches]
    return scratch, list(zip(kernels, launches, strict=True))


def get_device_properties(device, hopper):
    if device.name == "cpu":
        # Compiling is what costs here, so 3-D problems share the kernels of the others.
        return DeviceProperties(None if hopper else "wmma", "simd", device.multiprocessors, min_carries=3)
    if device.name == "hip":
        matrix = "mfma" if device.arch.startswith(_MFMA_ARCHITECTURES) else None
    elif (capability := int(device.arch.removeprefix("sm_").rstrip("af"))) >= 80:
        return DeviceProperties("wgmma" if capability == 90 and hopper else "wmma", "fma", device.multiprocessors)
    else:
        matrix = None
    return DeviceProperties(matrix, "fma", device.multiprocessors, shared_bytes=_MIN_SHARED_BYTES)
