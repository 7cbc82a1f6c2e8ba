"""The GPU compilers, for tests that need no GPU."""

import os

import pytest

from miotriage.devices.cuda import compiler as cuda
from miotriage.devices.errors import DeviceUnavailable
from miotriage.devices.hip import compiler as hip

COMPILERS = {"cuda": cuda, "hip": hip}


def require_compiler(name):
    """Skips the test where the compiler is absent, except in CI, where a skip would look like a pass."""
    try:
        COMPILERS[name].get_compiler_version()
    except DeviceUnavailable as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    return COMPILERS[name]
