// A kernel for each kind of synchronization. It is correct if `defect` is 0, and ends by itself either way.
// x has 1024 elements, and y has one for each thread. A block has 128 threads.
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) extern "C" __global__ void name(const int* x, int* y, int defect)
#define THREAD threadIdx.x
#define OUTPUT y[blockIdx.x * 128 + threadIdx.x]
#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")

__device__ __forceinline__ unsigned get_address(const void* data) { return __cvta_generic_to_shared(data); }

KERNEL(block_barrier) {
    __shared__ int tile[128];
    tile[THREAD] = x[THREAD];  // block_barrier write
    if (!defect) __syncthreads();
    OUTPUT = tile[THREAD ^ 32];  // block_barrier read
}

// The three reads are one event.
KERNEL(chained_reads) {
    __shared__ int tile[3][128];
    tile[0][THREAD] = tile[1][THREAD] = tile[2][THREAD] = x[THREAD];
    __syncthreads();
    int sum = tile[0][THREAD ^ 32];
    sum += tile[2][THREAD ^ 32];  // chained_reads read
    sum += tile[1][THREAD ^ 32];
    if (!defect) __syncthreads();
    tile[2][THREAD] = sum;  // chained_reads write
    __syncthreads();
    OUTPUT = tile[2][THREAD ^ 1];
}

KERNEL(reducing_barrier) {
    __shared__ int tile[128];
    tile[THREAD] = x[THREAD];  // reducing_barrier write
    const int count = defect ? 0 : __syncthreads_count(THREAD & 1);
    OUTPUT = tile[THREAD ^ 32] + count;  // reducing_barrier read
}

KERNEL(warp_barrier) {
    __shared__ int tile[128];
    tile[THREAD] = x[THREAD];  // warp_barrier write
    __syncwarp(0xFFFF << (THREAD & 16));
    OUTPUT = tile[THREAD ^ (defect ? 16 : 8)];  // warp_barrier read
}

KERNEL(named_barrier) {
    __shared__ int tile[64];
    const int pair = THREAD / 32 % 2;
    if (THREAD < 64) {
        tile[THREAD] = x[THREAD];  // named_barrier write
        PTX("bar.arrive %0, 64;", "r"(1 + (pair ^ defect)));
    } else {
        PTX("barrier.sync %0, 64;", "r"(1 + pair));
        OUTPUT = tile[THREAD - 64];  // named_barrier read
    }
}

KERNEL(shared_atomic) {
    __shared__ int total;
    if (THREAD == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, x[THREAD]);  // shared_atomic write
    if (!defect) __syncthreads();
    OUTPUT = total;  // shared_atomic read
}

// All threads store one vector. With `defect`, the warps differ in its element `defect - 1`.
#define SAME_VALUE(name, Vector, Element) \
    KERNEL(name) { \
        __shared__ Vector slots[2]; \
        constexpr int kCount = sizeof(Vector) / sizeof(Element); \
        Vector vector; \
        Element* const elements = reinterpret_cast<Element*>(&vector); \
        for (int i = 0; i < kCount; ++i) elements[i] = x[i] + (i == defect - 1 ? THREAD / 32 : 0); \
        slots[blockIdx.x % 2] = vector; \
        __syncthreads(); \
        OUTPUT = reinterpret_cast<Element*>(slots + blockIdx.x % 2)[THREAD % kCount]; \
    }

SAME_VALUE(same_char4, char4, char)  // same_char4 write
SAME_VALUE(same_short2, short2, short)  // same_short2 write
SAME_VALUE(same_float2, float2, float)  // same_float2 write
SAME_VALUE(same_double2, double2, double)  // same_double2 write

__device__ __noinline__ void store_element(int* element, int value) { *element = value; }  // function write

__device__ __noinline__ int load_element(const int* element, bool waits) {
    if (waits) __syncthreads();
    return *element;  // function read
}

// The functions take generic addresses of both spaces.
KERNEL(function) {
    __shared__ int tile[128];
    store_element(tile + THREAD, load_element(x + THREAD, false));
    const int value = load_element(tile + (THREAD ^ 32), !defect);
    __syncthreads();
    tile[THREAD] = value;
    store_element(&OUTPUT, tile[THREAD]);
}

KERNEL(matrix_load) {
    __shared__ __align__(16) int tile[128 * 4];
    for (int i = 0; i < 4; ++i) tile[THREAD * 4 + i] = x[THREAD + i];  // matrix_load write
    __syncwarp();
    // Only the first 16 lanes give an address, so the others' rows in another warp's part are not read.
    const int row = THREAD % 32 < (defect ? 15 : 16) ? THREAD : THREAD ^ 32;
    int first, second;
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(first), "=r"(second) : "r"(get_address(tile + row * 4)) : "memory");  // matrix_load read
    OUTPUT = first + second;
}

// The warps' tiles interleave, so only rows that are one stride apart tell them from each other.
KERNEL(wmma_tile) {
    using namespace nvcuda::wmma;
    __shared__ __align__(32) float sums[16][64];
    fragment<accumulator, 16, 16, 16, float> tile;
    fill_fragment(tile, x[THREAD / 32]);
    store_matrix_sync(&sums[0][THREAD / 32 * 16], tile, 64, mem_row_major);  // wmma_tile write
    __syncwarp();
    OUTPUT = sums[15][(THREAD / 32 * 16 + 15 + defect) % 64];  // wmma_tile read
}

