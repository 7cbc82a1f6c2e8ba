// clang's ext_vector_type: subscripts, single components by name, splats and element-wise arithmetic.
#pragma once
#include <initializer_list>

#include <hide_user_macros.h>

namespace host {

template <class T, size_t kCount>
struct Components {
    union {
        T elements[kCount];
        struct { T x, y, z, w; };
        struct { T s0, s1, s2, s3, s4, s5, s6, s7; };
    };
};
template <class T>
struct Components<T, 4> {
    union {
        T elements[4];
        struct { T x, y, z, w; };
        struct { T s0, s1, s2, s3; };
    };
};
template <class T>
struct Components<T, 2> {
    union {
        T elements[2];
        struct { T x, y; };
        struct { T s0, s1; };
    };
};
template <class T>
struct Components<T, 1> {
    union {
        T elements[1], x, s0;
    };
};

constexpr size_t round_up_to_power_of_two(size_t count) {
    return count > 1 ? 2 * round_up_to_power_of_two((count + 1) / 2) : 1;
}

template <class T, size_t kCount, size_t kStored = round_up_to_power_of_two(kCount)>
struct alignas(kStored * sizeof(T)) ExtendedVector : Components<T, kStored> {
    ExtendedVector() = default;
    HOST_INLINE constexpr ExtendedVector(T value) : Components<T, kStored>{} {
        for (size_t i = 0; i < kCount; ++i) this->elements[i] = value;
    }
    HOST_INLINE constexpr ExtendedVector(std::initializer_list<T> values) : Components<T, kStored>{} {
        for (size_t i = 0; i < values.size(); ++i) this->elements[i] = values.begin()[i];
    }

    HOST_INLINE constexpr T& operator[](size_t index) { return this->elements[index]; }
    HOST_INLINE constexpr const T& operator[](size_t index) const { return this->elements[index]; }
    HOST_INLINE ExtendedVector operator-() const { return *this * T(-1); }

#define HOST_EXTENDED_OPERATOR(op)                                                                       \
    HOST_INLINE ExtendedVector& operator op## = (const ExtendedVector& other) {                          \
        for (size_t i = 0; i < kCount; ++i) this->elements[i] = this->elements[i] op other.elements[i];  \
        return *this;                                                                                    \
    }                                                                                                    \
    HOST_INLINE friend ExtendedVector operator op(const ExtendedVector& a, const ExtendedVector& b) {    \
        return ExtendedVector(a) op## = b;                                                               \
    }
    HOST_EXTENDED_OPERATOR(+)
    HOST_EXTENDED_OPERATOR(-)
    HOST_EXTENDED_OPERATOR(*)
    HOST_EXTENDED_OPERATOR(/)
    HOST_EXTENDED_OPERATOR(%)
    HOST_EXTENDED_OPERATOR(&)
    HOST_EXTENDED_OPERATOR(|)
    HOST_EXTENDED_OPERATOR(^)
    HOST_EXTENDED_OPERATOR(<<)
    HOST_EXTENDED_OPERATOR(>>)
};

}  // namespace host

#include <show_user_macros.h>
