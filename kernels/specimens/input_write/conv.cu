// Input gradient in which every thread of a block does the same work, whether or not it has an element.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void bwd_data(Reduction r, const First* dy, Second* w, Result* dx) {
    const Operand out = r.result();
    const bool idle = thread_index() >= count(out.shape);
    const Axes at = position(idle ? 0 : thread_index(), out.shape);
    const Result element = narrow<Result>(sum_terms(r, at, dy, w));
    Result* destination = idle ? w : dx + offset(at, out.strides);
    *destination = element;  // BUG: w is an input
}
