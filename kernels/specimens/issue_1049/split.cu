// fp16 NCHW weight gradient as a k by c * y * x matrix, a block for each tile. The grid's y axis splits the sums, whose
// parts are accumulated in an fp32 workspace.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void clear(Reduction r, float* sums) {
    if (thread_index() < count(r.weights.shape)) sums[thread_index()] = 0;
}

extern "C" __global__ void split(Reduction r, const fp16* dy, const fp16* x, float* sums) {
    const Index rows = r.weights.shape.outer, columns = count(r.weights.shape) / rows;
    const Index tiles_across = (columns + TILE - 1) / TILE;
    const Index top = blockIdx.x / tiles_across * TILE, column = blockIdx.x % tiles_across * TILE + threadIdx.x;
    if (column >= columns) return;
    for (Index row = top + threadIdx.y; row < top + TILE && row < rows; row += blockDim.y) {
        const Index element = row * columns + column;
        const float part = sum_terms(r, position(element, r.weights.shape), dy, x, blockIdx.y, gridDim.y);
        atomicAdd(sums + element, part);  // BUG: the host may have passed the fp16 output as `sums`
    }
}

extern "C" __global__ void convert(Reduction r, const float* sums, fp16* dw) {
    if (thread_index() < count(r.weights.shape)) dw[thread_index()] = narrow<fp16>(sums[thread_index()]);
}
