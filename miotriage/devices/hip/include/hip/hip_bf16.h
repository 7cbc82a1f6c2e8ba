// hipRTC 6 has only the older `hip_bfloat16`. Arithmetic goes through float.
#pragma once
#include <rocm/narrow.h>

namespace rocm_shim {

struct Bfloat16 {
    using Rounded = void;  // marks the type for the operators below
    unsigned short __x;

    Bfloat16() = default;
    __device__ Bfloat16(float value) : __x(bfloat16_bits(value)) {}
    __device__ operator float() const { return __uint_as_float(unsigned(__x) << 16); }
    __device__ Bfloat16& operator+=(float other) { return *this = *this + other; }
    __device__ Bfloat16& operator-=(float other) { return *this = *this - other; }
    __device__ Bfloat16& operator*=(float other) { return *this = *this * other; }
    __device__ Bfloat16& operator/=(float other) { return *this = *this / other; }
};

struct alignas(4) Bfloat162 {
    Bfloat16 x, y;
};

__device__ inline Bfloat16 bfloat16_of_bits(unsigned short bits) { return __builtin_bit_cast(Bfloat16, bits); }

}  // namespace rocm_shim

#define __hip_bfloat16 rocm_shim::Bfloat16
#define __hip_bfloat162 rocm_shim::Bfloat162
#define __float2bfloat16(value) (rocm_shim::Bfloat16(value))
#define __float2bfloat16_rn __float2bfloat16
#define __floats2bfloat162_rn(x, y) (rocm_shim::Bfloat162{x, y})
#define __ushort_as_bfloat16 rocm_shim::bfloat16_of_bits
#define __short_as_bfloat16 rocm_shim::bfloat16_of_bits

__device__ inline float __bfloat162float(__hip_bfloat16 a) { return a; }
__device__ inline unsigned short __bfloat16_as_ushort(__hip_bfloat16 a) { return a.__x; }
__device__ inline short __bfloat16_as_short(__hip_bfloat16 a) { return a.__x; }
__device__ inline float2 __bfloat1622float2(__hip_bfloat162 a) { return make_float2(a.x, a.y); }
__device__ inline float __low2float(__hip_bfloat162 a) { return a.x; }
__device__ inline float __high2float(__hip_bfloat162 a) { return a.y; }

// Templates, so that a value mixed with a float or an integer is simply computed as a float.
#define ROCM_SHIM_ARITHMETIC(name, op)                                                                        \
    namespace rocm_shim {                                                                                     \
    template <class T, typename T::Rounded* = nullptr>                                                        \
    __device__ inline T operator op(T a, T b) { return float(a) op float(b); }                                \
    }                                                                                                         \
    __device__ inline __hip_bfloat16 name(__hip_bfloat16 a, __hip_bfloat16 b) { return a op b; }              \
    __device__ inline __hip_bfloat162 name##2(__hip_bfloat162 a, __hip_bfloat162 b) { return {a.x op b.x, a.y op b.y}; }
ROCM_SHIM_ARITHMETIC(__hadd, +)
ROCM_SHIM_ARITHMETIC(__hsub, -)
ROCM_SHIM_ARITHMETIC(__hmul, *)
ROCM_SHIM_ARITHMETIC(__hdiv, /)

__device__ inline __hip_bfloat16 __hfma(__hip_bfloat16 a, __hip_bfloat16 b, __hip_bfloat16 c) { return fmaf(a, b, c); }
