// The types and constants of CUDA's runtime API.
#pragma once

#define __CUDA_RUNTIME_H__  // the samples' helper_cuda.h tests these two
#define __DRIVER_TYPES_H__
#define CUDART_VERSION 12000
#define CUDA_VERSION CUDART_VERSION
#define CUDART_CB

#define HOST_EACH_ERROR(X)                                                                                         \
    X(cudaSuccess, 0) X(cudaErrorInvalidValue, 1) X(cudaErrorMemoryAllocation, 2) X(cudaErrorInitializationError, 3) \
    X(cudaErrorInvalidConfiguration, 9) X(cudaErrorInsufficientDriver, 35) X(cudaErrorInvalidDeviceFunction, 98)   \
    X(cudaErrorNoDevice, 100) X(cudaErrorInvalidDevice, 101) X(cudaErrorInvalidResourceHandle, 400)                \
    X(cudaErrorNotReady, 600) X(cudaErrorIllegalAddress, 700) X(cudaErrorLaunchOutOfResources, 701)                \
    X(cudaErrorLaunchFailure, 719) X(cudaErrorNotSupported, 801) X(cudaErrorUnknown, 999)
#define HOST_ENUMERATOR(name, value) name = value,
enum cudaError { HOST_EACH_ERROR(HOST_ENUMERATOR) };
using cudaError_t = cudaError;

enum cudaMemcpyKind {
    cudaMemcpyHostToHost,
    cudaMemcpyHostToDevice,
    cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice,
    cudaMemcpyDefault,
};

using cudaStream_t = struct CUstream_st*;
struct CUevent_st {
    double milliseconds;
};
using cudaEvent_t = CUevent_st*;
using cudaHostFn_t = void (*)(void*);
using cudaMemPool_t = struct CUmemPoolHandle_st*;
using cudaGraph_t = struct CUgraph_st*;  // only for declarations, as are the next two
using cudaGraphExec_t = struct CUgraphExec_st*;
using cudaGraphNode_t = struct CUgraphNode_st*;
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

enum : unsigned {
    cudaStreamDefault = 0,
    cudaStreamNonBlocking = 1,
    cudaEventDefault = 0,
    cudaEventBlockingSync = 1,
    cudaEventDisableTiming = 2,
    cudaHostAllocDefault = 0,
    cudaHostAllocPortable = 1,
    cudaHostAllocMapped = 2,
    cudaHostAllocWriteCombined = 4,
    cudaMemAttachGlobal = 1,
};

enum cudaComputeMode { cudaComputeModeDefault, cudaComputeModeExclusive, cudaComputeModeProhibited };
enum cudaFuncAttribute {
    cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
    cudaFuncAttributePreferredSharedMemoryCarveout,
};
enum cudaFuncCache {
    cudaFuncCachePreferNone,
    cudaFuncCachePreferShared,
    cudaFuncCachePreferL1,
    cudaFuncCachePreferEqual,
};
enum cudaSharedCarveout {
    cudaSharedmemCarveoutDefault = -1,
    cudaSharedmemCarveoutMaxL1 = 0,
    cudaSharedmemCarveoutMaxShared = 100,
};

enum cudaDataType_t {
    CUDA_R_32F,
    CUDA_R_64F,
    CUDA_R_16F,
    CUDA_R_8I,
    CUDA_R_8U = 8,
    CUDA_R_32I = 10,
    CUDA_R_16BF = 14,
    CUDA_R_8F_E4M3 = 28,
    CUDA_R_8F_E5M2,
};
using cudaDataType = cudaDataType_t;

// Compute capability 8.0 has every feature that this device has. The limits are those of kernel.py and device.py.
struct cudaDeviceProp {
    char name[256] = "miotriage CPU device", gcnArchName[256] = "x86_64";
    size_t totalGlobalMem = size_t{16} << 30, totalConstMem = 64 << 10;
    size_t sharedMemPerBlock = 48 << 10, sharedMemPerBlockOptin = 227 << 10, sharedMemPerMultiprocessor = 228 << 10;
    size_t maxSharedMemoryPerMultiProcessor = sharedMemPerMultiprocessor;
    int major = 8, minor = 0, multiProcessorCount = 4, warpSize = ::warpSize;
    int maxThreadsPerBlock = 1024, maxThreadsPerMultiProcessor = 2048, maxBlocksPerMultiProcessor = 32;
    int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {INT_MAX, 65535, 65535};
    int regsPerBlock = 64 << 10, regsPerMultiprocessor = 64 << 10, l2CacheSize = 1 << 20;
    int clockRate = 1'000'000, memoryClockRate = 1'000'000, memoryBusWidth = 64;
    int computeMode = cudaComputeModeDefault, integrated = 0, cooperativeLaunch = 0, managedMemory = 1;
    int unifiedAddressing = 1, canMapHostMemory = 1, concurrentKernels = 0, memoryPoolsSupported = 1;
    int pciBusID = 0, pciDeviceID = 0, pciDomainID = 0;
};

// Each has the name of its cudaDeviceProp member.
#define HOST_EACH_ATTRIBUTE(X)                                                                                     \
    X(MaxThreadsPerBlock, maxThreadsPerBlock) X(MaxBlockDimX, maxThreadsDim[0]) X(MaxBlockDimY, maxThreadsDim[1])  \
    X(MaxBlockDimZ, maxThreadsDim[2]) X(MaxGridDimX, maxGridSize[0]) X(MaxGridDimY, maxGridSize[1])                \
    X(MaxGridDimZ, maxGridSize[2]) X(MaxSharedMemoryPerBlock, sharedMemPerBlock) X(WarpSize, warpSize)             \
    X(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin) X(MaxRegistersPerBlock, regsPerBlock)                  \
    X(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor) X(MultiProcessorCount, multiProcessorCount)    \
    X(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor) X(ClockRate, clockRate) X(Integrated, integrated)  \
    X(MemoryClockRate, memoryClockRate) X(GlobalMemoryBusWidth, memoryBusWidth) X(L2CacheSize, l2CacheSize)        \
    X(ComputeMode, computeMode) X(ComputeCapabilityMajor, major) X(ComputeCapabilityMinor, minor)                  \
    X(CooperativeLaunch, cooperativeLaunch) X(ManagedMemory, managedMemory) X(TotalConstantMemory, totalConstMem)  \
    X(MemoryPoolsSupported, memoryPoolsSupported) X(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor)
#define HOST_ATTRIBUTE_NAME(name, member) cudaDevAttr##name,
enum cudaDeviceAttr { HOST_EACH_ATTRIBUTE(HOST_ATTRIBUTE_NAME) };

enum cudaLaunchAttributeID { cudaLaunchAttributeIgnore, cudaLaunchAttributeProgrammaticStreamSerialization = 6 };
struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    struct {
        int programmaticStreamSerializationAllowed;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};
