// Weight gradient in slices, one for every two images, that are reduced in a workspace.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void bwd_weight(Reduction r, const First* dy, const Second* x, Result* dw, Sum* workspace) {
    const Index index = thread_index(), elements = count(r.weights.shape);
    if (index >= elements) return;
    const Axes at = position(index, r.weights.shape);
    const int slices = (r.image.shape.outer + 1) / 2;
    for (int slice = 0; slice < slices; ++slice) {
        const Sum part = sum_terms(r, at, dy, x, slice, slices);
        workspace[slice * elements + index] = part;  // BUG: the host allocated n / 2 slices
    }
    Sum sum = 0;
    for (int slice = 0; slice < slices; ++slice) sum += workspace[slice * elements + index];
    dw[offset(at, r.weights.strides)] = narrow<Result>(sum);
}
