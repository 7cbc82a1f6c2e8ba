// The slow path of a traced access. A hook cannot cancel the access that follows it, so it is made harmless instead:
// guard pages are unprotected and overwritten pages are saved until the launch ends.
// Shared and local arrays are padded.
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime.h"

namespace host {

struct Span {
    uintptr_t start, end;  // the mapped part of a region
};

// One instruction's furthest invalid access on one side of one buffer or array.
struct AccessRecord {
    uintptr_t site, address, nbytes, distance;
    const char* array;
    Space space;
    int side, write;
    uint3 block, thread;
};

constexpr int kMaxRecords = 4096;

}  // namespace host

#pragma GCC visibility push(default)
extern "C" {
host::Bounds miotriage_bounds[host::kRegions];
host::Span miotriage_spans[host::kRegions];
host::AccessRecord miotriage_records[host::kMaxRecords];
int miotriage_record_count;
HOST_THREAD_LOCAL const host::CachedBounds* miotriage_cached_bounds;
}
#pragma GCC visibility pop

namespace host {
namespace {

constexpr size_t kMaxHarmlessBytes = 16 << 10;  // of an access that starts in or near an array
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int kDirtyPageLimit = 16384;  // limits the memory of out-of-bounds writes to 64 MiB

struct UndoState {
    bool unprotected;
    int dirty_pages;
    uintptr_t last_dirty_page;
    char* saved;  // a sparse copy of the span, then a flag for each page that it holds
};

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
UndoState undo_states[kRegions];
bool needs_undo;

char* to_pointer(uintptr_t address) { return reinterpret_cast<char*>(address); }
uintptr_t min(uintptr_t a, uintptr_t b) { return a < b ? a : b; }
uintptr_t max(uintptr_t a, uintptr_t b) { return a > b ? a : b; }
size_t get_saved_bytes(const Span& span) { return (span.end - span.start) / kPage * (kPage + 1); }

template <class Action>
void for_each_guard(size_t region, Action action) {
    const Span span = miotriage_spans[region];
    const uintptr_t start = region * kRegionBytes;
    action(to_pointer(start), span.start - start);
    action(to_pointer(span.end), start + kRegionBytes - span.end);
}

void unprotect_guards(size_t region, uintptr_t address, bool write) {
    UndoState& state = undo_states[region];
    if (!state.unprotected) {
        for_each_guard(region, [](char* start, size_t nbytes) {
            madvise(start, nbytes, MADV_NOHUGEPAGE);
            mprotect(start, nbytes, PROT_READ | PROT_WRITE);
        });
        state.unprotected = true;
    }
    if (!write || address / kPage == state.last_dirty_page) return;
    state.last_dirty_page = address / kPage;
    if (++state.dirty_pages % kDirtyPageLimit == 0)
        for_each_guard(region, [](char* start, size_t nbytes) { madvise(start, nbytes, MADV_DONTNEED); });
}

void save_pages(size_t region, uintptr_t start, uintptr_t end) {
    const Span span = miotriage_spans[region];
    char*& saved = undo_states[region].saved;
    if (!saved) {
        void* memory = mmap(nullptr, get_saved_bytes(span), PROT_READ | PROT_WRITE, kAnonymous, -1, 0);
        if (memory == MAP_FAILED) return;
        saved = static_cast<char*>(memory);
    }
    char* flags = saved + (span.end - span.start);
    for (size_t page = (start - span.start) / kPage; span.start + page * kPage < end; ++page) {
        if (!flags[page]) memcpy(saved + page * kPage, to_pointer(span.start + page * kPage), kPage);
        flags[page] = true;
    }
}

// Restores every saved byte outside the writable bounds.
void restore_pages(size_t region) {
    const Span span = miotriage_spans[region];
    const Bounds bounds = miotriage_bounds[region];
    char* saved = undo_states[region].saved;
    const char* flags = saved + (span.end - span.start);
    const auto restore = [&](uintptr_t start, uintptr_t end) {
        if (start < end) memcpy(to_pointer(start), saved + (start - span.start), end - start);
    };
    for (uintptr_t page = span.start; page < span.end; page += kPage) {
        if (!*flags++) continue;
        restore(page, min(page + kPage, bounds.start));
        restore(max(page, bounds.end[true]), page + kPage);
    }
    munmap(saved, get_saved_bytes(span));
}

// Breaks ties, so that a report does not depend on which host thread came first.
__uint128_t get_thread_rank(const AccessRecord& access) {
    const uint64_t block = uint64_t{access.block.z} << 48 | uint64_t{access.block.y} << 32 | access.block.x;
    return __uint128_t{block} << 32 | access.thread.z << 20 | access.thread.y << 10 | access.thread.x;
}

// `offset` is that of the access in its buffer or array, which has `size` bytes. The caller holds the mutex.
void record_access(const Access& access, Space space, const char* array, intptr_t offset, size_t size) {
    const bool write = access.mode & kWrite;
    const uintptr_t end = offset + access.nbytes;
    const int side = offset < 0 ? -1 : end > size;
    const uintptr_t distance = side < 0 ? -offset : side > 0 ? end - size : 0;
    // If the launch hangs, this line is the only report of the access.
    if (!needs_undo) print_fault(access.address + (side < 0 ? 0 : access.nbytes - 1), write);
    needs_undo = true;
    const AccessRecord record = {access.site, access.address, access.nbytes, distance, array, space, side, write,
                                 blockIdx,    worker->fibers[access.thread].position.index};
    for (int i = 0; i < miotriage_record_count; ++i) {
        AccessRecord& existing = miotriage_records[i];
        const bool is_same_memory = space == Space::kGlobal
                                        ? get_region(existing.address) == get_region(access.address)
                                        : existing.space == space && existing.array == array;
        if (existing.site == access.site && existing.side == side && existing.write == write && is_same_memory) {
            const bool is_earlier = get_thread_rank(record) < get_thread_rank(existing);
            if (distance > existing.distance || (distance == existing.distance && is_earlier)) existing = record;
            return;
        }
    }
    if (miotriage_record_count < kMaxRecords) miotriage_records[miotriage_record_count++] = record;
}

bool is_guarded(const Bounds& bounds) { return bounds.end[true] != UINTPTR_MAX; }
bool is_writable_buffer(const Bounds& bounds) { return is_guarded(bounds) && bounds.end[true] > bounds.start; }

void check_global_access(Worker& self, const Access& access) {
    const size_t region = get_region(access.address);
    const Bounds& bounds = miotriage_bounds[region];
    const uintptr_t address = access.address, end = address + access.nbytes;
    const bool write = access.mode & kWrite;
    if (address >= bounds.start && end <= bounds.end[write]) {
        if (self.launch->log && is_writable_buffer(bounds)) log_global_access(self, access);
        else cache_bounds(self, region, bounds);
        return;
    }
    if (address >> kSlotBits != region) return;  // a non-canonical address: the access itself will trap
    const Span span = miotriage_spans[region];
    pthread_mutex_lock(&mutex);
    record_access(access, Space::kGlobal, nullptr, address - bounds.start, bounds.end[false] - bounds.start);
    if (address < span.start || end > span.end) unprotect_guards(region, address, write);
    if (write && address < span.end && end > span.start)
        save_pages(region, max(address, span.start), min(end, span.end));
    pthread_mutex_unlock(&mutex);
}

// Returns whether the access was logged.
bool check_array_access(Worker& self, const Access& access) {
    // A collective runs outside the fibers, on behalf of any lane.
    if (self.collective_site && get_private_region(access.address) == kStackRegion) return false;
    const ArrayAccess located = locate_array_access(self, access.address, access.thread);
    if (located.offset >= 0 && located.offset + access.nbytes <= located.nbytes) {
        if (miotriage_is_logging && located.array && located.space == Space::kShared) {
            if (access.mode & kUnlogged) return false;
            log_shared_access(self, access, located.array->logged_address + located.offset);
            return true;
        }
        const uintptr_t start = access.address - located.offset, end = start + located.nbytes;
        if (!located.is_harmless) cache_bounds(self, get_region(start), {start, {end, end}});
        return false;
    }
    pthread_mutex_lock(&mutex);
    record_access(access, located.space, located.name, located.offset, located.nbytes);
    pthread_mutex_unlock(&mutex);
    if (!(located.is_harmless || located.array) || access.nbytes > kMaxHarmlessBytes)
        fail_launch(Failure::kStopped, "", access.site);
    return false;
}

bool check_access(Worker& self, const Access& access) {
    if (access.nbytes == 0) return false;
    if (get_private_region(access.address) < kPrivateRegions) return check_array_access(self, access);
    check_global_access(self, access);
    return false;
}

void check_thread_access(uintptr_t site, uintptr_t address, size_t nbytes, unsigned mode, uint32_t source = 0) {
    Worker& self = *worker;
    if (mode & kWrite) log_written_values(self);
    check_access(self, {site, address, nbytes, mode, get_current_thread(self), source});
}

}  // namespace

void cache_bounds(Worker& self, size_t region, const Bounds& bounds) {
    CachedBounds& cached = self.cached_bounds[region];
    cached.start = bounds.start + -bounds.start % 16;
    for (int write = 0; write < 2; ++write) {
        const size_t nbytes = max(bounds.end[write], cached.start) - cached.start;
#pragma GCC unroll 5
        for (int shift = 0; shift < 5; ++shift) cached.counts[write][shift] = nbytes >> shift;
    }
    self.cached_regions[region / 64] |= uint64_t{1} << region % 64;
}

void clear_cached_bounds(Worker& self) {
    for (size_t word = 0; word < kRegions / 64; ++word)
        for (uint64_t& bits = self.cached_regions[word]; bits; bits &= bits - 1)
            self.cached_bounds[word * 64 + __builtin_ctzll(bits)] = {};
    miotriage_cached_bounds = self.cached_bounds;
}

void undo_invalid_accesses() {
    if (!needs_undo) return;
    for (size_t region = 0; region < kRegions; ++region) {
        if (undo_states[region].saved) restore_pages(region);
        if (undo_states[region].unprotected)
            for_each_guard(region, [](char* start, size_t nbytes) {
                mmap(start, nbytes, PROT_NONE, kAnonymous | MAP_FIXED, -1, 0);
            });
        undo_states[region] = {};
    }
    needs_undo = false;
}

}  // namespace host

