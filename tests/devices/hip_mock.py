"""Makes the HIP device's calls on the real bindings, and prints the results for test_hip.py.

It is a separate process so that the HIP runtime is loaded first: a conda build needs a newer C++ library than the
system's, which NumPy would have loaded.
"""

import json
from dataclasses import replace
from itertools import accumulate

from rocm.bindings import hip
from rocm.bindings.util.types import Pointer

RESULTS = {"hipMemGetAllocationGranularity": [4096], "hipMemAddressReserve": [Pointer(1 << 45 | 4096)]}


class Bindings:
    """Makes each real call, which validates its arguments, then returns the result that a GPU would."""

    def __init__(self):
        self.calls = []
        self.mappings = {}  # sizes, by address
        self.max_mappings = 64

    def __getattr__(self, name):
        def call_binding(*arguments):
            status, *results = getattr(hip, name)(*arguments)
            assert status == hip.hipError_t.hipErrorNoDevice
            assert len(RESULTS.get(name, results)) == len(results)
            self.calls.append(name.removeprefix("hipMem"))
            return self.simulate_status(name, *arguments), *RESULTS.get(name, results)

        return call_binding

    def simulate_status(self, name, address, size=None, *others):
        if name == "hipMemMap":
            self.mappings[address] = size
        elif name == "hipMemUnmap":
            assert self.mappings.pop(address) == size
        elif name == "hipMemSetAccess" and size not in accumulate(self.mappings.values()):  # as in ROCm 7
            return hip.hipError_t.hipErrorInvalidValue
        elif name == "hipMemSetAccess" and len(self.mappings) > self.max_mappings:
            return hip.hipError_t.hipErrorOutOfMemory
        return hip.hipError_t.hipSuccess


def capture_error(action):
    try:
        action()
    except Exception as error:
        return repr(error)


def run_scenarios():
    from miotriage.devices.gpu.errors import translate_gpu_error
    from miotriage.devices.gpu.pages import GpuPages
    from miotriage.devices.hip.device import HipDevice
    from miotriage.devices.memory import Arena

    bindings, calls = Bindings(), HipDevice.create_memory_calls(3)
    pages = GpuPages(replace(calls, module=bindings), lambda: None, translate_gpu_error, lambda: None)
    arena = Arena(HipDevice.adapt_pages(pages))
    results = {"base": arena.base, "devices": [calls.properties.location.id, calls.access.location.id]}

    def allocate_and_trim(*sizes):
        bindings.calls.clear()
        for size in sizes:
            arena.allocate_buffer("x", size, "rear", alignment=16, writable=True)
        arena.release_all_buffers()
        arena.unmap_unused_slots()

    results["success"] = capture_error(lambda: allocate_and_trim(100)), list(bindings.calls)
    results["unequal"] = capture_error(lambda: allocate_and_trim(50 << 20, 100, 20 << 20)), len(bindings.mappings)
    bindings.max_mappings = 2
    results["out_of_memory"] = (
        capture_error(lambda: allocate_and_trim(50 << 20)),
        len(bindings.mappings),
        arena.mapped_bytes,
    )
    results["locate"] = capture_error(lambda: HipDevice.locate_variable(0, "kept"))
    results["open"] = capture_error(lambda: HipDevice(0, 1))
    return results


if __name__ == "__main__":
    print(json.dumps(None if hip.hipGetDeviceCount()[1] else run_scenarios()))
