// The bits of bfloat16 and the OCP fp8 formats, rounded to nearest even. Plain C++, so that it can be tested anywhere.
#pragma once

namespace rocm_shim {

__device__ inline unsigned short bfloat16_bits(float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// E4M3 has 3 mantissa bits, no infinity and one NaN; E5M2 has 2 and is laid out as IEEE's formats are.
template <int kMantissaBits>
struct Fp8Format {
    static constexpr int kBias = kMantissaBits == 3 ? 7 : 15;
    static constexpr unsigned kLargest = kMantissaBits == 3 ? 0x7E : 0x7B, kNan = 0x7F, kSign = 0x80;

    __device__ static float decode(unsigned bits) {
        const unsigned size = bits & ~kSign, mantissa = size % (1 << kMantissaBits);
        const int exponent = size >> kMantissaBits;
        const unsigned significand = exponent ? mantissa + (1 << kMantissaBits) : mantissa;
        float value = ldexpf(significand, (exponent ? exponent : 1) - kBias - kMantissaBits);
        if (size > kLargest) value = __uint_as_float(mantissa ? 0x7FC00000 : 0x7F800000);
        return bits & kSign ? -value : value;
    }

    __device__ static unsigned char encode(float value, bool saturate = true) {
        if (value != value) return kNan;
        const unsigned sign = __float_as_uint(value) >> 24 & kSign;
        const float size = fminf(fabsf(value), 0x1p20f);
        const int exponent = int(__float_as_uint(size) >> 23) - 127;
        const int kept = exponent > 1 - kBias ? exponent : 1 - kBias;
        // A significand that rounds up to the next power of two carries into the exponent by itself.
        const unsigned bits = ((kept + kBias - 1) << kMantissaBits) + unsigned(rintf(ldexpf(size, kMantissaBits - kept)));
        return sign | (bits <= kLargest ? bits : kLargest + !saturate);
    }
};

}  // namespace rocm_shim
