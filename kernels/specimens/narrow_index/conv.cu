// Forward convolution.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void fwd(Reduction r, const First* x, const Second* w, Result* y) {
    const Operand out = r.result();
    if (thread_index() >= count(out.shape)) return;
    const Axes at = position(thread_index(), out.shape);
    const short element = offset(at, out.strides);
    y[element] = narrow<Result>(sum_terms(r, at, x, w));  // BUG: `element` has wrapped
}
