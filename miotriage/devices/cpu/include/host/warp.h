// Barriers, votes and shuffles.
#pragma once

namespace host {

#if MIOTRIAGE_WARP_SIZE == 32
using WarpMask = unsigned;
#else
using WarpMask = unsigned long long;
#endif
constexpr LaneMask kAllLanes = WarpMask(-1);

HOST_INLINE LaneMask normalize_mask(LaneMask mask) { return is_converged(mask) ? mask : mask & kAllLanes; }

// Operands: the value, the lane to read, the result.
HOST_UNTRACED inline void complete_shuffle(Fiber* warp, LaneMask group) {
    if (is_logging()) miotriage_log_shuffle(warp, group);
    for (LaneMask rest = group; rest; rest &= rest - 1) {
        uint64_t* operands = warp[__builtin_ctzll(rest)].operands;
        operands[2] = group >> operands[1] & 1 ? warp[operands[1]].operands[0] : 0;  // undefined on a GPU
    }
}

HOST_UNTRACED inline void complete_ballot(Fiber* warp, LaneMask group) {
    if (is_logging()) miotriage_log_convergence(warp, group);
    LaneMask votes = 0;
    for (LaneMask rest = group; rest; rest &= rest - 1)
        if (warp[__builtin_ctzll(rest)].operands[0]) votes |= rest & -rest;
    for (LaneMask rest = group; rest; rest &= rest - 1) warp[__builtin_ctzll(rest)].operands[0] = votes;
}

HOST_INLINE LaneMask ballot(LaneMask mask, bool vote) {
    return load_operand<0>(wait_for_collective(complete_ballot, normalize_mask(mask), vote));
}
HOST_INLINE int count_block_votes(bool vote, unsigned line) {
    return load_operand<0>(wait_for_collective(miotriage_vote, line, vote));
}

// The symbol tells kernel.py that the kernel's threads may wait for each other through memory.
HOST_INLINE void compiler_barrier() {
    asm volatile(".ifndef miotriage_has_fence\n.globl miotriage_has_fence\nmiotriage_has_fence:\n.endif" ::: "memory");
}

template <class T>
HOST_INLINE T read_lane(LaneMask mask, T value, unsigned source) {
    static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
    union {
        uint64_t bits;
        T value;
    } word = {0};
    word.value = value;
    word.bits = load_operand<2>(wait_for_collective(complete_shuffle, normalize_mask(mask), word.bits, source));
    return word.value;
}

// `source` counts from the start of the caller's segment of `width` lanes.
template <class T>
HOST_INLINE T shuffle(LaneMask mask, T value, int source, bool valid, int width) {
    if (width > warpSize) miotriage_abort("a shuffle is wider than the warp: define MIOTRIAGE_WARP_SIZE as 64");
    return read_lane(mask, value, valid ? (miotriage_position.lane & -width) + source : miotriage_position.lane);
}

template <class T, class Combine>
HOST_INLINE T reduce(LaneMask mask, T value, Combine combine) {
    LaneMask rest = ballot(mask, true);
    T total = read_lane(mask, value, __builtin_ctzll(rest));
    while (rest &= rest - 1) total = combine(total, read_lane(mask, value, __builtin_ctzll(rest)));
    return total;
}

}  // namespace host

// A call is identified by its line and not its address, since the compiler may copy it into both arms of a branch.
#define HOST_CALLERS_LINE unsigned line = __builtin_LINE()

HOST_INLINE void __syncthreads(HOST_CALLERS_LINE) { host::wait_for_collective(miotriage_barrier, line); }
HOST_INLINE int __syncthreads_count(int vote, HOST_CALLERS_LINE) { return host::count_block_votes(vote, line); }
HOST_INLINE int __syncthreads_or(int vote, HOST_CALLERS_LINE) { return host::count_block_votes(vote, line) != 0; }
HOST_INLINE int __syncthreads_and(int vote, HOST_CALLERS_LINE) { return host::count_block_votes(!vote, line) == 0; }
HOST_INLINE void __syncwarp(host::LaneMask mask = host::kAllLanes) {
    host::wait_for_collective(nullptr, host::normalize_mask(mask));
}
HOST_INLINE void __threadfence_block() {
    host::trace_fence();
    host::compiler_barrier();
}
HOST_INLINE void __threadfence() {
    __threadfence_block();
    asm volatile("mfence" ::: "memory");
}
HOST_INLINE void __threadfence_system() { __threadfence(); }

