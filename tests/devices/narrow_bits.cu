// Runs the HIP device's software conversions on whatever device there is.
#include "../../miotriage/devices/hip/include/rocm/narrow.h"

using namespace rocm_shim;

extern "C" __global__ void encode(const float* x, unsigned short* bf16, unsigned char* e4m3, unsigned char* e5m2) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    bf16[i] = bfloat16_bits(x[i]);
    e4m3[i] = Fp8Format<3>::encode(x[i]);
    e5m2[i] = Fp8Format<2>::encode(x[i]);
}

extern "C" __global__ void decode(float* e4m3, float* e5m2) {
    e4m3[threadIdx.x] = Fp8Format<3>::decode(threadIdx.x);
    e5m2[threadIdx.x] = Fp8Format<2>::decode(threadIdx.x);
}
