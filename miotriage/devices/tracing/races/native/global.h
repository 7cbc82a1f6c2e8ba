// Finds races on the sampled addresses of global memory.
//
// Nothing orders two blocks unless the kernel synchronizes through memory.
#pragma once

#include "contention.h"
#include "digest.h"

namespace races {

class GlobalAnalysis {
    static constexpr uint32_t kFilterBits = 16, kMaxCheckedReads = 256;  // per range, which keeps the time linear
    using Events = std::vector<const GlobalEvent*>;

    const Launch& launch;
    const SiteTable& sites;
    const bool has_barriers;  // otherwise two threads of a block are as unordered as two blocks
    Findings findings;
    std::vector<BlockContention> contentions;  // by sampled block
    Events reads, writes, atomics;             // of the current range

    const Site& get_site(const GlobalEvent* event) const { return sites[event->site]; }
    uint64_t get_end(const GlobalEvent* event) const { return event->address + get_site(event).size; }

    static bool is_same_thread(const GlobalEvent* a, const GlobalEvent* b) {
        return a->block == b->block && a->thread == b->thread;
    }

    bool is_unordered(const GlobalEvent* a, const GlobalEvent* b) const {
        return has_barriers ? a->block != b->block : !is_same_thread(a, b);
    }

    // The writes, and the reads that may overlap one, by address.
    Events collect_events() const {
        Events events;
        std::vector<uint8_t> is_written(1 << kFilterBits);  // by the hash of a line
        const auto visit_lines = [&](const GlobalEvent* event, auto visit) {
            if (event->site >= sites.count || get_site(event).kind > Kind::ATOMIC ||
                event->thread >= launch.thread_count)
                throw ReplayStopped{Issue::INVALID_LOG};
            for (uint64_t line = event->address / kRangeBytes; line * kRangeBytes < get_end(event); ++line)
                visit(is_written[mix_digest(0, line) >> (64 - kFilterBits)]);
        };
        for (uint32_t i = 0; i < launch.global_write_count; ++i) {
            visit_lines(&launch.global_writes[i], [](uint8_t& flag) { flag = true; });
            events.push_back(&launch.global_writes[i]);
        }
        for (uint32_t i = 0; i < launch.global_read_count; ++i) {
            bool may_overlap = false;
            visit_lines(&launch.global_reads[i], [&](uint8_t& flag) { may_overlap |= flag; });
            if (may_overlap) events.push_back(&launch.global_reads[i]);
        }
        // The log's order differs between runs, and the report should not.
        sort_items(events, [](const GlobalEvent* a, const GlobalEvent* b) {
            if (a->address != b->address) return compare_keys(a->address, b->address);
            if (a->block != b->block) return compare_keys(a->block, b->block);
            return compare_keys(uint64_t(a->thread) << 32 | a->site, uint64_t(b->thread) << 32 | b->site);
        });
        return events;
    }

    // Returns whether it is certain.
    bool report_race(const GlobalEvent* a, const GlobalEvent* b, uint64_t address) {
        if (are_incomparable(get_site(a), a->value, get_site(b), b->value)) {
            findings.add({Issue::INCOMPARABLE_VALUES, a->site});
            return false;
        }
        findings.add({Issue::GLOBAL_RACE, a->site, a->thread, b->site, b->thread, 0, address, a->block, b->block});
        return true;
    }

    // If any pair is unordered, so is one that has the first element of either list.
    bool report_unordered_pair(const Events& events, const Events& others, uint64_t address) {
        if (events.empty() || others.empty()) return false;
        for (const GlobalEvent* other : others)
            if (is_unordered(events[0], other)) return report_race(events[0], other, address);
        for (const GlobalEvent* event : events)
            if (is_unordered(event, others[0])) return report_race(event, others[0], address);
        return false;
    }

    bool report_different_values(uint64_t start, uint64_t end) {
        const uint32_t bits = align_value(end - start >= 4 ? ~0u : (1u << 8 * (end - start)) - 1, start, 4);
        const auto get_value = [&](const GlobalEvent* write) {
            return align_value(write->value, write->address, get_site(write).size) & bits;
        };
        Events equal, different;
        for (const GlobalEvent* write : writes)
            (get_value(write) == get_value(writes[0]) ? equal : different).push_back(write);
        return report_unordered_pair(equal, different, start);
    }

