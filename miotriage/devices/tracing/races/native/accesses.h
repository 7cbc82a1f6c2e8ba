// Replays shared accesses, and the groups in which cp.async and bulk reads complete.
#pragma once

#include "state.h"

namespace races {

class Accesses {
    BlockState& block;
    std::vector<std::vector<uint32_t>> commit_times;  // by actor

    // Returns the lanes that the fast path did not handle.
    template <bool kWrites>
    __attribute__((noinline)) LaneMask access_quickly(uint32_t warp, LaneMask lanes, uint32_t site,
                                                      uint32_t first_actor) {
        const uint32_t* const headers = block.warps[warp].headers;
        const uint32_t offset = block.sites[site].offset, time = block.clocks.now;
        Shadow::FastPath path(block.shadow, block.sites[site].size);
        LaneMask rest = 0;
        block.clocks.for_each_view(warp, lanes, [&](uint32_t, LaneMask group) __attribute__((always_inline)) {
            const uint32_t* const view = block.clocks.get_view(warp * kWarpSize + __builtin_ctz(group));
            FOR_EACH_LANE(lane, group) {
                const uint32_t thread = warp * kWarpSize + lane, address = (headers[lane] + offset) & kNoAddress;
                const Epoch epoch{time, uint16_t(first_actor + thread), uint16_t(site)};
                path.begin_epoch();
                if (!(kWrites ? path.write(address, epoch, thread, view) : path.read(address, epoch, thread, view)))
                    rest |= 1u << lane;
            }
        });
        return rest;
    }

    // Also those whose access spans stripes. The fast path rejects them, since they are not aligned.
    LaneMask find_lanes_in_partition(const Warp& warp, const Site& site) const {
        const Partition partition = block.options.partition;
        uint32_t addresses[kWarpSize];
        for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
            const uint32_t first = warp.headers[lane] + site.offset, last = first + site.size - 1;
            addresses[lane] = (first ^ last) >> Partition::kStripeBits ? partition.get_first_address() : first;
        }
        return match_lanes(addresses, partition.get_first_address(), partition.get_address_bits());
    }

    void access_site(uint32_t warp, LaneMask lanes, uint32_t site) {
        const Kind kind = block.sites[site].kind;
        const uint32_t size = block.sites[site].size;
        const uint32_t first_actor = block.clocks.get_actor(kind == Kind::ASYNC_WRITE ? ASYNC_WRITES : SYNCHRONOUS, 0);
        if (kind > Kind::ASYNC_WRITE) throw ReplayStopped{Issue::INVALID_LOG};
        block.shadow.reserve_nodes(2 * kWarpSize * size);
        if (block.options.partition.count > 1) lanes &= find_lanes_in_partition(block.warps[warp], block.sites[site]);
        if (kind == Kind::ATOMIC) has_atomics = true;
        else if (!lanes) return;
        else if (kind == Kind::READ) lanes = access_quickly<false>(warp, lanes, site, first_actor);
        else lanes = access_quickly<true>(warp, lanes, site, first_actor);
        FOR_EACH_LANE(lane, lanes) {
            const uint32_t thread = warp * kWarpSize + lane;
            const uint32_t address = (block.warps[warp].headers[lane] + block.sites[site].offset) & kNoAddress;
            const Access access =
                block.create_access(site, thread, first_actor + thread, address, block.warps[warp].values[lane]);
            if (kind == Kind::READ || kind == Kind::ATOMIC)
                block.shadow.read(access, size, kind == Kind::READ ? kHasRead : kHasAtomic);
            else block.shadow.write(access, size);
        }
    }

public:
    bool has_atomics = false;

    explicit Accesses(BlockState& block) : block(block), commit_times(3 * block.warp_count * kWarpSize) {}

    __attribute__((noinline)) void access_chain(uint32_t warp, LaneMask lanes, uint32_t site) {
        lanes &= ~match_lanes(block.warps[warp].headers, kNoAddress, kNoAddress);
        for (;; ++site, ++block.clocks.now) {
            access_site(warp, lanes, site);
            if (!(block.sites[site].flags & CHAINED)) return;
            if (site + 1 == block.sites.count) throw ReplayStopped{Issue::INVALID_LOG};
        }
    }

    void read_bulk(uint32_t site, uint32_t thread, uint32_t address, uint32_t size) {
        block.shadow.reserve_nodes(size < kSharedBytes ? size : 0);
        block.shadow.note_async_read();
        block.shadow.read(block.create_access(site, thread, block.clocks.get_actor(BULK_READS, thread), address, 0),
                          size, kHasRead);
    }

    void commit_group(Stream stream, uint32_t warp, LaneMask lanes) {
        FOR_EACH_LANE(lane, lanes)
            commit_times[block.clocks.get_actor(stream, warp * kWarpSize + lane)].push_back(block.clocks.now);
    }

    void wait_for_groups(Stream stream, uint32_t warp, LaneMask lanes) {
        FOR_EACH_LANE(lane, lanes) {
            const uint32_t thread = warp * kWarpSize + lane;
            const auto& times = commit_times[block.clocks.get_actor(stream, thread)];
            block.clocks.complete(stream, thread, get_completed_time(times, block.warps[warp].values[lane]));
        }
    }
};

}  // namespace races
