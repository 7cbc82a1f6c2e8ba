import subprocess
import sys

from miotriage.devices.registry import DEVICES, Instrumentation


def test_only_the_cpu_and_cuda_support_tracing():
    names = [name for name, info in DEVICES.items() if Instrumentation.BOUNDS in info.instrumentations]
    assert names == ["cpu", "cuda"]


def test_importing_the_registry_does_not_import_numpy():
    code = "import sys, miotriage.devices.registry; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
