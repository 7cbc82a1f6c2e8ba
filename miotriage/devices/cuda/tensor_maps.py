"""Compares the tracer's layout of a TMA descriptor with the driver's."""

import ctypes
from functools import cache

import cupy
from cuda.bindings import driver

from miotriage.devices.tracing.ptx.tensor_maps import TensorMap, find_layout_mismatch

_DESCRIPTOR_BYTES = 128


@cache
def check_tensor_map_layout() -> str | None:
    """Why descriptors cannot be decoded, if they cannot."""
    memory = cupy.cuda.alloc(_DESCRIPTOR_BYTES)
    try:
        return find_layout_mismatch(encode_tensor_map, memory.ptr)
    except cupy.cuda.driver.CUDADriverError as error:
        return f"the driver cannot encode one ({error})"


def encode_tensor_map(description: TensorMap) -> bytes:
    rank = len(description.sizes)
    sizes, strides = (list(map(driver.cuuint64_t, values)) for values in (description.sizes, description.strides))
    tensor = driver.CUtensorMapDataType(description.data_type), rank, description.address, sizes, strides
    options = (
        list(map(driver.cuuint32_t, description.steps)),
        driver.CUtensorMapInterleave(description.interleave),
        driver.CUtensorMapSwizzle(0),
        driver.CUtensorMapL2promotion(0),
        driver.CUtensorMapFloatOOBfill(0),
    )
    if description.pixel_count:
        corner = [0] * (rank - 2)
        window = corner, corner, description.box[0], description.pixel_count
        status, descriptor = driver.cuTensorMapEncodeIm2col(*tensor, *window, *options)
    else:
        box = list(map(driver.cuuint32_t, description.box))
        status, descriptor = driver.cuTensorMapEncodeTiled(*tensor, box, *options)
    cupy.cuda.driver.check_status(int(status))
    return ctypes.string_at(descriptor.getPtr(), _DESCRIPTOR_BYTES)
