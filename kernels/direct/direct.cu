// Any convolution or GEMM, one thread per element of the result, summed in fp32 or int32.
// The grid's y axis splits each sum into parts. Above one part, `sum_parts` fills `partials` and `add_parts` finishes.
#include <miotriage/terms.cuh>

using namespace miotriage;

__device__ __forceinline__ Index grid_threads() { return Index(gridDim.x) * blockDim.x; }

extern "C" __global__ void sum_parts(Reduction r, const First* first, const Second* second, Result* result,
                                     const Result* bias, const Result* residual, Sum* partials) {
    const Operand out = r.result();
    const Index elements = count(out.shape);
    const int part = blockIdx.y, parts = gridDim.y;
    for (Index index = thread_index(); index < elements; index += grid_threads()) {
        const Axes at = position(index, out.shape);
        const Sum sum = sum_terms(r, at, first, second, part, parts);
        if (parts == 1) {
            result[offset(at, out.strides)] = finish(r, sum, at, bias, residual);
        } else {
            partials[(long long)part * elements + index] = sum;
        }
    }
}

extern "C" __global__ void add_parts(Reduction r, const Sum* partials, int parts, Result* result, const Result* bias,
                                     const Result* residual) {
    const Operand out = r.result();
    const Index elements = count(out.shape);
    for (Index index = thread_index(); index < elements; index += grid_threads()) {
        Sum sum = 0;
        for (long long part = 0; part < parts; ++part) sum += partials[part * elements + index];
        const Axes at = position(index, out.shape);
        result[offset(at, out.strides)] = finish(r, sum, at, bias, residual);
    }
}
