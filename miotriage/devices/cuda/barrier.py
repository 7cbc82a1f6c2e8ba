"""A barrier between all streams of a context, for which the host does not wait."""

from collections.abc import Callable

import cupy
from cuda.bindings import driver


def create_context_barrier() -> Callable[[], None]:
    """A function that enqueues one in the current context, and raises the driver's errors.

    Before CUDA 12.5, which added these calls, it synchronizes instead.
    """
    check_status = cupy.cuda.driver.check_status
    context = driver.cuCtxGetCurrent()[1]
    event = driver.cuEventCreate(int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))[1]

    def enqueue_barrier() -> None:
        check_status(int(driver.cuCtxRecordEvent(context, event)[0]))
        check_status(int(driver.cuCtxWaitEvent(context, event)[0]))

    try:
        enqueue_barrier()
    except (AttributeError, RuntimeError):  # from older bindings, and from an older driver
        return cupy.cuda.runtime.deviceSynchronize
    return enqueue_barrier
