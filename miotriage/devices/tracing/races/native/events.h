// The event logs that a device writes and the race analyzer reads. events.py has the same definitions.
#pragma once

#include <stdint.h>

namespace races {

// What the fields of an event hold is given as (address, value).
enum class Kind : uint8_t {
    // Accesses of Site::size bytes. An invalid access is not logged.
    READ,          // (address, 0)
    WRITE,         // (address, fold_value of the data)
    ATOMIC,        // (address, 0)
    ASYNC_WRITE,   // cp.async: (address, low 32 bits of the source address, or 0 if it only writes zeros)
    ASYNC_COMMIT,  // (0, 0)
    ASYNC_WAIT,    // (0, groups that may stay pending); wait_all is ASYNC_COMMIT and ASYNC_WAIT

    BARRIER,         // __syncthreads, bar.sync, bar.red: (barrier number, thread count or 0 for the whole block)
    BARRIER_ARRIVE,  // bar.arrive: likewise
    WARP_BARRIER,    // __syncwarp: (0, mask)
    SHUFFLE,         // (source lane, or the thread's own if the source is out of range; mask)
    WARP_CONVERGE,   // vote, match, redux, elect, mma: (0, mask). One event suffices for a run without other events

    MBARRIER_INIT,          // (address, arrival count)
    MBARRIER_ARRIVE,        // (address, count)
    MBARRIER_ARRIVE_DROP,   // (address, count)
    MBARRIER_ASYNC_ARRIVE,  // cp.async.mbarrier.arrive: (address, 1 with .noinc and otherwise 0)
    MBARRIER_EXPECT,        // (address, bytes); arrive.expect_tx is MBARRIER_EXPECT and MBARRIER_ARRIVE
    MBARRIER_COMPLETE,      // (address, bytes); it follows each BULK_WRITE, and stands for mbarrier.complete_tx
    MBARRIER_WAIT_PARITY,   // (address, parity); only a test_wait or try_wait that succeeded
    MBARRIER_WAIT_STATE,    // (address, 0); likewise

    BULK_WRITE,   // a bulk or TMA copy to shared memory: (address, bytes)
    BULK_READ,    // a bulk or TMA copy from shared memory: (address, bytes)
    BULK_COMMIT,  // (0, 0)
    BULK_WAIT,    // (0, groups that may stay pending)

    // One event for each descriptor, from every lane. With the descriptor's halves `low` and `high`:
    // ((low & 0x3FFF) << 4, low >> 16 | high << 16 | high & 0xC0000000). Site::size is 64 for A, and N for B.
    WGMMA_READ_A,
    WGMMA_READ_B,
    WGMMA_COMMIT,  // (0, 0)
    WGMMA_WAIT,    // (0, groups that may stay pending)

    // Never logged. In the site table it says that the kernel may synchronize through memory: it has a fence
    // (except fence.proxy and fence.mbarrier_init), an acquire or release access, a volatile or relaxed load of global
    // memory, or an atomic exchange or compare-and-swap.
    FENCE,
};

enum Flags : uint8_t {
    VOLATILE = 1,    // READ or WRITE: volatile, relaxed, acquire or release
    COLLECTIVE = 2,  // READ or WRITE: one row of ldmatrix, stmatrix, wmma.load or wmma.store. Every lane of the warp
                     // logs one event; a lane without a row logs kNoAddress
    ALIGNED = 4,     // BARRIER: __syncthreads, bar or barrier.aligned
    TRANSPOSED = 8,  // WGMMA_READ_A or WGMMA_READ_B: M-major or N-major
    CHAINED = 16,    // READ, WRITE or ASYNC_WRITE: the event also stands for the next site of the table
    INDIRECT_VALUE = 32,  // a chain's later ASYNC_WRITE: the event's value is that of the chain's first site
};

// Instructions of one kind, flags, size and source line. Copies of one source barrier must share a site.
struct Site {
    Kind kind;
    uint8_t flags;
    uint16_t size;
    int32_t offset;  // added to the address of a READ, WRITE or ASYNC_WRITE
};

constexpr uint32_t kWarpSize = 32;
constexpr uint32_t kAddressBits = 18;  // of a shared address
constexpr uint32_t kNoAddress = (1u << kAddressBits) - 1;
constexpr uint32_t kMaxSites = 1u << (32 - kAddressBits);

struct Event {
    uint32_t header;  // site << kAddressBits | address
    uint32_t value;
};

// The log of the sampled blocks is Event[blocks][warps][capacity][kWarpSize], so a warp's stores coalesce. Each thread
// stores its event count in uint32_t[blocks][warps][kWarpSize] when it exits. It keeps counting past `capacity`, and
// drops those events. Neither array needs clearing.
constexpr uint64_t compute_event_index(uint64_t warp, uint32_t capacity, uint32_t index, uint32_t lane) {
    return (warp * capacity + index) * kWarpSize + lane;
}

// An access to a sampled address of a writable buffer, from any block. Reads go to one log, and writes and atomics to
// another. An event's index comes from an atomic counter, which keeps counting past the log's capacity.
struct GlobalEvent {
    uint64_t address;
    uint64_t block;     // linear index
    uint32_t thread;    // linear index
    uint32_t site;      // READ, WRITE or ATOMIC
    uint32_t value;     // of a WRITE: fold_value of the data
    uint32_t position;  // in a sampled block: the thread's event count so far
};

constexpr uint32_t kGranuleBits = 5;
constexpr uint32_t kGranuleMultiplier = 0x9E3779B1;

// `offset` is that of the access's first byte in a buffer of `size` bytes. `threshold` is compute_address_threshold's.
constexpr bool is_address_sampled(uint64_t offset, uint64_t size, uint32_t threshold) {
    return uint32_t(offset >> kGranuleBits) * kGranuleMultiplier <= threshold || size - offset <= 1u << kGranuleBits;
}

// Up to 4 bytes are logged as they are; the bits above them are ignored. Wider data starts with `folded` = its first
// word and folds in each further `word`, so data that repeats one word gives that word.
constexpr uint32_t fold_value(uint32_t folded, uint32_t word) {
    const uint32_t difference = folded - word;
    return (difference << 15 | difference >> 17) + word;
}

}  // namespace races
