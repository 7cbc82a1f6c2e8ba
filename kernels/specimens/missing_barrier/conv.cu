// Weight gradient with a block for each element: PARTS threads compute partial sums, and one more adds them.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void bwd_weight(Reduction r, const First* dy, const Second* x, Result* dw) {
    __shared__ Sum partial_sums[PARTS];
    const Axes at = position(blockIdx.x, r.weights.shape);
    if (threadIdx.x < PARTS) partial_sums[threadIdx.x] = sum_terms(r, at, dy, x, threadIdx.x, PARTS);
    // BUG: __syncthreads() belongs here
    if (threadIdx.x == PARTS) {
        Sum sum = 0;
        for (int part = 0; part < PARTS; ++part) sum += partial_sums[part];
        dw[offset(at, r.weights.strides)] = narrow<Result>(sum);
    }
}
