// Replays mbarriers, and the bulk copies that complete on them.
#pragma once

#include "state.h"

namespace races {

class Mbarriers {
    static constexpr uint32_t kMaxMbarriers = 1024;

    struct Mbarrier {
        uint32_t address;
        Epoch init;
        int64_t expected, pending, pending_bytes;
        uint32_t phase, actor;
        Clock arrived, completed;
        std::vector<uint32_t> arrival_phases;  // by thread
        LaneMask waiting[kMaxThreads / kWarpSize];
    };

    struct BulkWrite {
        uint32_t site, address, size;
    };

    BlockState& block;
    std::vector<Mbarrier> mbarriers;
    uint32_t bulk_barrier_count = 0;
    std::vector<BulkWrite> bulk_writes;  // by thread: the copy whose mbarrier the next event names

    // The copy is complete for a thread that has seen the mbarrier's current phase complete.
    void write_bulk(uint32_t thread, Mbarrier& mbarrier) {
        const BulkWrite copy = bulk_writes[thread];
        if (!copy.size) return;
        bulk_writes[thread] = {};
        if (mbarrier.actor == kNone) {
            if (bulk_barrier_count == kMaxBulkBarriers) throw ReplayStopped{Issue::RESOURCE_LIMIT};
            mbarrier.actor = block.clocks.get_mbarrier_actor(bulk_barrier_count++);
        }
        block.shadow.write(block.create_access(copy.site, thread, mbarrier.actor, copy.address, thread), copy.size);
        mbarrier.arrived[mbarrier.actor] = block.clocks.now;
    }

    Mbarrier* find_mbarrier(uint32_t address) {
        for (Mbarrier& mbarrier : mbarriers)
            if (mbarrier.address == address) return &mbarrier;
        return nullptr;
    }

    void init_mbarrier(uint32_t site, uint32_t thread, uint32_t address, uint32_t count) {
        Mbarrier* mbarrier = find_mbarrier(address);
        if (!mbarrier) {
            if (mbarriers.size() == kMaxMbarriers) throw ReplayStopped{Issue::RESOURCE_LIMIT};
            mbarrier = &mbarriers.emplace_back();
            mbarrier->address = address;
            mbarrier->actor = kNone;
        }
        mbarrier->init = {block.clocks.now, uint16_t(thread), uint16_t(site)};
        mbarrier->expected = mbarrier->pending = count;
        mbarrier->pending_bytes = mbarrier->phase = 0;
        mbarrier->arrived = mbarrier->completed = block.clocks.create_clock();
        mbarrier->arrival_phases.assign(block.warp_count * kWarpSize, kNone);
        for (Warp& warp : block.warps) {
            warp.runnable |= warp.awaiting_init;
            warp.awaiting_init = 0;
        }
    }

    void complete_phase_if_due(Mbarrier& mbarrier) {
        if (mbarrier.pending < 0) throw ReplayStopped{Issue::DEADLOCK};
        if (mbarrier.pending || mbarrier.pending_bytes) return;
        ++mbarrier.phase;
        mbarrier.pending = mbarrier.expected;
        mbarrier.completed = mbarrier.arrived;
        for (uint32_t warp = 0; warp < block.warp_count; ++warp) {
            block.clocks.acquire(warp, mbarrier.waiting[warp], mbarrier.completed);
            block.warps[warp].runnable |= mbarrier.waiting[warp];
            mbarrier.waiting[warp] = 0;
        }
    }

    void wait_for_phase(uint32_t warp_index, LaneMask lanes, Kind kind, Mbarrier& mbarrier) {
        Warp& warp = block.warps[warp_index];
        LaneMask waiting = 0;
        if (kind == Kind::MBARRIER_WAIT_PARITY) waiting = lanes & match_lanes(warp.values, mbarrier.phase, 1);
        FOR_EACH_LANE(lane, kind == Kind::MBARRIER_WAIT_STATE ? lanes : 0) {
            const uint32_t phase = mbarrier.arrival_phases[warp_index * kWarpSize + lane];
            if (phase == kNone) throw ReplayStopped{Issue::DEADLOCK};  // the state came from another thread
            waiting |= LaneMask(phase == mbarrier.phase) << lane;
        }
        mbarrier.waiting[warp_index] |= waiting;
        warp.runnable &= ~waiting;
        block.clocks.acquire(warp_index, lanes & ~waiting, mbarrier.completed);
    }

public:
    explicit Mbarriers(BlockState& block) : block(block), bulk_writes(block.warp_count * kWarpSize) {}

    void begin_bulk_write(uint32_t site, uint32_t thread, uint32_t address, uint32_t size) {
        bulk_writes[thread] = {site, address, size};
    }

    // `lanes` name one mbarrier.
    void use_mbarrier(uint32_t warp_index, LaneMask lanes, uint32_t site) {
        Warp& warp = block.warps[warp_index];
        const Kind kind = block.sites[site].kind;
        const uint32_t first = warp_index * kWarpSize, leader = __builtin_ctz(lanes),
                       address = warp.get_address(leader);
        if (kind == Kind::MBARRIER_INIT) return init_mbarrier(site, first + leader, address, warp.values[leader]);
        Mbarrier* const mbarrier = find_mbarrier(address);
        if (!mbarrier) {
            FOR_EACH_LANE(lane, lanes) --warp.indices[lane], ++warp.remaining_counts[lane];
            warp.awaiting_init |= lanes;
            warp.runnable &= ~lanes;
            return;
        }
        const Epoch init = mbarrier->init;
        if (!block.clocks.is_ordered(init.actor, init.time, first + leader, block.clocks.get_view(first + leader)))
            block.findings.add({Issue::SHARED_RACE, init.site, init.actor, site, first + leader, 0, address});
        if (kind == Kind::MBARRIER_WAIT_PARITY || kind == Kind::MBARRIER_WAIT_STATE)
            return wait_for_phase(warp_index, lanes, kind, *mbarrier);
        if (kind != Kind::MBARRIER_EXPECT) block.clocks.release(warp_index, lanes, mbarrier->arrived);
        if (kind == Kind::MBARRIER_ASYNC_ARRIVE)
            block.clocks.add_stream(warp_index, lanes, ASYNC_WRITES, mbarrier->arrived);
        FOR_EACH_LANE(lane, lanes) {
            const uint32_t value = warp.values[lane];
            switch (kind) {
                case Kind::MBARRIER_EXPECT: mbarrier->pending_bytes += value; break;
                case Kind::MBARRIER_COMPLETE:
                    write_bulk(first + lane, *mbarrier);
                    mbarrier->pending_bytes -= value;
                    break;
                case Kind::MBARRIER_ARRIVE_DROP: mbarrier->expected -= value; [[fallthrough]];
                case Kind::MBARRIER_ARRIVE: mbarrier->arrival_phases[first + lane] = mbarrier->phase; [[fallthrough]];
                default: mbarrier->pending -= value;
            }
            complete_phase_if_due(*mbarrier);
        }
    }
};

}  // namespace races
