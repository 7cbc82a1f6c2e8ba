// Describes one host function to Python, and calls it with packed arguments. C++14, as users may select that.
#pragma once
#include <stddef.h>
#include <string.h>

#include <type_traits>
#include <utility>

namespace miotriage_host {

constexpr size_t SLOT_ALIGNMENT = 64;

template <class T> constexpr int get_kind() {
    return std::is_pointer<T>::value                               ? 'P'
           : std::is_integral<T>::value || std::is_enum<T>::value ? 'i'
           : std::is_floating_point<T>::value                      ? 'f'
                                                                   : 'V';
}

// Python passes a parameter by value if it is plain data that the function cannot modify, and otherwise by address.
template <class P, class T = std::remove_reference_t<P>, class = void> struct Parameter {
    static_assert(std::is_trivially_destructible<T>::value, "a parameter with a destructor cannot be passed by value");
    using Stored = std::remove_cv_t<T>;
    static P load(char* slot) { return static_cast<P>(*reinterpret_cast<Stored*>(slot)); }
};
template <class T>
struct Parameter<T&, T, std::enable_if_t<!(std::is_const<T>::value && std::is_trivially_destructible<T>::value)>> {
    using Stored = T*;
    static T& load(char* slot) { return **reinterpret_cast<Stored*>(slot); }
};

// A result that is not plain data is discarded.
template <class R, class = void> struct Result {
    static constexpr int kind = 'v', size = 0;
    template <class F> static void store(void*, F call) { (void)call(); }
};
template <class R> struct Result<R, std::enable_if_t<std::is_trivially_destructible<R>::value>> {
    static constexpr int kind = std::is_same<R, bool>::value ? 'b' : std::is_unsigned<R>::value ? 'u' : get_kind<R>();
    static constexpr int size = sizeof(R);
    template <class F> static void store(void* result, F call) {
        R value = call();
        memcpy(result, static_cast<const void*>(&value), sizeof value);
    }
};

template <size_t COUNT> struct Signature {  // as devices/arguments.py reads it
    int unused, count;
    int parameters[COUNT + 1][3];  // kind, size and offset; the last has only the offset of the end
};

template <class R, class... P> struct Function {
    using Returned = Result<std::decay_t<R>>;

    static constexpr Signature<sizeof...(P)> describe() {
        const int kinds[] = {get_kind<typename Parameter<P>::Stored>()..., 0};
        const int sizes[] = {int(sizeof(typename Parameter<P>::Stored))..., 0};
        Signature<sizeof...(P)> signature{0, int(sizeof...(P)), {}};
        int offset = 0;
        for (size_t index = 0; index <= sizeof...(P); ++index) {
            signature.parameters[index][0] = kinds[index];
            signature.parameters[index][1] = sizes[index];
            signature.parameters[index][2] = offset;
            offset += (sizes[index] + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
        }
        return signature;
    }

    template <size_t... I> static void call(void* function, char* arguments, void* result, std::index_sequence<I...>) {
        const auto signature = describe();
        Returned::store(result, [&]() -> R {
            return reinterpret_cast<R (*)(P...)>(function)(Parameter<P>::load(arguments + signature.parameters[I][2])...);
        });
    }

    static void call(void* function, char* arguments, void* result) {
        call(function, arguments, result, std::index_sequence_for<P...>());
    }
};

template <class R, class... P> Function<R, P...> deduce(R (*)(P...));

// Overload<void(int)>::select(&f) is the overload of f that takes an int.
template <class> struct Overload;
template <class... P> struct Overload<void(P...)> {
    template <class R> static constexpr auto select(R (*function)(P...)) { return function; }
};

}  // namespace miotriage_host

#define MIOTRIAGE_EXPORT __attribute__((visibility("default"), used))

// The argument is an expression of function pointer type.
#define MIOTRIAGE_ENTRY(...)                                                                                   \
    using MiotriageFunction = decltype(miotriage_host::deduce(__VA_ARGS__));                                   \
    extern "C" {                                                                                               \
    MIOTRIAGE_EXPORT auto miotriage_signature = MiotriageFunction::describe();                                 \
    MIOTRIAGE_EXPORT int miotriage_result[2] = {MiotriageFunction::Returned::kind,                             \
                                                MiotriageFunction::Returned::size};                            \
    MIOTRIAGE_EXPORT void* miotriage_get_function() { return (void*)(__VA_ARGS__); }                           \
    MIOTRIAGE_EXPORT void miotriage_thunk(void* function, char* arguments, void* result) {                     \
        MiotriageFunction::call(function, arguments, result);                                                  \
    }                                                                                                          \
    }