    // Threads past a tensor's edge often load a clamped element and discard it, while its owner loads and updates it.
    // Returns the site of that load, or kNone.
    uint32_t find_redundant_site() const {
        for (const GlobalEvent* write : writes)
            if (!is_same_thread(write, writes[0])) return kNone;
        for (const GlobalEvent* read : reads)
            if (!writes.empty() && is_same_thread(read, writes[0])) return read->site;
        return kNone;
    }

    bool may_follow_own_write(const GlobalEvent* read) const {
        for (const GlobalEvent* write : writes)
            if (!is_unordered(write, read) && (!is_same_thread(write, read) || write->site < read->site)) return true;
        return launch.dropped_write_count > 0;
    }

    // Unordered writers store one value here. A read is safe if it follows one of them.
    bool report_unordered_read(uint64_t address, uint32_t redundant_site) {
        for (size_t i = 0; i < reads.size() && i < kMaxCheckedReads; ++i) {
            if (may_follow_own_write(reads[i])) continue;
            for (const GlobalEvent* write : writes) {
                if (!is_unordered(write, reads[i])) continue;
                if (reads[i]->site != redundant_site) return report_race(write, reads[i], address);
                findings.add({Issue::REDUNDANT_READ, redundant_site});
                break;
            }
        }
        return false;
    }

    // Each of `events` covers the whole range.
    void check_range(const Events& events, uint64_t start, uint64_t end) {
        for (Events* list : {&reads, &writes, &atomics}) list->clear();
        for (const GlobalEvent* event : events) {
            const Kind kind = get_site(event).kind;
            (kind == Kind::READ ? reads : kind == Kind::WRITE ? writes : atomics).push_back(event);
        }
        if (reads.size() == events.size() || atomics.size() == events.size()) return;
        const uint32_t redundant_site = find_redundant_site();
        if (report_different_values(start, end) || report_unordered_pair(writes, atomics, start) ||
            report_unordered_pair(atomics, reads, start) || report_unordered_read(start, redundant_site) ||
            !has_barriers)
            return;
        for (uint32_t index = 0; index < launch.block_count; ++index) {
            Events in_block;
            bool is_contended = false;
            for (const GlobalEvent* event : events) {
                // The thread of a collective access is not the one that has the data.
                if (event->block != launch.sampled_blocks[index] || get_site(event).flags & COLLECTIVE) continue;
                in_block.push_back(event);
                is_contended |= event->thread != in_block[0]->thread;
            }
            if (is_contended) contentions[index].add_range(in_block, start, end, redundant_site);
        }
    }

    void check_ranges(const Events& events) {
        Events active;
        uint64_t start = 0;
        for (size_t next = 0; next < events.size() || !active.empty();) {
            if (active.empty()) start = events[next]->address;
            while (next < events.size() && events[next]->address == start) active.push_back(events[next++]);
            uint64_t end = (start / kRangeBytes + 1) * kRangeBytes;
            if (next < events.size() && events[next]->address < end) end = events[next]->address;
            for (const GlobalEvent* event : active)
                if (get_end(event) < end) end = get_end(event);
            if (active.size() > 1 && end > start) check_range(active, start, end);
            size_t kept = 0;
            for (const GlobalEvent* event : active)
                if (get_end(event) > end) active[kept++] = event;
            active.resize(kept);
            start = end;
        }
    }

public:
    GlobalAnalysis(const Launch& launch, const SiteTable& sites)
        : launch(launch), sites(sites),
          has_barriers(sites.kinds >> unsigned(Kind::BARRIER) || sites.flags & (VOLATILE | COLLECTIVE)),
          contentions(launch.block_count, BlockContention(sites)) {}

    Findings run(ShadowStorage& storage) {
        try {
            check_ranges(collect_events());
            for (uint32_t index = 0; index < launch.block_count; ++index)
                contentions[index].find_races(get_block_log(launch, index), launch.sampled_blocks[index], storage,
                                              findings);
        } catch (ReplayStopped stopped) {
            findings.add({stopped.issue});
        }
        if (const Finding* race = findings.find(Issue::GLOBAL_RACE); race && sites.contains(Kind::FENCE)) {
            findings.add({Issue::GLOBAL_SYNCHRONIZATION, race->site});
            findings.remove([](const Finding& finding) { return finding.issue == Issue::GLOBAL_RACE; });
        }
        if (launch.dropped_write_count) findings.add({Issue::GLOBAL_LOG_OVERFLOW});
        return findings;
    }
};

}  // namespace races
