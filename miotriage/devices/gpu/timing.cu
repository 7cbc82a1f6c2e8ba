// The two kernels that run before each timed sample.
#include <hip/hip_runtime.h>

// Blocks the stream until the host has queued the whole sample, or for `cycles` at most.
extern "C" __global__ void hold(const volatile unsigned long long* released, unsigned long long sequence_number,
                                long long cycles) {
    const long long start = clock64();
    while (*released < sequence_number && clock64() - start < cycles) {
    }
}

// Evicts the cache by reading. Writing would leave dirty lines, whose write-back would add to the measured time.
extern "C" __global__ void flush(uint4* zeros, unsigned long long count) {
    unsigned combined_bits = 0;
    for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        const uint4 value = zeros[i];
        combined_bits |= value.x | value.y | value.z | value.w;
    }
    if (combined_bits) zeros[0].x = 0;  // never true, but it prevents elimination of the loads
}
