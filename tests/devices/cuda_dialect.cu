// Written as for nvcc. Every GPU compiler must take it.
#include <assert.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <stdint.h>

#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <type_traits>
#include <utility>

__device__ int launches;

struct Scale {
    std::uint8_t shift;
    double factor;
};

template <class T>
__global__ void mix(const T* x, float* y, Scale scale, std::size_t count) {
    static_assert(std::is_same<std::conditional_t<sizeof(T) == 2, float, int>, float>::value);
    assert(count < INT_MAX);
    const __nv_bfloat16 a = __float2bfloat16(float(x[0]));
    float sum = __bfloat162float(__hadd(a, a * a)) + float(__nv_fp8_e4m3(1.5f)) + __half2float(__float2half(2.0f));
    sum += __shfl_down_sync(0xFFFFFFFFu, sum, 1) + __popc(__ballot_sync(~0u, sum > 0)) + __all_sync(~0u, sum > 1);
    __syncwarp();
    y[0] = std::isnan(sum) ? -INFINITY : std::fmin(std::exp(sum) * float(scale.factor), FLT_MAX);
    y[1] = std::numeric_limits<float>::lowest();
    atomicAdd(&launches, scale.shift);
}

namespace inner {
__global__ void nested(float* y) { y[0] = launches; }
}  // namespace inner

__global__ void ordinary(int16_t* y, bool) { y[0] = std::min<int16_t>(std::max<int16_t>(y[1], 0), 9); }
