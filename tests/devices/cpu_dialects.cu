// Parts of clang and of libcu++ that the CPU device implements.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cuda/barrier>
#include <cuda/pipeline>

typedef float Triple __attribute__((ext_vector_type(3)));
typedef __attribute__((__ext_vector_type__(2))) int Pair;

template <class T>
struct Two {
    constexpr operator int() const { return 2; }
};

template <class T>
__global__ void use_vectors(T* y) {
    using Vector = T __attribute__((ext_vector_type(2 + 2)));
    Vector* vectors = reinterpret_cast<Vector*>(y);
    vectors[1] = 2 * vectors[0] + 1;
    vectors[2] = 9;
    vectors[3] = Vector{5};
    constexpr Two<T> two;
    T last[two];
    last[0] = vectors[0].w, last[1] = vectors[1][3];
    vectors[4] = {sizeof(Triple), alignof(Pair), last[0], last[1]};
}

// Sums three rows of x through one buffer. Without `waits`, the first row is read before its copy is complete.
extern "C" __global__ void copy_stages(const int* x, int* y, int scope, bool waits) {
    __shared__ __align__(16) int stage[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 1> state;
    const auto block = cooperative_groups::this_thread_block();
    const int t = block.thread_rank();
    if (t == 0) init(&barrier, block.size());
    auto block_pipeline = cuda::make_pipeline(block, &state);
    auto thread_pipeline = cuda::make_pipeline();
    int sum = 0;
    for (int row = 0; row < 3; ++row) {
        if (scope == 0) {
            cuda::memcpy_async(block, stage, x + 64 * row, sizeof stage, barrier);
        } else if (scope == 1) {
            cuda::memcpy_async(stage + t, x + 64 * row + t, cuda::aligned_size_t<4>(4), thread_pipeline);
            thread_pipeline.producer_commit();
        } else {
            block_pipeline.producer_acquire();
            cuda::memcpy_async(block, stage, x + 64 * row, cuda::aligned_size_t<16>(sizeof stage), block_pipeline);
            block_pipeline.producer_commit();
        }
        if (!waits && row == 0) __syncthreads(), sum += stage[t ^ 32];
        if (scope == 0) barrier.arrive_and_wait();
        if (scope == 1) thread_pipeline.consumer_wait(), block.sync();
        if (scope == 2) block_pipeline.consumer_wait();
        sum += stage[t ^ 32];
        scope == 2 ? block_pipeline.consumer_release() : block.sync();
    }
    y[t] = sum;
}

extern "C" __global__ void use_tiles(int4* y) {
    namespace cg = cooperative_groups;
    const auto tile = cg::tiled_partition<4>(cg::tiled_partition<32>(cg::this_thread_block()));
    const int t = cg::this_grid().thread_rank();
    const int4 own = {t, cg::reduce(tile, t, cg::greater<int>()), int(tile.ballot(t % 2)), int(tile.meta_group_rank())};
    y[t] = tile.shfl_xor(own, 1);
}

extern "C" __global__ void only_for_gpus(int* y) {
#if __CUDA_ARCH__ >= 700
    *y = 1;
#endif
}
