"""A device with guarded arrays, for the tests of devices."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from textwrap import indent

import numpy as np

from miotriage.devices.registry import Instrumentation, import_device_class
from miotriage.devices.source import Source

DIRECTORY = Path(__file__).resolve().parent


@cache
def open_device(name):
    return import_device_class(name)(0, 2)


def load_kernel(device, source, name, traced):
    return device.get_kernel(source, name, Instrumentation.BOUNDS if traced else Instrumentation.NONE)


class DeviceHarness:
    def __init__(self, device_name, file):
        self.device = open_device(device_name)
        self.device.drain_invalid_accesses()
        self.device.arena.release_all_buffers()
        self.source = Source(DIRECTORY / file)

    def upload_array(self, name, values, *, placement="rear", writable=True, alignment=16):
        values = np.ascontiguousarray(values)
        buffer = self.device.arena.allocate_buffer(
            name, values.nbytes, placement, alignment=alignment, writable=writable
        )
        array = self.device.create_view(buffer.address, values.dtype, (values.size,), (1,))
        if self.device.name == "cpu":
            array[:] = values.ravel()
        else:
            array.set(values.ravel())
        return array

    def launch_kernel(self, name, threads, *args, blocks=1, traced=True, shared_mem=0):
        """Python integers are passed as int32."""
        args = [np.int32(argument) if type(argument) is int else argument for argument in args]
        kernel = load_kernel(self.device, self.source, name, traced)
        kernel((blocks,), (threads,), args, shared_mem=shared_mem)
        return kernel

    def drain_accesses(self):
        return {(s.tensor, s.access, s.side, s.bytes, s.where) for s in self.device.drain_invalid_accesses()}

    def read_list(self, array):
        return self.device.copy_to_host(array).tolist()

    def find_line(self, mark):
        return find_marked_line(self.source.path, mark)


def find_marked_line(path, mark):
    lines = path.read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"// {mark}"))
    return f"{path.name}:{number}"


def run_in_subprocess(device_name, file, code):
    """Runs `code`, which may destroy a GPU context, with a `harness`. Returns the last line of stdout or stderr."""
    start = f"import sys; sys.path[:0] = {[str(DIRECTORY), str(DIRECTORY.parents[1])]}\n"
    start += (
        f"import numpy as np; from harness import DeviceHarness; harness = DeviceHarness({device_name!r}, {file!r})\n"
    )
    code = f"try:\n{indent(code, ' ')}\nexcept Exception as error:\n print(repr(error))"
    process = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=120)
    return (process.stderr if process.returncode else process.stdout).strip().splitlines()[-1]
