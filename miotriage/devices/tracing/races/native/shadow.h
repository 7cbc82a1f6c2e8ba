// Shadow memory: for each byte its last write, and a list of the accesses since then.
//
// A line of 16 bytes is one cell until a narrower access splits it. Lists are immutable, so cells can share them.
#pragma once

#include <string.h>

#include "clocks.h"

namespace races {

struct Epoch {
    uint32_t time;  // 0 for no access
    uint16_t actor, site;
};

// A link is a node's number, with a bit for each type of access in the list from that node on.
constexpr uint32_t kHasRead = 1u << 29, kHasAtomic = 1u << 30, kHasWrite = 1u << 31, kNumberMask = kHasRead - 1;

struct Cell {
    Epoch write;
    uint32_t value;  // of a bulk copy: its thread
    uint32_t link;   // reads, atomics, and concurrent writes of the same value
};

struct Node {
    Epoch epoch;
    uint32_t link;
};

struct Access {
    Epoch epoch;
    uint32_t thread;
    const uint32_t* view;
    uint32_t address, value;
};

// Reused between replays, and touched only where a kernel has shared memory.
struct ShadowStorage {
    static constexpr uint32_t kLineBits = 4, kMaxNodes = 1 << 24, kWriterCacheSize = 1 << 14;

    struct Writer {
        uint32_t cell, thread, time;
    };

    uint8_t cell_bits[kSharedBytes >> kLineBits];  // by line; above kLineBits if the line is untouched
    Cell cells[2 * kSharedBytes];                  // at (kSharedBytes + address) >> cell_bits
    Cell previous_cells[2 * kSharedBytes];         // before the value last changed
    Writer writers[kWriterCacheSize];              // saves the search for a reader's own write in a long list
    Node nodes[kMaxNodes];
    ShadowStorage* next_free;
};

// Threads can share a long log: each replays all synchronization, and the accesses to every `count`-th stripe.
struct Partition {
    static constexpr uint32_t kStripeBits = 10;

    uint32_t index = 0, count = 1;  // a power of two

    uint32_t get_address_bits() const { return (count - 1) << kStripeBits; }
    uint32_t get_first_address() const { return index << kStripeBits; }
    bool contains(uint32_t address) const { return (address & get_address_bits()) == get_first_address(); }
};

struct ReplayOptions {
    bool compares_values;     // otherwise the first conflict ends the replay, and the result depends on no stored value
    bool convergence_orders;  // whether shuffles, votes and mma order memory, which the PTX ISA does not promise
    Partition partition = {};
};

// Ends a replay. Issue::SHARED_RACE stands for a conflict in a replay that compares no values.
struct ReplayStopped {
    Issue issue;
};

class Shadow {
    static constexpr uint32_t kLineBits = ShadowStorage::kLineBits, kLineBytes = 1 << kLineBits;
    static constexpr int64_t kBaseSearchSteps = 1 << 24, kSearchStepsPerNode = 64;

    ShadowStorage& storage;
    const Clocks& clocks;
    const SiteTable& sites;
    Findings& findings;
    const bool compares_values;
    const Partition partition;
    uint32_t first_node = 1, next_node = 1;  // nodes before `first_node` happen before every thread's next event
    bool has_async_nodes = false;
    int64_t search_steps = 0;

    bool is_ordered(Epoch epoch, const Access& access) const {
        return clocks.is_ordered(epoch.actor, epoch.time, access.thread, access.view);
    }

    uint32_t get_live_link(uint32_t link) const { return (link & kNumberMask) >= first_node ? link : 0; }
    const Node& get_node(uint32_t link) const { return storage.nodes[(link & kNumberMask) - first_node]; }

    uint32_t add_node(Epoch epoch, uint32_t link, uint32_t type) {
        const uint32_t number = next_node++;
        storage.nodes[number - first_node] = {epoch, link};
        return number | (link & ~kNumberMask) | type;
    }

