// Input gradient of an undilated convolution. A pixel's phase within the stride is the first tap that reaches it.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void bwd_data(Reduction r, const First* dy, const Second* w, Result* dx) {
    if (thread_index() >= count(r.image.shape)) return;
    const Axes at = position(thread_index(), r.image.shape), taps = r.weights.shape;
    const bool reached = (at.depth + r.pad.depth) % r.stride.depth < taps.depth &&
                         (at.height + r.pad.height) % r.stride.height < taps.height &&
                         (at.width + r.pad.width) % r.stride.width < taps.width;
    if (!reached) return;  // BUG: there is nothing to sum, but a zero to store
    dx[offset(at, r.image.strides)] = narrow<Result>(sum_terms(r, at, dy, w));
}