HOST_INLINE host::WarpMask __activemask(HOST_CALLERS_LINE) { return host::ballot(host::converged_at(line), true); }
HOST_INLINE host::WarpMask __ballot_sync(host::LaneMask mask, int vote) { return host::ballot(mask, vote); }
HOST_INLINE int __any_sync(host::LaneMask mask, int vote) { return __ballot_sync(mask, vote) != 0; }
HOST_INLINE int __all_sync(host::LaneMask mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
HOST_INLINE T __shfl_sync(host::LaneMask mask, T value, int source, int width = warpSize) {
    return host::shuffle(mask, value, source & (width - 1), true, width);
}

template <class T>
HOST_INLINE T __shfl_up_sync(host::LaneMask mask, T value, unsigned delta, int width = warpSize) {
    const int source = (miotriage_position.lane & (width - 1)) - delta;
    return host::shuffle(mask, value, source, source >= 0, width);
}

template <class T>
HOST_INLINE T __shfl_down_sync(host::LaneMask mask, T value, unsigned delta, int width = warpSize) {
    const int source = (miotriage_position.lane & (width - 1)) + delta;
    return host::shuffle(mask, value, source, source < width, width);
}

// Earlier segments may be read, later ones not.
template <class T>
HOST_INLINE T __shfl_xor_sync(host::LaneMask mask, T value, int flipped, int width = warpSize) {
    const int source = (miotriage_position.lane ^ flipped) - (miotriage_position.lane & -width);
    return host::shuffle(mask, value, source, source < width, width);
}

template <class T>
HOST_INLINE host::WarpMask __match_any_sync(host::LaneMask mask, T value) {
    host::WarpMask equal = 0;
    for (host::LaneMask rest = host::ballot(mask, true); rest; rest &= rest - 1)
        if (host::read_lane(mask, value, __builtin_ctzll(rest)) == value) equal |= rest & -rest;
    return equal;
}

#define HOST_REDUCE(name, ...)                                                  \
    template <class T>                                                          \
    HOST_INLINE T __reduce_##name##_sync(host::LaneMask mask, T value) {        \
        return host::reduce(mask, value, [](T a, T b) { return __VA_ARGS__; }); \
    }
HOST_REDUCE(add, a + b)
HOST_REDUCE(min, min(a, b))
HOST_REDUCE(max, max(a, b))
HOST_REDUCE(and, a& b)
HOST_REDUCE(or, a | b)
HOST_REDUCE(xor, a ^ b)

// HIP's forms take no mask.
HOST_INLINE unsigned __lane_id() { return miotriage_position.lane; }
HOST_INLINE unsigned long long __ballot(int vote, HOST_CALLERS_LINE) {
    return __ballot_sync(host::converged_at(line), vote);
}
HOST_INLINE int __any(int vote, HOST_CALLERS_LINE) { return __any_sync(host::converged_at(line), vote); }
HOST_INLINE int __all(int vote, HOST_CALLERS_LINE) { return __all_sync(host::converged_at(line), vote); }

#define HOST_MASKLESS(name)                                                          \
    template <class T>                                                               \
    HOST_INLINE T name(T value, int lane, int width = warpSize, HOST_CALLERS_LINE) { \
        return name##_sync(host::converged_at(line), value, lane, width);            \
    }
HOST_MASKLESS(__shfl)
HOST_MASKLESS(__shfl_up)
HOST_MASKLESS(__shfl_down)
HOST_MASKLESS(__shfl_xor)
