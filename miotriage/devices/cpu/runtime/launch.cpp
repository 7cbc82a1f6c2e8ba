// Distributes a launch's blocks over the calling thread and a thread pool.
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "runtime.h"

#pragma GCC visibility push(default)
extern "C" {
uint3 gridDim, blockDim;
alignas(128) char miotriage_arguments[host::kMaxArgumentBytes];
}
#pragma GCC visibility pop

namespace host {
namespace {

constexpr uint64_t kBatchesPerThread = 32;  // balances the load with little contention on next_block

struct Pool {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t work = PTHREAD_COND_INITIALIZER, idle = PTHREAD_COND_INITIALIZER;
    unsigned thread_count = 0, requested_count = 0, busy_count = 0;
    const Launch* launch = nullptr;
    Outcome* outcome = nullptr;
    uint64_t blocks = 0, batch = 0;
    bool failed = false;
    alignas(64) uint64_t next_block = 0;
} pool;

void run_batches(Worker& self, const Launch& launch) {
    const uint3 grid = launch.grid;
    for (;;) {
        const uint64_t first = __atomic_fetch_add(&pool.next_block, pool.batch, __ATOMIC_RELAXED);
        for (uint64_t index = first; index < first + pool.batch; ++index) {
            if (index >= pool.blocks || __atomic_load_n(&pool.failed, __ATOMIC_RELAXED)) return;
            const uint64_t block = launch.reverse_blocks ? pool.blocks - 1 - index : index, row = block / grid.x;
            run_block(self, {unsigned(block % grid.x), unsigned(row % grid.y), unsigned(row / grid.y)});
        }
    }
}

void run_blocks() {
    Worker& self = *worker;
    if (sigsetjmp(self.failure_jump, 0) == 0) {
        begin_launch(self, *pool.launch);
        run_batches(self, *pool.launch);
    } else if (!__atomic_exchange_n(&pool.failed, true, __ATOMIC_RELAXED)) {
        *pool.outcome = self.outcome;
    }
    self.launch = nullptr;
#ifdef __AVX__
    __builtin_ia32_vzeroupper();  // traced kernels omit it, and SSE code would be slow
#endif
}

bool prepare_thread() {
    if (!worker) worker = acquire_worker();
    if (worker) install_fault_handlers();
    return worker;
}

void* run_pool_thread(void*) {
    if (!prepare_thread()) return nullptr;
    pthread_mutex_lock(&pool.mutex);
    for (;;) {
        while (!pool.requested_count) pthread_cond_wait(&pool.work, &pool.mutex);
        --pool.requested_count;
        ++pool.busy_count;
        pthread_mutex_unlock(&pool.mutex);
        run_blocks();
        pthread_mutex_lock(&pool.mutex);
        pool.requested_count = 0;  // no block is left
        if (--pool.busy_count == 0) pthread_cond_signal(&pool.idle);
    }
}

// Pool threads block the signals that Python handles.
void grow_pool(unsigned thread_count) {
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int fault : kFaultSignals) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (pthread_t thread; pool.thread_count < thread_count; ++pool.thread_count)
        if (pthread_create(&thread, nullptr, run_pool_thread, nullptr)) break;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

__attribute__((constructor)) void reset_pool_after_fork() {
    pthread_atfork(nullptr, nullptr, [] { pool = Pool{}; });
}

int describe_library(dl_phdr_info* library, size_t, void* data) {
    auto* launch = static_cast<Launch*>(data);
    const uintptr_t entry = reinterpret_cast<uintptr_t>(launch->run_thread);
    unsigned shared = 0;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
        const auto& segment = library->dlpi_phdr[i];
        const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
        if (segment.p_type == PT_TLS) shared = segment.p_memsz;
        if (segment.p_type == PT_LOAD && entry - start < segment.p_memsz) {
            launch->library = library->dlpi_addr;
            launch->code_start = start;
            launch->code_end = start + segment.p_memsz;
        }
    }
    launch->static_shared = shared;
    return launch->code_end != 0;
}

}  // namespace
}  // namespace host

using namespace host;

// Sets the code range and static shared size from the library that contains `launch->run_thread`.
EXPORT void miotriage_describe(Launch* launch) { dl_iterate_phdr(describe_library, launch); }

EXPORT bool miotriage_prepare() { return prepare_thread(); }

// One launch at a time: the caller holds a lock.
EXPORT void miotriage_launch(const Launch* launch, const char* arguments, size_t nbytes, Outcome* outcome) {
    *outcome = {};
    if (!prepare_thread()) {
        *outcome = {.failure = Failure::kCrash, .reason = "no memory for the threads' stacks"};
        return;
    }
    memcpy(miotriage_arguments, arguments, nbytes);
    gridDim = launch->grid;
    blockDim = launch->block;
    const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
    const unsigned thread_count = (blocks < launch->host_threads ? blocks : launch->host_threads) - 1;
    if (thread_count > pool.thread_count) grow_pool(thread_count);

    pthread_mutex_lock(&pool.mutex);
    pool.launch = launch;
    pool.outcome = outcome;
    pool.blocks = blocks;
    pool.batch = 1 + blocks / (kBatchesPerThread * launch->host_threads);
    pool.next_block = 0;
    pool.failed = false;
    pool.requested_count = thread_count;
    pthread_mutex_unlock(&pool.mutex);
    if (thread_count) pthread_cond_broadcast(&pool.work);

    run_blocks();

    // A tiny launch ends before any pool thread wakes, and does not wait for one.
    pthread_mutex_lock(&pool.mutex);
    pool.requested_count = 0;
    while (pool.busy_count) pthread_cond_wait(&pool.idle, &pool.mutex);
    pthread_mutex_unlock(&pool.mutex);
    undo_invalid_accesses();
    fflush(stdout);
}
