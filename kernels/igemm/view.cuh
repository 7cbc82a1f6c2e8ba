// A tensor viewed as a batch of matrices. All index arithmetic is here; indexing.py computes the fields.
//
// An index along a matrix axis stands for several loop variables, such as (image, row, column). Both the element's
// offset and its coordinates in the tensor are linear in those, so an element's Location is the sum of one Location per
// axis. The coordinates that can be out of bounds share one word, each in a bit field below a guard bit, so that one
// test covers padding, padded channels and partial tiles.
#pragma once

#include <miotriage/elements.cuh>

#ifdef MIOTRIAGE_CPU
#define UNROLL _Pragma("GCC unroll 8")
#define KEEP_ROLLED _Pragma("GCC unroll 1")
#else
#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")
#endif

namespace igemm {

using namespace miotriage;

// Words are wide enough for every part of an offset to be read as a signed number.
#if WORD_BITS == 64
using Word = unsigned long long;
using SignedWord = long long;
#else
using Word = unsigned;
using SignedWord = int;
#endif

__device__ __forceinline__ Word min_word(Word first, Word second) { return first < second ? first : second; }

struct Divisor {
    Word value, multiplier, shift;

    // The multiplier is exact for numerators below 2^31; larger problems have 64-bit words.
    __device__ __forceinline__ Word divide(Word numerator) const {
        if (WORD_BITS == 64) return numerator / value;
        return __umulhi(2 * numerator, multiplier) >> shift;
    }

    // Removes and returns the lowest digit of a mixed-radix number.
    __device__ __forceinline__ Word pop_digit(Word& number) const {
        const Word rest = divide(number), digit = number - rest * value;
        number = rest;
        return digit;
    }
};

struct Location {
    Word offset, position;

    __device__ __forceinline__ Location operator+(const Location& other) const {
        return {offset + other.offset, position + other.position};
    }
};

// An optimization barrier: otherwise NVRTC recomputes `value` in every loop iteration to save a register.
template <class T>
__device__ __forceinline__ void keep_in_register(T& value) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == 4) asm volatile("" : "+r"(value));
#endif
}

struct Axis {
    static constexpr Word kPastTheEnd = 1;  // the lowest field admits only 0

    Word size;
    Location step;  // of the fastest variable
    struct {
        Divisor period;
        Location step;
    } carries[CARRIES];  // the correction each time that a slower variable advances

    __device__ __forceinline__ Location operator[](Word index) const {
        Location location{index * step.offset, index * step.position};
        UNROLL
        for (int i = 0; i < CARRIES; ++i) {
            const Word count = carries[i].period.divide(index);
            location = location + Location{count * carries[i].step.offset, count * carries[i].step.position};
        }
        if (index >= size) location.position = kPastTheEnd;
        return location;
    }
};

// A field that is too small has borrowed its guard bit from the first word; one that is too large, from the second.
__device__ __forceinline__ bool is_in_bounds(Word above_low, Word below_high, Word guards) {
    return (~(above_low & below_high) & guards) == 0;
}

struct View {
    Axis batch, rows, columns;
    Word origin, low, high, guards;

    __device__ __forceinline__ Location locate_matrix(Word index) const { return batch[index] + Location{origin, 0}; }

    __device__ __forceinline__ bool contains(const Location& location) const {
        return is_in_bounds(low + location.position, high - location.position, guards);
    }
};

// Advances `start` by `count` units. In PTX, because NVRTC would keep `count` in two registers.
template <class T>
__device__ __forceinline__ T* advance_pointer(T* start, Word count, int unit_bytes = sizeof(T)) {
#if defined(__CUDA_ARCH__) && WORD_BITS == 32
    size_t address;
    asm("mad.wide.s32 %0, %1, %2, %3;"
        : "=l"(address) : "r"(count), "r"(unit_bytes), "l"(__cvta_generic_to_global(start)));
    return static_cast<T*>(__cvta_global_to_generic(address));
#else
    return start + SignedWord(count) * (long long)(unit_bytes / sizeof(T));
#endif
}

// One column of a View, with its address and bounds precomputed.
template <class T>
class Column {
    T* start;
    Word low, high, guards;

public:
    __device__ __forceinline__ Column(const View& view, T* tensor, const Location& location)
        : start(tensor + SignedWord(location.offset)), low(view.low + location.position),
          high(view.high - location.position), guards(view.guards) {
        keep_in_register(low);
        keep_in_register(high);
    }

    __device__ __forceinline__ bool contains(const Location& row) const {
        return is_in_bounds(low + row.position, high - row.position, guards);
    }

    __device__ __forceinline__ T* get_address(const Location& row) const { return advance_pointer(start, row.offset); }

    // Zero outside the tensor.
    __device__ __forceinline__ auto load_element(const Location& row) const {
        return contains(row) ? *get_address(row) : T{};
    }
};

// Elements that are loaded or stored by one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
    T elements[kCount];
};

template <int kCount, class T>
__device__ __forceinline__ Vector<T, kCount>& as_vector(T* address) {
    return *reinterpret_cast<Vector<T, kCount>*>(address);
}

template <int kCount, class T>
__device__ __forceinline__ const Vector<T, kCount>& as_vector(const T* address) {
    return *reinterpret_cast<const Vector<T, kCount>*>(address);
}

template <int kCount, class T>
__device__ __forceinline__ Vector<T, kCount> pack_vector(const T* elements) {
    Vector<T, kCount> vector;
    UNROLL
    for (int i = 0; i < kCount; ++i) vector.elements[i] = elements[i];
    return vector;
}

template <int kCount, class T>
__device__ __forceinline__ void unpack_vector(T* elements, const Vector<T, kCount> vector) {
    UNROLL
    for (int i = 0; i < kCount; ++i) elements[i] = vector.elements[i];
}

template <class T, class U>
constexpr bool kSame = false;
template <class T>
constexpr bool kSame<T, T> = true;

template <int kFirst, int kSecond>
constexpr int kMin = kFirst < kSecond ? kFirst : kSecond;

template <int kFirst, int kSecond>
constexpr int kMax = kFirst > kSecond ? kFirst : kSecond;

// A stored element, rounded to the type that it is multiplied in, as the type that shared memory holds.
template <class Staged, class Compute, class Stored>
__device__ __forceinline__ Staged convert_to_staged(Stored value) {
    if constexpr (kSame<Stored, Staged> && kSame<Compute, Staged>) {
        return value;
    } else {
        return narrow<Staged>(decltype(widen(Staged{}))(widen_as<Compute>(value)));
    }
}

}  // namespace igemm
