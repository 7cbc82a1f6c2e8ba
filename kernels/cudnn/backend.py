"""cuDNN's backend API, which builds everything from descriptors with typed attributes."""

import ctypes
import os
from ctypes import POINTER, byref, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from .constants import REJECTION_STATUSES, Attribute

_LIBRARY_NAME = "libcudnn.so.9"


class CudnnError(RuntimeError):
    pass


class RejectedError(CudnnError):
    """cuDNN does not support a descriptor's values."""


@cache
def load_library():
    """LD_LIBRARY_PATH comes first, as for a linked program, so that it can select the version under test."""
    directories = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    path = next((path for directory in directories if (path := Path(directory, _LIBRARY_NAME)).exists()), None)
    try:
        library = ctypes.CDLL(path or load_nvidia_dynamic_lib("cudnn").abs_path or _LIBRARY_NAME)
    except DynamicLibNotFoundError:
        raise ImportError(f"{_LIBRARY_NAME} is missing: install miotriage's `cudnn` extra") from None
    library.cudnnBackendSetAttribute.argtypes = c_void_p, c_int, c_int, c_int64, c_void_p
    library.cudnnBackendGetAttribute.argtypes = c_void_p, c_int, c_int, c_int64, POINTER(c_int64), c_void_p
    return library


def call_library(function_name, *arguments):
    if status := getattr(load_library(), function_name)(*arguments):
        detail = ctypes.create_string_buffer(1024)
        load_library().cudnnGetLastErrorString(detail, ctypes.c_size_t(len(detail)))
        message = f"{function_name} returned status {status}: {detail.value.decode(errors='replace').strip()}"
        raise (RejectedError if status in REJECTION_STATUSES else CudnnError)(message)


@cache
def get_handle():
    handle = c_void_p()
    call_library("cudnnCreate", byref(handle))
    return handle


class Descriptor:
    """The keywords name members of `Attribute`. With any, the descriptor is finalized; with none, cuDNN fills it."""

    def __init__(self, kind, **attributes):
        self._as_parameter_ = c_void_p()
        self._attributes = attributes  # cuDNN may refer to the descriptors among them
        self._destroy = load_library().cudnnBackendDestroyDescriptor
        call_library("cudnnBackendCreateDescriptor", kind, byref(self._as_parameter_))
        for name, value in attributes.items():
            attribute = Attribute[name.upper()]
            values = _create_array(attribute, value if isinstance(value, list | tuple) else [value])
            call_library("cudnnBackendSetAttribute", self, attribute.number, attribute.type_code, len(values), values)
        if attributes:
            call_library("cudnnBackendFinalize", self)

    def __del__(self):
        if self._as_parameter_:
            self._destroy(self)

    def read_values(self, attribute, capacity=1):
        values = _create_array(attribute, [0] * capacity)
        return values[: self._read_attribute(attribute, values)]

    def read_descriptors(self, attribute, kind, capacity=None):
        descriptors = [Descriptor(kind) for _ in range(capacity or self._read_attribute(attribute, None))]
        return descriptors and descriptors[: self._read_attribute(attribute, _create_array(attribute, descriptors))]

    def _read_attribute(self, attribute, values):
        """Returns the element count."""
        count = c_int64()
        capacity = 0 if values is None else len(values)
        call_library(
            "cudnnBackendGetAttribute", self, attribute.number, attribute.type_code, capacity, byref(count), values
        )
        return count.value


def _create_array(attribute, values):
    return (attribute.element_type * len(values))(*[getattr(value, "_as_parameter_", value) for value in values])
