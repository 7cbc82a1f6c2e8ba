// CUDA's runtime API for host code. Every operation is synchronous, so streams and events order nothing.
#pragma once
#include <host/runtime_types.h>
#include <miotriage_bridge.h>

namespace host {

inline thread_local cudaError_t last_error;

inline cudaError_t record_error(cudaError_t error) { return last_error = error; }

[[noreturn]] inline void reject(const char* construct) {
    miotriage_host::fail(miotriage_host::Failure::UNSUPPORTED, "uses %s, which the CPU device does not have",
                         construct);
}

inline cudaError_t copy_rows(const char* function, void* to, size_t to_pitch, const void* from, size_t from_pitch,
                             size_t width, size_t height) {
    if (!width || !height) return cudaSuccess;
    if (!to || !from || width > to_pitch || width > from_pitch) return record_error(cudaErrorInvalidValue);
    miotriage_host::check_range(function, from, (height - 1) * from_pitch + width, false);
    miotriage_host::check_range(function, to, (height - 1) * to_pitch + width, true);
    for (size_t row = 0; row < height; ++row)
        memmove(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
    return cudaSuccess;
}

inline cudaError_t fill_rows(const char* function, void* to, size_t pitch, int value, size_t width, size_t height) {
    if (!width || !height) return cudaSuccess;
    if (!to || width > pitch) return record_error(cudaErrorInvalidValue);
    miotriage_host::check_range(function, to, (height - 1) * pitch + width, true);
    for (size_t row = 0; row < height; ++row) memset(static_cast<char*>(to) + row * pitch, value, width);
    return cudaSuccess;
}

template <class T, class Value>
cudaError_t store_result(T* result, Value value) {
    if (!result) return record_error(cudaErrorInvalidValue);
    *result = T(value);
    return cudaSuccess;
}

}  // namespace host

#include <host/launch.h>

#define HOST_NO_OPERATION(name)             \
    template <class... Arguments>           \
    cudaError_t name(const Arguments&...) { \
        return cudaSuccess;                 \
    }
// A library's function, or another that cannot run here. It is an error only once it is called.
#define HOST_UNSUPPORTED(Result, name) \
    template <class... Arguments>      \
    Result name(const Arguments&...) { \
        host::reject(#name);           \
    }

// Errors
inline cudaError_t cudaPeekAtLastError() { return host::last_error; }
inline cudaError_t cudaGetLastError() {
    const cudaError_t error = host::last_error;
    host::last_error = cudaSuccess;
    return error;
}
inline const char* cudaGetErrorName(cudaError_t error) {
#define HOST_ERROR_NAME(name, value) \
    if (error == name) return #name;
    HOST_EACH_ERROR(HOST_ERROR_NAME)
    return "unrecognized error code";
}
inline const char* cudaGetErrorString(cudaError_t error) { return error ? cudaGetErrorName(error) : "no error"; }

// The device
inline cudaError_t cudaSetDevice(int index) { return index ? host::record_error(cudaErrorInvalidDevice) : cudaSuccess; }
inline cudaError_t cudaGetDevice(int* index) { return host::store_result(index, 0); }
inline cudaError_t cudaGetDeviceCount(int* count) { return host::store_result(count, 1); }
inline cudaError_t cudaRuntimeGetVersion(int* version) { return host::store_result(version, CUDART_VERSION); }
inline cudaError_t cudaDriverGetVersion(int* version) { return host::store_result(version, CUDART_VERSION); }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
    return index ? cudaSetDevice(index) : host::store_result(properties, cudaDeviceProp());
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
    if (index) return cudaSetDevice(index);
#define HOST_ATTRIBUTE_VALUE(name, member) \
    if (attribute == cudaDevAttr##name) return host::store_result(value, cudaDeviceProp().member);
    HOST_EACH_ATTRIBUTE(HOST_ATTRIBUTE_VALUE)
    return host::record_error(cudaErrorInvalidValue);
}
inline cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
    *free_bytes = *total_bytes = cudaDeviceProp().totalGlobalMem;
    return cudaSuccess;
}
HOST_NO_OPERATION(cudaDeviceSynchronize)
HOST_NO_OPERATION(cudaThreadSynchronize)
HOST_NO_OPERATION(cudaDeviceSetCacheConfig)
HOST_NO_OPERATION(cudaFuncSetCacheConfig)
HOST_NO_OPERATION(cudaProfilerStart)
HOST_NO_OPERATION(cudaProfilerStop)
HOST_UNSUPPORTED(cudaError_t, cudaDeviceReset)
HOST_UNSUPPORTED(cudaError_t, cudaLaunchCooperativeKernel)
HOST_UNSUPPORTED(cudaError_t, cudaGetSymbolAddress)
HOST_UNSUPPORTED(cudaError_t, cudaGraphDestroy)
HOST_UNSUPPORTED(cudaError_t, cudaGraphExecDestroy)

// Memory
template <class T>
cudaError_t cudaMalloc(T** address, size_t nbytes) {
    void* memory = nbytes ? miotriage_host::allocate_memory(nbytes) : nullptr;
    if (nbytes && !memory) host::reject("an allocation outside the called function");
    return host::store_result(address, memory);
}
template <class T>
cudaError_t cudaMallocAsync(T** address, size_t nbytes, cudaStream_t) {
    return cudaMalloc(address, nbytes);
}
template <class T>
cudaError_t cudaMallocManaged(T** address, size_t nbytes, unsigned = cudaMemAttachGlobal) {
    return cudaMalloc(address, nbytes);
}
template <class T>
cudaError_t cudaMallocPitch(T** address, size_t* pitch, size_t width, size_t height) {
    *pitch = (width + 511) / 512 * 512;
    return cudaMalloc(address, *pitch * height);
}
inline cudaError_t cudaFree(void* address) {
    return !address || miotriage_host::free_memory(address) ? cudaSuccess : host::record_error(cudaErrorInvalidValue);
}
inline cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }

