// The runtime's shared declarations. runtime.py mirrors the structs that Python accesses.
#pragma once
#include <host/abi.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>

#include "../../tracing/races/native/events.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define GET_CALL_SITE() (reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - 1)

namespace host {

constexpr size_t kPage = 4096;
constexpr int kMaxThreads = 1024;
constexpr int kBacktraceLength = 8;
constexpr int kFaultSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
constexpr int kPoison = 0xFF;
constexpr size_t kStackBytes = 145 * kPage;  // a GPU thread's 512 KiB plus a margin; odd, to spread over the TLB's sets
constexpr size_t kStackColorOffset = 9 * 64;      // staggers the stacks' tops over the cache's sets
constexpr size_t kSharedAlignment = 1024;
constexpr uintptr_t kRegionBytes = uintptr_t{1} << kSlotBits;

// The private regions hold no tensor. Each worker has a span of each.
constexpr size_t kArrayRegions = 14, kRedirectRegion = 14, kStackRegion = 15, kPrivateRegions = 16;
constexpr size_t kSpanBytes = kMaxThreads * kStackBytes;
constexpr unsigned kMaxWorkers = 384;
constexpr size_t kFirstSpan = (kRegionBytes - kMaxWorkers * kSpanBytes) / 2;
constexpr unsigned kMaxArrays = 1024;
constexpr unsigned kRedirects = 256;
constexpr unsigned kMaxPendingWrites = 256;
constexpr int kSiteSlotBits = 15;
static_assert(1 << kSiteSlotBits == 2 * races::kMaxSites);

// assembly.py writes these. The size of dynamic shared memory is negative.
struct SharedVariable {
    const char* symbol;
    size_t logged_address;
    intptr_t nbytes;
};

// One kernel's sites, which are added as they first execute.
struct SiteTable {
    uint32_t count, is_full;
    races::Site sites[races::kMaxSites];
    uintptr_t instructions[races::kMaxSites];
    struct Slot {
        uint64_t key, site;
    } slots[1 << kSiteSlotBits];
};

struct EventLog {
    SiteTable* sites;
    const uint64_t* blocks;
    races::Event* events;
    uint32_t* counts;
    const uint32_t* thresholds;            // by region
    races::GlobalEvent* global_events[2];  // of reads and of writes
    uint64_t global_counts[2];
    unsigned block_count, capacity, global_capacity, has_wide_warp_operation;
};

struct Launch {
    void (*run_thread)();
    const SharedVariable* shared_variables;  // null unless the kernel is traced
    EventLog* log;                           // null unless the launch is checked for races
    size_t shared_variable_count;
    uintptr_t library, code_start, code_end;
    uint3 grid, block;
    unsigned static_shared, dynamic_shared, warp_size, host_threads, reverse, reverse_blocks;
};

// kStopped: the tracer has recorded an access that it could not make harmless.
enum class Failure : int { kNone, kFault, kCrash, kDivergence, kStopped };

struct Outcome {
    Failure failure;
    int write;
    uintptr_t address;
    uintptr_t backtrace[kBacktraceLength];  // the failing instruction and its possible callers, innermost first
    uintptr_t other_site;                   // of a divergence: where `other_thread` waits
    uint3 block, thread, other_thread;
    char reason[256];
};

// The addresses that a traced kernel may access in one region; `end` is indexed by whether it writes.
struct alignas(32) Bounds {
    uintptr_t start, end[2];
};

enum class Space : int { kGlobal, kShared, kLocal };

// A shared array, or a local one with a copy for each thread.
struct Array {
    const char* name;
    uintptr_t start;
    size_t nbytes, stride, padding;
    uintptr_t end;            // of the last copy's padding
    uint32_t logged_address;  // of a shared array in the event log
    Space space;
};

// Stands in for the element that an out-of-range subscript names.
struct Redirect {
    const char* name;
    uintptr_t array_start;  // where the array would be, if the element were at its redirected address
    size_t nbytes;
    Space space;
};

// An address, relative to the array that it was derived from. If that is unknown, `nbytes` is 0 and `name` null.
struct ArrayAccess {
    Space space;
    const char* name;
    intptr_t offset;
    size_t nbytes;
    bool is_harmless;    // if it is outside the array: nothing else is there
    const Array* array;  // if it is inside
};

struct Access {
    uintptr_t site, address;
    size_t nbytes;
    unsigned mode, thread;
    uint32_t source;  // of an asynchronous copy
};

// A logged write whose value is not in memory yet. Its parts are consecutive events of one thread.
struct PendingWrite {
    uint32_t* value;
    uintptr_t address;
    size_t part_bytes, part_count;
};

struct WarpState {
    LaneMask live, ready, waiting, chained;
    Fiber* first;  // of the chained lanes
};

// One host thread. It runs a block at a time.
struct Worker {
    Fiber scheduler, fibers[kMaxThreads];
    WarpState warps[kMaxThreads / 32];
    LaneMask ended;  // in the current warp, since the scheduler last ran
    bool voting;
    unsigned threads, stacks_guarded;
    uintptr_t collective_site;  // the call whose collective is running

