// The 16-bit float types and their functions, written once for half and bfloat16.
#pragma once

namespace host {

template <class Format>
struct NarrowRaw {
    unsigned short x;
};

// Sums, products and quotients go through float, whose 24 bits make the second rounding harmless.
template <class Format>
struct Narrow {
    union {
        unsigned short __x, data;  // CUDA's name and HIP's
    };

    Narrow() = default;
    constexpr Narrow(NarrowRaw<Format> raw) : __x(raw.x) {}
    HOST_INLINE Narrow(float value) : __x(Format::encode_nearest(value)) {}
    HOST_INLINE Narrow(double value) : __x(Format::encode(value)) {}
    template <class Integer, class = host::IfInteger<Integer>>
    HOST_INLINE Narrow(Integer value) : Narrow(double(value)) {}
    template <class Other>
    HOST_INLINE explicit Narrow(Narrow<Other> value) : Narrow(float(value)) {}

    HOST_INLINE operator float() const { return Format::decode(__x); }
    template <class Raw, class = decltype(is_raw(Identity<Raw>(), Format()))>
    HOST_INLINE operator Raw() const {
        return {__x};
    }

    static constexpr Narrow from_bits(unsigned short bits) { return NarrowRaw<Format>{bits}; }
    static HOST_INLINE Narrow round_to_bfloat16(float value) { return value; }

    HOST_INLINE Narrow operator-() const { return from_bits(__x ^ Format::kSign); }
    HOST_INLINE Narrow operator+() const { return *this; }
};

template <class Format>
void is_raw(Identity<NarrowRaw<Format>>, Format);

template <class Format>
struct alignas(4) Pair {
    Narrow<Format> x, y;

    Pair() = default;
    constexpr Pair(Narrow<Format> x, Narrow<Format> y) : x(x), y(y) {}
    HOST_INLINE Pair operator-() const { return {-x, -y}; }
    HOST_INLINE bool operator==(Pair other) const { return x == other.x && y == other.y; }
};

// Templates, so that a 16-bit value mixed with a float or an integer is simply computed as a float.
#define HOST_NARROW_OPERATOR(op)                                                      \
    template <class F>                                                                \
    HOST_INLINE Narrow<F> operator op(Narrow<F> a, Narrow<F> b) {                     \
        return float(a) op float(b);                                                  \
    }                                                                                 \
    template <class F>                                                                \
    HOST_INLINE Pair<F> operator op(Pair<F> a, Pair<F> b) {                           \
        return {a.x op b.x, a.y op b.y};                                              \
    }                                                                                 \
    template <class F>                                                                \
    HOST_INLINE Narrow<F>& operator op## = (Narrow<F> & a, NonDeduced<Narrow<F>> b) { \
        return a = a op b;                                                            \
    }                                                                                 \
    template <class F>                                                                \
    HOST_INLINE Pair<F>& operator op## = (Pair<F> & a, Pair<F> b) {                   \
        return a = a op b;                                                            \
    }
HOST_NARROW_OPERATOR(+)
HOST_NARROW_OPERATOR(-)
HOST_NARROW_OPERATOR(*)
HOST_NARROW_OPERATOR(/)

}  // namespace host

// `name` works on one value and `pair_name` on both halves of a pair.
#define HOST_NARROW_1(name, pair_name, ...)                \
    template <class F>                                     \
    HOST_INLINE host::Narrow<F> name(host::Narrow<F> a) {  \
        return __VA_ARGS__;                                \
    }                                                      \
    template <class F>                                     \
    HOST_INLINE host::Pair<F> pair_name(host::Pair<F> a) { \
        return {name(a.x), name(a.y)};                     \
    }
#define HOST_NARROW_2(Result, name, pair_name, ...)                                   \
    template <class F>                                                                \
    HOST_INLINE Result name(host::Narrow<F> a, host::NonDeduced<host::Narrow<F>> b) { \
        return __VA_ARGS__;                                                           \
    }                                                                                 \
    template <class F>                                                                \
    HOST_INLINE host::Pair<F> pair_name(host::Pair<F> a, host::Pair<F> b) {           \
        return {name(a.x, b.x), name(a.y, b.y)};                                      \
    }
