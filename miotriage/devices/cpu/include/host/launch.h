// Launches from host code. host_code.py turns a kernel's body into a closure over its parameters, and
// `kernel<<<configuration>>>(arguments)` into a call of the kernel, which stores the closure, and of finish_launch.
#pragma once

// The range of this source file's `__device__` variables: see assembly.py.
extern "C" __attribute__((visibility("hidden"))) char* const miotriage_own_variables[2];

namespace host {

struct KernelDescriptor {  // as host_kernel.py reads it
    const char* runner_type;  // mangled; it selects the kernel when the file is compiled for the device
    const char* name;
    size_t source_index, closure_bytes;
    char* const* variables;
    void (*run_thread)();  // only instantiates it
};

struct PendingLaunch {
    const KernelDescriptor* kernel;
    alignas(128) char closure[kMaxArgumentBytes];
};
inline thread_local PendingLaunch pending_launch;
inline size_t max_dynamic_shared_bytes = 48 << 10;  // raised for all kernels when one opts in

template <class Closure>
struct Runner {
    __attribute__((noipa, flatten)) static void run() {
#ifndef MIOTRIAGE_SOURCE_INDEX
        Closure closure = get_argument<Closure>(0);
        closure();
#endif
    }
};

#ifdef MIOTRIAGE_SOURCE_INDEX
constexpr size_t kSourceIndex = MIOTRIAGE_SOURCE_INDEX;
#else
constexpr size_t kSourceIndex = 0;
#endif

template <class Closure>
static void begin_launch(const char* name, const Closure& closure) {
    static_assert(sizeof closure <= kMaxArgumentBytes, "the kernel's parameters are too large");
    static const KernelDescriptor kernel = {typeid(Runner<Closure>).name(), name, kSourceIndex, sizeof closure,
                                            miotriage_own_variables, Runner<Closure>::run};
    pending_launch.kernel = &kernel;
    __builtin_memcpy(pending_launch.closure, (const void*)&closure, sizeof closure);
}

inline void finish_launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
    const KernelDescriptor* kernel = pending_launch.kernel;
    if (!kernel) return;  // a launch in the first arm of `?:` is followed by both configurations
    pending_launch.kernel = nullptr;
    if (shared_bytes > max_dynamic_shared_bytes)
        miotriage_host::fail(miotriage_host::Failure::CRASH,
                             "launches %s with %zu bytes of dynamic shared memory, and the limit is %zu: raise it with "
                             "cudaFuncAttributeMaxDynamicSharedMemorySize",
                             kernel->name, shared_bytes, max_dynamic_shared_bytes);
    void* arguments[] = {pending_launch.closure};
    if (!miotriage_host::launch_kernel(
            {kernel, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes, arguments, stream}))
        reject("a launch outside the called function");
}

template <class... Parameters, size_t... kPositions>
void call_with_addresses(void (*kernel)(Parameters...), void** arguments, Positions<kPositions...>) {
    kernel(*static_cast<Parameters*>(arguments[kPositions])...);
}

}  // namespace host

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
    host::call_with_addresses(kernel, arguments, host::Positions<__integer_pack(sizeof...(Parameters))...>{});
    host::finish_launch(grid, block, shared_bytes, stream);
    return cudaSuccess;
}

inline cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t = 0, cudaStream_t = nullptr) {
    host::reject("cudaLaunchKernel for a kernel that was cast to void*");
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
    kernel(static_cast<Arguments&&>(arguments)...);
    host::finish_launch(config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream);
    return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
    if (size_t(value) > cudaDeviceProp().sharedMemPerBlockOptin) return host::record_error(cudaErrorInvalidValue);
    host::max_dynamic_shared_bytes = max(host::max_dynamic_shared_bytes, size_t(value));
    return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, Kernel, int threads, size_t shared_bytes) {
    const cudaDeviceProp limits;
    *count = min(limits.maxBlocksPerMultiProcessor, limits.maxThreadsPerMultiProcessor / max(threads, 1));
    if (shared_bytes) *count = min(*count, int(limits.sharedMemPerMultiprocessor / shared_bytes));
    return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel, size_t = 0, int max_threads = 0) {
    *threads = max_threads ? min(max_threads, 128) : 128;  // within the __launch_bounds__ of nearly every kernel
    *blocks = cudaDeviceProp().multiProcessorCount;
    return cudaSuccess;
}
