// Cooperative groups' block and tile types.
#pragma once
#include <hide_user_macros.h>

namespace cooperative_groups {

struct thread_block {
    HOST_INLINE static void sync(HOST_CALLERS_LINE) { __syncthreads(line); }
    HOST_INLINE static unsigned thread_rank() {
        return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    }
    HOST_INLINE static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    HOST_INLINE static unsigned size() { return num_threads(); }
    HOST_INLINE static dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
    HOST_INLINE static dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
    HOST_INLINE static dim3 dim_threads() { return dim3(blockDim.x, blockDim.y, blockDim.z); }
    HOST_INLINE static dim3 group_dim() { return dim_threads(); }
};

// It has no sync(), which needs a cooperative launch.
struct grid_group {
    HOST_INLINE static unsigned long long block_rank() {
        return (1ull * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    HOST_INLINE static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
    HOST_INLINE static unsigned long long thread_rank() {
        return block_rank() * thread_block::size() + thread_block::thread_rank();
    }
    HOST_INLINE static unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
    HOST_INLINE static unsigned long long size() { return num_threads(); }
};

template <unsigned kSize, class Parent = void>
class thread_block_tile {
    static_assert(kSize && kSize <= warpSize && (kSize & (kSize - 1)) == 0,
                  "cooperative_groups tiles wider than a warp");
    template <unsigned, class>
    friend class thread_block_tile;

    unsigned group_rank, group_count;

    HOST_INLINE static unsigned get_first_lane() { return thread_block::thread_rank() % warpSize & -kSize; }
    HOST_INLINE static unsigned long long get_mask() { return ~0ull >> (64 - kSize) << get_first_lane(); }

public:
    HOST_INLINE thread_block_tile(unsigned rank, unsigned count) : group_rank(rank), group_count(count) {}
    template <class Other>
    HOST_INLINE thread_block_tile(const thread_block_tile<kSize, Other>& other)
        : group_rank(other.group_rank), group_count(other.group_count) {}

    HOST_INLINE static void sync(HOST_CALLERS_LINE) { __syncwarp(get_mask()); }
    HOST_INLINE static unsigned thread_rank() { return thread_block::thread_rank() % kSize; }
    HOST_INLINE static constexpr unsigned num_threads() { return kSize; }
    HOST_INLINE static constexpr unsigned size() { return kSize; }
    HOST_INLINE unsigned meta_group_rank() const { return group_rank; }
    HOST_INLINE unsigned meta_group_size() const { return group_count; }

    HOST_INLINE unsigned long long ballot(int vote) const {
        return __ballot_sync(get_mask(), vote) >> get_first_lane();
    }
    HOST_INLINE int any(int vote) const { return ballot(vote) != 0; }
    HOST_INLINE int all(int vote) const { return ballot(!vote) == 0; }

#define HOST_GROUP_SHUFFLE(name)                                                              \
    template <class T>                                                                        \
    HOST_INLINE T name(T value, unsigned lane) const {                                        \
        union {                                                                               \
            host::uint64_t words[(sizeof(T) + 7) / 8];                                        \
            T value;                                                                          \
        } parts = {};                                                                         \
        parts.value = value;                                                                  \
        for (auto& word : parts.words) word = __##name##_sync(get_mask(), word, lane, kSize); \
        return parts.value;                                                                   \
    }
    HOST_GROUP_SHUFFLE(shfl)
    HOST_GROUP_SHUFFLE(shfl_up)
    HOST_GROUP_SHUFFLE(shfl_down)
    HOST_GROUP_SHUFFLE(shfl_xor)
};

HOST_INLINE thread_block this_thread_block() { return {}; }
HOST_INLINE grid_group this_grid() { return {}; }

template <unsigned kSize, class Parent>
HOST_INLINE thread_block_tile<kSize, Parent> tiled_partition(const Parent& parent) {
    return {parent.thread_rank() / kSize, (parent.size() + kSize - 1) / kSize};
}

template <class Group>
HOST_INLINE void sync(const Group& group, HOST_CALLERS_LINE) {
    group.sync(line);
}

#define HOST_GROUP_OPERATOR(name, ...)                                   \
    template <class T>                                                   \
    struct name {                                                        \
        HOST_INLINE T operator()(T a, T b) const { return __VA_ARGS__; } \
    };
HOST_GROUP_OPERATOR(plus, a + b)
HOST_GROUP_OPERATOR(less, b < a ? b : a)
HOST_GROUP_OPERATOR(greater, a < b ? b : a)
HOST_GROUP_OPERATOR(bit_and, a& b)
HOST_GROUP_OPERATOR(bit_or, a | b)
HOST_GROUP_OPERATOR(bit_xor, a ^ b)

template <unsigned kSize, class Parent, class T, class Combine>
HOST_INLINE T reduce(const thread_block_tile<kSize, Parent>& tile, T value, Combine combine) {
    for (unsigned distance = kSize / 2; distance; distance /= 2) value = combine(value, tile.shfl_xor(value, distance));
    return value;
}

}  // namespace cooperative_groups

#include <show_user_macros.h>
