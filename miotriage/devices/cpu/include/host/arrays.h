// Bounds for local and member arrays, which the hooks cannot tell from their neighbours. arrays.py inserts the uses.
#pragma once

namespace host {

// A template argument loses the reduced alignment of a vector's typedef.
template <class T>
constexpr bool kMayBeVector = sizeof(T) > 8 && !__is_class(T) && !__is_union(T);
template <class T, bool = kMayBeVector<T>>
struct ElementOf {
    using Type = T;
};
template <class T>
struct ElementOf<T, true> {
    typedef T Type __attribute__((aligned(1)));
};

template <class T>
constexpr bool kIsArray = false;
template <class T, long kCount>
constexpr bool kIsArray<T[kCount]> = true;

// The runtime returns a substitute for the element, and reports it only if it is accessed. As a double, the address
// does not escape, so the array's other accesses still need no hook.
template <class T, class Array>
HOST_INLINE T* redirect_element(const char* name, Array& array, long index) {
    const double address = reinterpret_cast<long>(&array);
    return static_cast<T*>(miotriage_redirect(name, address, sizeof array, index * sizeof(T)));
}

// Only an array's whole extent counts, so a row may be indexed into the next. One of a single element may be a flexible
// array member.
#define HOST_SUBSCRIPT(extents, count, index, element, ...)                                                         \
    HOST_INLINE constexpr typename ElementOf<T>::Type& subscript(const char* name, T(&array) extents, __VA_ARGS__) { \
        const long position = index;                                                                                \
        if (count == 1 || kIsArray<T> || size_t(position) < count) return array element;                             \
        return *redirect_element<T>(name, array, position);                                                         \
    }

template <class T, long A, class I>
HOST_SUBSCRIPT([A], A, i, [i], I i)
template <class T, long A, long B, class I, class J>
HOST_SUBSCRIPT([A][B], A * B, long(i) * B + long(j), [i][j], I i, J j)
template <class T, long A, long B, long C, class I, class J, class K>
HOST_SUBSCRIPT([A][B][C], A * B * C, (long(i) * B + long(j)) * C + long(k), [i][j][k], I i, J j, K k)
template <class T, long A, long B, long C, long D, class I, class J, class K, class L>
HOST_SUBSCRIPT([A][B][C][D], A * B * C * D, ((long(i) * B + long(j)) * C + long(k)) * D + long(l), [i][j][k][l],
               I i, J j, K k, L l)

// libstdc++'s std::array, whose operator[] is not in the user's source.
template <class T, class = void>
constexpr bool kIsStandardArray = false;
template <class T>
constexpr bool kIsStandardArray<T&, decltype(void(sizeof(T::_M_elems)))> = true;

// arrays.py goes by names, so the operand may be anything else.
template <class Other, class I, class... Rest>
HOST_INLINE constexpr decltype(auto) subscript(const char* name, Other&& other, I i, Rest... rest) {
    if constexpr (sizeof...(Rest) != 0)
        return subscript(name, subscript(name, static_cast<Other&&>(other), i), rest...);
    else if constexpr (kIsStandardArray<Other>)
        return subscript(name, other._M_elems, i);
    else
        return static_cast<Other&&>(other)[i];
}

template <class Object, class Pointer, class Index>
HOST_INLINE Pointer replace_substitute(Object&, Pointer pointer, Index, ...) {
    return pointer;
}
template <class Object, class T, class Index, class = decltype(Index() % 2)>
HOST_INLINE T* replace_substitute(Object& object, T* pointer, Index index, int) {
    if constexpr (__is_class(Object) && !__is_class(Index)) {
        const auto is_inside = [&](T* element) {
            return size_t(element) - size_t(__builtin_addressof(object)) < sizeof object;
        };
        if (index > 0 && !is_inside(pointer) && is_inside(&object[0]) && is_inside(&object[index - 1]))
            return &object[index - 1] + 1;
    }
    return pointer;
}

// `&object[index]`. Past the last element, a checked operator[] returns a substitute, whose address ends no range.
template <class Object, class Index>
HOST_INLINE auto get_end_pointer(Object&& object, Index index) {
    return replace_substitute(object, &object[index], index, 0);
}

// While it exists, a local array that is accessed through pointers lives apart from the stack: see runtime/arrays.cpp.
template <class Array, bool kInitialized>
struct LocalArray {
    static constexpr bool kMovable =
        __is_trivially_copyable(Array) && sizeof(Array) <= 16 << 10 && alignof(Array) <= 64;

    Array* array = nullptr;
    bool* in_use = nullptr;

    HOST_INLINE LocalArray(const char* name, Array& declared) {
        if constexpr (kMovable) {
            const AcquiredArray acquired = miotriage_acquire_local(name, sizeof declared);
            array = static_cast<Array*>(acquired.address), in_use = acquired.in_use;
            if (array && (kInitialized || !__has_trivial_constructor(Array)))
                __builtin_memcpy(acquired.address, (const void*)&declared, sizeof declared);
        }
        if (!array) array = &declared;
    }

    HOST_INLINE ~LocalArray() {
        if (in_use) asm volatile("movb $0, (%0)" : : "r"(in_use) : "memory");
    }
};

}  // namespace host
