// The functions that CUDA adds to the C maths library.
#pragma once
#ifndef MIOTRIAGE_HOSTED
#include <host/c_math.h>
#endif

#define HOST_DERIVED(name, ...)                                    \
    HOST_INLINE double name(double x) { return __VA_ARGS__; }      \
    HOST_INLINE float name##f(float x) { return name(double(x)); } \
    HOST_INLINE float name(float x) { return name##f(x); }

HOST_DERIVED(rsqrt, 1 / sqrt(x))
HOST_DERIVED(rcbrt, 1 / cbrt(x))
HOST_DERIVED(sinpi, sin(M_PI* remainder(x, 2.0)))
HOST_DERIVED(cospi, cos(M_PI* remainder(x, 2.0)))
HOST_DERIVED(normcdf, erfc(-x* M_SQRT1_2) / 2)

HOST_INLINE float fdividef(float a, float b) { return a / b; }

#define HOST_REAL_MIN_MAX(T)                                        \
    HOST_INLINE T min(T a, T b) { return a < b || b != b ? a : b; } \
    HOST_INLINE T max(T a, T b) { return a > b || b != b ? a : b; }
HOST_REAL_MIN_MAX(float)
HOST_REAL_MIN_MAX(double)

#define HOST_MIN_MAX(prefix, Result, A, B)                                                           \
    constexpr Result prefix##min(A a, B b) { return (Result)a < (Result)b ? (Result)a : (Result)b; } \
    constexpr Result prefix##max(A a, B b) { return (Result)a > (Result)b ? (Result)a : (Result)b; }

#define HOST_INTEGER_MIN_MAX(T)               \
    HOST_MIN_MAX(, T, T, T)                   \
    HOST_MIN_MAX(, unsigned T, unsigned T, T) \
    HOST_MIN_MAX(, unsigned T, T, unsigned T) \
    HOST_MIN_MAX(, unsigned T, unsigned T, unsigned T)

HOST_INTEGER_MIN_MAX(int)
HOST_INTEGER_MIN_MAX(long)
HOST_INTEGER_MIN_MAX(long long)
HOST_MIN_MAX(u, unsigned, unsigned, unsigned)
HOST_MIN_MAX(ll, long long, long long, long long)
HOST_MIN_MAX(ull, unsigned long long, unsigned long long, unsigned long long)

#define HOST_MIXED_MIN_MAX(name, A, B) \
    HOST_INLINE double name(A a, B b) { return name(double(a), double(b)); }
HOST_MIXED_MIN_MAX(min, float, double)
HOST_MIXED_MIN_MAX(min, double, float)
HOST_MIXED_MIN_MAX(max, float, double)
HOST_MIXED_MIN_MAX(max, double, float)
