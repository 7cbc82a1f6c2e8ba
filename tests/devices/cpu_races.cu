// Each kernel is correct if `defect` is 0. Tests find lines by their trailing comments.
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>
#include <mma.h>

using namespace nvcuda;

constexpr unsigned kAll = 0xFFFFFFFF;

struct Wide {
    int words[6];
};

struct Padded {
    char tag;
    int value, unused;
};

#ifndef MIOTRIAGE_UNTRACED
#define MIOTRIAGE_UNTRACED
#endif
MIOTRIAGE_UNTRACED __device__ void add_element(int& sum, const int* tile, int index) {
    sum += tile[index];  // read
}

// 64 threads.
extern "C" __global__ void exchange(int* y, int defect) {
    __shared__ int flag, zero, tile[64], counter;
    __shared__ Wide wide;
    extern __shared__ int dynamic[];
    const int t = threadIdx.x;
    int sum = 0;
    memset(&zero, 0, sizeof zero);
    flag = defect == 1 ? t : 5;  // flag
    wide = {{1, 2, 3, 4, 5, defect == 2 ? t : 6}};  // wide
    if (t == 0) counter = 0, wide.words[1] = 2;
    if (defect != 3 || t != 9) tile[t] = t;  // write
    if (defect != 4) __syncthreads();
    add_element(sum, tile, t ^ 32);
    if (defect == 5) counter += t;  // counter
    else atomicAdd(&counter, t);
    memcpy(dynamic + t, &sum, 4 * blockDim.y);  // copy
    if (defect != 6) __syncwarp();
    sum += dynamic[t ^ 1];  // neighbour
    if (defect == 7 && t < 32) __syncthreads();  // first barrier
    else __syncthreads();  // second barrier
    if (defect == 8 && t == 31) return;
    sum += __shfl_down_sync(kAll, t, 1);  // shuffle
    if (defect == 11) sum += __shfl_sync(0xFFFF, t, 1);  // half mask
    if (defect == 9 && t >= 48) __syncthreads();  // block barrier
    else __syncwarp();  // warp barrier
    if (defect == 10 && t == 0) y[0] += sum;  // accumulate
    else if (defect != 10) atomicAdd(y, sum + flag + zero + counter + wide.words[t % 6]);
}

// Copying a struct reads its padding and its unused members too.
extern "C" __global__ void copy_struct(Padded* y, int defect) {
    __shared__ Padded items[64];
    if (!defect) items[threadIdx.x].tag = 1, items[threadIdx.x].value = -2;
    __syncthreads();
    y[threadIdx.x] = items[threadIdx.x ^ 32];  // struct
}

// Each warp loads the tile that the other stored.
extern "C" __global__ void exchange_tiles(float* y, int defect) {
    __shared__ __align__(32) float tiles[2][256];
    const int warp = threadIdx.x / 32;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> tile;
    wmma::fill_fragment(tile, float(warp));
    wmma::store_matrix_sync(tiles[warp], tile, 16, wmma::mem_row_major);  // store tile
    if (!defect) __syncthreads();
    wmma::load_matrix_sync(tile, tiles[1 - warp], 16, wmma::mem_col_major);  // load tile
    wmma::store_matrix_sync(y + (2 * blockIdx.x + warp) * 256, tile, 16, wmma::mem_row_major);
}

// The first warp passes x to the second, in three steps through one buffer.
extern "C" __global__ void pipeline(const int* x, int* y, int defect) {
    __shared__ __align__(8) int buffer[64];
    __shared__ __mbarrier_t full, empty;
    const int lane = threadIdx.x % 32;
    if (threadIdx.x == 0) __mbarrier_init(&full, 32), __mbarrier_init(&empty, 32);
    __syncthreads();
    for (int step = 0; step < 3; ++step) {
        if (threadIdx.x < 32) {
            if (step)
                while (!__mbarrier_test_wait_parity(&empty, (step - 1) % 2)) {}
            __pipeline_memcpy_async(buffer + 2 * lane, x + step * 64 + 2 * lane, 8, 4);  // async copy
            __pipeline_commit();
            if (step == 1) __pipeline_arrive_on(&full);
            else __pipeline_wait_prior(defect == 2 && step == 2);
            const __mbarrier_token_t token = __mbarrier_arrive(&full);
            while (!__mbarrier_try_wait(&full, token, 0)) {}
        } else {
            while (!__mbarrier_try_wait_parity(&full, step % 2, 0)) {}
            if (defect == 1) __mbarrier_arrive(&empty);
            y[step * 32 + lane] = buffer[2 * lane] + 1000 * buffer[2 * lane + 1];  // consume
            if (defect != 1) __mbarrier_arrive(&empty);
        }
    }
}

// Blocks 2i and 2i + 1 add to the same 64 elements. Those of `plain_tile` do so without atomics.
extern "C" __global__ void split_sum(int* y, int plain_tile) {
    const int tile = blockIdx.x / 2;
    int* element = y + 64 * tile + threadIdx.x;
    if (tile == plain_tile) *element += 1;  // plain update
    else atomicAdd(element, 1);
}
