// Vector clocks. An access of `actor` at `time` happens before a thread's next event if its clock[actor] >= time.
//
// The lanes of a warp, and after a barrier all threads, usually have equal clocks apart from their own entries. So
// they share one copy-on-write view, and the own entries are kept beside it.
#pragma once

#include "interface.h"

namespace races {

using LaneMask = uint32_t;
using Clock = std::vector<uint32_t>;

#define FOR_EACH_LANE(lane, mask) \
    for (uint32_t lane##_rest = (mask), lane; lane##_rest && (lane = __builtin_ctz(lane##_rest), true); \
         lane##_rest &= lane##_rest - 1)

// The lanes whose entry equals `value` in `bits`.
inline LaneMask match_lanes(const uint32_t* values, uint32_t value, uint32_t bits = ~0u) {
    LaneMask lanes = 0;
#ifdef __AVX2__
    typedef uint32_t Words __attribute__((vector_size(32), aligned(4)));
    typedef float Floats __attribute__((vector_size(32)));
#pragma GCC unroll 4
    for (uint32_t lane = 0; lane < kWarpSize; lane += 8) {
        const Words differences = (*reinterpret_cast<const Words*>(values + lane) ^ value) & bits;
        lanes |= LaneMask(__builtin_ia32_movmskps256(Floats(differences == 0))) << lane;
    }
#else
    for (uint32_t lane = 0; lane < kWarpSize; ++lane) lanes |= LaneMask(((values[lane] ^ value) & bits) == 0) << lane;
#endif
    return lanes;
}

// A thread is an actor for each stream, since its asynchronous operations complete later than its other accesses.
enum Stream : uint32_t { SYNCHRONOUS, ASYNC_WRITES, BULK_READS };

constexpr uint32_t kWarpgroupWarps = 4;
constexpr uint32_t kMaxWarpgroups = kMaxThreads / kWarpSize / kWarpgroupWarps;
constexpr uint32_t kMaxBulkBarriers = 128;  // mbarriers that bulk copies complete on

class Clocks {
    uint32_t threads, streams, width;  // `threads` is a multiple of kWarpSize
    std::vector<Clock> views;
    std::vector<uint32_t> reference_counts, free_views;
    std::vector<uint32_t> view_indices;  // by thread
    std::vector<uint32_t> completed;     // by actor: the time up to which its thread has waited for it

    uint32_t copy_view(const Clock& clock) {
        if (free_views.empty()) {
            views.push_back(clock);
            reference_counts.push_back(0);
            return views.size() - 1;
        }
        const uint32_t index = free_views.back();
        free_views.pop_back();
        views[index] = clock;
        return index;
    }

    void assign_view(uint32_t warp, LaneMask lanes, uint32_t index) {
        reference_counts[index] += __builtin_popcount(lanes);
        for_each_view(warp, lanes, [&](uint32_t previous, LaneMask group) {
            if (!(reference_counts[previous] -= __builtin_popcount(group))) free_views.push_back(previous);
        });
        uint32_t* indices = &view_indices[warp * kWarpSize];
        for (uint32_t lane = 0; lane < kWarpSize; ++lane) indices[lane] = lanes >> lane & 1 ? index : indices[lane];
    }

    // `group` shares view `index`. Returns a view with the same entries that no other thread has.
    Clock& detach_view(uint32_t warp, LaneMask group, uint32_t index) {
        if (reference_counts[index] != uint32_t(__builtin_popcount(group)))
            assign_view(warp, group, index = copy_view(views[index]));
        return views[index];
    }

    void add_own_entries(uint32_t warp, LaneMask lanes, Clock& clock) {
        add_stream(warp, lanes, SYNCHRONOUS, clock);
        for (uint32_t stream = ASYNC_WRITES; stream < streams; ++stream) {
            const uint32_t first = get_actor(Stream(stream), warp * kWarpSize);
            uint32_t* __restrict entries = &clock[first];
            const uint32_t* __restrict times = &completed[first];
            for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
                const uint32_t time = times[lane] & -(lanes >> lane & 1);
                entries[lane] = entries[lane] > time ? entries[lane] : time;
            }
        }
    }

public:
    uint32_t now = 1;  // advances with each replayed instruction

    Clocks(uint32_t warps, const SiteTable& sites)
        : threads(warps * kWarpSize), streams(sites.contains(Kind::BULK_READ)     ? 3
                                              : sites.contains(Kind::ASYNC_WRITE) ? 2
                                                                                  : 1),
          width(get_mbarrier_actor(sites.contains(Kind::BULK_WRITE) ? kMaxBulkBarriers : 0)), views(1, create_clock()),
          reference_counts(1, threads), view_indices(threads), completed(3 * threads) {}

    Clock create_clock() const { return Clock(width); }
    void clear_clock(Clock& clock) const { clock.assign(width, 0); }

    uint32_t get_actor(Stream stream, uint32_t thread) const { return stream * threads + thread; }
    uint32_t get_warpgroup_actor(uint32_t warpgroup) const { return streams * threads + warpgroup; }
    uint32_t get_mbarrier_actor(uint32_t index) const { return get_warpgroup_actor(kMaxWarpgroups) + index; }

    // Not for an mbarrier's actor.
    uint32_t get_thread(uint32_t actor) const {
        const uint32_t first = get_warpgroup_actor(0);
        return actor < first ? actor % threads : (actor - first) * kWarpgroupWarps * kWarpSize;
    }

    // Calls `visit` with the index of each view and the lanes that share it.
    template <class Visit>
    __attribute__((always_inline)) void for_each_view(uint32_t warp, LaneMask lanes, Visit visit) {
        const uint32_t* indices = &view_indices[warp * kWarpSize];
        while (lanes) {
            const uint32_t index = indices[__builtin_ctz(lanes)];
            const LaneMask group = match_lanes(indices, index) & lanes;
            lanes &= ~group;
            visit(index, group);
        }
    }

    const uint32_t* get_view(uint32_t thread) const { return views[view_indices[thread]].data(); }

    bool is_ordered(uint32_t actor, uint32_t time, uint32_t thread, const uint32_t* view) const {
        if (__builtin_expect(view[actor] >= time || actor == thread, true)) return true;
        return actor < streams * threads && actor % threads == thread && completed[actor] >= time;
    }

    void complete(Stream stream, uint32_t thread, uint32_t time) {
        uint32_t& entry = completed[get_actor(stream, thread)];
        if (time > entry) entry = time;
    }

    static void join(Clock& clock, const Clock& other) {
        uint32_t* __restrict entries = clock.data();
        const uint32_t* __restrict others = other.data();
        for (size_t i = 0, size = clock.size(); i < size; ++i)
            entries[i] = entries[i] > others[i] ? entries[i] : others[i];
    }

    // Adds everything that the lanes have issued in `stream`.
    void add_stream(uint32_t warp, LaneMask lanes, Stream stream, Clock& clock) const {
        if (stream >= streams) return;
        uint32_t* __restrict entries = &clock[get_actor(stream, warp * kWarpSize)];
        const uint32_t time = now;
        for (uint32_t lane = 0; lane < kWarpSize; ++lane) entries[lane] = lanes >> lane & 1 ? time : entries[lane];
    }

    void release(uint32_t warp, LaneMask lanes, Clock& clock) {
        for_each_view(warp, lanes, [&](uint32_t index, LaneMask) { join(clock, views[index]); });
        add_own_entries(warp, lanes, clock);
    }

    template <class Update>
    void update_views(uint32_t warp, LaneMask lanes, Update update) {
        for_each_view(warp, lanes, [&](uint32_t index, LaneMask group) { update(detach_view(warp, group, index)); });
    }

    void acquire(uint32_t warp, LaneMask lanes, const Clock& clock) {
        update_views(warp, lanes, [&](Clock& view) { join(view, clock); });
    }

    // `clock` includes the clocks of all lanes of `warps`, a bit mask.
    void assign_to_warps(uint32_t warps, const Clock& clock) {
        if (!warps) return;
        const uint32_t index = copy_view(clock);
        FOR_EACH_LANE(warp, warps) assign_view(warp, ~0u, index);
    }

    void synchronize_lanes(uint32_t warp, LaneMask lanes) {
        const uint32_t* indices = &view_indices[warp * kWarpSize];
        const uint32_t leader = __builtin_ctz(lanes);
        const LaneMask group = match_lanes(indices, indices[leader]) & lanes;
        Clock& view = detach_view(warp, group, indices[leader]);
        if (group != lanes) {
            release(warp, lanes & ~group, view);
            assign_view(warp, lanes & ~group, indices[leader]);
        }
        add_own_entries(warp, group, view);
    }
};

}  // namespace races
