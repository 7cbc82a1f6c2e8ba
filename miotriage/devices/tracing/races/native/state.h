// What the parts of a replay share.
#pragma once

#include "shadow.h"

namespace races {

struct Warp {
    uint32_t indices[kWarpSize], remaining_counts[kWarpSize];
    uint32_t headers[kWarpSize], values[kWarpSize];  // each lane's current event
    uint32_t instruction_count;
    LaneMask lanes, runnable, exited, truncated;
    LaneMask at_rendezvous;  // waiting for other lanes of the warp
    LaneMask awaiting_init;  // of an mbarrier

    uint32_t get_site(uint32_t lane) const { return headers[lane] >> kAddressBits; }
    uint32_t get_address(uint32_t lane) const { return headers[lane] & kNoAddress; }
    LaneMask get_live_lanes() const { return lanes & ~exited; }
};

// `times` are those of the commits so far.
inline uint32_t get_completed_time(const std::vector<uint32_t>& times, uint32_t pending_groups) {
    return times.size() > pending_groups ? times[times.size() - 1 - pending_groups] : 0;
}

struct BlockState {
    const SiteTable& sites;
    const ReplayOptions options;
    Findings& findings;
    const uint32_t warp_count;
    Clocks clocks;
    Shadow shadow;
    Warp warps[kMaxThreads / kWarpSize] = {};
    uint32_t live_warps = 0;  // a bit mask

    BlockState(const BlockLog& log, const SiteTable& sites, ReplayOptions options, ShadowStorage& storage,
               Findings& findings)
        : sites(sites), options(options), findings(findings), warp_count(log.count_warps()), clocks(warp_count, sites),
          shadow(storage, clocks, sites, findings, options) {
        for (uint32_t thread = 0; thread < log.thread_count; ++thread) {
            Warp& warp = warps[thread / kWarpSize];
            const uint32_t lane = thread % kWarpSize;
            warp.remaining_counts[lane] = log.count_stored(thread);
            warp.truncated |= LaneMask(log.counts[thread] > log.capacity) << lane;
            warp.runnable = warp.lanes |= 1u << lane;
            live_warps |= 1u << thread / kWarpSize;
        }
    }

    Access create_access(uint32_t site, uint32_t thread, uint32_t actor, uint32_t address, uint32_t value) const {
        return {{clocks.now, uint16_t(actor), uint16_t(site)}, thread, clocks.get_view(thread), address, value};
    }

    [[noreturn]] void report_divergence(uint32_t site, uint32_t thread, uint32_t other_site, uint32_t other_thread) {
        findings.add({Issue::DIVERGENT_BARRIER, site, thread, other_site, other_thread});
        throw ReplayStopped{Issue::DIVERGENT_BARRIER};
    }
};

}  // namespace races
