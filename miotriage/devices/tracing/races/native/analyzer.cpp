// The library's entry points, and the division of an analysis into tasks.
#include <sys/mman.h>

#include "global.h"
#include "workers.h"

namespace races {
namespace {

constexpr uint32_t kCacheSize = 1 << 12, kMaxPartitions = 4;
constexpr uint64_t kEventsPerWorker = 1 << 15;  // fewer do not repay the start of a thread

// The outcome of a log without alarms.
struct CacheEntry {
    uint64_t digest;
    Issue unchecked;
};

pthread_mutex_t shared_mutex = PTHREAD_MUTEX_INITIALIZER;  // for the two below
CacheEntry cache[kCacheSize];
ShadowStorage* free_storage;

// Storage is kept for later analyses, since its page faults cost more than a replay.
struct StorageLease {
    ShadowStorage* storage;

    StorageLease() {
        Lock lock(shared_mutex);
        if (free_storage) {
            storage = free_storage;
            free_storage = storage->next_free;
            return;
        }
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        storage = static_cast<ShadowStorage*>(mmap(nullptr, sizeof *storage, PROT_READ | PROT_WRITE, flags, -1, 0));
        if (storage == MAP_FAILED) throw std::bad_alloc();
    }

    ~StorageLease() {
        Lock lock(shared_mutex);
        storage->next_free = free_storage;
        free_storage = storage;
    }
};

}  // namespace

class Analysis : public PhasedJob {
    // DIGEST has a task for each warp. SCREEN has one for each partition of each new log, and one for each global log.
    // REPORT has one for each log with an alarm.
    enum Phase : uint32_t { DIGEST = 1, SCREEN, REPORT };

    struct Job {
        uint32_t launch, block;  // kNone for the global log
        uint64_t digest;         // the sum of its warps' digests
        Job* original;           // the job that screens this log; null if it was in the cache
        Screening screenings[kMaxPartitions];
        Findings findings;
    };

    struct Task {
        Job* job;
        uint32_t part;  // a warp or a partition
    };

    std::vector<Launch> launches;
    std::vector<SiteTable> site_tables;
    std::vector<Job> jobs;
    std::vector<Task> tasks;
    uint32_t worker_count, partition_count = 1;
    bool is_out_of_memory = false;

    BlockLog get_log(const Job& job) const { return get_block_log(launches[job.launch], job.block); }

    void add_tasks(Job& job, uint32_t count) {
        for (uint32_t part = 0; part < count; ++part) tasks.push_back({&job, part});
    }

    void plan_screening() {
        std::vector<Job*> originals;
        for (Job& job : jobs) {
            if (job.block == kNone) continue;
            job.digest = mix_digest(job.digest, compute_site_digest(site_tables[job.launch]));
            if (Lock lock(shared_mutex); cache[job.digest % kCacheSize].digest == job.digest) {
                job.screenings[0].unchecked = cache[job.digest % kCacheSize].unchecked;
                continue;
            }
            for (Job* other : originals)
                if (other->digest == job.digest) job.original = other;
            if (!job.original) originals.push_back(job.original = &job);
        }
        while (partition_count < kMaxPartitions && 2 * partition_count * originals.size() <= worker_count)
            partition_count *= 2;
        for (Job* job : originals) add_tasks(*job, partition_count);
        for (Job& job : jobs)
            if (job.block == kNone) add_tasks(job, 1);
    }

    void plan_report() {
        for (Job& job : jobs) {
            Screening result;
            for (const Screening& part : (job.original ? *job.original : job).screenings) {
                result.has_alarm |= part.has_alarm;
                if (part.unchecked != Issue::NONE) result.unchecked = part.unchecked;
            }
            // Each block is replayed with its own values, which the digest does not cover.
            if (result.has_alarm) add_tasks(job, 1);
            else if (result.unchecked != Issue::NONE) job.findings.add({result.unchecked});
            if (Lock lock(shared_mutex); job.original && !result.has_alarm && !is_out_of_memory)
                cache[job.digest % kCacheSize] = {job.digest, result.unchecked};
        }
    }

