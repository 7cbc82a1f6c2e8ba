// Element types, named as problems name them, and conversions that agree bit for bit on every device.
// Nothing is included: hipRTC has no standard headers, and CUDA's half and fp8 headers are slow to compile.
#pragma once

namespace miotriage {

using fp32 = float;
using tf32 = float;
using int8 = signed char;
using int32 = int;
struct fp16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
struct fp8 { unsigned char bits; };  // OCP E4M3FN
struct bf8 { unsigned char bits; };  // OCP E5M2
struct ones { unsigned char ignored; };  // every element is 1: the image of a bias gradient

// widen(element) is its exact value, as a float or an int.

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ int widen(int8 value) { return value; }
__device__ __forceinline__ int widen(int32 value) { return value; }
__device__ __forceinline__ int widen(ones) { return 1; }
__device__ __forceinline__ float widen(bf16 value) { return __uint_as_float(unsigned(value.bits) << 16); }

__device__ __forceinline__ float widen(fp16 value) {
#ifdef __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
#else
    return __builtin_bit_cast(_Float16, value.bits);
#endif
}

// E5M2 is the upper byte of an fp16.
__device__ __forceinline__ float widen(bf8 value) { return widen(fp16{(unsigned short)(value.bits << 8)}); }

// E4M3 fits an fp16's fields, subnormals included, with an exponent bias that is smaller by 8.
__device__ __forceinline__ float widen(fp8 value) {
    const unsigned sign = value.bits & 0x80, magnitude = value.bits & 0x7F;
    const unsigned short half_bits = magnitude == 0x7F ? 0x7FFF : sign << 8 | magnitude << 7;
    return widen(fp16{half_bits}) * 256.0f;
}

namespace detail {

// Drops the low bits of a float's encoding, to nearest with ties to even. A carry correctly increments the exponent.
__device__ __forceinline__ unsigned round_to_nearest_even(unsigned bits, int dropped) {
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

template <int kMantissaBits, int kExponentBias, int kLargest>
__device__ __forceinline__ unsigned char encode_8_bit_float(float value) {
    if (value != value) return 0x7F;
    constexpr float kSmallestNormal = 1.0f / (1 << (kExponentBias - 1));
    const unsigned sign = __float_as_uint(value) >> 24 & 0x80;
    const float magnitude = fminf(fabsf(value), kLargest);
    if (magnitude < kSmallestNormal) return sign | unsigned(rintf(magnitude / kSmallestNormal * (1 << kMantissaBits)));
    const unsigned rounded = round_to_nearest_even(__float_as_uint(magnitude), 23 - kMantissaBits);
    return sign | (rounded - ((127 - kExponentBias) << kMantissaBits));
}

}  // namespace detail

// narrow<T>(value) rounds to nearest, ties to even. fp8 and bf8 saturate; integers wrap.

template <class T>
__device__ __forceinline__ T narrow(int value) { return T(value); }

template <class T>
__device__ __forceinline__ T narrow(float value) { return T((long long)rintf(value)); }

template <>
__device__ __forceinline__ float narrow<float>(float value) { return value; }

template <>
__device__ __forceinline__ fp16 narrow<fp16>(float value) {
#ifdef __CUDA_ARCH__
    fp16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
    return half;
#else
    return {__builtin_bit_cast(unsigned short, _Float16(value))};
#endif
}

template <>
__device__ __forceinline__ bf16 narrow<bf16>(float value) {
    return {(unsigned short)(value != value ? 0x7FFF : detail::round_to_nearest_even(__float_as_uint(value), 16))};
}

template <>
__device__ __forceinline__ fp8 narrow<fp8>(float value) { return {detail::encode_8_bit_float<3, 7, 448>(value)}; }

template <>
__device__ __forceinline__ bf8 narrow<bf8>(float value) { return {detail::encode_8_bit_float<2, 15, 57344>(value)}; }

namespace detail {

template <class Multiplied, class Stored>
struct Factor {
    static __device__ __forceinline__ auto convert(Stored value) { return widen(narrow<Multiplied>(widen(value))); }
};

template <class Stored>
struct Factor<Stored, Stored> {
    static __device__ __forceinline__ auto convert(Stored value) { return widen(value); }
};

}  // namespace detail

// An element's value after rounding to the type that it is multiplied in, which is nearly always its own.
template <class Multiplied, class Stored>
__device__ __forceinline__ auto widen_as(Stored value) { return detail::Factor<Multiplied, Stored>::convert(value); }

}  // namespace miotriage