    const Launch* launch;  // null outside kernels
    char* stacks;
    char* shared;
    sigjmp_buf failure_jump;
    Outcome outcome;
    unsigned index;
    size_t mapped_bytes[kPrivateRegions];  // from the start of each span

    // Of traced kernels
    CachedBounds cached_bounds[kRegions];
    uint64_t cached_regions[kRegions / 64];  // a bit for each entry that is not empty
    unsigned array_count, redirect_count;
    intptr_t shared_offsets[kMaxArrays];
    Array arrays[kMaxArrays];
    Redirect redirects[kRedirects];
    bool array_in_use[kMaxArrays][kMaxThreads];

    // Of launches with a log
    uint64_t block;
    races::Event* events;  // null unless the block is sampled
    uint32_t* event_counts;
    bool is_written[1 << races::kAddressBits];  // by logged address
    unsigned pending_count;
    PendingWrite pending[kMaxPendingWrites];
};

extern HOST_THREAD_LOCAL Worker* worker;
extern uintptr_t private_regions;

inline uintptr_t get_span(const Worker& self, size_t region) {
    return private_regions + region * kRegionBytes + kFirstSpan + self.index * kSpanBytes;
}

// At least kPrivateRegions for any other address.
inline size_t get_private_region(uintptr_t address) { return (address - private_regions) >> kSlotBits; }

inline unsigned get_current_thread(const Worker& self) { return get_current_fiber() - self.fibers; }

inline uintptr_t get_stack_top(const Worker& self, unsigned thread) {
    return reinterpret_cast<uintptr_t>(self.stacks) + (thread + 1) * kStackBytes - thread * kStackColorOffset % kPage;
}

Worker* acquire_worker();
bool map_span(Worker&, size_t region, size_t nbytes);
void guard_stacks(Worker&, unsigned count);
void begin_launch(Worker&, const Launch&);
void run_block(Worker&, uint3 index);
bool is_in_stacks(const Worker&, uintptr_t address);
bool is_near_shared(const Worker&, uintptr_t address);

void install_fault_handlers();
void print_fault(uintptr_t address, bool write);
[[noreturn]] void fail_launch(Failure, const char* reason, uintptr_t site);
[[noreturn]] void fail_divergence(const Fiber& waiting, const Fiber& absent);

void cache_bounds(Worker&, size_t region, const Bounds&);
void clear_cached_bounds(Worker&);
void undo_invalid_accesses();

void place_shared_arrays(Worker&);
void poison_shared_arrays(Worker&);
ArrayAccess locate_array_access(const Worker&, uintptr_t address, unsigned thread);

void begin_block_log(Worker&);
void log_written_values(Worker&);
void log_shared_access(Worker&, const Access&, uint32_t logged_address);
void log_global_access(Worker&, const Access&);
void log_idle_lane(Worker&, const Access& row);
void log_block_barrier(Worker&, unsigned thread);
void log_warp_operation(Worker&, races::Kind, const Fiber* warp, LaneMask group);
void log_fence(Worker&);

}  // namespace host

EXPORT HOST_THREAD_LOCAL host::ThreadPosition threadIdx;
EXPORT HOST_THREAD_LOCAL uint3 blockIdx;
EXPORT uint3 gridDim, blockDim;
EXPORT char miotriage_arguments[];
EXPORT host::Bounds miotriage_bounds[];
