// Multiplies tiles with scalar multiply-adds, in fp32 or int32. A group is one thread.
#pragma once

#include "loader.cuh"

namespace igemm {

using StageA = PaddedStage<STAGED, TILE_M, false>;
using StageB = PaddedStage<STAGED, TILE_N, false>;

class Multiplier {
    static constexpr int kRows = TILE_M / GROUPS_M, kColumns = TILE_N / GROUPS_N;
    static constexpr int kRun = 4;  // a thread's rows and columns come in runs, between those of the other threads

    static_assert(THREADS == GROUPS_M * GROUPS_N && kRows % kRun == 0 && kColumns % kRun == 0);

    STAGED sums[kRows][kColumns] = {};

    static __device__ __forceinline__ int get_row(int i) {
        return (i / kRun * GROUPS_M + threadIdx.x / GROUPS_N) * kRun + i % kRun;
    }

    static __device__ __forceinline__ int get_column(int j) {
        return (j / kRun * GROUPS_N + threadIdx.x % GROUPS_N) * kRun + j % kRun;
    }

public:
    __device__ __forceinline__ void multiply(const STAGED* a, const STAGED* b) {
        UNROLL
        for (int k = 0; k < TILE_K; ++k) {
            Vector<STAGED, kRun> lhs[kRows / kRun], rhs[kColumns / kRun];
            UNROLL
            for (int i = 0; i < kRows; i += kRun) lhs[i / kRun] = as_vector<kRun>(a + StageA::get_offset(get_row(i), k));
            UNROLL
            for (int j = 0; j < kColumns; j += kRun) {
                rhs[j / kRun] = as_vector<kRun>(b + StageB::get_offset(get_column(j), k));
            }
            UNROLL
            for (int i = 0; i < kRows; ++i) {
                UNROLL
                for (int j = 0; j < kColumns; ++j) {
                    sums[i][j] += lhs[i / kRun].elements[i % kRun] * rhs[j / kRun].elements[j % kRun];
                }
            }
        }
    }

    __device__ __forceinline__ void store_sums(STAGED* tile, int pitch) {
        UNROLL
        for (int i = 0; i < kRows; ++i) {
            UNROLL
            for (int j = 0; j < kColumns; j += kRun) {
                const STAGED* run = sums[i] + j;
                as_vector<kRun>(tile + get_row(i) * pitch + get_column(j)) = {run[0], run[1], run[2], run[3]};
            }
        }
    }
};

}  // namespace igemm
