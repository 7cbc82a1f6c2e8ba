// Bit, conversion, arithmetic and cached-access intrinsics. The fast approximate ones are computed in full.
#pragma once

HOST_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
HOST_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
HOST_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
HOST_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
HOST_INLINE int __ffs(int x) { return __builtin_ffs(x); }
HOST_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
HOST_INLINE int __mulhi(int a, int b) { return long(a) * b >> 32; }
HOST_INLINE unsigned __umulhi(unsigned a, unsigned b) { return ulong(a) * b >> 32; }
HOST_INLINE long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
HOST_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return __uint128_t(a) * b >> 64;
}
HOST_INLINE int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
HOST_INLINE unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
HOST_INLINE unsigned __sad(int a, int b, unsigned sum) { return sum + (a > b ? a - b : b - a); }
HOST_INLINE unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (a > b ? a - b : b - a); }

HOST_INLINE unsigned long long __brevll(unsigned long long x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    return __builtin_bswap64((x & 0x0F0F0F0F0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F0F0F0F0F));
}
HOST_INLINE unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

namespace host {
HOST_INLINE uint64_t join_words(unsigned low, unsigned high) { return uint64_t(high) << 32 | low; }

// Keeps the compiler from fusing a product into the sum that follows.
template <class T>
HOST_INLINE T prevent_contraction(T value) {
    asm("" : "+x"(value));
    return value;
}
}  // namespace host

HOST_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
    return host::join_words(low, high) << by % 32 >> 32;
}
HOST_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return host::join_words(low, high) >> by % 32;
}
HOST_INLINE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
    return host::join_words(low, high) << min(by, 32u) >> 32;
}
HOST_INLINE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) {
    return host::join_words(low, high) >> min(by, 32u);
}

HOST_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= (host::join_words(low, high) >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}

#define HOST_DP4A(Word, Bytes)                                                  \
    HOST_INLINE Word __dp4a(Bytes a, Bytes b, Word sum) {                       \
        return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;             \
    }                                                                           \
    HOST_INLINE Word __dp4a(Word a, Word b, Word sum) {                         \
        return __dp4a(host::bit_cast<Bytes>(a), host::bit_cast<Bytes>(b), sum); \
    }
HOST_DP4A(int, char4)
HOST_DP4A(unsigned, uchar4)

#define HOST_REINTERPRET(name, To, From) \
    HOST_INLINE To name(From x) { return host::bit_cast<To>(x); }
HOST_REINTERPRET(__float_as_int, int, float)
HOST_REINTERPRET(__float_as_uint, unsigned, float)
HOST_REINTERPRET(__int_as_float, float, int)
HOST_REINTERPRET(__uint_as_float, float, unsigned)
HOST_REINTERPRET(__double_as_longlong, long long, double)
HOST_REINTERPRET(__longlong_as_double, double, long long)
HOST_INLINE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
HOST_INLINE int __double2loint(double x) { return __double_as_longlong(x); }
HOST_INLINE double __hiloint2double(int high, int low) { return __longlong_as_double(host::join_words(low, high)); }

#define HOST_TO_INTEGER(mode, name, To, From) \
    HOST_INLINE To name##_##mode(From x) { return host::to_integer<To>(x, host::Rounding::mode); }
#define HOST_TO_INTEGERS(prefix, From)                                 \
    HOST_EACH_ROUNDING(HOST_TO_INTEGER, prefix##2int, int, From)       \
    HOST_EACH_ROUNDING(HOST_TO_INTEGER, prefix##2uint, unsigned, From) \
    HOST_EACH_ROUNDING(HOST_TO_INTEGER, prefix##2ll, long long, From)  \
    HOST_EACH_ROUNDING(HOST_TO_INTEGER, prefix##2ull, unsigned long long, From)
HOST_TO_INTEGERS(__float, float)
HOST_TO_INTEGERS(__double, double)

#define HOST_TO_FLOAT(mode, name, From) \
    HOST_INLINE float name##_##mode(From x) { return host::to_float(x, host::Rounding::mode); }
HOST_EACH_ROUNDING(HOST_TO_FLOAT, __int2float, int)
HOST_EACH_ROUNDING(HOST_TO_FLOAT, __uint2float, unsigned)
HOST_EACH_ROUNDING(HOST_TO_FLOAT, __double2float, double)
HOST_INLINE float __ll2float_rn(long long x) { return x; }
HOST_INLINE float __ull2float_rn(unsigned long long x) { return x; }
HOST_INLINE double __int2double_rn(int x) { return x; }
HOST_INLINE double __uint2double_rn(unsigned x) { return x; }
HOST_INLINE double __ll2double_rn(long long x) { return x; }
HOST_INLINE double __ull2double_rn(unsigned long long x) { return x; }

#define HOST_ARITHMETIC(prefix, T)                                                                                 \
    HOST_INLINE T prefix##add_rn(T a, T b) { return host::prevent_contraction(a) + host::prevent_contraction(b); } \
    HOST_INLINE T prefix##sub_rn(T a, T b) { return host::prevent_contraction(a) - host::prevent_contraction(b); } \
    HOST_INLINE T prefix##mul_rn(T a, T b) { return host::prevent_contraction(a * b); }                            \
    HOST_INLINE T prefix##div_rn(T a, T b) { return a / b; }                                                       \
    HOST_INLINE T prefix##rcp_rn(T x) { return 1 / x; }                                                            \
    HOST_INLINE T prefix##sqrt_rn(T x) { return sqrt(x); }
HOST_ARITHMETIC(__f, float)
HOST_ARITHMETIC(__d, double)
HOST_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
HOST_INLINE double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
HOST_INLINE float __frsqrt_rn(float x) { return rsqrtf(x); }
HOST_INLINE float __fdividef(float a, float b) { return a / b; }
HOST_INLINE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
HOST_INLINE float __powf(float a, float b) { return powf(a, b); }
HOST_INLINE void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }

#define HOST_FAST(name) \
    HOST_INLINE float __##name(float x) { return name(x); }
HOST_FAST(expf)
HOST_FAST(exp10f)
HOST_FAST(logf)
HOST_FAST(log2f)
HOST_FAST(log10f)
HOST_FAST(sinf)
HOST_FAST(cosf)
HOST_FAST(tanf)
HOST_FAST(tanhf)

#define HOST_LOAD(name)                    \
    template <class T>                     \
    HOST_INLINE T name(const T* address) { \
        return *address;                   \
    }
#define HOST_STORE(name)                                           \
    template <class T>                                             \
    HOST_INLINE void name(T* address, host::NonDeduced<T> value) { \
        *address = value;                                          \
    }
HOST_LOAD(__ldg)
HOST_LOAD(__ldca)
HOST_LOAD(__ldcg)
HOST_LOAD(__ldcs)
HOST_LOAD(__ldcv)
HOST_LOAD(__ldlu)
HOST_LOAD(__builtin_nontemporal_load)
HOST_STORE(__stcg)
HOST_STORE(__stcs)
HOST_STORE(__stwb)
HOST_STORE(__stwt)
#define __builtin_nontemporal_store(value, address) __stcs(address, value)

HOST_INLINE long long clock64() { return __builtin_ia32_rdtsc(); }
HOST_INLINE void __nanosleep(unsigned) { __builtin_ia32_pause(); }
