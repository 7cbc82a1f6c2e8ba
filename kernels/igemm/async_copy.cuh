// Copies from global to shared memory that are asynchronous, on devices that support it.
#pragma once

namespace igemm {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

constexpr bool kHasAsyncCopy = true;

__device__ __forceinline__ unsigned get_shared_address(const void* data) { return __cvta_generic_to_shared(data); }

#define COPY_ASYNC(cache) \
    asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %3, 0;\n" \
                 "cp.async." cache ".shared.global [%0], [%1], %2, outside; }" \
                 :: "r"(get_shared_address(to)), "l"(from), "n"(kBytes), "r"(inside))

// If `inside` is 0, nothing is read and the destination is zeroed. Only 16-byte copies can bypass the L1 cache.
template <int kBytes, bool kCached = (kBytes < 16)>
__device__ __forceinline__ void copy_async(void* to, const void* from, unsigned inside) {
    if constexpr (kCached) {
        COPY_ASYNC("ca");
    } else {
        COPY_ASYNC("cg");
    }
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kStillPending>
__device__ __forceinline__ void await_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(kStillPending) : "memory");
}

#else

constexpr bool kHasAsyncCopy = false;

template <int kBytes>
__device__ void copy_async(void* to, const void* from, unsigned inside);

__device__ __forceinline__ void commit_copies() {}

template <int kStillPending>
__device__ __forceinline__ void await_copies() {}

#endif

}  // namespace igemm
