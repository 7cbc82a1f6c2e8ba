// HIP's dialect on CUDA. A wavefront is a warp of 32 lanes here, so portable kernels read `warpSize`.
#pragma once
#include <hip/coordinates.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#ifndef __CUDACC_RTC__
#include <cuda_bf16.h>  // these declare __shfl for the host, so they must precede the macros below
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <portable/hip_names.h>
#endif

#define __HIP_PLATFORM_NVIDIA__ 1
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];

// HIP's lanes run in lockstep, so its cross-lane calls take no mask: they apply to the active lanes.
#define __shfl(...) __shfl_sync(__activemask(), __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(__activemask(), __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(__activemask(), __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(__activemask(), __VA_ARGS__)
#define __ballot(predicate) static_cast<unsigned long long>(__ballot_sync(__activemask(), predicate))
#define __any(predicate) __any_sync(__activemask(), predicate)
#define __all(predicate) __all_sync(__activemask(), predicate)

__device__ inline unsigned __lane_id() {
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

template <typename T>
__device__ inline T unsafeAtomicAdd(T* address, T value) {
    return atomicAdd(address, value);
}
