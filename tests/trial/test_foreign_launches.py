import collections
import ctypes
import functools
import math

import numpy as np
import pytest
from psutil import _psutil_linux

from miotriage.trial import foreign_launches
from miotriage.trial.foreign_launches import find_native_package


class Plan(collections.namedtuple("Plan", "rows")):
    def __call__(self):
        pass


class Registry(dict):
    pass


@functools.cache
def create_plan():
    pass


@pytest.mark.parametrize(
    "function",
    [
        *(len, math.prod, dict.get, {}.get, Registry().get, Registry.fromkeys, Plan, Plan(1), Plan(1)._replace),
        *(Plan(1).__getitem__, create_plan, create_plan.cache_clear, functools.partial(create_plan), None),
        *(np.add, np.add.reduce, np.zeros, np.sum, np.ndarray.fill, np.zeros(1).fill, np.random.default_rng().random),
    ],
)
def test_python_and_numpy_are_not_foreign(function):
    assert find_native_package(function) is None


def test_ctypes_and_extension_modules_are_foreign():
    memchr = ctypes.CDLL(None).memchr
    functions = memchr, functools.partial(memchr, 0), _psutil_linux.linux_sysinfo
    assert list(map(find_native_package, functions)) == ["ctypes", "ctypes", "psutil"]


@pytest.mark.parametrize(("device_name", "expected"), [("cuda", ["subscribe", "open", "trace"]), ("cpu", ["open"])])
def test_the_tracer_starts_as_soon_as_the_device_is_open(monkeypatch, device_name, expected):
    steps = []
    monkeypatch.setattr(foreign_launches, "get_sanitizer", lambda: steps.append("subscribe"))
    monkeypatch.setattr(foreign_launches, "_get_tracer", lambda device: steps.append("trace"))
    foreign_launches.open_monitored_device(device_name, lambda: steps.append("open"))
    assert steps == expected
