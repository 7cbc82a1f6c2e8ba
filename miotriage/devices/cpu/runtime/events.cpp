// Writes the logs that the race analyzer reads, in the format of tracing/races/native/events.h.
#include <pthread.h>
#include <string.h>

#include "runtime.h"

namespace host {
namespace {

using races::Kind;

constexpr size_t kMaxPartBytes = 16;  // the widest access of a GPU thread

pthread_mutex_t site_mutex = PTHREAD_MUTEX_INITIALIZER;

// `identity` is the instruction's offset in its library, or a barrier's line.
uint64_t compute_site_key(Kind kind, unsigned flags, size_t nbytes, uint32_t identity) {
    return uint64_t{identity} << 32 | nbytes << 16 | flags << 8 | (unsigned(kind) + 1);
}

// The slot that has `key`, or the empty one where it belongs.
SiteTable::Slot& find_slot(SiteTable& table, uint64_t key) {
    for (size_t index = key * 0x9E3779B97F4A7C15 >> (64 - kSiteSlotBits);; index = (index + 1) % (1 << kSiteSlotBits)) {
        const uint64_t found = __atomic_load_n(&table.slots[index].key, __ATOMIC_ACQUIRE);
        if (found == key || !found) return table.slots[index];
    }
}

bool has_key(const SiteTable::Slot& slot, uint64_t key) { return __atomic_load_n(&slot.key, __ATOMIC_ACQUIRE) == key; }

uint32_t get_site(const Worker& self, Kind kind, unsigned flags, size_t nbytes, uintptr_t instruction,
                  uint32_t identity) {
    SiteTable& table = *self.launch->log->sites;
    const uint64_t key = compute_site_key(kind, flags, nbytes, identity);
    if (const SiteTable::Slot& slot = find_slot(table, key); has_key(slot, key)) return slot.site;
    pthread_mutex_lock(&site_mutex);
    SiteTable::Slot& slot = find_slot(table, key);
    table.is_full |= !slot.key && table.count == races::kMaxSites;
    if (!slot.key && !table.is_full) {
        table.sites[table.count] = {kind, uint8_t(flags), uint16_t(nbytes)};
        table.instructions[table.count] = instruction;
        slot.site = table.count++;
        __atomic_store_n(&slot.key, key, __ATOMIC_RELEASE);
    }
    const uint32_t site = slot.site;
    pthread_mutex_unlock(&site_mutex);
    return site;
}

uint32_t get_site(const Worker& self, Kind kind, unsigned flags, size_t nbytes, uintptr_t instruction) {
    return get_site(self, kind, flags, nbytes, instruction, instruction - self.launch->library);
}

// Null past the log's capacity.
races::Event* get_event(const Worker& self, unsigned thread, uint32_t index) {
    const uint32_t capacity = self.launch->log->capacity;
    if (index >= capacity) return nullptr;
    return self.events +
           races::compute_event_index(thread / races::kWarpSize, capacity, index, thread % races::kWarpSize);
}

races::Event* append_event(Worker& self, unsigned thread, uint32_t site, uint32_t address, uint32_t value) {
    races::Event* event = get_event(self, thread, self.event_counts[thread]++);
    if (event) *event = {site << races::kAddressBits | address, value};
    return event;
}

uint32_t fold_bytes(uintptr_t address, size_t nbytes) {
    const char* bytes = reinterpret_cast<const char*>(address);
    uint32_t first = 0, word;
    if (nbytes < sizeof first) {
        for (size_t i = 0; i < nbytes; ++i) first |= uint32_t(uint8_t(bytes[i])) << 8 * i;
        return first;
    }
    memcpy(&first, bytes, sizeof first);
    uint32_t folded = first;
    for (size_t i = sizeof word; i < nbytes; i += sizeof word) {
        memcpy(&word, bytes + i, sizeof word);
        folded = races::fold_value(folded, word);
    }
    return folded;
}

Kind get_kind(unsigned mode) { return mode & kAtomic ? Kind::ATOMIC : mode & kWrite ? Kind::WRITE : Kind::READ; }

// An access is logged as aligned parts. Those of a write are words, so that equal data compares equal at any width.
size_t get_part_bytes(const Access& access) {
    const bool has_value = (access.mode & (kWrite | kAtomic | kAsync)) == kWrite;
    const size_t bits = access.address | access.nbytes | (has_value ? sizeof(uint32_t) : kMaxPartBytes);
    return bits & -bits;
}

unsigned get_flags(unsigned mode) {
    return (mode & kVolatile ? races::VOLATILE : 0) | (mode & kCollective ? races::COLLECTIVE : 0);
}

size_t count_written_bytes(const Worker& self, size_t logged_address, size_t nbytes) {
    size_t count = 0, i = 0;
    for (uint64_t flags; i + sizeof flags <= nbytes; i += sizeof flags) {
        __builtin_memcpy(&flags, self.is_written + logged_address + i, sizeof flags);
        count += flags * 0x0101010101010101 >> 56;
    }
    for (; i < nbytes; ++i) count += self.is_written[logged_address + i];
    return count;
}

// Copying a struct also reads its padding, and members that a GPU's compiler would find unused.
bool is_partly_written_struct(const Worker& self, unsigned mode, size_t logged_address, size_t nbytes) {
    if (mode != kStruct) return false;
    const size_t count = count_written_bytes(self, logged_address, nbytes);
    return count != 0 && count != nbytes;
}

bool is_converged_since_last_event(const Worker& self, unsigned first_thread, LaneMask group, uint32_t mask) {
    for (; group; group &= group - 1) {
        const unsigned thread = first_thread + __builtin_ctzll(group);
        const races::Event* last = get_event(self, thread, self.event_counts[thread] - 1);
        if (!last || last->value != mask) return false;
        const races::Site& site = self.launch->log->sites->sites[last->header >> races::kAddressBits];
        if (site.kind != Kind::WARP_CONVERGE) return false;
    }
    return true;
}

}  // namespace

void begin_block_log(Worker& self) {
    const EventLog& log = *self.launch->log;
    const size_t lanes = (self.threads + races::kWarpSize - 1) / races::kWarpSize * races::kWarpSize;
    self.block = blockIdx.x + uint64_t{gridDim.x} * (blockIdx.y + uint64_t{gridDim.y} * blockIdx.z);
    self.events = nullptr;
    for (unsigned i = 0; i < log.block_count; ++i) {
        if (log.blocks[i] != self.block) continue;
        self.events = log.events + i * lanes * log.capacity;
        self.event_counts = log.counts + i * lanes;
    }
    miotriage_is_logging = self.events;
    if (!miotriage_is_logging) return;
    clear_cached_bounds(self);
    const Array& dynamic = self.arrays[self.launch->shared_variable_count - 1];
    memset(self.is_written, false, dynamic.logged_address + dynamic.nbytes);
}

// A hook precedes its write, so the value is read here: before the host thread's next write, or when its block ends.
void log_written_values(Worker& self) {
    for (unsigned i = 0; i < self.pending_count; ++i) {
        const PendingWrite& write = self.pending[i];
        for (size_t part = 0; part < write.part_count; ++part)
            write.value[part * races::kWarpSize * sizeof(races::Event) / sizeof *write.value] =
                fold_bytes(write.address + part * write.part_bytes, write.part_bytes);
    }
    self.pending_count = 0;
}

void log_shared_access(Worker& self, const Access& access, uint32_t logged_address) {
    if (is_partly_written_struct(self, access.mode, logged_address, access.nbytes)) {
        for (size_t i = 0; i < access.nbytes; ++i)
            if (self.is_written[logged_address + i])
                log_shared_access(self, {access.site, access.address + i, 1, kRead, access.thread}, logged_address + i);
        return;
    }
    if (access.mode & kWrite) memset(self.is_written + logged_address, true, access.nbytes);
    const Kind kind = access.mode & kAsync ? Kind::ASYNC_WRITE : get_kind(access.mode);
    const size_t part_bytes = access.mode & kCollective ? access.nbytes : get_part_bytes(access);
    const uint32_t site = get_site(self, kind, get_flags(access.mode), part_bytes, access.site);
    PendingWrite write = {nullptr, access.address, part_bytes, 0};
    for (size_t offset = 0; offset < access.nbytes; offset += part_bytes) {
        races::Event* event = append_event(self, access.thread, site, logged_address + offset, access.source);
        if (event && !write.part_count++) write.value = &event->value;
    }
    if (kind == Kind::WRITE) self.pending[self.pending_count++] = write;
}

void log_global_access(Worker& self, const Access& access) {
    EventLog& log = *self.launch->log;
    const size_t region = get_region(access.address);
    const Bounds& bounds = miotriage_bounds[region];
    if ((access.mode & (kWrite | kVolatile)) == kVolatile) log_fence(self);
    const size_t part_bytes = get_part_bytes(access);
    const bool write = access.mode & kWrite;
    for (uintptr_t address = access.address; address < access.address + access.nbytes; address += part_bytes) {
        if (!races::is_address_sampled(address - bounds.start, bounds.end[0] - bounds.start, log.thresholds[region]))
            continue;
        const Kind kind = get_kind(access.mode);
        if (kind == Kind::WRITE && self.pending_count == kMaxPendingWrites) return;
        if (__atomic_load_n(&log.global_counts[write], __ATOMIC_RELAXED) > log.global_capacity) return;
        const uint64_t index = __atomic_fetch_add(&log.global_counts[write], 1, __ATOMIC_RELAXED);
        if (index >= log.global_capacity) return;
        // Which lane accesses which element of a tile is unspecified, so the warp's first lane stands for all.
        const unsigned thread = access.mode & kCollective ? access.thread & -races::kWarpSize : access.thread;
        const uint32_t site = get_site(self, kind, get_flags(access.mode & ~kCollective), part_bytes, access.site);
        races::GlobalEvent& event = log.global_events[write][index];
        event = {address, self.block, thread, site, 0, self.events ? self.event_counts[thread] : 0};
        if (kind == Kind::WRITE) self.pending[self.pending_count++] = {&event.value, address, part_bytes, 1};
    }
}

void log_idle_lane(Worker& self, const Access& row) {
    const uint32_t site = get_site(self, get_kind(row.mode), races::COLLECTIVE, row.nbytes, row.site);
    append_event(self, row.thread, site, races::kNoAddress, 0);
}

void log_block_barrier(Worker& self, unsigned thread) {
    const Fiber& fiber = self.fibers[thread];
    append_event(self, thread, get_site(self, Kind::BARRIER, races::ALIGNED, 0, fiber.resume - 1, fiber.mask), 0, 0);
}

void log_warp_operation(Worker& self, Kind kind, const Fiber* warp, LaneMask group) {
    if (self.launch->warp_size != races::kWarpSize) {
        self.launch->log->has_wide_warp_operation = true;
        return;
    }
    const LaneMask named = warp[__builtin_ctzll(group)].mask, mask = is_converged(named) ? group : named;
    const unsigned first_thread = warp - self.fibers;
    if (kind == Kind::WARP_CONVERGE && is_converged_since_last_event(self, first_thread, group, mask)) return;
    for (; group; group &= group - 1) {
        const unsigned lane = __builtin_ctzll(group);
        const uint32_t source = kind == Kind::SHUFFLE ? warp[lane].operands[1] : 0;
        append_event(self, first_thread + lane, get_site(self, kind, 0, 0, warp[lane].resume - 1), source, mask);
    }
}

void log_fence(Worker& self) {
    if (self.launch->log) get_site(self, Kind::FENCE, 0, 0, 0, 0);
}

}  // namespace host