    uint32_t get_type(Epoch epoch) const {
        const Kind kind = sites[epoch.site].kind;
        return kind == Kind::ATOMIC                               ? kHasAtomic
               : kind == Kind::WRITE || kind == Kind::ASYNC_WRITE ? kHasWrite
                                                                  : kHasRead;
    }

    // Whether `visit` returns true for an access of `types`.
    template <class Visit>
    bool search_list(uint32_t link, uint32_t types, Visit visit) {
        if (search_steps > kBaseSearchSteps + kSearchStepsPerNode * next_node)
            throw ReplayStopped{Issue::RESOURCE_LIMIT};
        for (link = get_live_link(link); link & types; link = get_node(link).link) {
            ++search_steps;
            const Epoch epoch = get_node(link).epoch;
            if (get_type(epoch) & types && visit(epoch)) return true;
        }
        return false;
    }

    __attribute__((noinline)) void split_line(uint32_t line, uint32_t bits) {
        const uint32_t old_bits = storage.cell_bits[line], start = kSharedBytes + (line << kLineBits);
        for (uint32_t address = start; address < start + kLineBytes; address += 1 << bits) {
            const bool is_new = old_bits > kLineBits;
            storage.cells[address >> bits] = is_new ? Cell{} : storage.cells[address >> old_bits];
            if (compares_values)
                storage.previous_cells[address >> bits] = is_new ? Cell{} : storage.previous_cells[address >> old_bits];
        }
        storage.cell_bits[line] = bits;
    }

    template <class Visit>
    void for_each_cell(uint32_t address, uint32_t size, Visit visit) {
        if (uint64_t(address) + size > kSharedBytes) throw ReplayStopped{Issue::INVALID_LOG};
        for (const uint32_t end = address + size; address < end;) {
            const uint32_t line = address >> kLineBits, line_end = (line + 1) << kLineBits;
            const uint32_t stop = end < line_end ? end : line_end,
                           max_bits = __builtin_ctz(address | stop | kLineBytes);
            if (!partition.contains(address)) {
                address = stop;
                continue;
            }
            if (storage.cell_bits[line] > max_bits) split_line(line, max_bits);
            for (const uint32_t bits = storage.cell_bits[line]; address < stop; address += 1 << bits)
                visit(storage.cells[(kSharedBytes + address) >> bits]);
        }
    }

    // The inverse of a cell's index.
    struct Extent {
        uint32_t address, size;
    };
    Extent get_extent(const Cell& cell) const {
        const uint32_t index = &cell - storage.cells, bits = __builtin_clz(index) - __builtin_clz(kSharedBytes);
        return {(index << bits) - kSharedBytes, 1u << bits};
    }

    ShadowStorage::Writer& get_cached_writer(const Cell& cell, uint32_t thread) {
        return storage.writers[((&cell - storage.cells) * 1031 + thread) % ShadowStorage::kWriterCacheSize];
    }

    __attribute__((noinline)) void report_race(const Cell& cell, Epoch other, uint32_t other_value,
                                               const Access& access) {
        if (!compares_values) throw ReplayStopped{Issue::SHARED_RACE};
        const uint32_t thread =
            sites[other.site].kind == Kind::BULK_WRITE ? other_value : clocks.get_thread(other.actor);
        findings.add(
            {Issue::SHARED_RACE, access.epoch.site, access.thread, other.site, thread, 0, get_extent(cell).address});
    }

    // `state` is `cell` or its previous state.
    __attribute__((noinline)) void report_unordered(const Cell& cell, const Cell& state, uint32_t types,
                                                    const Access& access) {
        if (types & kHasWrite && !is_ordered(state.write, access)) report_race(cell, state.write, state.value, access);
        search_list(state.link, types, [&](Epoch epoch) {
            if (!is_ordered(epoch, access)) report_race(cell, epoch, 0, access);
            return false;
        });
    }

