// Decides what one block's log shows: replays it, and withdraws alarms that rest on synchronization it cannot model.
#pragma once

#include "replay.h"

namespace races {

inline bool needs_happens_before(const Finding& finding) {
    return finding.issue == Issue::SHARED_RACE || finding.issue == Issue::UNINITIALIZED;
}

inline void withdraw_alarms(Findings& findings, Finding reason) {
    findings.remove(needs_happens_before);
    findings.add(reason);
}

// Returns false if the replay met a conflict that only the stored values can decide.
inline bool replay_block(const BlockLog& log, const SiteTable& sites, ReplayOptions options, ShadowStorage& storage,
                         Findings& findings) {
    findings.list.clear();
    Replay replay(log, sites, options, storage, findings);
    const Issue end = replay.run();
    if (end == Issue::SHARED_RACE) return false;
    const bool may_lock = replay.has_atomics() && sites.contains(Kind::FENCE);
    const Finding* const flag_race = findings.find([&](const Finding& finding) {
        if (finding.issue != Issue::SHARED_RACE) return false;
        return may_lock || (sites[finding.site].flags | sites[finding.other_site].flags) & VOLATILE;
    });
    if (flag_race) withdraw_alarms(findings, {Issue::SHARED_SYNCHRONIZATION, flag_race->site});
    if (end == Issue::DEADLOCK || end == Issue::INVALID_LOG) withdraw_alarms(findings, {end});
    if (end == Issue::LOG_OVERFLOW || end == Issue::RESOURCE_LIMIT) {
        // The missing events may include the write of a flag.
        may_lock || sites.flags& VOLATILE ? withdraw_alarms(findings, {end}) : findings.add({end});
    }
    return true;
}

// The first replay of a log, which nearly always is the only one. Its outcome depends only on the log's digest.
struct Screening {
    bool has_alarm = false;  // possibly; analyze_block decides
    Issue unchecked = Issue::NONE;
};

inline Screening screen_block(const BlockLog& log, const SiteTable& sites, Partition partition,
                              ShadowStorage& storage) {
    Findings findings;
    if (!replay_block(log, sites, {false, false, partition}, storage, findings)) return {true};
    if (findings.find([](const Finding& finding) { return finding.site != kNone; })) return {true};
    return {false, findings.list.empty() ? Issue::NONE : findings.list[0].issue};
}

inline Findings analyze_block(const BlockLog& log, const SiteTable& sites, ShadowStorage& storage) {
    Findings findings;
    replay_block(log, sites, {true, false}, storage, findings);
    const Finding* const race = findings.find(Issue::SHARED_RACE);
    if (race && (sites.contains(Kind::SHUFFLE) || sites.contains(Kind::WARP_CONVERGE))) {
        const uint32_t site = race->site;
        Findings converged;
        replay_block(log, sites, {true, true}, storage, converged);
        if (converged.find(Issue::DEADLOCK)) {  // the votes' masks do not match, so only other warps are unordered
            findings.remove([](const Finding& finding) {
                return needs_happens_before(finding) &&
                       (finding.other_thread == kNone ||
                        finding.thread / kWarpSize == finding.other_thread / kWarpSize);
            });
        } else {
            findings = converged;
        }
        if (!findings.find(Issue::SHARED_RACE)) findings.add({Issue::CONVERGENCE, site});
    }
    // A read that the replay put before the write that it races with is no second defect.
    findings.remove([&](const Finding& read) {
        return read.issue == Issue::UNINITIALIZED && findings.find([&](const Finding& other) {
            return other.issue == Issue::SHARED_RACE && (other.site == read.site || other.other_site == read.site);
        });
    });
    return findings;
}

}  // namespace races
