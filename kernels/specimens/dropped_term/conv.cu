// Forward convolution and GEMM.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void fwd(Reduction r, const First* x, const Second* w, Result* y) {
    if (thread_index() >= count(r.response.shape)) return;
    const Axes at = position(thread_index(), r.response.shape);
    const Index pairs = Terms(r).total() / 2;  // BUG: an odd term is left over
    Sum sum = 0;
    for_each_term(r, at, 0, 2 * pairs, [&](Index i, Index j) { sum += widen(x[i]) * widen(w[j]); });
    y[offset(at, r.response.strides)] = narrow<Result>(sum);
}
