#pragma once
#include <cuda_bf16.h>
#include <hip/hip_fp8.h>

using __nv_fp8_e4m3 = __hip_fp8_e4m3;
using __nv_fp8_e5m2 = __hip_fp8_e5m2;
using __nv_fp8_storage_t = __hip_fp8_storage_t;

enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

__device__ inline __nv_fp8_storage_t __nv_cvt_float_to_fp8(float value, __nv_saturation_t saturate,
                                                           __nv_fp8_interpretation_t format) {
    return format == __NV_E4M3 ? rocm_shim::Fp8Format<3>::encode(value, saturate)
                               : rocm_shim::Fp8Format<2>::encode(value, saturate);
}

__device__ inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t bits, __nv_fp8_interpretation_t format) {
    return __half(format == __NV_E4M3 ? rocm_shim::Fp8Format<3>::decode(bits) : rocm_shim::Fp8Format<2>::decode(bits));
}