template <class T>
cudaError_t cudaMallocHost(T** address, size_t nbytes, unsigned = 0) {
    return posix_memalign((void**)address, 256, nbytes) ? host::record_error(cudaErrorMemoryAllocation) : cudaSuccess;
}
template <class T>
cudaError_t cudaHostAlloc(T** address, size_t nbytes, unsigned = 0) {
    return cudaMallocHost(address, nbytes);
}
template <class T>
cudaError_t cudaHostGetDevicePointer(T** address, void* on_host, unsigned) {
    return host::store_result(address, on_host);
}
inline cudaError_t cudaFreeHost(void* address) { return free(address), cudaSuccess; }
HOST_NO_OPERATION(cudaHostRegister)
HOST_NO_OPERATION(cudaHostUnregister)
HOST_NO_OPERATION(cudaMemPrefetchAsync)

#define HOST_COPIES(Async, ...)                                                                                     \
    inline cudaError_t cudaMemcpy##Async(void* to, const void* from, size_t nbytes, cudaMemcpyKind __VA_ARGS__) {   \
        return host::copy_rows(__func__, to, nbytes, from, nbytes, nbytes, 1);                                      \
    }                                                                                                               \
    inline cudaError_t cudaMemcpy2D##Async(void* to, size_t to_pitch, const void* from, size_t from_pitch,          \
                                           size_t width, size_t height, cudaMemcpyKind __VA_ARGS__) {               \
        return host::copy_rows(__func__, to, to_pitch, from, from_pitch, width, height);                            \
    }                                                                                                               \
    inline cudaError_t cudaMemset##Async(void* to, int value, size_t nbytes __VA_ARGS__) {                          \
        return host::fill_rows(__func__, to, nbytes, value, nbytes, 1);                                             \
    }                                                                                                               \
    inline cudaError_t cudaMemset2D##Async(void* to, size_t pitch, int value, size_t width,                         \
                                           size_t height __VA_ARGS__) {                                             \
        return host::fill_rows(__func__, to, pitch, value, width, height);                                          \
    }                                                                                                               \
    template <class T>                                                                                              \
    static cudaError_t cudaMemcpyToSymbol##Async(const T& symbol, const void* from, size_t nbytes, size_t offset = 0, \
                                                 cudaMemcpyKind = cudaMemcpyHostToDevice __VA_ARGS__) {             \
        return cudaMemcpy(host::locate_symbol(symbol, offset, nbytes), from, nbytes, cudaMemcpyDefault);            \
    }                                                                                                               \
    template <class T>                                                                                              \
    static cudaError_t cudaMemcpyFromSymbol##Async(void* to, const T& symbol, size_t nbytes, size_t offset = 0,     \
                                                   cudaMemcpyKind = cudaMemcpyDeviceToHost __VA_ARGS__) {           \
        return cudaMemcpy(to, host::locate_symbol(symbol, offset, nbytes), nbytes, cudaMemcpyDefault);              \
    }

namespace host {
// Null if the range is not inside the variable.
template <class T>
static char* locate_symbol(const T& symbol, size_t offset, size_t nbytes) {
    char* const start = (char*)&symbol;
    if (start < miotriage_own_variables[0] || start >= miotriage_own_variables[1])
        reject("a symbol that is constant, a template, cast to void* or defined in another file");
    return offset + nbytes <= sizeof symbol ? start + offset : nullptr;
}
}  // namespace host

HOST_COPIES(, )
HOST_COPIES(Async, , cudaStream_t = nullptr)

// Streams and events
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) {
    static host::uintptr_t last = 2;
    return host::store_result(stream, ++last);
}
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
    return cudaStreamCreate(stream);
}
inline cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
    return function(data), cudaSuccess;
}
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) {
    return host::store_result(event, new CUevent_st());
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t = nullptr) {
    if (!event) return host::record_error(cudaErrorInvalidResourceHandle);
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return host::store_result(&event->milliseconds, now.tv_sec * 1e3 + now.tv_nsec / 1e6);
}
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    if (!start || !end) return host::record_error(cudaErrorInvalidResourceHandle);
    return host::store_result(milliseconds, end->milliseconds - start->milliseconds);
}
HOST_NO_OPERATION(cudaStreamDestroy)
HOST_NO_OPERATION(cudaStreamQuery)
HOST_NO_OPERATION(cudaStreamSynchronize)
HOST_NO_OPERATION(cudaStreamWaitEvent)
HOST_NO_OPERATION(cudaEventQuery)
HOST_NO_OPERATION(cudaEventSynchronize)
