"""Adapts virtual memory calls to the HIP runtime's restrictions."""

import time

from miotriage.devices.memory import Pages

# On RDNA 4, kernels have been reported to read zeros and lose stores for up to 2 ms after a mapping was made.
_SETTLING_SECONDS = 0.005


class UniformChunkPages:
    """Maps every span in chunks of one size.

    In ROCm 7, hipMemSetAccess computes prefix sums of a reservation's mapping sizes, regardless of the address,
    and rejects a size that is not one of those sums.
    """

    granularity = 16 << 20

    def __init__(self, pages: Pages) -> None:
        self._pages = pages

    def reserve_range(self, nbytes: int, alignment: int) -> int:
        return self._pages.reserve_range(nbytes, alignment)

    def map_range(self, address: int, nbytes: int) -> None:
        for offset in range(0, nbytes, self.granularity):
            try:
                self._pages.map_range(address + offset, self.granularity)
            except Exception:
                self.unmap_range(address, offset)
                raise
        time.sleep(_SETTLING_SECONDS)

    def unmap_range(self, address: int, nbytes: int) -> None:
        for offset in range(0, nbytes, self.granularity):
            self._pages.unmap_range(address + offset, self.granularity)
