// Runs a job's phases one after another, and the tasks of a phase on several threads.
#pragma once

#include <pthread.h>
#include <stdint.h>

namespace races {

class Lock {
    pthread_mutex_t& mutex;

public:
    explicit Lock(pthread_mutex_t& mutex) : mutex(mutex) { pthread_mutex_lock(&mutex); }
    ~Lock() { pthread_mutex_unlock(&mutex); }
};

// Threads last for one job, so that none is missing after a fork.
class PhasedJob {
public:
    static constexpr uint32_t kMaxWorkers = 12;

private:
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;  // for all that follows
    pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    pthread_t workers[kMaxWorkers];
    uint32_t max_workers = 0, worker_count = 0, idle_count = 0;
    uint32_t phase = 0, task_count = 0, started_count = 0, finished_count = 0;
    bool is_finished = false;

    // Each worker starts up to two more, so the caller pays for one thread.
    void start_workers(uint32_t count) {
        while (count-- && worker_count < max_workers) {
            const auto run = [](void* job) -> void* { return static_cast<PhasedJob*>(job)->run_tasks(), nullptr; };
            if (pthread_create(&workers[worker_count], nullptr, run, this)) return;
            ++worker_count;
        }
    }

    void run_tasks() {
        Lock lock(mutex);
        while (!is_finished) {
            if (started_count < task_count) {
                const uint32_t index = started_count++, current_phase = phase;
                if (!idle_count) start_workers(task_count - started_count < 2 ? task_count - started_count : 2);
                pthread_mutex_unlock(&mutex);
                run_task(current_phase, index);
                pthread_mutex_lock(&mutex);
                ++finished_count;
            } else if (finished_count == task_count) {
                started_count = finished_count = 0;
                is_finished = !begin_phase(++phase, task_count);
                pthread_cond_broadcast(&changed);
            } else {
                ++idle_count;
                pthread_cond_wait(&changed, &mutex);
                --idle_count;
            }
        }
    }

protected:
    // Phases count from 1. Returns false after the last. It must not throw, nor must `run_task`.
    virtual bool begin_phase(uint32_t phase, uint32_t& task_count) = 0;
    virtual void run_task(uint32_t phase, uint32_t index) = 0;

public:
    virtual ~PhasedJob() = default;

    void start_job(uint32_t worker_limit) {
        Lock lock(mutex);
        max_workers = worker_limit;
        start_workers(1);
    }

    // The caller runs tasks too, and all of them if no thread could be started.
    void finish_job() {
        run_tasks();
        while (worker_count) pthread_join(workers[--worker_count], nullptr);
    }
};

}  // namespace races
