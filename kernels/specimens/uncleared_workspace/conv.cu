// Weight gradient in three launches: clear a workspace of wide sums, add to it, convert it.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void clear(Reduction r, const First*, const Second*, Result*, Sum* sums) {
    if (thread_index() >= count(r.weights.shape) / 4) return;  // BUG: rounds down
    for (int lane = 0; lane < 4; ++lane) sums[4 * thread_index() + lane] = 0;
}

extern "C" __global__ void accumulate(Reduction r, const First* dy, const Second* x, Result*, Sum* sums) {
    if (thread_index() >= count(r.weights.shape)) return;
    sums[thread_index()] += sum_terms(r, position(thread_index(), r.weights.shape), dy, x);
}

extern "C" __global__ void convert(Reduction r, const First*, const Second*, Result* dw, Sum* sums) {
    if (thread_index() >= count(r.weights.shape)) return;
    dw[offset(position(thread_index(), r.weights.shape), r.weights.strides)] = narrow<Result>(sums[thread_index()]);
}
