// The digest of a block's log covers all that a replay without values reads.
#pragma once

#include <string.h>

#include "clocks.h"

namespace races {

inline uint64_t mix_digest(uint64_t digest, uint64_t word) {
    digest = (digest ^ word) * 0x9E3779B97F4A7C15;
    return digest ^ digest >> 32;
}

inline uint64_t compute_site_digest(const SiteTable& sites) {
    uint64_t digest = sites.count;
    for (uint32_t i = 0; i < sites.count; ++i) {
        uint64_t word;
        memcpy(&word, &sites[i], sizeof word);
        digest = mix_digest(digest, word);
    }
    return digest;
}

// Each lane sums products of its events' halves, offset by a key for each row (the NH hash), which vectorizes.
inline uint64_t compute_warp_digest(const BlockLog& log, const SiteTable& sites, uint32_t warp) {
    const auto get_value_bits = [&](uint32_t header) {  // none of stored data
        const uint32_t site = header >> kAddressBits;
        return -uint32_t(site < sites.count && sites[site].kind > Kind::ASYNC_WRITE);
    };
    const uint32_t first = warp * kWarpSize;
    uint64_t sums[kWarpSize] = {}, key = 1, digest = warp;
    uint32_t counts[kWarpSize], row_count = 0;
    for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
        counts[lane] = log.count_stored(first + lane);
        if (counts[lane] > row_count) row_count = counts[lane];
    }
    const Event* row = &log.get_event(first, 0);
    for (uint32_t index = 0; index < row_count; ++index, row += kWarpSize) {
        uint32_t headers[kWarpSize], values[kWarpSize];
        for (uint32_t lane = 0; lane < kWarpSize; ++lane) {
            const uint32_t stored = -uint32_t(index < counts[lane]);
            headers[lane] = row[lane].header & stored;
            values[lane] = row[lane].value & stored;
        }
        const uint32_t common_bits = get_value_bits(headers[kWarpSize - 1]);
        uint32_t value_bits[kWarpSize];
        for (uint32_t& bits : value_bits) bits = common_bits;
        FOR_EACH_LANE(lane, ~match_lanes(headers, headers[kWarpSize - 1], ~kNoAddress))
            value_bits[lane] = get_value_bits(headers[lane]);
        key = mix_digest(key, index);
        for (uint32_t lane = 0; lane < kWarpSize; ++lane)
            sums[lane] +=
                uint64_t(headers[lane] + uint32_t(key)) * ((values[lane] & value_bits[lane]) + uint32_t(key >> 32));
    }
    for (uint32_t lane = 0; lane < kWarpSize && first + lane < log.thread_count; ++lane) {
        const bool is_truncated = log.counts[first + lane] > counts[lane];
        digest = mix_digest(mix_digest(digest, sums[lane]), 2ull * counts[lane] + is_truncated);
    }
    return digest;
}

}  // namespace races
