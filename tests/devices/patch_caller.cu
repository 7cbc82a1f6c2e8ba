// Calls the patches of prebuilt kernels as the Sanitizer API would, for test_binary_tracing.py.
#include "../../miotriage/devices/tracing/binary/patches.cu"

extern "C" __global__ void call_patch(State* state, Word program_counter, Word address, unsigned size, int flags) {
    if (flags < 0) miotriage_check_copy(state, program_counter, address, 0, size);
    else miotriage_check_access(state, program_counter, address + threadIdx.x * size, size, flags, nullptr);
}
