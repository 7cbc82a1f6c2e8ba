// What a device's runtime API calls to reach Python. bridge.cpp implements it, once in each host library.
//
// If Python raises an exception, these functions do not return: control passes to the caller of the host function.
#pragma once
#include <stddef.h>

namespace miotriage_host {

struct LaunchRequest {  // as library.py reads it
    const void* kernel;  // the handle that Device.find_host_kernel receives
    unsigned grid[3], block[3];
    size_t shared_bytes;
    void** arguments;  // the address of each argument
    void* stream;
    const char* untraced;  // why only the vendor's runtime can make this launch, or null
};

// False if Python did not launch the kernel, so that the vendor's runtime must.
bool launch_kernel(const LaunchRequest& request);

// Guarded, poisoned and aligned to 256 bytes. Null outside a call of a host function, as in a static initializer.
void* allocate_memory(size_t nbytes);

// False unless `address` came from allocate_memory.
bool free_memory(void* address);

// Reports a fault if a copy or fill by the API function `function` leaves its buffer or writes to an input.
void check_range(const char* function, const void* address, size_t nbytes, bool writes);

// The trial cannot be `traced`, for this reason.
void report_untraced(const char* reason);

enum class Failure { CRASH = 1, UNSUPPORTED, UNDEFINED };

// Ends the call of the host function with that verdict.
[[noreturn]] void fail(Failure failure, const char* format, ...) __attribute__((format(printf, 2, 3)));

}  // namespace miotriage_host
