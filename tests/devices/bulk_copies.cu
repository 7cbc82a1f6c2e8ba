// Kernels for test_bulk_copies.py, which need Hopper. Each line that a test expects ends in a comment that names it.
#include <cuda.h>
#include <stdint.h>

extern __shared__ __align__(128) float staged[];

__device__ unsigned get_shared_address(const void* data) { return __cvta_generic_to_shared(data); }

__device__ unsigned expect_bytes(unsigned nbytes) {
    __shared__ uint64_t state;
    const unsigned barrier = get_shared_address(&state);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(nbytes) : "memory");
    return barrier;
}

// Sets y[0] to the sum of the staged values, or to -1 if the copy does not complete within a second.
__device__ void sum_staged(float* y, unsigned barrier, int count) {
    int is_complete = 0;
    for (const long long start = clock64(); !is_complete && clock64() - start < 1 << 30;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                     : "=r"(is_complete) : "r"(barrier) : "memory");
    }
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += staged[i];
    y[0] = is_complete ? sum : -1;
}

__device__ void fill_staged(int count) {
    for (int i = 0; i < count; ++i) staged[i] = 2;
    asm volatile("fence.proxy.async;" ::: "memory");
}

__device__ void wait_for_stores() { asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory"); }

extern "C" __global__ void load_bulk(const float* x, float* y, int nbytes, int count) {
    const unsigned barrier = expect_bytes(nbytes);
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 16;" ::"l"(x));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(get_shared_address(staged)), "l"(x), "r"(nbytes), "r"(barrier) : "memory");  // bulk load
    sum_staged(y, barrier, count);
}

extern "C" __global__ void __cluster_dims__(2) multicast_bulk(const float* x, float* y, int count) {
    const unsigned barrier = expect_bytes(32);
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    if (blockIdx.x == 1) {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                     " [%0], [%1], 32, [%2], %3;"
                     ::"r"(get_shared_address(staged)), "l"(x), "r"(barrier), "h"(uint16_t(3)) : "memory");  // multicast
    }
    sum_staged(y + blockIdx.x, barrier, count);
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

extern "C" __global__ void add_bulk(float* y, int nbytes) {
    fill_staged(8);
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
                 ::"l"(y), "r"(get_shared_address(staged)), "r"(nbytes) : "memory");  // bulk reduction
    wait_for_stores();
}

struct Maps {
    int unused;
    CUtensorMap items[2];
};

__constant__ CUtensorMap constant_map;

extern "C" __global__ void load_tile(const __grid_constant__ CUtensorMap map, const __grid_constant__ Maps maps,
                                     const CUtensorMap* global_map, int location, float* y, int column, int row,
                                     int nbytes, int count) {
    const CUtensorMap* selected = location < 2 ? maps.items + location : location == 2 ? &map
                                  : location == 3 ? global_map : &constant_map;
    if (location == 3) asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(selected) : "memory");
    const unsigned barrier = expect_bytes(nbytes), to = get_shared_address(staged);
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(selected), "r"(column), "r"(row), "r"(barrier) : "memory");  // tile load
    sum_staged(y, barrier, count);
}

extern "C" __global__ void store_tile(const __grid_constant__ CUtensorMap map, int column, int row, int matrix) {
    fill_staged(16);
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.tile.bulk_group [%0, {%1, %2, %3}], [%4];"
                 ::"l"(&map), "r"(column), "r"(row), "r"(matrix), "r"(get_shared_address(staged)));  // tile store
    wait_for_stores();
}

extern "C" __global__ void load_pixels(const __grid_constant__ CUtensorMap map, float* y, int nbytes, int count) {
    const unsigned barrier = expect_bytes(nbytes), to = get_shared_address(staged);
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %2, %2}], [%3], {%4};"
                 ::"r"(to), "l"(&map), "r"(0), "r"(barrier), "h"(uint16_t(0)) : "memory");  // im2col load
    sum_staged(y, barrier, count);
}
