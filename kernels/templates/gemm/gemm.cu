// y = a * b in square tiles through shared memory. Ordinary CUDA C++; HIP C++ would do as well.
// To see what a bug looks like, remove one of the bounds checks or one of the barriers.
#include <cuda_fp16.h>

using Element = ELEMENT;

struct Strides {  // in elements
    long long batch, row, column;

    __device__ long long get_offset(int i, int j) const { return blockIdx.z * batch + i * row + j * column; }
};

extern "C" __global__ void gemm(const Element* a, const Element* b, Element* y, int m, int n, int k, Strides a_strides,
                                Strides b_strides, Strides y_strides) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int row = blockIdx.x * TILE + threadIdx.y, column = blockIdx.y * TILE + threadIdx.x;
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        const int a_column = start + threadIdx.x, b_row = start + threadIdx.y;
        a_tile[threadIdx.y][threadIdx.x] = row < m && a_column < k ? float(a[a_strides.get_offset(row, a_column)]) : 0;
        b_tile[threadIdx.y][threadIdx.x] = b_row < k && column < n ? float(b[b_strides.get_offset(b_row, column)]) : 0;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum += a_tile[threadIdx.y][i] * b_tile[i][threadIdx.x];
        __syncthreads();
    }
    if (row < m && column < n) y[y_strides.get_offset(row, column)] = Element(sum);
}