using namespace host;

// Most events are valid shared reads at a known site. This shortcut for them takes miotriage_slow_path's arguments. It
// calls no library function, so hooks.s need not save the vector registers.
EXPORT __attribute__((flatten)) bool miotriage_try_logging_read(uintptr_t address, size_t nbytes,
                                                                unsigned mode_and_alignment, uintptr_t return_address) {
    const uint8_t mode = mode_and_alignment;
    if (!miotriage_is_logging || (mode & ~kStruct) != kRead) return false;
    Worker& self = *worker;
    const size_t region = get_private_region(address);
    if (region >= self.launch->shared_variable_count || region >= kArrayRegions) return false;
    const Array& array = self.arrays[region];
    const size_t offset = address - array.start;
    if (offset >= array.nbytes || nbytes > array.nbytes - offset) return false;
    const size_t part_bytes = get_part_bytes({.address = address, .nbytes = nbytes});
    if (part_bytes < mode_and_alignment >> 8) return false;
    if (is_partly_written_struct(self, mode, array.logged_address + offset, nbytes)) return false;
    const uint64_t key = compute_site_key(Kind::READ, 0, part_bytes, return_address - 1 - self.launch->library);
    const SiteTable::Slot& slot = find_slot(*self.launch->log->sites, key);
    if (!has_key(slot, key)) return false;
    for (size_t part = offset; part < offset + nbytes; part += part_bytes)
        append_event(self, get_current_thread(self), slot.site, array.logged_address + part, 0);
    return true;
}

