// fp16 forward convolution.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void fwd(Reduction r, const fp16* x, const fp16* w, fp16* y) {
    if (thread_index() >= count(r.response.shape)) return;
    const Axes at = position(thread_index(), r.response.shape);
    fp16 sum{};
    for_each_term(r, at, 0, Terms(r).total(), [&](Index i, Index j) {
        sum = narrow<fp16>(widen(sum) + widen(x[i]) * widen(w[j]));  // BUG: rounds after every term
    });
    y[offset(at, r.response.strides)] = sum;
}
