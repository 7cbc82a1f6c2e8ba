// Host functions that compute y = x * w[0], correctly or with the bug that `variant` selects.
#include <assert.h>
#include <cuda_runtime.h>

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

void undefined_function();
int count_blocks(int n, int block);  // in host_helpers.cpp

__constant__ float offset;
__device__ int launch_count;

enum Step { MULTIPLY, ACCUMULATE, ADD_OFFSET, STAGE, STAGE_WITHOUT_BARRIER };

// One kernel, because the CPU device compiles each separately.
namespace {
template <class T> __global__ void compute(const T* x, const T* w, T* y, int n, Step step, T expected_offset = 0) {
    extern __shared__ float staged[];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (step == MULTIPLY && i < n) y[i] = x[i] * w[0];  // multiply
    if (step == ACCUMULATE && i < n) y[i] += x[i];
    if (step == ADD_OFFSET && i < n) y[i] += offset - expected_offset;
    if (step == ADD_OFFSET && i == 0) ++launch_count;
    if (step >= STAGE && i < n) staged[i] = x[i];  // stage
    if (step == STAGE) __syncthreads();
    if (step >= STAGE && i >= 32 && i - 32 < n) y[i - 32] = staged[i - 32] * w[0];
}
}  // namespace

static float* get_workspace(int count) {
    static float* workspace;
    static int capacity;
    if (count > capacity) {
        cudaFree(workspace);
        cudaMalloc(&workspace, (capacity = count) * sizeof(float));
    }
    return workspace;
}

namespace library {

int scale(const char* name, const float* x, const float* w, float* y, int n, cudaStream_t stream) {
    const std::string variant = name;
    const size_t nbytes = n * sizeof(float);
    auto scale_through = [&](float* workspace) {
        compute<float><<<1, 32, 0, stream>>>(x, w, workspace, n, MULTIPLY);
        cudaMemcpyAsync(y, workspace, nbytes, cudaMemcpyDeviceToDevice, stream);
    };
    float* memory = nullptr;
    if (variant == "correct") compute<float><<<count_blocks(n, 4), 4, 0, stream>>>(x, w, y, n, MULTIPLY);
    if (variant == "short_grid") compute<float><<<n / 4, 4, 0, stream>>>(x, w, y, n, MULTIPLY);
    if (variant == "workspace" || variant == "short_workspace") {
        cudaMalloc(&memory, nbytes - (variant == "workspace" ? 0 : 4));
        compute<float><<<1, 32, 0, stream>>>(x, w, memory, n, MULTIPLY);
        cudaMemsetAsync(y, 0, nbytes, stream);
        compute<float><<<1, 32, 0, stream>>>(memory, w, y, n, ACCUMULATE);
        cudaFree(memory);
    }
    if (variant == "uncleared_workspace") {
        cudaMallocAsync(&memory, nbytes, stream);
        compute<float><<<1, 32, 0, stream>>>(x, w, y, n, MULTIPLY);
        compute<float><<<1, 32, 0, stream>>>(memory, w, y, n, ACCUMULATE);
        cudaFreeAsync(memory, stream);
    }
    if (variant == "freed_workspace" || variant == "write_after_free") {
        cudaMalloc(&memory, nbytes);
        cudaFree(memory);
        if (variant == "freed_workspace") scale_through(memory);
        for (float* output : {memory, y}) compute<float><<<1, 32, 0, stream>>>(x, w, output, n, MULTIPLY);
    }
    if (variant == "static_workspace") scale_through(get_workspace(n));
    if (variant == "short_static_workspace") scale_through(get_workspace(n / 4 * 4));
    if (variant == "many_allocations") {
        std::vector<float*> workspaces(70);
        for (float*& workspace : workspaces) cudaMalloc(&workspace, nbytes);
        scale_through(workspaces.back());
        for (float* workspace : workspaces) cudaFree(workspace);
    }
    if (variant == "own_stream") {
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        scale_through(get_workspace(n));
        cudaStreamSynchronize(stream);
        cudaStreamDestroy(stream);
    }
    if (variant == "symbols") {
        static float value;
        int count = 0;
        cudaMemcpyToSymbol(offset, &++value, sizeof value);
        cudaMemcpyToSymbol(launch_count, &count, sizeof count);
        compute<float><<<1, 32, 0, stream>>>(x, w, y, n, MULTIPLY);
        compute<float><<<1, 32, 0, stream>>>(x, w, y, n, ADD_OFFSET, value);
        cudaMemcpyFromSymbol(&count, launch_count, sizeof count);
        assert(count == 1);
    }
    if (variant == "short_shared") compute<float><<<1, 64, nbytes - 4, stream>>>(x, w, y, n, STAGE);
    if (variant == "race") compute<float><<<1, 64, nbytes, stream>>>(x, w, y, n, STAGE_WITHOUT_BARRIER);
    if (variant == "long_memset") cudaMemsetAsync(y, 0, nbytes + 3, stream);
    if (variant == "ignored_launch_error") {
        compute<float><<<1, 32, 0, stream>>>(x, w, y, n, MULTIPLY);
        compute<float><<<1, 2048, 0, stream>>>(x, w, y, n, MULTIPLY);
    }
    if (variant == "exception") throw std::invalid_argument("n is " + std::to_string(n));
    if (variant == "thread_exception") std::thread([] { throw std::length_error("no tile"); }).join();
    if (variant == "thread_exit") std::thread([] { exit(3); }).join();
    if (variant == "exit") exit(0);
    if (variant == "abort") abort();
    if (variant == "undefined") undefined_function();
    return -n;
}

}  // namespace library