    // A read may follow any one of the concurrent writes of the same value. An atomic must follow them all.
    void check_read(const Cell& cell, const Access& access, uint32_t type) {
        if (!cell.write.time) {
            findings.add(
                {Issue::UNINITIALIZED, access.epoch.site, access.thread, kNone, kNone, 0, get_extent(cell).address});
        }
        if (type == kHasAtomic) return report_unordered(cell, cell, kHasRead | kHasWrite, access);
        report_unordered(cell, cell, kHasAtomic, access);
        if (is_ordered(cell.write, access)) return;
        if (compares_values) {
            const auto& writer = get_cached_writer(cell, access.thread);
            if (writer.cell == &cell - storage.cells && writer.thread == access.thread &&
                writer.time == cell.write.time)
                return;
        }
        if (!search_list(cell.link, kHasWrite, [&](Epoch epoch) { return is_ordered(epoch, access); }))
            report_race(cell, cell.write, cell.value, access);
    }

    bool has_same_value(const Cell& cell, const Cell& state, const Access& access) const {
        if (!state.write.time || has_unrelated_value(sites[state.write.site], sites[access.epoch.site])) return false;
        if (sites[state.write.site].kind == Kind::BULK_WRITE || sites[access.epoch.site].kind == Kind::BULK_WRITE)
            return false;
        const Extent extent = get_extent(cell);
        const uint32_t bits = extent.size >= 4 ? ~0u : ((1u << 8 * extent.size) - 1) << extent.address % 4 * 8;
        return ((state.value ^ access.value) & bits) == 0;
    }

    static uint32_t get_conflicting_types(bool is_same) { return kHasRead | kHasAtomic | (is_same ? 0 : kHasWrite); }

    void write_comparing_values(Cell& cell, Access access) {
        if (sites[access.epoch.site].kind != Kind::BULK_WRITE)
            access.value = align_value(access.value, access.address, sites[access.epoch.site].size);
        Cell& previous = storage.previous_cells[&cell - storage.cells];
        const bool is_same = has_same_value(cell, cell, access), has_atomics = cell.link & kHasAtomic;
        const auto is_concurrent = [&](Epoch epoch) { return !is_ordered(epoch, access); };
        const bool may_be_same =
            is_same || are_incomparable(sites[cell.write.site], cell.value, sites[access.epoch.site], access.value);
        if (may_be_same && !has_atomics &&
            (is_concurrent(cell.write) || search_list(cell.link, kHasWrite, is_concurrent))) {
            if (!is_same) findings.add({Issue::INCOMPARABLE_VALUES, access.epoch.site});
            report_unordered(cell, previous, get_conflicting_types(has_same_value(cell, previous, access)), access);
            cell.link = add_node(access.epoch, get_live_link(cell.link), kHasWrite);
            if (access.epoch.actor != access.thread) has_async_nodes = true;
            else
                get_cached_writer(cell, access.thread) = {uint32_t(&cell - storage.cells), access.thread,
                                                          cell.write.time};
            return;
        }
        report_unordered(cell, cell, get_conflicting_types(is_same), access);
        if (!is_same || has_atomics) previous = cell;
        cell = {access.epoch, access.value, 0};
    }

public:
    Shadow(ShadowStorage& storage, const Clocks& clocks, const SiteTable& sites, Findings& findings,
           ReplayOptions options)
        : storage(storage), clocks(clocks), sites(sites), findings(findings), compares_values(options.compares_values),
          partition(options.partition) {
        memset(storage.cell_bits, kLineBits + 1, sizeof storage.cell_bits);
        if (compares_values) memset(storage.writers, 0, sizeof storage.writers);
    }

    // Call it before accesses of `bytes` in total.
    void reserve_nodes(uint64_t bytes) const {
        if (next_node - first_node + bytes > ShadowStorage::kMaxNodes || next_node + bytes > kNumberMask)
            throw ReplayStopped{Issue::RESOURCE_LIMIT};
    }

