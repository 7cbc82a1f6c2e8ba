// A split-K GEMM with its own launcher, as a library would have it. Ordinary CUDA C++; HIP C++ would do as well.
// To see what a bug looks like, round a grid size down, or allocate a smaller workspace.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace mylib {

constexpr int BLOCK = 128, MAX_SPLITS = 8, MIN_TERMS_PER_SPLIT = 64;

template <class T> __global__ void multiply(const T* a, const T* b, float* partial_sums, size_t m, size_t n, size_t k) {
    const size_t index = size_t(blockIdx.x) * BLOCK + threadIdx.x;
    if (index >= m * n) return;
    float sum = 0;
    for (size_t i = blockIdx.y; i < k; i += gridDim.y) sum += float(a[index / n * k + i]) * float(b[i * n + index % n]);
    partial_sums[blockIdx.y * m * n + index] = sum;
}

template <class T> __global__ void reduce(const float* partial_sums, T* y, size_t count, int split_count) {
    const size_t index = size_t(blockIdx.x) * BLOCK + threadIdx.x;
    if (index >= count) return;
    float sum = 0;
    for (int split = 0; split < split_count; ++split) sum += partial_sums[split * count + index];
    y[index] = T(sum);
}

// y = a * b, for packed row-major matrices.
template <class T> cudaError_t gemm(const T* a, const T* b, T* y, int m, int n, int k, cudaStream_t stream) {
    const size_t count = size_t(m) * n;
    const int split_count = k < MAX_SPLITS * MIN_TERMS_PER_SPLIT ? 1 + k / MIN_TERMS_PER_SPLIT : MAX_SPLITS;
    const unsigned block_count = (count + BLOCK - 1) / BLOCK;
    float* workspace;
    if (cudaError_t status = cudaMallocAsync((void**)&workspace, split_count * count * sizeof(float), stream)) return status;
    multiply<<<dim3(block_count, split_count), BLOCK, 0, stream>>>(a, b, workspace, m, n, k);
    reduce<<<block_count, BLOCK, 0, stream>>>(workspace, y, count, split_count);
    return cudaFreeAsync(workspace, stream);
}

}  // namespace mylib
