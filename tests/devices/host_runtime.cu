// Correct host functions that use parts of the CUDA runtime which only a GPU has. Each computes y = x * w[0].
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <string>
#include <thread>

__device__ float table[32];

__global__ void multiply(const float* x, const float* w, float* y, int n) {
    if (threadIdx.x < n && blockIdx.x == 0) y[threadIdx.x] = x[threadIdx.x] * w[0];
}

__global__ void multiply_through_table(const float* x, const float* w, float* y, int n, volatile float* alias) {
    if (threadIdx.x >= n) return;
    alias[threadIdx.x] = x[threadIdx.x];
    y[threadIdx.x] = static_cast<volatile float*>(table)[threadIdx.x] * w[0];
}

namespace library {

int scale(const char* name, const float* x, const float* w, float* y, int n, cudaStream_t stream) {
    const std::string variant = name;
    cudaLaunchAttribute attribute{};
    const cudaLaunchConfig_t config{2, 32, 0, stream, &attribute, 1};
    if (variant == "priority" || variant == "cooperative") {
        attribute.id = variant == "priority" ? cudaLaunchAttributePriority : cudaLaunchAttributeCooperative;
        attribute.val.cooperative = variant == "cooperative";
        cudaLaunchKernelEx(&config, multiply, x, w, y, n);
    }
    if (variant == "large_shared" || variant == "large_shared_without_opt_in") {
        const int limit = variant == "large_shared" ? 60 << 10 : 48 << 10;
        cudaFuncSetAttribute(multiply, cudaFuncAttributeMaxDynamicSharedMemorySize, limit);
        multiply<<<1, 32, 60 << 10, stream>>>(x, w, y, n);
    }
    if (variant == "thread") std::thread([&] { multiply<<<1, 32, 0, stream>>>(x, w, y, n); }).join();
    if (variant == "graph") {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        multiply<<<1, 32, 0, stream>>>(x, w, y, n);
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&executable, graph, 0);
        cudaGraphLaunch(executable, stream);
    }
    if (variant == "managed") {
        float* memory;
        cudaMallocManaged(&memory, n * sizeof(float));
        multiply<<<1, 32, 0, stream>>>(x, w, memory, n);
        cudaMemcpy(y, memory, n * sizeof(float), cudaMemcpyDefault);
        cudaFree(memory);
    }
    if (variant == "aliased_variable") {
        void* alias;
        cudaGetSymbolAddress(&alias, table);
        multiply_through_table<<<1, 32, 0, stream>>>(x, w, y, n, static_cast<float*>(alias));
    }
    if (variant == "cublas") {
        static cublasHandle_t handle;
        if (!handle) cublasCreate(&handle);
        multiply<<<1, 32, 0, stream>>>(x, w, y, n);
        const float factor = -1;
        for (int count = 0; count < 2; ++count) cublasSscal(handle, n, &factor, y, 1);
    }
    return -n;
}

}  // namespace library
