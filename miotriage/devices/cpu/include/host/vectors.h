// float4 and the other vector types, aligned as in CUDA, with HIP's element-wise operators.
#pragma once

namespace host {
template <class V>
struct VectorTraits {};
}  // namespace host

#define HOST_VECTOR(V, T, count, parameters, ...) \
    template <>                                   \
    struct host::VectorTraits<V> {                \
        using Vector = V;                         \
        using Element = T;                        \
        static constexpr int kCount = count;      \
    };                                            \
    constexpr V make_##V parameters { return {__VA_ARGS__}; }

#define HOST_VECTORS_BUT_3(name, T)                                               \
    struct name##1 { T x; };                                                      \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    HOST_VECTOR(name##1, T, 1, (T x), x)                                          \
    HOST_VECTOR(name##2, T, 2, (T x, T y), x, y)                                  \
    HOST_VECTOR(name##3, T, 3, (T x, T y, T z), x, y, z)                          \
    HOST_VECTOR(name##4, T, 4, (T x, T y, T z, T w), x, y, z, w)

#define HOST_VECTORS(name, T)      \
    struct name##3 { T x, y, z; }; \
    HOST_VECTORS_BUT_3(name, T)

HOST_VECTORS(char, signed char)
HOST_VECTORS(uchar, unsigned char)
HOST_VECTORS(short, short)
HOST_VECTORS(ushort, unsigned short)
HOST_VECTORS(int, int)
HOST_VECTORS_BUT_3(uint, unsigned)
HOST_VECTORS(long, long)
HOST_VECTORS(ulong, unsigned long)
HOST_VECTORS(longlong, long long)
HOST_VECTORS(ulonglong, unsigned long long)
HOST_VECTORS(float, float)
HOST_VECTORS(double, double)

using uchar = unsigned char;
using uint = unsigned;
using ushort = unsigned short;
using ulong = unsigned long;

// Templates, so that operators which a CUDA file defines for itself take precedence.
#define HOST_VECTOR_OPERATOR(op)                                                                  \
    template <class V, class Traits = host::VectorTraits<V>, class T = typename Traits::Element>  \
    HOST_INLINE V operator op(V a, const V& b) {                                                  \
        for (int i = 0; i < Traits::kCount; ++i) (&a.x)[i] op## = (&b.x)[i];                      \
        return a;                                                                                 \
    }                                                                                             \
    template <class V>                                                                            \
    HOST_INLINE V operator op(V a, typename host::VectorTraits<V>::Element b) {                   \
        for (int i = 0; i < host::VectorTraits<V>::kCount; ++i) (&a.x)[i] op## = b;               \
        return a;                                                                                 \
    }                                                                                             \
    template <class V>                                                                            \
    HOST_INLINE V operator op(typename host::VectorTraits<V>::Element a, V b) {                   \
        for (int i = 0; i < host::VectorTraits<V>::kCount; ++i) (&b.x)[i] = a op(&b.x)[i];        \
        return b;                                                                                 \
    }                                                                                             \
    template <class V, class Other>                                                               \
    HOST_INLINE typename host::VectorTraits<V>::Vector& operator op## = (V & a, const Other& b) { \
        return a = a op b;                                                                        \
    }

HOST_VECTOR_OPERATOR(+)
HOST_VECTOR_OPERATOR(-)
HOST_VECTOR_OPERATOR(*)
HOST_VECTOR_OPERATOR(/)