#define HOST_NARROW_3(name, pair_name, ...)                                                  \
    template <class F>                                                                       \
    HOST_INLINE host::Narrow<F> name(host::Narrow<F> a, host::NonDeduced<host::Narrow<F>> b, \
                                     host::NonDeduced<host::Narrow<F>> c) {                  \
        return __VA_ARGS__;                                                                  \
    }                                                                                        \
    template <class F>                                                                       \
    HOST_INLINE host::Pair<F> pair_name(host::Pair<F> a, host::Pair<F> b, host::Pair<F> c) { \
        return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)};                                   \
    }
#define HOST_NARROW_ARITHMETIC(name, op)                                    \
    HOST_NARROW_2(host::Narrow<F>, __h##name, __h##name##2, a op b)         \
    HOST_NARROW_2(host::Narrow<F>, __h##name##_rn, __h##name##2_rn, a op b) \
    HOST_NARROW_2(host::Narrow<F>, __h##name##_sat, __h##name##2_sat, __saturatef(a op b))
#define HOST_NARROW_COMPARISON(name, op) HOST_NARROW_2(bool, __h##name, __h##name##2, float(a) op float(b))
#define HOST_NARROW_FUNCTION(name) HOST_NARROW_1(h##name, h2##name, name##f(a))

HOST_NARROW_ARITHMETIC(add, +)
HOST_NARROW_ARITHMETIC(sub, -)
HOST_NARROW_ARITHMETIC(mul, *)
HOST_NARROW_2(host::Narrow<F>, __hdiv, __h2div, a / b)
HOST_NARROW_2(host::Narrow<F>, __hmin, __hmin2, fminf(a, b))
HOST_NARROW_2(host::Narrow<F>, __hmax, __hmax2, fmaxf(a, b))
HOST_NARROW_3(__hfma, __hfma2, fma(double(a), double(b), double(c)))
HOST_NARROW_3(__hfma_relu, __hfma2_relu, __hfma(a, b, c) < 0 ? host::Narrow<F>(0) : __hfma(a, b, c))
HOST_NARROW_1(__hneg, __hneg2, -a)
HOST_NARROW_1(__habs, __habs2, fabsf(a))
HOST_NARROW_1(hrcp, h2rcp, 1 / float(a))
HOST_NARROW_COMPARISON(eq, ==)
HOST_NARROW_COMPARISON(lt, <)
HOST_NARROW_COMPARISON(le, <=)
HOST_NARROW_COMPARISON(gt, >)
HOST_NARROW_COMPARISON(ge, >=)
HOST_NARROW_COMPARISON(neu, !=)
HOST_NARROW_2(bool, __hne, __hne2, a<b || a> b)
HOST_NARROW_FUNCTION(sqrt)
HOST_NARROW_FUNCTION(rsqrt)
HOST_NARROW_FUNCTION(exp)
HOST_NARROW_FUNCTION(exp2)
HOST_NARROW_FUNCTION(exp10)
HOST_NARROW_FUNCTION(log)
HOST_NARROW_FUNCTION(log2)
HOST_NARROW_FUNCTION(log10)
HOST_NARROW_FUNCTION(sin)
HOST_NARROW_FUNCTION(cos)
HOST_NARROW_FUNCTION(tanh)
HOST_NARROW_FUNCTION(ceil)
HOST_NARROW_FUNCTION(floor)
HOST_NARROW_FUNCTION(rint)
HOST_NARROW_FUNCTION(trunc)

template <class F>
HOST_INLINE bool __hisnan(host::Narrow<F> a) {
    return isnan(float(a));
}
template <class F>
HOST_INLINE int __hisinf(host::Narrow<F> a) {
    return __builtin_isinf_sign(float(a));
}
template <class F>
HOST_INLINE float __low2float(host::Pair<F> a) {
    return a.x;
}
template <class F>
HOST_INLINE float __high2float(host::Pair<F> a) {
    return a.y;
}
template <class F>
HOST_INLINE host::Pair<F> __lowhigh2highlow(host::Pair<F> a) {
    return {a.y, a.x};
}

#define HOST_TO_NARROW(mode, name, T, Format, From) \
    HOST_INLINE T name##_##mode(From x) { return T::from_bits(Format::encode(x, host::Rounding::mode)); }

// Declares the type `T` with its pair and raw types, `alias` for it, and the conversions, whose names contain `stem`.
#define HOST_NARROW_TYPE(stem, T, T2, alias, Format)                          \
    using T = host::Narrow<Format>;                                           \
    using T2 = host::Pair<Format>;                                            \
    using T##_raw = host::NarrowRaw<Format>;                                  \
    using alias = T;                                                          \
    using alias##2 = T2;                                                      \
    HOST_INLINE T __float2##stem(float x) { return x; }                       \
    HOST_INLINE T __float2##stem##_rn(float x) { return x; }                  \
    HOST_INLINE T __double2##stem(double x) { return x; }                     \
    HOST_INLINE float __##stem##2float(T x) { return x; }                     \
    HOST_TO_NARROW(rz, __float2##stem, T, Format, float)                      \
    HOST_TO_NARROW(rd, __float2##stem, T, Format, float)                      \
    HOST_TO_NARROW(ru, __float2##stem, T, Format, float)                      \
    HOST_EACH_ROUNDING(HOST_TO_NARROW, __int2##stem, T, Format, int)          \
    HOST_TO_NARROW(rn, __uint2##stem, T, Format, unsigned)                    \
    HOST_TO_NARROW(rn, __short2##stem, T, Format, short)                      \
    HOST_TO_NARROW(rn, __ushort2##stem, T, Format, unsigned short)            \
    HOST_TO_NARROW(rn, __ll2##stem, T, Format, long long)                     \
    HOST_TO_INTEGERS(__##stem, T)                                             \
    HOST_EACH_ROUNDING(HOST_TO_INTEGER, __##stem##2short, short, T)           \
    HOST_REINTERPRET(__##stem##_as_short, short, T)                           \
    HOST_REINTERPRET(__##stem##_as_ushort, unsigned short, T)                 \
    HOST_REINTERPRET(__short_as_##stem, T, short)                             \
    HOST_REINTERPRET(__ushort_as_##stem, T, unsigned short)                   \
    HOST_INLINE T2 make_##stem##2(T x, T y) { return {x, y}; }                \
    HOST_INLINE T2 __halves2##stem##2(T x, T y) { return {x, y}; }            \
    HOST_INLINE T2 __##stem##2##stem##2(T x) { return {x, x}; }               \
    HOST_INLINE T2 __float2##stem##2_rn(float x) { return {x, x}; }           \
    HOST_INLINE T2 __floats2##stem##2_rn(float x, float y) { return {x, y}; } \
    HOST_INLINE T2 __float22##stem##2_rn(float2 a) { return {a.x, a.y}; }     \
    HOST_INLINE float2 __##stem##22float2(T2 a) { return {a.x, a.y}; }        \
    HOST_INLINE T __low2##stem(T2 a) { return a.x; }                          \
    HOST_INLINE T __high2##stem(T2 a) { return a.y; }                         \
    HOST_INLINE T2 __low2##stem##2(T2 a) { return {a.x, a.x}; }               \
    HOST_INLINE T2 __high2##stem##2(T2 a) { return {a.y, a.y}; }              \
    HOST_INLINE T2 __lows2##stem##2(T2 a, T2 b) { return {a.x, b.x}; }        \
    HOST_INLINE T2 __highs2##stem##2(T2 a, T2 b) { return {a.y, b.y}; }
