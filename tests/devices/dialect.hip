// Written as for hipcc, with nothing of CUDA's.
#include <hip/hip_bf16.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

#include <cstdint>

extern "C" __global__ void __launch_bounds__(64) sum_of_16(const __half* x, float* y) {
    float sum = __half2float(x[hipThreadIdx_x]);
    for (std::int32_t distance = 8; distance > 0; distance /= 2) sum += __shfl_xor(sum, distance);
    const __hip_bfloat16 rounded = __float2bfloat16(__shfl(sum, 0, 16));
    y[threadIdx.x] = __bfloat162float(rounded) + static_cast<float>(hip_bfloat16(0.5f));
}