#define COPY_ASYNC(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(get_address(to)), "l"(from))

KERNEL(copy_groups) {
    __shared__ int tile[2][128];
    COPY_ASYNC(&tile[0][THREAD], x + THREAD);
    PTX("cp.async.commit_group;", );
    COPY_ASYNC(&tile[1][THREAD], x + 128 + THREAD);  // copy_groups write
    PTX("cp.async.commit_group;", );
    PTX("cp.async.wait_group 1;", );
    __syncthreads();
    const int value = tile[defect][THREAD ^ 32];  // copy_groups read
    PTX("cp.async.wait_all;", );
    OUTPUT = value + tile[1][THREAD];
}

// The copies are one event. All warps copy the same elements to the same addresses, unless `defect` is set.
KERNEL(chained_copies) {
    __shared__ int tile[3][32];
    const int lane = THREAD % 32;
#pragma unroll
    for (int i = 0; i < 3; ++i) COPY_ASYNC(&tile[i][lane], x + i * 128 + (defect ? THREAD : lane));  // chained_copies write
    PTX("cp.async.wait_all;", );
    __syncthreads();
    OUTPUT = tile[THREAD % 3][lane];
}

__device__ __forceinline__ void init_mbarrier(unsigned long long* mbarrier, int count) {
    if (THREAD == 0) PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(get_address(mbarrier)), "r"(count));
#if __CUDA_ARCH__ >= 900
    PTX("fence.proxy.async;", );
#endif
    __syncthreads();
}

// The loops are bounded, so that a mistake cannot hang the GPU.
__device__ __forceinline__ void wait_for_parity(unsigned long long* mbarrier, int parity) {
#pragma unroll 1
    for (int is_done = 0, i = 0; !is_done && i < 1 << 22; ++i) {
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                     : "=r"(is_done) : "r"(get_address(mbarrier)), "r"(parity) : "memory");
    }
}

// With a generic address and a state token.
KERNEL(mbarrier_state) {
    __shared__ int tile[128];
    __shared__ unsigned long long mbarrier;
    init_mbarrier(&mbarrier, 128);
    tile[THREAD] = x[THREAD];  // mbarrier_state write
    unsigned long long state;
    asm volatile("mbarrier.arrive.b64 %0, [%1];" : "=l"(state) : "l"(&mbarrier) : "memory");
#pragma unroll 1
    for (int is_done = defect, i = 0; !is_done && i < 1 << 22; ++i) {
        asm volatile("{ .reg .pred p; mbarrier.test_wait.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                     : "=r"(is_done) : "l"(&mbarrier), "l"(state) : "memory");
    }
    OUTPUT = tile[THREAD ^ 32];  // mbarrier_state read
}

// A plain arrival does not wait for the thread's copies.
KERNEL(mbarrier_copies) {
    __shared__ int tile[128];
    __shared__ unsigned long long mbarrier;
    init_mbarrier(&mbarrier, 128);
    COPY_ASYNC(&tile[THREAD], x + THREAD);  // mbarrier_copies write
    if (defect) PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(get_address(&mbarrier)));
    else PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(get_address(&mbarrier)));
    wait_for_parity(&mbarrier, 0);
    OUTPUT = tile[THREAD ^ 32];  // mbarrier_copies read
    PTX("cp.async.wait_all;", );
}

KERNEL(uninitialized) {
    __shared__ int tile[128];
    if (!(defect && THREAD == 127 && blockIdx.x == gridDim.x - 1)) tile[THREAD] = x[THREAD];
    __syncthreads();
    OUTPUT = tile[THREAD ^ 32];  // uninitialized read
}

KERNEL(divergent_barrier) {
    if (THREAD < 64 || !defect) {
        y[blockIdx.x * 128 + THREAD] = x[0];
        __syncthreads();  // first barrier
        OUTPUT += x[THREAD];
    } else {
        __syncthreads();  // second barrier
    }
}

// The upper half of each warp exits. The segment of shuffle number `defect` reaches into it.
KERNEL(exited_lanes) {
    if (THREAD & 16) return;
    int value = x[THREAD];
#pragma unroll
    for (int i = 0; i < 3; ++i) value += __shfl_down_sync(~0u, value, 1, defect == i + 1 ? 32 : 16);  // shuffle
    OUTPUT = value;
}

// Every block adds to the same elements.
KERNEL(split_k) {
    const int part = x[blockIdx.x * 128 + THREAD];
    if (defect) y[THREAD] += part;  // split_k write
    else atomicAdd(y + THREAD, part);
}

KERNEL(global_exchange) {
    OUTPUT = x[THREAD];  // global_exchange write
    if (!defect) __syncthreads();
    const int value = y[blockIdx.x * 128 + (THREAD ^ 32)];  // global_exchange read
    __syncthreads();
    OUTPUT = value;
}

