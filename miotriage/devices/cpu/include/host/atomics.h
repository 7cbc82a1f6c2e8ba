// Atomics. Blocks run on several host threads at once, so these use locked instructions.
#pragma once

namespace host {

template <size_t kBytes>
struct WordOf;
template <>
struct WordOf<2> {
    using Type = uint16_t;
};
template <>
struct WordOf<4> {
    using Type = uint32_t;
};
template <>
struct WordOf<8> {
    using Type = uint64_t;
};

// In assembly, because a traced build would turn the compiler's own atomics into calls to a sanitizer's library.
template <class T, class Change>
HOST_INLINE T update(T* address, Change change) {
    using Word = typename WordOf<sizeof(T)>::Type;
    require_alignment(address, sizeof(T));
    trace_access(address, sizeof(T), kWrite | kAtomic);
    Word current;
    bool swapped;
    asm volatile("xor %k0, %k0; lock xadd %0, (%1)" : "=&r"(current) : "r"(address) : "memory");  // faults as a write
    do {
        const Word changed = bit_cast<Word>(T(change(bit_cast<T>(current))));
        asm volatile("lock cmpxchg %3, (%2)" : "+a"(current), "=@ccz"(swapped) : "r"(address), "r"(changed) : "memory");
    } while (!swapped);
    return bit_cast<T>(current);
}

}  // namespace host

#define HOST_ATOMIC_NAMED(name, ...)                                      \
    template <class T>                                                    \
    HOST_INLINE T name(T* address, host::NonDeduced<T> value) {           \
        return host::update(address, [=](T old) { return __VA_ARGS__; }); \
    }
#define HOST_ATOMIC(name, ...)                   \
    HOST_ATOMIC_NAMED(name, __VA_ARGS__)         \
    HOST_ATOMIC_NAMED(name##_block, __VA_ARGS__) \
    HOST_ATOMIC_NAMED(name##_system, __VA_ARGS__)

HOST_ATOMIC(atomicAdd, old + value)
HOST_ATOMIC(atomicSub, old - value)
HOST_ATOMIC(atomicExch, host::trace_fence(), value)  // this and atomicCAS can implement a lock
HOST_ATOMIC(atomicMin, value < old ? value : old)
HOST_ATOMIC(atomicMax, value > old ? value : old)
HOST_ATOMIC(atomicAnd, old& value)
HOST_ATOMIC(atomicOr, old | value)
HOST_ATOMIC(atomicXor, old ^ value)
HOST_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
HOST_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
HOST_ATOMIC_NAMED(unsafeAtomicAdd, old + value)
HOST_ATOMIC_NAMED(atomicAddNoRet, old + value)

#define HOST_COMPARE_AND_SWAP(name)                                                           \
    template <class T>                                                                        \
    HOST_INLINE T name(T* address, host::NonDeduced<T> expected, host::NonDeduced<T> value) { \
        host::trace_fence();                                                                  \
        return host::update(address, [=](T old) { return old == expected ? value : old; });   \
    }
HOST_COMPARE_AND_SWAP(atomicCAS)
HOST_COMPARE_AND_SWAP(atomicCAS_block)
HOST_COMPARE_AND_SWAP(atomicCAS_system)

HOST_INLINE float4 atomicAdd(float4* address, float4 value) {
    host::require_alignment(address, sizeof(float4));
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
            atomicAdd(&address->w, value.w)};
}
