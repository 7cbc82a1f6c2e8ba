// A host thread's memory: its fibers' stacks, its block's shared memory, and a span of each private region.
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime.h"

namespace host {

HOST_THREAD_LOCAL Worker* worker;
uintptr_t private_regions;

namespace {

constexpr int kMaxStackGuards = 12000;  // each costs two of the 65,530 mappings that Linux allows a process
constexpr size_t kSharedBytes = 256 << 10;
constexpr size_t kSharedPadding = 64 << 10;  // GPUs do not fault on small shared memory overruns either
constexpr size_t kSharedGuard = size_t{1} << 30;

int stack_guards;
Worker* workers[kMaxWorkers];
bool is_worker_taken[kMaxWorkers];
pthread_key_t worker_key;

char* reserve_memory(size_t nbytes, int protection) {
    void* memory = mmap(nullptr, nbytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    madvise(memory, nbytes, MADV_NOHUGEPAGE);
    return static_cast<char*>(memory);
}

__attribute__((constructor)) void reserve_private_regions() {
    const auto start = reinterpret_cast<uintptr_t>(reserve_memory((kPrivateRegions + 1) * kRegionBytes, PROT_NONE));
    private_regions = start + -start % kRegionBytes;
    pthread_key_create(&worker_key, [](void* self) {
        __atomic_clear(&is_worker_taken[static_cast<Worker*>(self)->index], __ATOMIC_RELEASE);
    });
}

Worker* create_worker(unsigned index) {
    auto* self = reinterpret_cast<Worker*>(reserve_memory(sizeof(Worker), PROT_READ | PROT_WRITE));
    char* shared = reserve_memory(2 * kSharedGuard + kSharedBytes, PROT_NONE);
    if (!self || !shared || !private_regions) return nullptr;
    self->index = index;
    if (!map_span(*self, kStackRegion, kSpanBytes)) return nullptr;
    self->stacks = reinterpret_cast<char*>(get_span(*self, kStackRegion));
    self->shared = shared + kSharedGuard;
    if (mprotect(self->shared - kSharedPadding, kSharedBytes + 2 * kSharedPadding, PROT_READ | PROT_WRITE))
        return nullptr;
    memset(self->shared - kPage, kPoison, kPage);
    return self;
}

}  // namespace

// It is the calling thread's until that exits.
Worker* acquire_worker() {
    for (unsigned index = 0; index < kMaxWorkers; ++index) {
        if (__atomic_test_and_set(&is_worker_taken[index], __ATOMIC_ACQUIRE)) continue;
        if (!workers[index]) workers[index] = create_worker(index);
        pthread_setspecific(worker_key, workers[index]);
        return workers[index];
    }
    return nullptr;
}

bool map_span(Worker& self, size_t region, size_t nbytes) {
    if (nbytes <= self.mapped_bytes[region]) return true;
    char* span = reinterpret_cast<char*>(get_span(self, region));
    if (nbytes > kSpanBytes || mprotect(span, nbytes, PROT_READ | PROT_WRITE)) return false;
    self.mapped_bytes[region] = nbytes;
    return true;
}

void guard_stacks(Worker& self, unsigned count) {
    for (unsigned& next = self.stacks_guarded; next < count; ++next)
        if (next == 0 || __atomic_fetch_add(&stack_guards, 1, __ATOMIC_RELAXED) < kMaxStackGuards)
            mprotect(self.stacks + next * kStackBytes, kPage, PROT_NONE);
}

bool is_in_stacks(const Worker& self, uintptr_t address) {
    return address - reinterpret_cast<uintptr_t>(self.stacks) < kMaxThreads * kStackBytes;
}

bool is_near_shared(const Worker& self, uintptr_t address) {
    return address - reinterpret_cast<uintptr_t>(self.shared - kSharedGuard) < 2 * kSharedGuard + kSharedBytes;
}

}  // namespace host

using namespace host;

EXPORT bool miotriage_is_shared(const void* pointer) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    if (get_private_region(address) >= kArrayRegions) return is_near_shared(*worker, address);
    return locate_array_access(*worker, address, get_current_thread(*worker)).space == Space::kShared;
}
