// Replaces a prebuilt library's allocation functions. CUDA and HIP agree on their signatures and on these statuses.
#include "miotriage_bridge.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

enum Status { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2 };

EXPORT Status miotriage_malloc(void** address, size_t nbytes) {
    if (!address) return INVALID_VALUE;
    *address = nbytes ? miotriage_host::allocate_memory(nbytes) : nullptr;
    return *address || !nbytes ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT Status miotriage_free(void* address) {
    return !address || miotriage_host::free_memory(address) ? SUCCESS : INVALID_VALUE;
}
