// Switches the host thread to the next fiber. A warp does this 32 times per shuffle or WMMA call, so it is inline,
// and leaves saving registers to the compiler, which knows the few that are live.
#pragma once

#ifdef __AVX512F__
#define HOST_AVX512_REGISTERS                                                                                     \
    , "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26", "xmm27", \
        "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"
#else
#define HOST_AVX512_REGISTERS
#endif

namespace host {

static_assert(offsetof(Fiber, next) == 24 && offsetof(Fiber, position) == 32 && offsetof(Fiber, collective) == 48 &&
              offsetof(Fiber, operands) == 64);

// Assembly, so that traced builds do not check these accesses, and so that the compiler never reuses an old value.
HOST_INLINE Fiber* get_current_fiber() {
    Fiber* fiber;
    asm volatile("mov miotriage_fiber@gottpoff(%%rip), %0; mov %%fs:(%0), %0" : "=r"(fiber));
    return fiber;
}

template <size_t kOffset, class T>
HOST_INLINE void store_field(Fiber* fiber, T value) {
    asm volatile("movq %1, %c2(%0)" : : "r"(fiber), "re"((uint64_t)value), "i"(kOffset));
}

template <int kOperand>
HOST_INLINE uint64_t load_operand(Fiber* fiber) {
    uint64_t value;
    asm volatile("mov %c2(%1), %0" : "=r"(value) : "r"(fiber), "i"(offsetof(Fiber, operands) + 8 * kOperand));
    return value;
}

// Returns `fiber` once it is resumed.
HOST_INLINE Fiber* switch_fiber(Fiber* fiber) {
    asm volatile(R"(
        lea     1f(%%rip), %%rdx
        mov     %%rsp, (%0)
        mov     %%rbp, 8(%0)
        mov     %%rdx, 16(%0)
        mov     24(%0), %0
        mov     miotriage_fiber@gottpoff(%%rip), %%rdx
        mov     %0, %%fs:(%%rdx)
        mov     threadIdx@gottpoff(%%rip), %%rdx
        mov     32(%0), %%rcx
        mov     40(%0), %%rsi
        mov     %%rcx, %%fs:(%%rdx)
        mov     %%rsi, %%fs:8(%%rdx)
        mov     (%0), %%rsp
        mov     8(%0), %%rbp
        jmp     *16(%0)
1:)"
                 : "+a"(fiber)
                 :
                 : "memory", "cc", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
                   "r15", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
                   "xmm11", "xmm12", "xmm13", "xmm14", "xmm15" HOST_AVX512_REGISTERS);
    return fiber;
}

template <size_t kOffset>
HOST_INLINE void store_fields(Fiber*) {}

template <size_t kOffset, class First, class... Rest>
HOST_INLINE void store_fields(Fiber* fiber, First first, Rest... rest) {
    store_field<kOffset>(fiber, first);
    store_fields<kOffset + 8>(fiber, rest...);
}

// Waits until `collective` has run for the lanes of `mask`.
template <class... Operands>
HOST_INLINE Fiber* wait_for_collective(Collective collective, LaneMask mask, Operands... operands) {
    Fiber* fiber = get_current_fiber();
    store_fields<offsetof(Fiber, collective)>(fiber, collective, mask, operands...);
    return switch_fiber(fiber);
}

}  // namespace host
