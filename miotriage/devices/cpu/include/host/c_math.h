// The C maths library, declared here because <math.h> takes longer to compile than most kernels.
#pragma once

#define HOST_UNARY(name)                                       \
    extern "C" double name(double) noexcept;                   \
    extern "C" float name##f(float) noexcept;                  \
    HOST_INLINE float name(float x) { return name##f(x); }     \
    template <class Integer, class = host::IfInteger<Integer>> \
    HOST_INLINE double name(Integer x) {                       \
        return name(double(x));                                \
    }

#define HOST_BINARY(name)                                              \
    extern "C" double name(double, double) noexcept;                   \
    extern "C" float name##f(float, float) noexcept;                   \
    HOST_INLINE float name(float x, float y) { return name##f(x, y); } \
    template <class X, class Y, class = decltype(X() * 1.0 + Y())>     \
    HOST_INLINE double name(X x, Y y) {                                \
        return name(double(x), double(y));                             \
    }

#define HOST_UNARY_TO(Result, name)          \
    extern "C" Result name(double) noexcept; \
    extern "C" Result name##f(float) noexcept;

HOST_UNARY(acos)
HOST_UNARY(acosh)
HOST_UNARY(asin)
HOST_UNARY(asinh)
HOST_UNARY(atan)
HOST_UNARY(atanh)
HOST_UNARY(cbrt)
HOST_UNARY(ceil)
HOST_UNARY(cos)
HOST_UNARY(cosh)
HOST_UNARY(erf)
HOST_UNARY(erfc)
HOST_UNARY(exp)
HOST_UNARY(exp10)
HOST_UNARY(exp2)
HOST_UNARY(expm1)
HOST_UNARY(fabs)
HOST_UNARY(floor)
HOST_UNARY(lgamma)
HOST_UNARY(log)
HOST_UNARY(log10)
HOST_UNARY(log1p)
HOST_UNARY(log2)
HOST_UNARY(logb)
HOST_UNARY(nearbyint)
HOST_UNARY(rint)
HOST_UNARY(round)
HOST_UNARY(sin)
HOST_UNARY(sinh)
HOST_UNARY(sqrt)
HOST_UNARY(tan)
HOST_UNARY(tanh)
HOST_UNARY(tgamma)
HOST_UNARY(trunc)
HOST_BINARY(atan2)
HOST_BINARY(copysign)
HOST_BINARY(fdim)
HOST_BINARY(fmod)
HOST_BINARY(hypot)
HOST_BINARY(nextafter)
HOST_BINARY(pow)
HOST_BINARY(remainder)
HOST_UNARY_TO(long, lrint)
HOST_UNARY_TO(long, lround)
HOST_UNARY_TO(int, ilogb)
HOST_UNARY_TO(long long, llrint)
HOST_UNARY_TO(long long, llround)

extern "C" {
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
double ldexp(double, int) noexcept;
float ldexpf(float, int) noexcept;
double scalbn(double, int) noexcept;
float scalbnf(float, int) noexcept;
double frexp(double, int*) noexcept;
float frexpf(float, int*) noexcept;
double modf(double, double*) noexcept;
float modff(float, float*) noexcept;
double nan(const char*) noexcept;
float nanf(const char*) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
void* malloc(size_t) noexcept;
void free(void*) noexcept;
}

#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
#define HUGE_VAL (__builtin_huge_val())
#define HUGE_VALF (__builtin_huge_valf())
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define HOST_REAL_FUNCTIONS(T, f)                                                             \
    HOST_INLINE T fmin##f(T a, T b) { return a < b || b != b ? a : b; }                       \
    HOST_INLINE T fmax##f(T a, T b) { return a > b || b != b ? a : b; }                       \
    HOST_INLINE void sincos##f(T x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); } \
    HOST_INLINE T abs(T x) { return fabs(x); }                                                \
    HOST_INLINE bool isnan(T x) { return __builtin_isnan(x); }                                \
    HOST_INLINE bool isinf(T x) { return __builtin_isinf(x); }                                \
    HOST_INLINE bool isfinite(T x) { return __builtin_isfinite(x); }                          \
    HOST_INLINE bool signbit(T x) { return __builtin_signbit(x); }

HOST_REAL_FUNCTIONS(float, f)
HOST_REAL_FUNCTIONS(double, )

HOST_INLINE float fmin(float a, float b) { return fminf(a, b); }
HOST_INLINE float fmax(float a, float b) { return fmaxf(a, b); }
HOST_INLINE float fma(float a, float b, float c) { return fmaf(a, b, c); }
HOST_INLINE float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
HOST_INLINE float pow(float x, int exponent) { return powf(x, exponent); }
HOST_INLINE long abs(long x) { return labs(x); }
HOST_INLINE long long abs(long long x) { return llabs(x); }

HOST_INLINE double fmin(float a, double b) { return fmin(double(a), double(b)); }
HOST_INLINE double fmin(double a, float b) { return fmin(double(a), double(b)); }
HOST_INLINE double fmax(float a, double b) { return fmax(double(a), double(b)); }
HOST_INLINE double fmax(double a, float b) { return fmax(double(a), double(b)); }
