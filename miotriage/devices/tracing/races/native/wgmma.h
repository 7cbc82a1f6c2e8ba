// Replays wgmma's asynchronous reads of shared memory.
#pragma once

#include "state.h"

namespace races {

constexpr uint32_t kPieceBytes = 16;

// The canonical layouts of the PTX ISA have `site.size` rows of two pieces each. `value` holds the leading offset, the
// stride offset and the swizzle mode.
template <class Visit>
inline void for_each_wgmma_piece(const Site& site, uint32_t start_address, uint32_t value, Partition partition,
                                 Visit visit) {
    const uint32_t start = start_address / kPieceBytes, leading = value & 0x3FFF, stride = value >> 16 & 0x3FFF;
    const uint32_t width_bits = (4 - (value >> 30)) % 4, width = 1 << width_bits;  // of the swizzle, in pieces
    const bool is_transposed = site.flags & TRANSPOSED, is_swizzled = width > 1;
    for (uint32_t group = 0; group < site.size / 8u; ++group) {
        for (uint32_t half = 0; half < 2; ++half) {
            // A core matrix has 8 pieces, `width` apart.
            const uint32_t offset = !is_swizzled ? group * stride + half * leading
                                    : is_transposed
                                        ? (group >> width_bits) * leading + (group & (width - 1)) + half * stride
                                        : group * stride + half;
            const uint32_t first = (start + offset) * kPieceBytes, last = first + 7 * width * kPieceBytes;
            if (!((first ^ last) >> Partition::kStripeBits) && !partition.contains(first)) continue;
            for (uint32_t row = 0, piece = start + offset; row < 8; ++row, piece += width) {
                const uint32_t address = ((piece ^ (piece >> 3 & (width - 1))) * kPieceBytes) & kNoAddress;
                if (partition.contains(address)) visit(address);
            }
        }
    }
}

class Warpgroups {
    struct Warpgroup {
        Clock clock;                 // of its last wgmma operand
        uint32_t instruction_count;  // of its warps, at that time
        std::vector<uint32_t> commit_times;
    };

    BlockState& block;
    Warpgroup warpgroups[kMaxWarpgroups] = {};
    uint32_t warps_at_wgmma = 0;  // a bit mask
    std::vector<uint32_t> remaining_pieces;

    __attribute__((noinline)) void read_wgmma_operand(Access access) {
        const Site& site = block.sites[access.epoch.site];
        block.shadow.reserve_nodes(4 * site.size * kPieceBytes);
        block.shadow.note_async_read();
        remaining_pieces.clear();
        {
            Shadow::FastPath path(block.shadow, kPieceBytes);
            const auto read_piece = [&](uint32_t address) __attribute__((always_inline)) {
                if (!path.read(address, access.epoch, access.thread, access.view)) remaining_pieces.push_back(+address);
            };
            for_each_wgmma_piece(site, access.address, access.value, block.options.partition, read_piece);
        }
        for (uint32_t address : remaining_pieces) {
            access.address = address;
            block.shadow.read(access, kPieceBytes, kHasRead);
        }
    }

public:
    explicit Warpgroups(BlockState& block) : block(block) {}

    // wgmma is one operation of the warpgroup: it starts once all four warps have issued it, and any warp's wait
    // completes it. Pipelines that release a stage from one thread of each warpgroup rely on that.
    void arrive_at_wgmma(uint32_t warp) {
        const uint32_t warpgroup = warp / kWarpgroupWarps, first = warpgroup * kWarpgroupWarps;
        const uint32_t members = ((1u << kWarpgroupWarps) - 1) << first;
        if (((warps_at_wgmma |= 1u << warp) & members) != members) return;
        warps_at_wgmma &= ~members;
        const uint32_t header = block.warps[first].headers[0], value = block.warps[first].values[0],
                       site = header >> kAddressBits;
        Warpgroup& state = warpgroups[warpgroup];
        uint32_t instruction_count = 0;
        FOR_EACH_LANE(member, members) {
            instruction_count += block.warps[member].instruction_count;
            if (~match_lanes(block.warps[member].headers, header, ~kNoAddress) || ~block.warps[member].get_live_lanes())
                throw ReplayStopped{Issue::DEADLOCK};
            block.warps[member].runnable = ~0u;
        }
        const uint32_t actor = block.clocks.get_warpgroup_actor(warpgroup);
        if (block.sites[site].kind == Kind::WGMMA_COMMIT) return state.commit_times.push_back(block.clocks.now);
        if (block.sites[site].kind == Kind::WGMMA_WAIT) {
            const uint32_t time = get_completed_time(state.commit_times, value);
            FOR_EACH_LANE(member, members)
                block.clocks.update_views(member, ~0u,
                                          [&](Clock& view) { view[actor] = view[actor] > time ? view[actor] : time; });
            return;
        }
        // The clock of the operand before still holds if each warp has executed nothing else since.
        if (instruction_count != state.instruction_count + kWarpgroupWarps || state.clock.empty()) {
            block.clocks.clear_clock(state.clock);
            FOR_EACH_LANE(member, members) block.clocks.release(member, ~0u, state.clock);
        }
        state.instruction_count = instruction_count;
        // The PTX ISA requires equal descriptors.
        FOR_EACH_LANE(member, members) {
            if (block.warps[member].headers[0] != header || block.warps[member].values[0] != value)
                throw ReplayStopped{Issue::DEADLOCK};
        }
        read_wgmma_operand({{block.clocks.now, uint16_t(actor), uint16_t(site)},
                            first * kWarpSize,
                            state.clock.data(),
                            header & kNoAddress,
                            value});
    }
};

}  // namespace races