    bool begin_phase(uint32_t phase, uint32_t& task_count) override try {
        tasks.clear();
        if (phase == DIGEST) {
            for (Job& job : jobs)
                if (job.block != kNone) add_tasks(job, get_log(job).count_warps());
        }
        if (phase == SCREEN) plan_screening();
        if (phase == REPORT) plan_report();
        task_count = tasks.size();
        return phase <= REPORT;
    } catch (const std::bad_alloc&) {
        is_out_of_memory = true;
        return false;
    }

    void run_task(uint32_t phase, uint32_t index) override try {
        const auto [job, part] = tasks[index];
        const Launch& launch = launches[job->launch];
        const SiteTable& sites = site_tables[job->launch];
        if (phase == DIGEST) {
            __atomic_fetch_add(&job->digest, compute_warp_digest(get_log(*job), sites, part), __ATOMIC_RELAXED);
            return;
        }
        const StorageLease lease;
        if (job->block == kNone) {
            job->findings = GlobalAnalysis(launch, sites).run(*lease.storage);
        } else if (phase == SCREEN) {
            job->screenings[part] = screen_block(get_log(*job), sites, {part, partition_count}, *lease.storage);
        } else {
            job->findings = analyze_block(get_log(*job), sites, *lease.storage);
            for (Finding& finding : job->findings.list)
                finding.block = finding.other_block = launch.sampled_blocks[job->block];
        }
    } catch (const std::bad_alloc&) {
        __atomic_store_n(&is_out_of_memory, true, __ATOMIC_RELAXED);
    }

public:
    Analysis(const Launch* first, uint32_t count, uint32_t worker_limit) : launches(first, first + count) {
        uint64_t event_count = 0;
        for (uint32_t index = 0; index < count; ++index) {
            const Launch& launch = launches[index];
            site_tables.emplace_back(launch.sites, launch.site_count);
            for (uint32_t block = 0; block < launch.block_count; ++block) {
                jobs.push_back({index, block});
                const BlockLog log = get_log(jobs.back());
                for (uint32_t thread = 0; thread < log.thread_count; thread += kWarpSize)
                    event_count += uint64_t(kWarpSize) * log.count_stored(thread);
            }
            if (launch.global_write_count) jobs.push_back({index, kNone});
        }
        if (worker_limit > kMaxWorkers) worker_limit = kMaxWorkers;
        worker_count =
            event_count / kEventsPerWorker < worker_limit ? event_count / kEventsPerWorker + 1 : worker_limit;
        start_job(worker_count);
    }

    // Keeps the first `capacity` findings in the order of Issue, launch and block.
    uint32_t wait_for_findings(Finding* output, uint32_t capacity) {
        finish_job();
        Findings findings;
        if (is_out_of_memory) findings.add({Issue::RESOURCE_LIMIT});
        for (const Job& job : jobs) {
            for (Finding finding : job.findings.list) {
                finding.launch = job.launch;
                findings.add(finding);
            }
        }
        uint32_t count = 0;
        for (uint32_t issue = 0; issue <= uint32_t(Issue::GLOBAL_LOG_OVERFLOW); ++issue)
            for (const Finding& finding : findings.list)
                if (uint32_t(finding.issue) == issue && count < capacity) output[count++] = finding;
        return count;
    }
};

}  // namespace races

#define EXPORT extern "C" __attribute__((visibility("default")))

// A launch has at most kMaxThreads threads in a block.
EXPORT races::Analysis* miotriage_start_analysis(const races::Launch* launches, uint32_t count, uint32_t worker_limit) {
    return new races::Analysis(launches, count, worker_limit);
}

EXPORT uint32_t miotriage_finish_analysis(races::Analysis* analysis, races::Finding* findings, uint32_t capacity) {
    const uint32_t count = analysis->wait_for_findings(findings, capacity);
    delete analysis;
    return count;
}
