// Weight gradient that adds to the output in n parts. A single part is simply stored.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void bwd_weight(Reduction r, const First* dy, const Second* x, Result* dw) {
    if (thread_index() >= count(r.weights.shape)) return;
    const Axes at = position(thread_index(), r.weights.shape);
    const int parts = r.image.shape.outer;
    Result* element = dw + offset(at, r.weights.strides);
    Sum sum = parts == 1 ? 0 : widen(*element);  // BUG: dw was never cleared
    for (int part = 0; part < parts; ++part) sum += sum_terms(r, at, dy, x, part, parts);
    *element = narrow<Result>(sum);
}
