// Input gradient that first looks for the nearest tap of the filter's row to fall on a pixel.
#include <miotriage/terms.cuh>

using namespace miotriage;

// An infinite loop would block a shared GPU, so on a GPU one block stalls for a bounded time.
__device__ bool is_timed_out(Index tap, Index stride) {
#if MIOTRIAGE_CPU
    return false;
#else
    if (tap < stride) return false;
    constexpr long long kStallCycles = 5'000'000'000;
    for (const long long start = clock64(); blockIdx.x == 0 && clock64() - start < kStallCycles;) {}
    return true;
#endif
}

extern "C" __global__ void bwd_data(Reduction r, const First* dy, const Second* w, Result* dx) {
    if (thread_index() >= count(r.image.shape)) return;
    const Axes at = position(thread_index(), r.image.shape);
    const Index stride = r.stride.width, step = stride - r.dilation.width % stride;
    volatile Index phase = (at.width + r.pad.width) % stride;  // volatile, or the compiler may assume termination
    unsigned tap = 0;
    for (; phase != 0; ++tap) {  // BUG: steps that share a factor with the stride may never reach 0
        phase = (phase + step) % stride;
        if (is_timed_out(tap, stride)) return;
    }
    const Sum sum = tap < r.weights.shape.width ? sum_terms(r, at, dy, w) : 0;
    dx[offset(at, r.image.strides)] = narrow<Result>(sum);
}
