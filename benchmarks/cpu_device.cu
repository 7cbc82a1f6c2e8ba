// Square fp16 GEMMs as users write them. n is a multiple of 128.
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

extern "C" __global__ void empty(const half*, const half*, float*, int) {}

extern "C" __global__ void naive(const half* a, const half* b, float* c, int n) {
    const int row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < n; ++k) sum += float(a[row * n + k]) * float(b[k * n + column]);
    c[row * n + column] = sum;
}

// 256 threads, each with 4x4 of a 64x64 tile.
extern "C" __global__ void tiled(const half* a, const half* b, float* c, int n) {
    __shared__ float left[16][64], right[16][64];
    const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;
    float sums[4][4] = {};
    for (int first = 0; first < n; first += 16) {
        for (int i = threadIdx.x; i < 1024; i += 256) {
            left[i % 16][i / 16] = a[(blockIdx.y * 64 + i / 16) * n + first + i % 16];
            right[i / 64][i % 64] = b[(first + i / 64) * n + blockIdx.x * 64 + i % 64];
        }
        __syncthreads();
        for (int k = 0; k < 16; ++k)
#pragma unroll
            for (int i = 0; i < 4; ++i)
#pragma unroll
                for (int j = 0; j < 4; ++j) sums[i][j] += left[k][row + i] * right[k][column + j];
        __syncthreads();
    }
    c += (blockIdx.y * 64 + row) * n + blockIdx.x * 64 + column;
    for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) c[i * n + j] = sums[i][j];
}

// Four warps, each with kSide x kSide fragments.
template <int kSide>
__global__ void tensor_cores(const half* a, const half* b, float* c, int n) {
    constexpr int kTile = 32 * kSide;
    __shared__ __align__(32) half left[kTile][40], right[32][kTile + 8];
    const int row = threadIdx.x / 64 * 16 * kSide, column = threadIdx.x / 32 % 2 * 16 * kSide;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[kSide * kSide];
    for (auto& sum : sums) wmma::fill_fragment(sum, 0.0f);
    for (int first = 0; first < n; first += 32) {
        for (int i = 8 * threadIdx.x; i < 32 * kTile; i += 1024) {
            *(uint4*)&left[i / 32][i % 32] = *(const uint4*)&a[(blockIdx.y * kTile + i / 32) * n + first + i % 32];
            *(uint4*)&right[i / kTile][i % kTile] =
                *(const uint4*)&b[(first + i / kTile) * n + blockIdx.x * kTile + i % kTile];
        }
        __syncthreads();
        for (int k = 0; k < 32; k += 16) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> rows[kSide];
            wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> columns[kSide];
            for (int i = 0; i < kSide; ++i) {
                wmma::load_matrix_sync(rows[i], &left[row + 16 * i][k], 40);
                wmma::load_matrix_sync(columns[i], &right[k][column + 16 * i], kTile + 8);
            }
            for (int i = 0; i < kSide * kSide; ++i) wmma::mma_sync(sums[i], rows[i / kSide], columns[i % kSide], sums[i]);
        }
        __syncthreads();
    }
    c += (blockIdx.y * kTile + row) * n + blockIdx.x * kTile + column;
    for (int i = 0; i < kSide * kSide; ++i)
        wmma::store_matrix_sync(c + i / kSide * 16 * n + i % kSide * 16, sums[i], n, wmma::mem_row_major);
}
