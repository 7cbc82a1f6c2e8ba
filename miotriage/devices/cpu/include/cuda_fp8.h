// OCP E4M3 and E5M2. Constructors round to nearest even and saturate.
#pragma once
#include <hide_user_macros.h>
#include <cuda_bf16.h>

enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned;

namespace host {

using E4M3 = Format<4, 3, false>;
using E5M2 = Format<5, 2>;

template <class Format>
struct Fp8 {
    __nv_fp8_storage_t __x;

    Fp8() = default;
    template <class T, class = decltype(double(T()))>
    HOST_INLINE explicit Fp8(T value) : __x(Format::encode(double(value), Rounding::rn, true)) {}
    template <class T, class = decltype(T(1.0f) * 1.0f)>
    HOST_INLINE explicit operator T() const {
        return T(Format::decode(__x));
    }
};

template <class Format>
struct Fp8x2 {
    __nv_fp8x2_storage_t __x;

    Fp8x2() = default;
    template <class Two>
    HOST_INLINE explicit Fp8x2(Two value) : __x(Fp8<Format>(value.x).__x | Fp8<Format>(value.y).__x << 8) {}
    HOST_INLINE explicit operator float2() const { return {Format::decode(__x & 0xFF), Format::decode(__x >> 8)}; }
    HOST_INLINE explicit operator __half2() const { return __float22half2_rn(float2(*this)); }
};

template <class Format>
struct Fp8x4 {
    __nv_fp8x4_storage_t __x;

    Fp8x4() = default;
    HOST_INLINE explicit Fp8x4(float4 value)
        : __x(Fp8x2<Format>(float2{value.x, value.y}).__x | Fp8x2<Format>(float2{value.z, value.w}).__x << 16) {}
    HOST_INLINE explicit operator float4() const {
        return {Format::decode(__x & 0xFF), Format::decode(__x >> 8 & 0xFF), Format::decode(__x >> 16 & 0xFF),
                Format::decode(__x >> 24)};
    }
};

}  // namespace host

using __nv_fp8_e4m3 = host::Fp8<host::E4M3>;
using __nv_fp8_e5m2 = host::Fp8<host::E5M2>;
using __nv_fp8x2_e4m3 = host::Fp8x2<host::E4M3>;
using __nv_fp8x2_e5m2 = host::Fp8x2<host::E5M2>;
using __nv_fp8x4_e4m3 = host::Fp8x4<host::E4M3>;
using __nv_fp8x4_e5m2 = host::Fp8x4<host::E5M2>;

HOST_INLINE __nv_fp8_storage_t __nv_cvt_double_to_fp8(double value, __nv_saturation_t saturate,
                                                      __nv_fp8_interpretation_t kind) {
    return kind == __NV_E4M3 ? host::E4M3::encode(value, host::Rounding::rn, saturate)
                             : host::E5M2::encode(value, host::Rounding::rn, saturate);
}

#define HOST_TO_FP8(name, From, Through)                                                                          \
    HOST_INLINE __nv_fp8_storage_t name(From value, __nv_saturation_t saturate, __nv_fp8_interpretation_t kind) { \
        return __nv_cvt_double_to_fp8(Through(value), saturate, kind);                                            \
    }
HOST_TO_FP8(__nv_cvt_float_to_fp8, float, float)
HOST_TO_FP8(__nv_cvt_halfraw_to_fp8, __half_raw, __half)
HOST_TO_FP8(__nv_cvt_bfloat16raw_to_fp8, __nv_bfloat16_raw, __nv_bfloat16)

HOST_INLINE __nv_fp8x2_storage_t __nv_cvt_float2_to_fp8x2(float2 value, __nv_saturation_t saturate,
                                                          __nv_fp8_interpretation_t kind) {
    return __nv_cvt_double_to_fp8(value.x, saturate, kind) | __nv_cvt_double_to_fp8(value.y, saturate, kind) << 8;
}

HOST_INLINE __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t bits, __nv_fp8_interpretation_t kind) {
    return __half(kind == __NV_E4M3 ? host::E4M3::decode(bits) : host::E5M2::decode(bits));
}

#include <show_user_macros.h>
