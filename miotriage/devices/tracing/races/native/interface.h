// The analyzer's input and output. library.py has the same definitions.
#pragma once

#include <vector>

#include "events.h"

namespace races {

struct Launch {
    const Site* sites;
    const Event* events;
    const uint32_t* counts;
    const uint64_t* sampled_blocks;
    const GlobalEvent *global_reads, *global_writes;
    uint32_t site_count, block_count, thread_count, capacity;
    uint32_t global_read_count, global_write_count, dropped_write_count;
};

// In the order of the report.
enum class Issue : uint32_t {
    NONE,
    DIVERGENT_BARRIER,
    CALLER_NOT_IN_MASK,
    EXITED_LANE,
    SHARED_RACE,
    GLOBAL_RACE,
    UNINITIALIZED,
    // Reasons why races were not checked.
    SHARED_SYNCHRONIZATION,
    GLOBAL_SYNCHRONIZATION,
    CONVERGENCE,
    REDUNDANT_READ,
    INCOMPARABLE_VALUES,
    DEADLOCK,
    INVALID_LOG,
    RESOURCE_LIMIT,
    LOG_OVERFLOW,
    GLOBAL_LOG_OVERFLOW,
};

constexpr uint32_t kNone = ~0u;

struct Finding {
    Issue issue;
    uint32_t site = kNone, thread = kNone, other_site = kNone, other_thread = kNone;
    uint32_t launch = 0;
    uint64_t address = 0, block = 0, other_block = 0;
};

// One finding for each issue and unordered pair of sites.
class Findings {
    static constexpr unsigned kMaxPerIssue = 16;

public:
    std::vector<Finding> list;

    __attribute__((noinline)) void add(const Finding& finding) {
        unsigned count = 0;
        for (const Finding& known : list) {
            if (known.issue != finding.issue || known.launch != finding.launch) continue;
            if (known.site == finding.site && known.other_site == finding.other_site) return;
            if (known.site == finding.other_site && known.other_site == finding.site) return;
            ++count;
        }
        if (count < kMaxPerIssue) list.push_back(finding);
    }

    template <class Predicate>
    const Finding* find(Predicate predicate) const {
        for (const Finding& finding : list)
            if (predicate(finding)) return &finding;
        return nullptr;
    }

    const Finding* find(Issue issue) const {
        return find([=](const Finding& finding) { return finding.issue == issue; });
    }

    template <class Predicate>
    void remove(Predicate predicate) {
        Findings kept;
        for (const Finding& finding : list)
            if (!predicate(finding)) kept.add(finding);
        list.swap(kept.list);
    }
};

struct SiteTable {
    const Site* sites;
    uint32_t count;
    uint32_t kinds = 0, flags = 0;  // a bit for each that occurs

    SiteTable(const Site* sites, uint32_t count) : sites(sites), count(count) {
        for (uint32_t i = 0; i < count; ++i) {
            kinds |= 1u << (unsigned(sites[i].kind) & 31);
            flags |= sites[i].flags;
        }
    }

    const Site& operator[](uint32_t index) const { return sites[index]; }
    bool contains(Kind kind) const { return kinds >> unsigned(kind) & 1; }
};

// One block's part of the log.
struct BlockLog {
    const Event* events;
    const uint32_t* counts;
    uint32_t thread_count, capacity;

    uint32_t count_warps() const { return (thread_count + kWarpSize - 1) / kWarpSize; }
    uint32_t count_stored(uint32_t thread) const {
        return thread >= thread_count ? 0 : counts[thread] < capacity ? counts[thread] : capacity;
    }
    const Event& get_event(uint32_t thread, uint32_t index) const {
        return events[compute_event_index(thread / kWarpSize, capacity, index, thread % kWarpSize)];
    }
};

constexpr uint32_t kMaxThreads = 1024;
constexpr uint32_t kSharedBytes = 1u << kAddressBits;

// Byte `a` of the stored data is byte `a % 4` of the result.
inline uint32_t align_value(uint32_t value, uint64_t address, uint32_t size) {
    if (size == 1) return (value & 0xFF) * 0x01010101;
    if (size == 2) value = (value & 0xFFFF) * 0x00010001;
    const uint32_t bits = address % 4 * 8;
    return value << bits | value >> (-bits & 31);
}

// `site` and `other` are entries of one table. Two chains that overlap at one site also overlap at their first.
inline bool has_unrelated_value(const Site& site, const Site& other) {
    return &site != &other && (site.flags | other.flags) & INDIRECT_VALUE;
}

// A wide store's value is a hash, which says nothing about a narrower store unless it stands for zeros.
inline bool are_incomparable(const Site& site, uint32_t value, const Site& other, uint32_t other_value) {
    if (has_unrelated_value(site, other)) return site.kind != Kind::BULK_WRITE && other.kind != Kind::BULK_WRITE;
    if (site.kind != Kind::WRITE || other.kind != Kind::WRITE || site.size == other.size) return false;
    return site.size > other.size ? site.size > 4 && value : other.size > 4 && other_value;
}

}  // namespace races
