// Finds races on global memory within a sampled block: the accesses are merged into the block's synchronization events,
// and replayed as if they were shared accesses.
#pragma once

#include <stdlib.h>

#include "block.h"

namespace races {

template <class Item, class Compare>
void sort_items(std::vector<Item>& items, Compare) {
    if (items.empty()) return;
    qsort(items.data(), items.size(), sizeof(Item), [](const void* a, const void* b) -> int {
        return Compare{}(*static_cast<const Item*>(a), *static_cast<const Item*>(b));
    });
}

inline int compare_keys(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

inline BlockLog get_block_log(const Launch& launch, uint32_t index) {
    const uint64_t first_warp = uint64_t(index) * ((launch.thread_count + kWarpSize - 1) / kWarpSize);
    return {launch.events + compute_event_index(first_warp, launch.capacity, 0, 0),
            launch.counts + first_warp * kWarpSize, launch.thread_count, launch.capacity};
}

constexpr uint32_t kRangeBytes = 16;  // a range lies within one aligned line of this size

// The global accesses that several threads of one sampled block make to the same bytes.
class BlockContention {
    static constexpr uint32_t kMaxRanges = kSharedBytes / kRangeBytes - 1;

    struct Segment {
        const GlobalEvent* event;
        Event replayed;
    };

    struct Origin {
        uint32_t site;
        bool is_redundant, has_value;  // other than 0

        bool operator==(const Origin&) const = default;
    };

    const SiteTable& original;
    std::vector<Site> sites;  // the original ones, then one for each origin
    std::vector<Origin> origins;
    std::vector<uint64_t> starts;  // of the ranges, each of which has a line in the replay
    std::vector<Segment> segments;

    uint32_t get_or_add_site(Origin origin, uint32_t size) {
        for (uint32_t i = 0; i < origins.size(); ++i)
            if (origins[i] == origin && sites[original.count + i].size == size) return original.count + i;
        if (sites.size() == kMaxSites) throw ReplayStopped{Issue::RESOURCE_LIMIT};
        origins.push_back(origin);
        const Site& site = original[origin.site];
        sites.push_back({site.kind, uint8_t(site.flags & VOLATILE), uint16_t(size), 0});
        return sites.size() - 1;
    }

    // Calls `append` with the thread's synchronization events and segments.
    template <class Append>
    void merge_events(const BlockLog& log, uint32_t thread, size_t& next_segment, Append append) const {
        for (uint32_t index = 0, count = log.count_stored(thread); index <= count; ++index) {
            for (; next_segment < segments.size(); ++next_segment) {
                const GlobalEvent* const event = segments[next_segment].event;
                if (event->thread > thread || (event->thread == thread && event->position > index)) break;
                if (event->thread == thread) append(segments[next_segment].replayed);
            }
            if (index == count) break;
            const Event event = log.get_event(thread, index);
            if (event.header >> kAddressBits >= original.count) throw ReplayStopped{Issue::INVALID_LOG};
            const Site& site = original[event.header >> kAddressBits];
            if (site.kind <= Kind::WRITE && site.flags & COLLECTIVE) append({event.header | kNoAddress, 0});
            else if (site.kind >= Kind::BARRIER && site.kind <= Kind::MBARRIER_WAIT_STATE) append(event);
        }
    }

public:
    explicit BlockContention(const SiteTable& original) : original(original) {}

    void add_range(const std::vector<const GlobalEvent*>& events, uint64_t start, uint64_t end,
                   uint32_t redundant_site) {
        if (starts.size() == kMaxRanges) return;
        if (sites.empty()) sites.assign(original.sites, original.sites + original.count);
        const uint32_t address = starts.size() * kRangeBytes + start % kRangeBytes, bits = start % 4 * 8;
        starts.push_back(start);
        for (const GlobalEvent* event : events) {
            const uint32_t site =
                get_or_add_site({event->site, event->site == redundant_site, event->value != 0}, end - start);
            const uint32_t value = align_value(event->value, event->address, original[event->site].size);
            segments.push_back({event, {site << kAddressBits | address, value >> bits | value << (-bits & 31)}});
        }
    }

    void find_races(const BlockLog& log, uint64_t block, ShadowStorage& storage, Findings& findings) {
        if (segments.empty()) return;
        // Reads and writes have separate logs, so between two events the order of the sites stands for program order.
        sort_items(segments, [](const Segment& left, const Segment& right) {
            const GlobalEvent &a = *left.event, &b = *right.event;
            if (a.thread != b.thread) return compare_keys(a.thread, b.thread);
            return compare_keys(uint64_t(a.position) << 32 | a.site, uint64_t(b.position) << 32 | b.site);
        });
        std::vector<uint32_t> counts(log.count_warps() * kWarpSize);
        uint32_t capacity = 0;
        size_t next_segment = 0;
        for (uint32_t thread = 0; thread < log.thread_count; ++thread) {
            merge_events(log, thread, next_segment, [&](Event) { ++counts[thread]; });
            if (counts[thread] > capacity) capacity = counts[thread];
        }
        // A truncated thread is padded to the capacity with events that access nothing.
        std::vector<Event> events(counts.size() * capacity, Event{original.count << kAddressBits | kNoAddress, 0});
        next_segment = 0;
        for (uint32_t thread = 0; thread < log.thread_count; ++thread) {
            uint32_t index = 0;
            merge_events(log, thread, next_segment, [&](Event event) {
                events[compute_event_index(thread / kWarpSize, capacity, index++, thread % kWarpSize)] = event;
            });
            if (log.counts[thread] > log.capacity) counts[thread] = capacity + 1;
        }
        const BlockLog merged{events.data(), counts.data(), log.thread_count, capacity};
        const Findings replayed = analyze_block(merged, SiteTable(sites.data(), sites.size()), storage);
        for (const Finding& found : replayed.list) {
            if (found.site == kNone) findings.add(found);
            if (found.site == kNone || found.site < original.count || found.issue == Issue::UNINITIALIZED) continue;
            const Origin origin = origins[found.site - original.count];
            if (found.issue != Issue::SHARED_RACE) {
                findings.add(
                    {found.issue == Issue::SHARED_SYNCHRONIZATION ? Issue::GLOBAL_SYNCHRONIZATION : found.issue,
                     origin.site});
                continue;
            }
            const Origin other = origins[found.other_site - original.count];
            if (original.flags & VOLATILE) findings.add({Issue::GLOBAL_SYNCHRONIZATION, origin.site});
            else if (origin.is_redundant || other.is_redundant)
                findings.add({Issue::REDUNDANT_READ, origin.is_redundant ? origin.site : other.site});
            else if (are_incomparable(original[origin.site], origin.has_value, original[other.site], other.has_value))
                findings.add({Issue::INCOMPARABLE_VALUES, origin.site});
            else
                findings.add({Issue::GLOBAL_RACE, origin.site, found.thread, other.site, found.other_thread, 0,
                              starts[found.address / kRangeBytes], block, block});
        }
    }
};

}  // namespace races
