// Kernels for test_array_bounds.py whose shared accesses are inline PTX.
#include <cooperative_groups.h>
#include <stdint.h>

__device__ unsigned get_shared_address(const void* data) { return __cvta_generic_to_shared(data); }

extern "C" __global__ void copy_to_shared(const uint4* x, uint4* y, int shift) {
    __shared__ uint4 stages[2], neighbour[2];
    neighbour[0] = neighbour[1] = stages[0] = stages[1] = {};
    const unsigned to = get_shared_address(stages + shift);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(x));  // first copy
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + 16), "l"(x));  // second copy
    asm volatile("cp.async.wait_all;" ::: "memory");
    y[0] = stages[shift & 1];
    y[1] = neighbour[shift & 1];
}

// Only the first 16 lanes' addresses are used, so those of the others may be out of bounds.
extern "C" __global__ void move_matrices(unsigned* y, int load_shift, int store_shift) {
    __shared__ uint4 source[16], destination[16];
    if (threadIdx.x < 16) source[threadIdx.x] = {1, 1, 1, 1}, destination[threadIdx.x] = {};
    __syncthreads();
    unsigned a, b;
    const unsigned from = get_shared_address(source + threadIdx.x + load_shift);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "r"(from));  // ldmatrix
#if __CUDA_ARCH__ >= 900
    const unsigned to = get_shared_address(destination + threadIdx.x + store_shift);
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b));  // stmatrix
#endif
    __syncthreads();
    y[threadIdx.x] = a + b + destination[threadIdx.x % 16].x;
}

// The wait is bounded, so that a wrong check cannot hang the test.
extern "C" __global__ void wait_at_barrier(int* y) {
    extern __shared__ uint64_t barriers[];
    const unsigned barrier = get_shared_address(barriers + 1);
    uint64_t state;
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier));  // barrier init
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(barrier));
    asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(*y) : "r"(barrier), "l"(state));
}

extern "C" __global__ void store_if(int* y, int index, int condition) {
    __shared__ int values[4];
    asm volatile("{ .reg .pred p; .reg .b32 a; setp.ne.b32 p, %2, 0; mov.b32 a, %1; mov.b32 %0, 7;"
                 "  @p st.shared.b32 [a], 5; @p ld.shared.b32 %0, [a]; }"
                 : "=r"(*y) : "r"(get_shared_address(values + index)), "r"(condition));  // predicated
}

// A reduction over a tile of two warps uses shared memory that no array declares.
extern "C" __global__ void use_reserved_memory(int* y) {
    __shared__ int values[128];
    const auto tile = cooperative_groups::tiled_partition<64>(cooperative_groups::this_thread_block());
    values[threadIdx.x] = threadIdx.x;
    tile.sync();
    y[threadIdx.x] = tile.shfl(values[threadIdx.x ^ 1], 0);
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(2) read_other_block(int* y, int shift) {
    __shared__ int own[2], other[2];
    const auto cluster = cooperative_groups::this_cluster();
    own[threadIdx.x] = 1;
    other[threadIdx.x] = 10 * (blockIdx.x + 1);
    cluster.sync();
    const int remote = cluster.map_shared_rank(other, blockIdx.x ^ 1)[threadIdx.x + shift];  // remote read
    y[2 * blockIdx.x + threadIdx.x] = remote + own[threadIdx.x ^ 1];
    cluster.sync();
}
#endif
