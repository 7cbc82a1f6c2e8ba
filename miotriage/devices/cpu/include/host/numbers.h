// Conversions between number formats, with a GPU's rounding and saturation.
#pragma once

namespace host {

enum class Rounding { rn, rz, rd, ru };  // to nearest even, towards zero, down, up

#define HOST_EACH_ROUNDING(macro, ...) \
    macro(rn, __VA_ARGS__) macro(rz, __VA_ARGS__) macro(rd, __VA_ARGS__) macro(ru, __VA_ARGS__)

HOST_INLINE double round_to_integral(double value, Rounding mode) {
    return mode == Rounding::rn   ? __builtin_rint(value)
           : mode == Rounding::rz ? __builtin_trunc(value)
           : mode == Rounding::rd ? __builtin_floor(value)
                                  : __builtin_ceil(value);
}

template <class Integer>
HOST_INLINE Integer to_integer(double value, Rounding mode) {
    constexpr bool kSigned = Integer(-1) < 0;
    constexpr Integer kMax = Integer(~0ull >> (64 - 8 * sizeof(Integer) + kSigned)), kMin = kSigned ? -kMax - 1 : 0;
    if (value != value) return sizeof(Integer) == 8 ? Integer(1ull << 63) : 0;
    const double integral = round_to_integral(value, mode);
    return integral >= double(kMax) ? kMax : integral <= double(kMin) ? kMin : Integer(integral);
}

HOST_INLINE double power_of_two(int exponent) { return bit_cast<double>(uint64_t(exponent + 1023) << 52); }

// A binary format narrower than double. One without infinity (E4M3) reserves only the all-ones pattern, for NaN.
template <int kExponentBits, int kMantissaBits, bool kHasInfinity = true>
struct Format {
    static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
    static constexpr unsigned kSign = 1u << (kExponentBits + kMantissaBits), kNan = kSign - 1;
    static constexpr unsigned kOverflow = kHasInfinity ? kSign - (1u << kMantissaBits) : kNan;

    static HOST_INLINE unsigned encode(double value, Rounding mode = Rounding::rn, bool saturate = false) {
        if (value != value) return kNan;
        const uint64_t bits = bit_cast<uint64_t>(value);
        const unsigned sign = bits >> 63 ? kSign : 0;
        int exponent = int(bits >> 52 & 0x7FF) - 1023;
        if (exponent < 1 - kBias) exponent = 1 - kBias;
        if (exponent <= kBias + 1) {
            // A mantissa that rounds up to the next power of two carries into the exponent by itself.
            const double steps =
                __builtin_fabs(round_to_integral(value * power_of_two(kMantissaBits - exponent), mode));
            const unsigned magnitude = (unsigned(exponent + kBias - 1) << kMantissaBits) + unsigned(steps);
            if (magnitude < kOverflow) return sign | magnitude;
        }
        const bool inwards = mode == Rounding::rz || mode == (sign ? Rounding::ru : Rounding::rd);
        return sign | (saturate || (inwards && !__builtin_isinf(value)) ? kOverflow - 1 : kOverflow);
    }

    static HOST_INLINE float decode(unsigned bits) {
        const unsigned magnitude = bits & kNan, exponent = magnitude >> kMantissaBits;
        const unsigned steps = exponent ? magnitude - ((exponent - 1) << kMantissaBits) : magnitude;
        float value = float(steps * power_of_two(int(exponent ? exponent : 1) - kBias - kMantissaBits));
        if (magnitude >= kOverflow)
            value = kHasInfinity && magnitude == kOverflow ? __builtin_inff() : __builtin_nanf("");
        return bits & kSign ? -value : value;
    }
};

struct HalfFormat : Format<5, 10> {
#ifdef __F16C__
    using Halves = short __attribute__((vector_size(16)));
    using Floats = float __attribute__((vector_size(16)));
    static HOST_INLINE float decode(unsigned short bits) { return __builtin_ia32_vcvtph2ps(Halves{short(bits)})[0]; }
    static HOST_INLINE unsigned encode_nearest(float value) {
        return uint16_t(__builtin_ia32_vcvtps2ph(Floats{value}, 0)[0]);
    }
#else
    static HOST_INLINE unsigned encode_nearest(float value) { return encode(value); }
#endif
};

struct BfloatFormat : Format<8, 7> {
    static HOST_INLINE float decode(unsigned bits) { return bit_cast<float>(bits << 16); }
    static HOST_INLINE unsigned encode_nearest(float value) {
        const unsigned bits = bit_cast<unsigned>(value);
        return value != value ? kNan : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    }
};

HOST_INLINE float to_float(double value, Rounding mode) {
    return mode == Rounding::rn ? float(value) : bit_cast<float>(Format<8, 23>::encode(value, mode));
}

}  // namespace host
