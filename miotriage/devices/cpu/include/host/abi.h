// The ABI between a compiled kernel and the runtime library.
#pragma once
#include <stddef.h>

struct uint3 {
    unsigned x, y, z;
};

#define HOST_INLINE __attribute__((always_inline)) inline
#define HOST_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

namespace host {

// Not from <stdint.h>: kernels written for NVRTC, which lacks it, often define these names differently.
using uint16_t = __UINT16_TYPE__;
using uint32_t = __UINT32_TYPE__;
using uint64_t = __UINT64_TYPE__;
using uintptr_t = __UINTPTR_TYPE__;

using LaneMask = uint64_t;
struct Fiber;

// Runs once for a group of lanes that have all arrived, and may read and change their operands.
using Collective = void (*)(Fiber* warp, LaneMask group);

struct ThreadPosition {
    uint3 index;
    unsigned lane;
};

// A GPU thread. The runnable ones of a warp form a chain, which ends at the scheduler's own fiber.
struct alignas(64) Fiber {
    uintptr_t stack_pointer, frame_pointer, resume;
    Fiber* next;
    ThreadPosition position;
    Collective collective;  // the operation that it waits for
    LaneMask mask;          // the participants; for a call without a mask, kConverged and its line; a barrier's line
    uint64_t operands[4];
};

// A mask with this prefix means "the lanes that reach the same line": see `converged_at`.
constexpr LaneMask kConverged = 0xC0DE5EA1ull << 32;
constexpr LaneMask converged_at(unsigned line) { return kConverged | line; }
constexpr bool is_converged(LaneMask mask) { return mask >> 32 == kConverged >> 32; }

constexpr size_t kMaxArgumentBytes = 64 << 10;
constexpr int kSlotBits = 38;  // SLOT_BITS of memory.py
constexpr int kRegions = 512;  // slot-sized parts of the 47-bit address space

// The part of one region that a host thread's hooks accept without the slow path, which fills these in.
struct alignas(128) CachedBounds {
    uintptr_t start;      // a multiple of 16
    size_t counts[2][5];  // of valid elements, by whether they are written and by the logarithm of their size
};

HOST_INLINE size_t get_region(uintptr_t address) { return (address >> kSlotBits) % kRegions; }

enum AccessMode : unsigned {
    kRead = 0,
    kWrite = 1,
    kVolatile = 2,
    kStruct = 4,  // wider than its alignment, so a GPU would access its members one by one
    kAtomic = 8,
    kCollective = 16,
    kAsync = 32,
    kUnlogged = 64,
};

// Both are null if the runtime has no room. The thread releases the array by clearing `in_use`.
struct AcquiredArray {
    void* address;
    bool* in_use;
};

// Of asynchronous copies and mbarriers.
enum class Synchronization { kCommit, kWait, kInit, kArrive, kArriveAndDrop, kAsyncArrive, kWaitParity, kWaitState };

}  // namespace host

#pragma GCC visibility push(default)
extern "C" {
// Never called: as a `Collective`, these identify the block's barrier, without and with a vote.
void miotriage_barrier(host::Fiber*, host::LaneMask);
void miotriage_vote(host::Fiber*, host::LaneMask);
void miotriage_yield(host::Fiber*, host::LaneMask);  // likewise: the thread resumes after all others have run

extern HOST_THREAD_LOCAL const host::CachedBounds* miotriage_cached_bounds;
void miotriage_check(const volatile void* address, size_t nbytes, unsigned mode);
void miotriage_check_async_copy(void* to, const void* from, size_t nbytes, size_t copied_bytes);
void miotriage_check_tile(const host::Fiber* warp, const void* matrix, size_t stride, unsigned row_count,
                          size_t row_bytes, unsigned mode);
void miotriage_check_fragment(const host::Fiber* lane, const void* fragment, size_t nbytes, unsigned mode);
host::AcquiredArray miotriage_acquire_local(const char* name, size_t nbytes);
void* miotriage_redirect(const char* name, double array_address, size_t nbytes, long offset) __attribute__((cold));

extern HOST_THREAD_LOCAL bool miotriage_is_logging;  // the block's shared accesses and synchronization
void miotriage_log_shuffle(const host::Fiber* warp, host::LaneMask group);
void miotriage_log_convergence(const host::Fiber* warp, host::LaneMask group);
void miotriage_log_synchronization(host::Synchronization, const void* barrier, unsigned value);
void miotriage_log_fence();

bool miotriage_is_shared(const void* address);
[[noreturn]] void miotriage_abort(const char* reason);
}
#pragma GCC visibility pop

#include "switch.h"
