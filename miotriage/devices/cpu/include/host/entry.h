// Exports one kernel: a description of its parameters, and a function that runs one thread of it.
#pragma once

extern "C" const char miotriage_arguments[host::kMaxArgumentBytes] __attribute__((aligned(128)));

namespace host {

// `kind` is NumPy's letter: i for integers, f for floats, V for structs; P for pointers.
struct Parameter {
    int kind, size, offset;
};

template <class T>
constexpr char kKind = __is_class(T) || __is_union(T) ? 'V' : 'i';
template <class T>
constexpr char kKind<T*> = 'P';
template <>
constexpr char kKind<float> = 'f';
template <>
constexpr char kKind<double> = 'f';

template <class... Types>
struct Signature {
    int warp_size = warpSize, count = sizeof...(Types);
    Parameter parameters[sizeof...(Types) + 1] = {{kKind<Types>, sizeof(Types), 0}...};

    constexpr Signature() {
        const int alignments[] = {alignof(Types)..., 1};
        for (int i = 1; i <= count; ++i) {
            const int end = parameters[i - 1].offset + parameters[i - 1].size;
            parameters[i].offset = (end + alignments[i] - 1) / alignments[i] * alignments[i];
        }
    }
};

template <class... Types>
constexpr Signature<Types...> get_signature(void (*)(Types...)) {
    return {};
}

template <size_t... kPositions>
struct Positions {};

template <size_t kPosition, class... Types>
constexpr int kOffset = Signature<Types...>().parameters[kPosition].offset;

// g++ 12 assumes that the pointers in a struct that is copied whole from a constant are null, and drops stores through
// them. So a struct's address is hidden from it.
template <class T>
HOST_INLINE const T& get_argument(size_t offset) {
    const char* address = miotriage_arguments + offset;
    if constexpr (kKind<T> == 'V') asm("" : "+r"(address));
    return *reinterpret_cast<const T*>(address);
}

template <auto kKernel, class... Types, size_t... kPositions>
HOST_INLINE void call_with_positions(Positions<kPositions...>) {
    kKernel(get_argument<Types>(kOffset<kPositions, Types...>)...);
}

template <auto kKernel, class... Types>
HOST_INLINE void call(void (*)(Types...)) {
    call_with_positions<kKernel, Types...>(Positions<__integer_pack(sizeof...(Types))...>{});
}

}  // namespace host

// Flattened as a GPU compiler would. The hooks rely on it too: they do not see structs that calls pass by value.
#define MIOTRIAGE_KERNEL(...)                                                                                         \
    extern "C" __attribute__((externally_visible)) const auto miotriage_signature = host::get_signature(__VA_ARGS__); \
    extern "C" __attribute__((externally_visible, flatten)) void miotriage_run_thread() {                             \
        host::call<__VA_ARGS__>(__VA_ARGS__);                                                                         \
    }

// A kernel that host code launches has one parameter, its closure. `symbol` is that of its Runner::run.
#define MIOTRIAGE_CLOSURE_KERNEL(symbol, nbytes)                                                                   \
    struct MiotriageClosure {                                                                                      \
        char bytes[nbytes];                                                                                        \
    };                                                                                                             \
    extern "C" __attribute__((externally_visible)) const auto miotriage_signature =                                \
        host::Signature<MiotriageClosure>();                                                                       \
    extern "C" __attribute__((externally_visible, alias(#symbol))) void miotriage_run_thread();
