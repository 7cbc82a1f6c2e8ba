// The accesses that the compiler's hooks (see hooks.s) do not see are checked explicitly.
#pragma once

namespace host {

#ifdef MIOTRIAGE_TRACED
constexpr bool kTraced = true;
#else
constexpr bool kTraced = false;
#endif

HOST_INLINE void trace_access(const volatile void* address, size_t nbytes, unsigned mode) {
    if constexpr (kTraced) miotriage_check(address, nbytes, mode);
}

// Assembly, so that it needs no hook.
HOST_INLINE bool is_logging() {
    bool result = false;
    if constexpr (kTraced)
        asm volatile("mov miotriage_is_logging@gottpoff(%%rip), %q0; mov %%fs:(%q0), %0" : "=r"(result));
    return result;
}

// The hooks' fast path, for functions without hooks.
HOST_INLINE bool needs_check(const void* pointer, size_t nbytes, bool write) {
    if constexpr (!kTraced) return false;
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const CachedBounds& bounds = miotriage_cached_bounds[get_region(address)];
    return address < bounds.start || address - bounds.start + nbytes > bounds.counts[write][0];
}

HOST_INLINE void trace_fence() {
    if constexpr (kTraced) miotriage_log_fence();
}

HOST_INLINE void trace_synchronization(Synchronization operation, const void* barrier, unsigned value) {
    asm volatile("" ::: "memory");
    if (is_logging()) miotriage_log_synchronization(operation, barrier, value);
}

// With a constant size, memcpy or memset would become a store with a hook of its own, and be logged twice.
HOST_INLINE size_t hide_size(size_t nbytes) {
    if constexpr (kTraced) asm("" : "+r"(nbytes));
    return nbytes;
}

HOST_INLINE void copy_and_pad(void* to, const void* from, size_t copied_bytes, size_t nbytes) {
    __builtin_memcpy(to, from, hide_size(copied_bytes));
    __builtin_memset(static_cast<char*>(to) + copied_bytes, 0, hide_size(nbytes - copied_bytes));
}

HOST_INLINE void require_alignment(const volatile void* address, size_t alignment) {
    if (reinterpret_cast<uintptr_t>(address) % alignment) miotriage_abort("misaligned address");
}

template <size_t kBytes>
HOST_INLINE bool copy_as_value(void* to, const void* from, size_t nbytes) {
    struct Bytes {
        char bytes[kBytes];
    };
    if (!__builtin_constant_p(nbytes) || nbytes != kBytes) return false;
    *static_cast<Bytes*>(to) = *static_cast<const Bytes*>(from);
    return true;
}

// Small copies are mostly casts between locals. As assignments they stay in registers, and are hooked if they do not.
HOST_INLINE void* traced_memcpy(void* to, const void* from, size_t nbytes) {
    if (copy_as_value<2>(to, from, nbytes) || copy_as_value<4>(to, from, nbytes) ||
        copy_as_value<8>(to, from, nbytes) || copy_as_value<16>(to, from, nbytes))
        return to;
    trace_access(from, nbytes, kRead);
    trace_access(to, nbytes, kWrite);
    return __builtin_memmove(to, from, hide_size(nbytes));
}

HOST_INLINE void* traced_memset(void* to, int value, size_t nbytes) {
    trace_access(to, nbytes, kWrite);
    return __builtin_memset(to, value, hide_size(nbytes));
}

}  // namespace host

#ifdef MIOTRIAGE_TRACED
#define __builtin_memcpy host::traced_memcpy
#define __builtin_memmove host::traced_memcpy
#define __builtin_memset host::traced_memset
#endif

#ifdef MIOTRIAGE_HOSTED  // the C library has declared them
#define HOST_MEMORY_FUNCTION(name, Source) \
    extern "C" __attribute__((gnu_inline)) HOST_INLINE void* name(void* to, Source from, size_t nbytes) noexcept
#else
#define HOST_MEMORY_FUNCTION(name, Source) HOST_INLINE void* name(void* to, Source from, size_t nbytes)
#endif
#if defined(MIOTRIAGE_TRACED) || !defined(MIOTRIAGE_HOSTED)
HOST_MEMORY_FUNCTION(memcpy, const void*) { return __builtin_memcpy(to, from, nbytes); }
HOST_MEMORY_FUNCTION(memmove, const void*) { return __builtin_memmove(to, from, nbytes); }
HOST_MEMORY_FUNCTION(memset, int) { return __builtin_memset(to, from, nbytes); }
#endif