// Blocks add to y in turn. y[128] must be 0, and all blocks resident.
KERNEL(semaphore) {
    for (int i = 0; THREAD == 0 && i < 1 << 20 && atomicAdd(y + 128, 0) != blockIdx.x; ++i) __nanosleep(500);
    __threadfence();
    __syncthreads();
    y[THREAD] += x[blockIdx.x * 128 + THREAD];
    __threadfence();
    __syncthreads();
    if (THREAD == 0) atomicAdd(y + 128, 1);
}

// For any grid and block. `defect` is the linear index of the block that lacks its barrier.
KERNEL(one_block) {
    __shared__ int tile[1024];
    const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    const int count = blockDim.x * blockDim.y * blockDim.z;
    tile[thread] = x[thread];
    if (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z) != defect) __syncthreads();
    if (thread == 0 && tile[count - 1] < 0) y[0] = 1;
}

// `defect` is the number of barriers.
KERNEL(long_loop) {
#pragma unroll 1
    for (int i = 0; i < defect; ++i) __syncthreads();
}

KERNEL(invalid_access) {
    __shared__ int tile[128];
    tile[THREAD] = x[THREAD + 1024 * defect];
    OUTPUT = tile[THREAD ^ 32];
}

#if __CUDA_ARCH__ >= 900

KERNEL(matrix_store) {
    __shared__ __align__(16) int tile[128 * 4];
    PTX("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %1, %1, %1};", "r"(get_address(tile + THREAD * 4)), "r"(x[THREAD]));  // matrix_store write
    __syncwarp();
    OUTPUT = tile[(THREAD ^ (defect ? 32 : 31)) * 4 + 3];  // matrix_store read
}

#define EXPECT_BYTES(mbarrier, count) \
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(get_address(mbarrier)), "r"(count))

// A wait for parity 1 passes before the first phase has completed.
KERNEL(bulk_load) {
    __shared__ __align__(128) int tile[128];
    __shared__ unsigned long long mbarrier;
    init_mbarrier(&mbarrier, 1);
    if (defect) wait_for_parity(&mbarrier, 1);
    __syncthreads();
    if (THREAD == 0) {
        EXPECT_BYTES(&mbarrier, 512);
        PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];", "r"(get_address(tile)), "l"(x), "r"(get_address(&mbarrier)));  // bulk_load write
    }
    if (!defect) wait_for_parity(&mbarrier, 0);
    if (THREAD == 127) OUTPUT = tile[THREAD];  // bulk_load read
    wait_for_parity(&mbarrier, 0);
}

KERNEL(bulk_store) {
    __shared__ __align__(128) int tile[128];
    tile[THREAD] = x[THREAD];
    PTX("fence.proxy.async;", );
    __syncthreads();
    if (THREAD == 0) {
        PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;", "l"(&OUTPUT), "r"(get_address(tile)));  // bulk_store read
        PTX("cp.async.bulk.commit_group;", );
        if (!defect) PTX("cp.async.bulk.wait_group.read 0;", );
    }
    __syncthreads();
    if (THREAD == 127) tile[THREAD] = -1;  // bulk_store write
    PTX("cp.async.bulk.wait_group 0;", );
}

struct __align__(64) TensorMap {
    unsigned char bytes[128];
};

// The descriptor's box is 32 x 4 elements.
extern "C" __global__ void tensor_load(const __grid_constant__ TensorMap map, int* y, int defect) {
    __shared__ __align__(128) int tile[128];
    __shared__ unsigned long long mbarrier;
    init_mbarrier(&mbarrier, 1);
    if (THREAD == 0) {
        EXPECT_BYTES(&mbarrier, 512);
        PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0}], [%2];", "r"(get_address(tile)), "l"(&map), "r"(get_address(&mbarrier)));  // tensor_load write
    }
    if (!defect) wait_for_parity(&mbarrier, 0);
    if (THREAD == 127) OUTPUT = tile[THREAD];  // tensor_load read
    wait_for_parity(&mbarrier, 0);
}

// The operands are 64 x 16 and 8 x 16 halves without a swizzle: core matrices of 128 bytes, two along the depth.
KERNEL(wgmma) {
    __shared__ __align__(128) int tile[576];
    for (int i = THREAD; i < 576; i += 128) tile[i] = 0;
    PTX("fence.proxy.async;", );
    __syncthreads();
    const unsigned long long a = get_address(tile) / 16 | 8 << 16 | 16ull << 32, b = a + 128;
    float sums[4] = {};
    PTX("wgmma.fence.sync.aligned;", );
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "l"(a), "l"(b) : "memory");  // wgmma read
    PTX("wgmma.commit_group.sync.aligned;", );
    if (defect && THREAD == 0) tile[575] = x[1];  // wgmma write
    asm volatile("wgmma.wait_group.sync.aligned 0;"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) :: "memory");
    __syncthreads();
    tile[448 + THREAD] = x[THREAD];
    OUTPUT = sums[0] + sums[1] + sums[2] + sums[3];
}

KERNEL(cluster_barrier) {
    PTX("barrier.cluster.arrive; barrier.cluster.wait;", );  // cluster
    OUTPUT = x[THREAD];
}

#endif
