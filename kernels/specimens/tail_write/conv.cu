// Forward convolution. A thread computes two elements that are neighbours in memory, and stores them as one word.
#include <miotriage/terms.cuh>

using namespace miotriage;

// The inverse of offset(), for a tensor without gaps.
__device__ Axes invert_offset(Index element, const Operand& tensor) {
    const auto along = [&](Index Axes::*axis) {
        return tensor.shape.*axis == 1 ? 0 : element / tensor.strides.*axis % tensor.shape.*axis;
    };
    return {along(&Axes::outer), along(&Axes::group),  along(&Axes::channel),
            along(&Axes::depth), along(&Axes::height), along(&Axes::width)};
}

extern "C" __global__ void fwd(Reduction r, const First* x, const Second* w, unsigned* y) {
    const Operand out = r.result();
    const Index pair = thread_index();
    if (2 * pair >= count(out.shape)) return;
    unsigned word = 0;
    for (int half = 0; half < 2; ++half) {
        const Result element = narrow<Result>(sum_terms(r, invert_offset(2 * pair + half, out), x, w));
        word |= unsigned(element.bits) << 16 * half;
    }
    y[pair] = word;  // BUG: the last pair may have one element only
}
