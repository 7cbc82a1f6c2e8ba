"""The HIP device. Importing it opens no GPU. It is checked against the real bindings, but has never run on a GPU."""

from miotriage.devices.errors import DeviceUnavailable, InvalidAccess
from miotriage.devices.hip.compiler import INSTALL_HINT, compile_kernel, get_compiler_version

try:
    import cupy
    from rocm.bindings import hip
except ImportError as error:
    needs = "the HIP device needs CuPy for ROCm and rocm-bindings-hip"
    raise DeviceUnavailable(f"{needs}: {INSTALL_HINT}, or use --device cpu ({str(error).strip()})") from error

from miotriage.devices.gpu.compiling import GpuBuilder
from miotriage.devices.gpu.device import GpuDevice
from miotriage.devices.gpu.host_building import GpuHostBuilder
from miotriage.devices.gpu.pages import MemoryCalls
from miotriage.devices.hip.hipcc import build_host_library
from miotriage.devices.hip.pages import UniformChunkPages
from miotriage.devices.memory import Pages

runtime = cupy.cuda.runtime
_INFINITY_CACHE_BYTES = 256 << 20  # the largest so far. It is below the L2, and no attribute reports it


class HipDevice(GpuDevice):
    name = "hip"

    def __init__(self, index: int, threads: int) -> None:
        if not runtime.is_hip:
            raise DeviceUnavailable(f"the installed CuPy is built for CUDA: uninstall it, then {INSTALL_HINT}")
        super().__init__(index, threads)
        self._properties = runtime.getDeviceProperties(index)
        # The code must match features such as `gfx90a:sramecc+:xnack-`; targets need only the processor name.
        target_id = self._properties["gcnArchName"].decode()
        self.arch = target_id.partition(":")[0]
        self.build_kernel = GpuBuilder(compile_kernel, target_id)
        self.build_host_library = GpuHostBuilder(build_host_library, target_id)

    def query_identity(self) -> dict[str, str]:
        major, minor = divmod(runtime.driverGetVersion() // 100_000, 100)
        model = self._properties["name"].decode() or self.arch
        return {"model": model, "driver": f"HIP {major}.{minor}", "compiler": get_compiler_version()}

    def drain_invalid_accesses(self) -> list[InvalidAccess]:
        self.synchronize()
        return []

    def _get_cache_bytes(self) -> int:
        return max(super()._get_cache_bytes(), _INFINITY_CACHE_BYTES)

    @staticmethod
    def create_memory_calls(index: int) -> MemoryCalls:
        properties, access = hip.hipMemAllocationProp(), hip.hipMemAccessDesc()
        properties.type = hip.hipMemAllocationType.hipMemAllocationTypePinned
        access.flags = hip.hipMemAccessFlags.hipMemAccessFlagsProtReadWrite
        for location in (properties.location, access.location):
            location.type, location.id = hip.hipMemLocationType.hipMemLocationTypeDevice, index
        minimum = hip.hipMemAllocationGranularity_flags.hipMemAllocationGranularityMinimum
        return MemoryCalls(hip, "hip", properties, access, minimum)

    @staticmethod
    def adapt_pages(pages: Pages) -> Pages:
        return UniformChunkPages(pages)

    @staticmethod
    def locate_variable(module: int, name: str) -> tuple[int, int]:
        status, address, nbytes = hip.hipModuleGetGlobal(module, name.encode())
        if status == hip.hipError_t.hipErrorNotFound:
            return 0, 0
        if status:
            raise RuntimeError(f"hipModuleGetGlobal: {status.name}")
        return int(address), nbytes
