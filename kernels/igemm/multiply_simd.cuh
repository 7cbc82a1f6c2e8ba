// Multiplies tiles with the host's vector instructions, in fp32 or int32. A group is one thread.
#pragma once

#include "loader.cuh"

namespace igemm {

using StageA = PaddedStage<STAGED, TILE_M, false>;
using StageB = PaddedStage<STAGED, TILE_N, false>;

class Multiplier {
    static constexpr int kRows = TILE_M / GROUPS_M, kColumns = TILE_N / GROUPS_N;
    using Row = STAGED __attribute__((vector_size(kColumns * sizeof(STAGED)), aligned(16), may_alias));

    static_assert(THREADS == GROUPS_M * GROUPS_N && kRows <= 8, "the sums must stay in vector registers");

    const int first_row = threadIdx.x / GROUPS_N * kRows, first_column = threadIdx.x % GROUPS_N * kColumns;
    Row sums[kRows] = {};

public:
    MIOTRIAGE_UNTRACED void multiply(const STAGED* a, const STAGED* b) {
        Row local_sums[kRows];  // the members might alias shared memory, which would keep them out of registers
        UNROLL
        for (int i = 0; i < kRows; ++i) local_sums[i] = sums[i];
        for (int k = 0; k < TILE_K; ++k) {
            const Row right = *reinterpret_cast<const Row*>(b + StageB::get_offset(first_column, k));
            UNROLL
            for (int i = 0; i < kRows; ++i) local_sums[i] += a[StageA::get_offset(first_row + i, k)] * right;
        }
        UNROLL
        for (int i = 0; i < kRows; ++i) sums[i] = local_sums[i];
    }

    __device__ __forceinline__ void store_sums(STAGED* tile, int pitch) {
        UNROLL
        for (int i = 0; i < kRows; ++i) {
            *reinterpret_cast<Row*>(tile + (first_row + i) * pitch + first_column) = sums[i];
        }
    }
};

}  // namespace igemm
