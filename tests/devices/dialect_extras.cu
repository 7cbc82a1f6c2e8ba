// Constructs of nvcc's and hipcc's dialects that every device takes.
#include <cooperative_groups.h>
#include <stdbool.h>

#include <type_traits>

#if defined(is_same) || defined(true_type)
#error a standard header leaks macros
#endif

namespace cg = cooperative_groups;

__host__ __device__ inline uint add(ushort a, uchar b) { return a + b; }
__host__ inline bool is_unused() { return std::is_base_of<std::true_type, std::is_pointer<int*>>::value; }

// 64 threads.
extern "C" __global__ void sum_tiles(int* y) {
    __shared__ int sums[4];
    const cg::thread_block block = cg::this_thread_block();
    const cg::thread_block_tile<16> tile = cg::tiled_partition<16>(block);
    int sum = add(block.thread_rank(), 1);
    for (int distance = tile.size() / 2; distance; distance /= 2) sum += tile.shfl_down(sum, distance);
    if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = sum;
    cg::sync(block);
    if (block.thread_rank() < tile.meta_group_size()) y[block.thread_rank()] = sums[3 - block.thread_rank()];
}
