// The OCP formats. AMD's `fnuz` formats have no counterpart in CUDA.
#pragma once
#include <cuda_fp8.h>
#include <hip/hip_runtime.h>

using __hip_fp8_e4m3 = __nv_fp8_e4m3;
using __hip_fp8_e5m2 = __nv_fp8_e5m2;
using __hip_fp8_storage_t = __nv_fp8_storage_t;