EXPORT void miotriage_log_shuffle(const Fiber* warp, LaneMask group) {
    log_warp_operation(*worker, Kind::SHUFFLE, warp, group);
}

EXPORT void miotriage_log_convergence(const Fiber* warp, LaneMask group) {
    log_warp_operation(*worker, Kind::WARP_CONVERGE, warp, group);
}

EXPORT void miotriage_log_fence() { log_fence(*worker); }

EXPORT void miotriage_log_synchronization(Synchronization operation, const void* barrier, unsigned value) {
    constexpr Kind kKinds[] = {
        Kind::ASYNC_COMMIT,         Kind::ASYNC_WAIT,           Kind::MBARRIER_INIT,       Kind::MBARRIER_ARRIVE,
        Kind::MBARRIER_ARRIVE_DROP, Kind::MBARRIER_ASYNC_ARRIVE, Kind::MBARRIER_WAIT_PARITY, Kind::MBARRIER_WAIT_STATE,
    };
    Worker& self = *worker;
    const unsigned thread = get_current_thread(self);
    uint32_t address = 0;
    if (barrier) {
        const ArrayAccess located = locate_array_access(self, reinterpret_cast<uintptr_t>(barrier), thread);
        if (!located.array || located.space != Space::kShared) return;
        address = located.array->logged_address + located.offset;
    }
    append_event(self, thread, get_site(self, kKinds[int(operation)], 0, 0, GET_CALL_SITE()), address, value);
}
