// Included before every kernel: the CUDA built-ins that hipRTC lacks.
// hipRTC's own declarations differ between releases, so most of these are macros, which cannot clash with them.
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>

namespace rocm_shim {

// A mask of 32 bits refers to a warp of 32 lanes, which is half of a wavefront of 64.
template <class Mask>
__device__ inline int lanes(Mask, int width = 0) {
    return width ? width : sizeof(Mask) == 4 ? 32 : warpSize;
}

template <class Mask>
__device__ inline Mask ballot(Mask mask, int predicate) {
    const unsigned first_lane = sizeof(Mask) == 4 ? __lane_id() & 32 : 0;
    return static_cast<Mask>(__ballot(predicate) >> first_lane) & mask;
}

// Lanes run in lockstep, so only the order of memory accesses matters.
__device__ inline void sync_warp(unsigned long long = 0) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

#define ROCM_SHIM_SHUFFLE(name, native)                                     \
    template <class Mask, class T>                                          \
    __device__ inline T name(Mask mask, T value, int lane, int width = 0) { \
        return native(value, lane, lanes(mask, width));                     \
    }
ROCM_SHIM_SHUFFLE(shuffle, __shfl)
ROCM_SHIM_SHUFFLE(shuffle_up, __shfl_up)
ROCM_SHIM_SHUFFLE(shuffle_down, __shfl_down)
ROCM_SHIM_SHUFFLE(shuffle_xor, __shfl_xor)

}  // namespace rocm_shim

#define __shfl_sync rocm_shim::shuffle
#define __shfl_up_sync rocm_shim::shuffle_up
#define __shfl_down_sync rocm_shim::shuffle_down
#define __shfl_xor_sync rocm_shim::shuffle_xor
#define __ballot_sync rocm_shim::ballot
#define __any_sync(mask, predicate) (rocm_shim::ballot(mask, predicate) != 0)
#define __all_sync(mask, predicate) (rocm_shim::ballot(mask, !(predicate)) == 0)
#define __activemask() __ballot(1)
#define __syncwarp rocm_shim::sync_warp
#define __trap __builtin_trap
#define __grid_constant__

#ifndef assert
#define assert(condition) ((condition) ? void() : __builtin_trap())
#endif