using namespace host;

EXPORT void miotriage_check(const volatile void* address, size_t nbytes, unsigned mode) {
    check_thread_access(GET_CALL_SITE(), reinterpret_cast<uintptr_t>(address), nbytes, mode);
}

EXPORT void miotriage_check_async_copy(void* to, const void* from, size_t nbytes, size_t copied_bytes) {
    const auto source = reinterpret_cast<uintptr_t>(from);
    check_thread_access(GET_CALL_SITE(), source, copied_bytes, kRead);
    check_thread_access(GET_CALL_SITE(), reinterpret_cast<uintptr_t>(to), nbytes, kWrite | kAsync,
                        copied_bytes ? source : 0);
}

// Lane i accesses row i.
EXPORT void miotriage_check_tile(const Fiber* warp, const void* matrix, size_t stride, unsigned row_count,
                                 size_t row_bytes, unsigned mode) {
    Worker& self = *worker;
    if (mode & kWrite) log_written_values(self);
    const unsigned first_thread = warp - self.fibers;
    const bool is_logged = miotriage_is_logging && miotriage_is_shared(matrix);
    if (miotriage_is_logging && !is_logged) miotriage_log_convergence(warp, 0xFFFFFFFF);
    for (unsigned lane = 0; lane < (is_logged ? races::kWarpSize : row_count); ++lane) {
        const uintptr_t address = reinterpret_cast<uintptr_t>(matrix) + lane * stride;
        const Access row = {self.collective_site, address, row_bytes, mode | kCollective, first_thread + lane};
        if ((lane >= row_count || !check_access(self, row)) && is_logged) log_idle_lane(self, row);
    }
    if (miotriage_is_logging && !is_logged) miotriage_log_convergence(warp, 0xFFFFFFFF);
}

EXPORT void miotriage_check_fragment(const Fiber* lane, const void* fragment, size_t nbytes, unsigned mode) {
    Worker& self = *worker;
    const auto address = reinterpret_cast<uintptr_t>(fragment);
    if (get_private_region(address) < kStackRegion)
        check_array_access(self, {self.collective_site, address, nbytes, mode, unsigned(lane - self.fibers)});
}

// Called by the hooks of hooks.s when an access is misaligned, or outside the cached bounds.
EXPORT void miotriage_slow_path(uintptr_t address, size_t nbytes, unsigned mode_and_alignment,
                                uintptr_t return_address) {
    const unsigned mode = mode_and_alignment & 0xFF, alignment = mode_and_alignment >> 8;
    if (address & (alignment - 1)) {
        // The compiler reports a struct of two 8-byte members as it does a float4. Tensors and tiles hold the latter.
        const bool vectors =
            is_guarded(miotriage_bounds[get_region(address)]) || miotriage_is_shared(to_pointer(address));
        if (vectors || address % min(alignment, 8))
            fail_launch(Failure::kCrash, "misaligned address", return_address - 1);
    }
    check_thread_access(return_address - 1, address, nbytes, mode);
}
