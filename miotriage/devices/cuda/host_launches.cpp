// Wraps the CUDA runtime's registration and launch functions, so that Python can substitute a traced kernel.
#include <cuda_runtime_api.h>
#include <cxxabi.h>

#include <map>
#include <mutex>
#include <string>

#include "miotriage_wrap.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

using namespace miotriage_host;

namespace {

struct Kernel {  // as host_kernels.py reads it
    const char* symbol;
    const void* fat_binary;
    void** module;
};

struct FatBinaryWrapper {
    int magic, version;
    const void* data;
};

struct Registry {
    std::mutex mutex;
    std::map<void**, const void*> fat_binaries;                       // by module
    std::map<const void*, Kernel> kernels;                            // by host stub, and by cudaKernel_t
    std::map<std::pair<void**, std::string>, const void*> variables;  // the host's shadow, by module and symbol
};

// Registration precedes static initialization, and a static destructor may still launch.
Registry& get_registry() {
    static Registry* registry = new Registry;
    return *registry;
}

const Kernel* find_kernel(const void* handle) {
    std::lock_guard lock(get_registry().mutex);
    const auto found = get_registry().kernels.find(handle);
    return found == get_registry().kernels.end() ? nullptr : &found->second;
}

const char* find_untraced_attribute(const cudaLaunchConfig_t& config) {
    for (unsigned index = 0; index < config.numAttrs; ++index) {
        const auto& value = config.attrs[index].val;
        switch (config.attrs[index].id) {
            case cudaLaunchAttributeCooperative:
                if (value.cooperative) return "a cooperative launch cannot be traced";
                break;
            case cudaLaunchAttributeClusterDimension:
                if (value.clusterDim.x * value.clusterDim.y * value.clusterDim.z > 1) {
                    return "a launch with a cluster attribute cannot be traced";
                }
                break;
            case cudaLaunchAttributeIgnore:  // these affect only speed
            case cudaLaunchAttributeAccessPolicyWindow:
            case cudaLaunchAttributeClusterSchedulingPolicyPreference:
            case cudaLaunchAttributeProgrammaticStreamSerialization:
            case cudaLaunchAttributePriority:
                break;
            default:
                return "one of its launch attributes cannot be traced";
        }
    }
    return nullptr;
}

template <class Launch>
Status launch(const void* handle, dim3 grid, dim3 block, void** arguments, size_t shared_bytes, Stream stream,
              const char* untraced, Launch launch_as_built) {
    const Kernel* kernel = find_kernel(handle);
    if (is_capturing(stream)) untraced = "a launch into a graph cannot be traced";
    if (unguarded_reason) report_untraced(unguarded_reason);
    const LaunchRequest request{
        kernel, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes, arguments, stream, untraced};
    if (kernel && launch_kernel(request)) return SUCCESS;
    const Status status = launch_as_built();
    const char* name = status && kernel ? abi::__cxa_demangle(kernel->symbol, nullptr, nullptr, nullptr) : nullptr;
    return check_launch(status, name ? name : kernel ? kernel->symbol : "a kernel", request);
}

}  // namespace

extern "C" {

void** __real___cudaRegisterFatBinary(FatBinaryWrapper*);
void** __wrap___cudaRegisterFatBinary(FatBinaryWrapper* wrapper) {
    void** module = __real___cudaRegisterFatBinary(wrapper);
    get_registry().fat_binaries[module] = wrapper->data;
    return module;
}

void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*, void*, void*, int*);
void __wrap___cudaRegisterFunction(void** module, const char* stub, char* function, const char* symbol, int limit,
                                   void* thread, void* block, void* block_size, void* grid_size, int* warp_size) {
    get_registry().kernels.insert({stub, {symbol, get_registry().fat_binaries[module], module}});
    __real___cudaRegisterFunction(module, stub, function, symbol, limit, thread, block, block_size, grid_size, warp_size);
}

void __real___cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int);
void __wrap___cudaRegisterVar(void** module, char* shadow, char* variable, const char* symbol, int is_extern,
                              size_t nbytes, int is_constant, int is_global) {
    get_registry().variables[{module, symbol}] = shadow;
    __real___cudaRegisterVar(module, shadow, variable, symbol, is_extern, nbytes, is_constant, is_global);
}

}  // extern "C"

// The device address of a variable in `kernel`'s module, or null if host code cannot name it.
EXPORT void* miotriage_find_variable(const Kernel* kernel, const char* symbol, size_t* nbytes) {
    const auto found = get_registry().variables.find({kernel->module, symbol});
    void* address = nullptr;
    if (found != get_registry().variables.end() && !cudaGetSymbolSize(nbytes, found->second)) {
        cudaGetSymbolAddress(&address, found->second);
    }
    return address;
}

#define WRAP_LAUNCH(function, default_stream, untraced)                                                              \
    extern "C" Status __real_##function(const void*, dim3, dim3, void**, size_t, Stream);                            \
    extern "C" Status __wrap_##function(const void* kernel, dim3 grid, dim3 block, void** arguments,                 \
                                        size_t shared_bytes, Stream stream) {                                        \
        return launch(kernel, grid, block, arguments, shared_bytes, stream ? stream : default_stream, untraced,      \
                      [&] { return __real_##function(kernel, grid, block, arguments, shared_bytes, stream); });      \
    }

#define WRAP_LAUNCHES(SUFFIX, default_stream)                                                                        \
    WRAP_LAUNCH(cudaLaunchKernel##SUFFIX, default_stream, nullptr)                                                   \
    WRAP_LAUNCH(cudaLaunchCooperativeKernel##SUFFIX, default_stream, "a cooperative launch cannot be traced")        \
    WRAP(LaunchKernelExC##SUFFIX, const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {          \
        return launch(kernel, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes,                \
                      config->stream ? config->stream : default_stream, find_untraced_attribute(*config),            \
                      [&] { return REAL(LaunchKernelExC##SUFFIX)(config, kernel, arguments); });                     \
    }

WRAP_LAUNCHES(, nullptr)
WRAP_LAUNCHES(_ptsz, cudaStreamPerThread)

#if CUDART_VERSION >= 13000  // where <<<>>> launches by handle
WRAP_LAUNCH(__cudaLaunchKernel, nullptr, nullptr)
WRAP_LAUNCH(__cudaLaunchKernel_ptsz, cudaStreamPerThread, nullptr)

extern "C" Status __real___cudaGetKernel(const void**, const void*);
extern "C" Status __wrap___cudaGetKernel(const void** handle, const void* stub) {
    const Status status = __real___cudaGetKernel(handle, stub);
    if (const Kernel* kernel = status ? nullptr : find_kernel(stub)) {
        std::lock_guard lock(get_registry().mutex);
        get_registry().kernels[*handle] = *kernel;
    }
    return status;
}
#endif
