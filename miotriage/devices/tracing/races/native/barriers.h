// Replays __syncthreads and named barriers.
#pragma once

#include "state.h"

namespace races {

class Barriers {
    static constexpr uint32_t kBarriers = 16;

    struct Barrier {
        Clock clock;
        uint32_t expected_count, arrival_count;  // of warps
        uint32_t arrived_warps, waiting_warps;   // bit masks
        uint32_t site, thread;                   // of the first arrival at __syncthreads, or kNone
    };

    BlockState& block;
    Barrier barriers[kBarriers] = {};

    void complete_barrier_if_full(Barrier& barrier) {
        if (!barrier.arrival_count) return;
        // A barrier of the whole block does not wait for warps that have exited.
        const bool is_block_wide = barrier.expected_count >= block.warp_count;
        if (is_block_wide ? block.live_warps & ~barrier.arrived_warps : barrier.arrival_count < barrier.expected_count)
            return;
        if (is_block_wide) {
            for (uint32_t warp = 0; warp < block.warp_count; ++warp)
                if (!(block.live_warps >> warp & 1)) block.clocks.release(warp, ~0u, barrier.clock);
            if (barrier.waiting_warps == block.live_warps) block.shadow.discard_lists();
        }
        block.clocks.assign_to_warps(barrier.waiting_warps, barrier.clock);
        FOR_EACH_LANE(warp, barrier.waiting_warps) block.warps[warp].runnable = block.warps[warp].get_live_lanes();
        barrier.arrival_count = barrier.arrived_warps = barrier.waiting_warps = 0;
    }

public:
    explicit Barriers(BlockState& block) : block(block) {}

    // As in hardware, a warp counts as 32 threads once all its lanes have arrived or exited.
    void arrive_at_barrier(uint32_t warp_index, LaneMask lanes) {
        Warp& warp = block.warps[warp_index];
        const uint32_t leader = __builtin_ctz(lanes), thread = warp_index * kWarpSize + leader;
        const uint32_t site = warp.get_site(leader), number = warp.get_address(leader), count = warp.values[leader];
        if (number >= kBarriers) throw ReplayStopped{Issue::INVALID_LOG};
        Barrier& barrier = barriers[number];
        if (!barrier.arrival_count++) {
            block.clocks.clear_clock(barrier.clock);
            barrier.expected_count = count ? (count + kWarpSize - 1) / kWarpSize : block.warp_count;
            barrier.site = kNone;
        }
        if (block.sites[site].flags & ALIGNED) {
            FOR_EACH_LANE(lane, lanes & ~match_lanes(warp.headers, warp.headers[leader]))
                block.report_divergence(site, thread, warp.get_site(lane), warp_index * kWarpSize + lane);
            // Warp-specialized kernels meet at the other barriers from different lines.
            if (number == 0 && count == 0) {
                if (barrier.site == kNone) barrier.site = site, barrier.thread = thread;
                if (barrier.site != site) block.report_divergence(barrier.site, barrier.thread, site, thread);
            }
        }
        block.clocks.release(warp_index, ~0u, barrier.clock);
        // Hardware would count the warp twice, and release the barrier before another has arrived.
        if (barrier.arrived_warps >> warp_index & 1) throw ReplayStopped{Issue::DEADLOCK};
        barrier.arrived_warps |= 1u << warp_index;
        if (block.sites[site].kind == Kind::BARRIER) barrier.waiting_warps |= 1u << warp_index;
        else warp.runnable |= lanes;
        complete_barrier_if_full(barrier);
    }

    void remove_warp(uint32_t warp) {
        block.live_warps &= ~(1u << warp);
        for (Barrier& barrier : barriers) complete_barrier_if_full(barrier);
    }
};

}  // namespace races
