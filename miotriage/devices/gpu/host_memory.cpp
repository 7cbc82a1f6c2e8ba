// Wraps the memory and device functions of a vendor's runtime. VENDOR is cuda or hip, whose types and statuses here are equal.
#include <stdint.h>

#include "miotriage_bridge.h"
#include "miotriage_wrap.h"

using namespace miotriage_host;

extern "C" Status API(StreamIsCapturing)(Stream, int*);

const char* miotriage_host::unguarded_reason;

bool miotriage_host::is_capturing(Stream stream) {
    int status = 0;
    return stream && API(StreamIsCapturing)(stream, &status) == SUCCESS && status;
}

static bool allocate_guarded(void** address, size_t nbytes) {
    if (!address || !nbytes) return false;
    if (!(*address = allocate_memory(nbytes))) unguarded_reason = "memory from a static initializer is not guarded";
    return *address;
}

static void check_copy(const char* function, void* destination, const void* source, size_t nbytes) {
    check_range(function, destination, nbytes, true);
    check_range(function, source, nbytes, false);
}

WRAP(Malloc, void** address, size_t nbytes) {
    return allocate_guarded(address, nbytes) ? SUCCESS : REAL(Malloc)(address, nbytes);
}

WRAP(MallocPitch, void** address, size_t* pitch, size_t width, size_t height) {
    *pitch = (width + 511) / 512 * 512;
    return allocate_guarded(address, *pitch * height) ? SUCCESS : REAL(MallocPitch)(address, pitch, width, height);
}

WRAP(MallocManaged, void** address, size_t nbytes, unsigned flags) {
    unguarded_reason = "managed memory is not guarded";
    return REAL(MallocManaged)(address, nbytes, flags);
}

WRAP(Free, void* address) { return address && free_memory(address) ? SUCCESS : REAL(Free)(address); }

// The worker has selected the device, and its context holds the tensors.
extern "C" Status API(DeviceSynchronize)();
WRAP(DeviceReset, void) { return API(DeviceSynchronize)(); }
WRAP(SetDevice, int) { return SUCCESS; }

#define WRAP_STREAM_FUNCTIONS(SYNCHRONOUS, STREAM)                                                                \
    WRAP(MallocAsync##STREAM, void** address, size_t nbytes, Stream stream) {                                     \
        if (!is_capturing(stream) && allocate_guarded(address, nbytes)) return SUCCESS;                           \
        return REAL(MallocAsync##STREAM)(address, nbytes, stream);                                                \
    }                                                                                                             \
    WRAP(MallocFromPoolAsync##STREAM, void** address, size_t nbytes, void* pool, Stream stream) {                 \
        if (!is_capturing(stream) && allocate_guarded(address, nbytes)) return SUCCESS;                           \
        return REAL(MallocFromPoolAsync##STREAM)(address, nbytes, pool, stream);                                  \
    }                                                                                                             \
    WRAP(FreeAsync##STREAM, void* address, Stream stream) {                                                       \
        return address && free_memory(address) ? SUCCESS : REAL(FreeAsync##STREAM)(address, stream);              \
    }                                                                                                             \
    WRAP(Memcpy##SYNCHRONOUS, void* destination, const void* source, size_t nbytes, int kind) {                   \
        check_copy(NAME(Memcpy), destination, source, nbytes);                                                    \
        return REAL(Memcpy##SYNCHRONOUS)(destination, source, nbytes, kind);                                      \
    }                                                                                                             \
    WRAP(MemcpyAsync##STREAM, void* destination, const void* source, size_t nbytes, int kind, Stream stream) {    \
        check_copy(NAME(MemcpyAsync), destination, source, nbytes);                                               \
        return REAL(MemcpyAsync##STREAM)(destination, source, nbytes, kind, stream);                              \
    }                                                                                                             \
    WRAP(Memset##SYNCHRONOUS, void* address, int value, size_t nbytes) {                                          \
        check_range(NAME(Memset), address, nbytes, true);                                                         \
        return REAL(Memset##SYNCHRONOUS)(address, value, nbytes);                                                 \
    }                                                                                                             \
    WRAP(MemsetAsync##STREAM, void* address, int value, size_t nbytes, Stream stream) {                           \
        check_range(NAME(MemsetAsync), address, nbytes, true);                                                    \
        return REAL(MemsetAsync##STREAM)(address, value, nbytes, stream);                                         \
    }

WRAP_STREAM_FUNCTIONS(, )
#ifdef MIOTRIAGE_CUDA
WRAP_STREAM_FUNCTIONS(_ptds, _ptsz)  // with --default-stream per-thread
#else
struct Extent {
    unsigned x, y, z;
};

// HIP's kernels are not traced, so only the status of a launch is needed.
WRAP(LaunchKernel, const void* kernel, Extent grid, Extent block, void** arguments, size_t shared_bytes, Stream stream) {
    const LaunchRequest request{kernel, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes};
    return check_launch(REAL(LaunchKernel)(kernel, grid, block, arguments, shared_bytes, stream), "a kernel", request);
}
#endif

extern "C" const char* API(GetErrorString)(Status);

Status miotriage_host::check_launch(Status status, const char* name, const LaunchRequest& launch) {
    if (status != SUCCESS) {
        fail(Failure::CRASH,
             "cannot launch %.500s with grid (%u, %u, %u), block (%u, %u, %u) and %zu bytes of dynamic shared memory: %s",
             name, launch.grid[0], launch.grid[1], launch.grid[2], launch.block[0], launch.block[1], launch.block[2],
             launch.shared_bytes, API(GetErrorString)(status));
    }
    return status;
}
