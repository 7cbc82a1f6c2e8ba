// Replays one block's log in an order that its synchronization allows, and checks each access against the shadow.
//
// A warp runs until all its lanes wait. Lanes whose next events have the same site execute together.
#pragma once

#include "accesses.h"
#include "barriers.h"
#include "mbarriers.h"
#include "wgmma.h"

namespace races {

class Replay {
    static constexpr uint32_t kPrefetchRows = 4;

    const BlockLog& log;
    BlockState block;
    Accesses accesses{block};
    Barriers barriers{block};
    Mbarriers mbarriers{block};
    Warpgroups warpgroups{block};

    // Operations that wait for other lanes of the warp

    static bool has_mask(Kind kind) {
        return kind == Kind::WARP_BARRIER || kind == Kind::SHUFFLE || kind == Kind::WARP_CONVERGE;
    }

    // The lanes at the same rendezvous as `leader`. Sites may differ, since lanes may arrive from different branches.
    LaneMask find_partners(const Warp& warp, uint32_t leader) const {
        const Kind kind = block.sites[warp.get_site(leader)].kind;
        LaneMask partners = warp.at_rendezvous & match_lanes(warp.headers, warp.headers[leader], ~kNoAddress);
        if (!has_mask(kind) && kind != Kind::BARRIER && kind != Kind::BARRIER_ARRIVE) return partners;
        FOR_EACH_LANE(lane, warp.at_rendezvous & ~partners)
            partners |= LaneMask(block.sites[warp.get_site(lane)].kind == kind) << lane;
        if (!has_mask(kind)) return partners & match_lanes(warp.headers, warp.headers[leader], kNoAddress);
        return partners & match_lanes(warp.values, warp.values[leader]) & get_named_lanes(warp, leader);
    }

    LaneMask get_named_lanes(const Warp& warp, uint32_t lane) const {
        return has_mask(block.sites[warp.get_site(lane)].kind) ? warp.values[lane] | 1u << lane : ~0u;
    }

    void check_masks(uint32_t warp_index, LaneMask lanes, uint32_t site) {
        const Warp& warp = block.warps[warp_index];
        FOR_EACH_LANE(lane, lanes & ~match_lanes(warp.values, ~0u)) {
            const uint32_t thread = warp_index * kWarpSize + lane;
            if (!(warp.values[lane] >> lane & 1))
                block.findings.add({Issue::CALLER_NOT_IN_MASK, site, thread, kNone, thread});
        }
    }

    void resolve_rendezvous(uint32_t warp_index) {
        Warp& warp = block.warps[warp_index];
        for (LaneMask rest = warp.at_rendezvous; rest;) {
            const uint32_t leader = __builtin_ctz(rest);
            const LaneMask partners = find_partners(warp, leader), named = get_named_lanes(warp, leader);
            rest &= ~partners;
            if (named & warp.get_live_lanes() & ~partners) continue;
            warp.at_rendezvous &= ~partners;
            ++block.clocks.now;
            execute_collective(warp_index, partners, named & (partners | ~warp.get_live_lanes()));
        }
    }

    // `named` also has the lanes of the mask that have exited or do not exist.
    void execute_collective(uint32_t warp_index, LaneMask lanes, LaneMask named) {
        Warp& warp = block.warps[warp_index];
        const uint32_t site = warp.get_site(__builtin_ctz(lanes));
        switch (block.sites[site].kind) {
            case Kind::BARRIER:
            case Kind::BARRIER_ARRIVE: return barriers.arrive_at_barrier(warp_index, lanes);
            case Kind::READ:
            case Kind::WRITE:  // the whole warp performs it, whichever lane gives a row's address
                block.clocks.synchronize_lanes(warp_index, named);
                ++block.clocks.now;
                accesses.access_chain(warp_index, lanes, site);
                block.clocks.synchronize_lanes(warp_index, named);
                break;
            case Kind::SHUFFLE:
                FOR_EACH_LANE(lane, named & warp.exited ? lanes : 0) {
                    const uint32_t source = warp.get_address(lane) % kWarpSize, first = warp_index * kWarpSize;
                    if ((named & warp.exited) >> source & 1)
                        block.findings.add(
                            {Issue::EXITED_LANE, warp.get_site(lane), first + lane, kNone, first + source});
                }
                if (!block.options.convergence_orders) break;
                [[fallthrough]];
            case Kind::WARP_CONVERGE:
            case Kind::WARP_BARRIER: block.clocks.synchronize_lanes(warp_index, named); break;
            default: return warpgroups.arrive_at_wgmma(warp_index);
        }
        warp.runnable |= lanes;
    }

    // Scheduling

