// Kernels for test_contract.py. Each line that a test expects ends in a comment that names it.
#include <cuda_fp16.h>
#include <mma.h>
#include <stdint.h>

extern "C" __global__ void copy(const float* x, float* y, int from, int to) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float value = x[i + from];  // copy reads
    y[i + to] = value;                // copy writes
}

extern "C" __global__ void copy_vector(const float4* x, float4* y) {
    y[threadIdx.x] = x[threadIdx.x];  // vector
}

extern "C" __global__ void copy_some(const uint8_t* x, uint8_t* y, int count) {
    const int i = threadIdx.x;
    y[i] = i < count ? x[i] : 7;
}

extern "C" __global__ void count(int* counters, int at) {
    atomicAdd(counters + at, 1);  // atomic
}

__device__ __noinline__ float fetch(const float* x, int i) {
    return x[i];  // callee
}

extern "C" __global__ void call(const float* x, float* y, int i) { y[0] = fetch(x, i); }

extern "C" __global__ void multiply(const __half* a, const __half* b, float* c, int stride) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    fragment<matrix_b, 16, 16, 16, __half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    load_matrix_sync(left, a, stride);  // tile read
    load_matrix_sync(right, b, 16);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);  // tile write
}

__device__ float kept[4];

extern "C" __global__ void keep(const float* x) { kept[threadIdx.x] = x[threadIdx.x]; }

extern "C" __global__ void recall(float* y) { y[threadIdx.x] = kept[threadIdx.x]; }

struct Affine {
    int8_t scale;
    double shift;
};

__global__ void affine(float* y, Affine map, int64_t last) { y[0] = y[0] * map.scale + map.shift + last; }

template <int VALUE>
__global__ void constant(float* y) {
    y[0] = VALUE;
}

extern "C" __global__ void reverse(float* y, int floats) {
    extern __shared__ float staged[];
    staged[floats - 1 - threadIdx.x] = y[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = staged[floats - blockDim.x + threadIdx.x];
}

extern "C" __global__ void halve(float* y) { y[0] *= 0.5f; }