    // `type` is kHasRead or kHasAtomic. Neighbouring cells with equal lists share the new node.
    __attribute__((noinline)) void read(const Access& access, uint32_t size, uint32_t type) {
        uint32_t old_link = kNone, new_link = 0;
        for_each_cell(access.address, size, [&](Cell& cell) {
            check_read(cell, access, type);
            const uint32_t link = get_live_link(cell.link);
            if (link != old_link) new_link = add_node(access.epoch, old_link = link, type);
            cell.link = new_link;
        });
    }

    __attribute__((noinline)) void write(const Access& access, uint32_t size) {
        for_each_cell(access.address, size, [&](Cell& cell) {
            if (compares_values) return write_comparing_values(cell, access);
            report_unordered(cell, cell, get_conflicting_types(false), access);
            cell = {access.epoch, access.value, 0};
        });
    }

    // The common case of `read` and `write`, with its state in registers: an aligned access of a power of two up to a
    // line, on whole cells of the partition, that the view or program order puts after everything before it. A call
    // returns false otherwise; `write` has then changed nothing, and `read` may have noted the access.
    class FastPath {
        Shadow& shadow;
        ShadowStorage& storage;
        const uint32_t size, first_node;
        uint32_t next_node;
        uint32_t old_link = kNone, new_link = 0;

        uint32_t count_cells(uint32_t address, Cell*& cells) const {
            const uint32_t bits = storage.cell_bits[address >> kLineBits];
            cells = &storage.cells[(kSharedBytes + address) >> bits];
            return address & (size - 1) ? 0 : size >> bits;
        }

        static bool is_visible(const Epoch& epoch, uint32_t thread, const uint32_t* view) {
            return __builtin_expect(view[epoch.actor] >= epoch.time, true) || epoch.actor == thread;
        }

    public:
        FastPath(Shadow& shadow, uint32_t size)
            : shadow(shadow), storage(shadow.storage), size(size > kLineBytes || size & (size - 1) ? 0 : size),
              first_node(shadow.first_node), next_node(shadow.next_node) {}
        ~FastPath() { shadow.next_node = next_node; }

        // Call it before each `read` whose epoch differs from the last.
        void begin_epoch() { old_link = kNone; }

        __attribute__((always_inline)) bool read(uint32_t address, Epoch epoch, uint32_t thread, const uint32_t* view) {
            Cell* cell;
            uint32_t count = count_cells(address, cell);
            if (!count) return false;
            do {
                if (!cell->write.time || !is_visible(cell->write, thread, view)) return false;
                if (cell->link != old_link) {
                    old_link = cell->link;
                    const uint32_t link = (old_link & kNumberMask) >= first_node ? old_link : 0;
                    if (link & kHasAtomic) return begin_epoch(), false;
                    storage.nodes[next_node - first_node] = {epoch, link};
                    new_link = next_node++ | (link & ~kNumberMask) | kHasRead;
                }
                cell++->link = new_link;
            } while (--count);
            return true;
        }

        __attribute__((always_inline)) bool write(uint32_t address, Epoch epoch, uint32_t thread,
                                                  const uint32_t* view) {
            Cell* cells;
            const uint32_t count = count_cells(address, cells);
            if (!count || shadow.compares_values) return false;
            for (Cell* cell = cells; cell < cells + count; ++cell) {
                if (!is_visible(cell->write, thread, view)) return false;
                for (uint32_t number = cell->link & kNumberMask; number >= first_node;) {
                    const Node& node = storage.nodes[number - first_node];
                    if (!is_visible(node.epoch, thread, view)) return false;
                    number = node.link & kNumberMask;
                }
            }
            for (Cell* cell = cells; cell < cells + count; ++cell) cell->write = epoch, cell->link = 0;
            return true;
        }
    };

    void note_async_read() { has_async_nodes = true; }

    // After a barrier of the whole block. It does not complete asynchronous operations.
    void discard_lists() {
        if (!has_async_nodes) first_node = next_node;
    }
};

}  // namespace races