    void execute(uint32_t warp_index, LaneMask lanes, uint32_t site) {
        Warp& warp = block.warps[warp_index];
        const uint32_t first = warp_index * kWarpSize;
        if (site >= block.sites.count) throw ReplayStopped{Issue::INVALID_LOG};
        ++block.clocks.now;
        ++warp.instruction_count;
        switch (block.sites[site].kind) {
            case Kind::READ:
            case Kind::WRITE:
                if (block.sites[site].flags & COLLECTIVE) break;
                [[fallthrough]];
            case Kind::ATOMIC:
            case Kind::ASYNC_WRITE: return accesses.access_chain(warp_index, lanes, site);
            case Kind::ASYNC_COMMIT: return accesses.commit_group(ASYNC_WRITES, warp_index, lanes);
            case Kind::ASYNC_WAIT: return accesses.wait_for_groups(ASYNC_WRITES, warp_index, lanes);
            case Kind::BULK_COMMIT: return accesses.commit_group(BULK_READS, warp_index, lanes);
            case Kind::BULK_WAIT: return accesses.wait_for_groups(BULK_READS, warp_index, lanes);
            case Kind::BULK_READ:
                FOR_EACH_LANE(lane, lanes)
                    accesses.read_bulk(site, first + lane, warp.get_address(lane), warp.values[lane]);
                return;
            case Kind::BULK_WRITE:
                FOR_EACH_LANE(lane, lanes)
                    mbarriers.begin_bulk_write(site, first + lane, warp.get_address(lane), warp.values[lane]);
                return;
            case Kind::MBARRIER_INIT... Kind::MBARRIER_WAIT_STATE:
                while (lanes) {
                    const LaneMask group = lanes & match_lanes(warp.headers, warp.headers[__builtin_ctz(lanes)]);
                    lanes &= ~group;
                    mbarriers.use_mbarrier(warp_index, group, site);
                }
                return;
            case Kind::WARP_CONVERGE:
                if (block.options.convergence_orders) break;
                return;
            case Kind::WARP_BARRIER:
            case Kind::SHUFFLE: check_masks(warp_index, lanes, site); break;
            case Kind::BARRIER:
            case Kind::BARRIER_ARRIVE:
            case Kind::WGMMA_READ_A... Kind::WGMMA_WAIT: break;
            case Kind::FENCE: return;
            default: throw ReplayStopped{Issue::INVALID_LOG};
        }
        warp.runnable &= ~lanes;
        warp.at_rendezvous |= lanes;
        resolve_rendezvous(warp_index);
    }

    // A truncated lane never continues, so nothing is concluded from its missing events.
    void end_lanes(uint32_t warp_index, LaneMask lanes) {
        Warp& warp = block.warps[warp_index];
        warp.runnable &= ~lanes;
        warp.exited |= lanes & ~warp.truncated;
        resolve_rendezvous(warp_index);
        if (!warp.get_live_lanes()) barriers.remove_warp(warp_index);
    }

    // Most lanes are in one row of the log, even if a few have had events of their own.
    static void fetch_events(Warp& warp, LaneMask lanes, const Event* events) {
        const uint32_t index = warp.indices[31 - __builtin_clz(lanes)];
        const LaneMask in_row = lanes & match_lanes(warp.indices, index);
        const Event* __restrict row = events + size_t(index) * kWarpSize;
        for (uint32_t lane = 0; lane < kWarpSize; lane += 8) __builtin_prefetch(row + kPrefetchRows * kWarpSize + lane);
        FOR_EACH_LANE(lane, lanes & ~in_row) {
            const Event* const event = events + size_t(warp.indices[lane]++) * kWarpSize + lane;
            __builtin_prefetch(event + kPrefetchRows * kWarpSize);
            warp.headers[lane] = event->header;
            warp.values[lane] = event->value;
            --warp.remaining_counts[lane];
        }
        for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
            const uint32_t selected = -(in_row >> lane & 1);
            warp.headers[lane] ^= (warp.headers[lane] ^ row[lane].header) & selected;
            warp.values[lane] ^= (warp.values[lane] ^ row[lane].value) & selected;
            warp.indices[lane] -= selected;
            warp.remaining_counts[lane] += selected;
        }
    }

    void run_warp(uint32_t warp_index) {
        Warp& warp = block.warps[warp_index];
        const Event* const events = &log.get_event(warp_index * kWarpSize, 0);
        while (LaneMask lanes = warp.runnable) {
            if (const LaneMask ended = lanes & match_lanes(warp.remaining_counts, 0)) {
                end_lanes(warp_index, ended);
                continue;
            }
            fetch_events(warp, lanes, events);
            while (lanes) {
                const uint32_t leader = __builtin_ctz(lanes);
                const LaneMask group = lanes & match_lanes(warp.headers, warp.headers[leader], ~kNoAddress);
                lanes &= ~group;
                execute(warp_index, group, warp.get_site(leader));
            }
        }
    }

    // Lanes that wait in a warp-level operation for lanes that wait at a barrier.
    void report_warp_deadlock(uint32_t warp_index) {
        const Warp& warp = block.warps[warp_index];
        const uint32_t first = warp_index * kWarpSize;
        FOR_EACH_LANE(lane, warp.at_rendezvous) {
            const Kind kind = block.sites[warp.get_site(lane)].kind;
            if (kind != Kind::SHUFFLE && kind != Kind::WARP_BARRIER) continue;
            FOR_EACH_LANE(other, warp.at_rendezvous & warp.values[lane]) {
                if (block.sites[warp.get_site(other)].kind == Kind::BARRIER)
                    block.report_divergence(warp.get_site(lane), first + lane, warp.get_site(other), first + other);
            }
        }
    }

public:
    Replay(const BlockLog& log, const SiteTable& sites, ReplayOptions options, ShadowStorage& storage,
           Findings& findings)
        : log(log), block(log, sites, options, storage, findings) {}

    bool has_atomics() const { return accesses.has_atomics; }

    // Returns why the replay ended early, or Issue::NONE.
    Issue run() try {
        for (uint32_t warp = 0, idle_count = 0; idle_count < block.warp_count; warp = (warp + 1) % block.warp_count) {
            idle_count = block.warps[warp].runnable ? 0 : idle_count + 1;
            run_warp(warp);
        }
        for (const Warp& warp : block.warps)
            if (warp.truncated) return Issue::LOG_OVERFLOW;
        FOR_EACH_LANE(warp, block.options.convergence_orders ? 0 : block.live_warps) report_warp_deadlock(warp);
        return block.live_warps ? Issue::DEADLOCK : Issue::NONE;
    } catch (ReplayStopped stopped) {
        return stopped.issue;
    }
};

}  // namespace races
