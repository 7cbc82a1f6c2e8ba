// Included before every kernel file: what CUDA and HIP compilers provide without a header.
#pragma once
#ifdef MIOTRIAGE_HOSTED  // the file has host code
#include <host/standard_library.h>
#endif
#include <hide_user_macros.h>
#include <host/abi.h>

#ifdef MIOTRIAGE_FROM_HOST  // host code launches the kernels
#define __global__ __global__  // host_code.py translates it
#else
#define __global__
#endif
#define __device__ __device__  // rewrite.py translates these two
#define __launch_bounds__ __launch_bounds__
#define __host__
#define __constant__ __device__
#define __managed__ __device__
#define __grid_constant__
#define __noinline__
// assembly.py moves these variables to the block's shared memory. In this TLS model each has a lookup of its own.
#define __shared__ __attribute__((tls_model("global-dynamic"))) thread_local
#define __forceinline__ HOST_INLINE
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __maxnreg__(count)
#define __builtin_assume(condition) ((void)0)
// rewrite.py translates clang's attribute in a typedef. Elsewhere this makes it an error, which g++ would ignore.
#define ext_vector_type(count) __aligned__(ext_vector_type(count))
#define __ext_vector_type__(count) ext_vector_type(count)
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];

#define HOST_UNTRACED __attribute__((noinline, no_sanitize_thread))

// For a hot function that accesses only shared memory and locals: it is checked only in the blocks that are logged.
#ifdef MIOTRIAGE_TRACED
#define MIOTRIAGE_UNTRACED MIOTRIAGE_UNTRACED  // rewrite.py translates it
#else
#define MIOTRIAGE_UNTRACED
#endif

#ifndef MIOTRIAGE_WARP_SIZE
#define MIOTRIAGE_WARP_SIZE 32
#endif
static_assert(MIOTRIAGE_WARP_SIZE == 32 || MIOTRIAGE_WARP_SIZE == 64, "MIOTRIAGE_WARP_SIZE is 32 or 64");
constexpr int warpSize = MIOTRIAGE_WARP_SIZE;

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};

// The runtime changes these only between threads, so to a kernel they are constants.
extern "C" {
extern const HOST_THREAD_LOCAL uint3 threadIdx, blockIdx;
extern const HOST_THREAD_LOCAL host::ThreadPosition miotriage_position asm("threadIdx");
extern const uint3 gridDim, blockDim;  // a dim3 has constructors, and would not count as constant
int printf(const char* __restrict, ...);
}

namespace host {

template <class T>
struct Identity {
    using Type = T;
};
template <class T>
using NonDeduced = typename Identity<T>::Type;  // keeps a parameter out of template deduction

template <class T>
using IfInteger = decltype(T() % 1);

template <class To, class From>
HOST_INLINE To bit_cast(const From& value) {
    return __builtin_bit_cast(To, value);
}

// rewrite.py replaces inline assembly and __launch_bounds__ with calls to these.
#ifdef MIOTRIAGE_SOURCE_INDEX  // only the host code of this build runs
inline void inline_assembly() { __builtin_trap(); }
#else
void inline_assembly() __attribute__((error("inline assembly")));
#endif

HOST_INLINE void launch_bounds(unsigned max_threads, int = 0, int = 0) {
    if (blockDim.x * blockDim.y * blockDim.z > max_threads)
        miotriage_abort("the block has more threads than __launch_bounds__ allows");
}

}  // namespace host

#define __trap() miotriage_abort("__trap() was called")
#define __brkpt() __trap()

#include <assert.h>
#ifdef MIOTRIAGE_TRACED
#include <host/arrays.h>  // before tracing.h redefines memcpy
#endif
#include <host/tracing.h>
#include <host/vectors.h>
#include <host/numbers.h>
#include <host/functions.h>
#include <host/intrinsics.h>
#include <host/warp.h>
#include <host/atomics.h>
#include <host/entry.h>
#ifdef MIOTRIAGE_HOSTED
#include <host/runtime_api.h>
#endif

#include <show_user_macros.h>

#ifdef MIOTRIAGE_EXTENDED_VECTORS  // the source names the attribute
#include <host/extended_vectors.h>
#endif
