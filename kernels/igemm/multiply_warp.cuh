// Multiplies fp16 or bf16 tiles in 16x16x16 fragments: WMMA, or MFMA on AMD. A group is a warp or a wavefront.
#pragma once

#include "loader.cuh"

#ifndef MIOTRIAGE_HIP
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>
#endif

namespace igemm {

using StageA = PaddedStage<STAGED, TILE_M, A_ALONG_DEPTH>;
using StageB = PaddedStage<STAGED, TILE_N, B_ALONG_DEPTH>;

constexpr int kFragment = 16;

template <bool kCondition, class Then, class Else>
struct Choose { using Type = Then; };
template <class Then, class Else>
struct Choose<false, Then, Else> { using Type = Else; };

#ifdef MIOTRIAGE_HIP

// Lane l holds terms 4 * (l / 16) and up of a factor's row l % 16, and rows 4 * (l / 16) and up of sum column l % 16.
constexpr int kLanes = 64;
using FragmentA = short __attribute__((ext_vector_type(4)));
using FragmentB = FragmentA;
using FragmentSums = float __attribute__((ext_vector_type(4)));

template <class Stage>
__device__ __forceinline__ void load_fragment(FragmentA& fragment, const STAGED* tile) {
    const int lane = threadIdx.x % kLanes;
    UNROLL
    for (int i = 0; i < 4; ++i) fragment[i] = tile[Stage::get_offset(lane % kFragment, lane / kFragment * 4 + i)].bits;
}

__device__ __forceinline__ void clear_fragment(FragmentSums& sums) { sums = 0; }

__device__ __forceinline__ void multiply_fragments(FragmentSums& sums, const FragmentA& a, const FragmentB& b) {
    using Halves = _Float16 __attribute__((ext_vector_type(4)));
    if constexpr (kSame<STAGED, fp16>) {
        const Halves lhs = __builtin_bit_cast(Halves, a), rhs = __builtin_bit_cast(Halves, b);
        sums = __builtin_amdgcn_mfma_f32_16x16x16f16(lhs, rhs, sums, 0, 0, 0);
    } else {
        sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, sums, 0, 0, 0);
    }
}

__device__ __forceinline__ void store_fragment(float* tile, int pitch, const FragmentSums& sums) {
    const int lane = threadIdx.x % kLanes;
    UNROLL
    for (int i = 0; i < 4; ++i) tile[(lane / kFragment * 4 + i) * pitch + lane % kFragment] = sums[i];
}

#else

namespace wmma = nvcuda::wmma;

constexpr int kLanes = 32;
using Native = Choose<kSame<STAGED, fp16>, __half, __nv_bfloat16>::Type;
using OrderA = Choose<A_ALONG_DEPTH, wmma::row_major, wmma::col_major>::Type;
using OrderB = Choose<B_ALONG_DEPTH, wmma::col_major, wmma::row_major>::Type;
using FragmentA = wmma::fragment<wmma::matrix_a, kFragment, kFragment, kFragment, Native, OrderA>;
using FragmentB = wmma::fragment<wmma::matrix_b, kFragment, kFragment, kFragment, Native, OrderB>;
using FragmentSums = wmma::fragment<wmma::accumulator, kFragment, kFragment, kFragment, float>;

template <class Stage, class Fragment>
__device__ __forceinline__ void load_fragment(Fragment& fragment, const STAGED* tile) {
    wmma::load_matrix_sync(fragment, reinterpret_cast<const Native*>(tile), Stage::kPitch);
}

__device__ __forceinline__ void clear_fragment(FragmentSums& sums) { wmma::fill_fragment(sums, 0.0f); }

__device__ __forceinline__ void multiply_fragments(FragmentSums& sums, const FragmentA& a, const FragmentB& b) {
    wmma::mma_sync(sums, a, b, sums);
}

__device__ __forceinline__ void store_fragment(float* tile, int pitch, const FragmentSums& sums) {
    wmma::store_matrix_sync(tile, sums, pitch, wmma::mem_row_major);
}

#endif

class Multiplier {
    static constexpr int kRows = TILE_M / GROUPS_M / kFragment, kColumns = TILE_N / GROUPS_N / kFragment;

    static_assert(THREADS == GROUPS_M * GROUPS_N * kLanes);

    FragmentSums sums[kRows][kColumns];

    static __device__ __forceinline__ int get_row(int i) {
        return (threadIdx.x / kLanes / GROUPS_N * kRows + i) * kFragment;
    }

    static __device__ __forceinline__ int get_column(int j) {
        return (threadIdx.x / kLanes % GROUPS_N * kColumns + j) * kFragment;
    }

public:
    __device__ __forceinline__ Multiplier() {
        UNROLL
        for (int i = 0; i < kRows * kColumns; ++i) clear_fragment(sums[i / kColumns][i % kColumns]);
    }

    __device__ __forceinline__ void multiply(const STAGED* a, const STAGED* b) {
        UNROLL
        for (int k = 0; k < TILE_K; k += kFragment) {
            FragmentB rhs[kColumns];
            UNROLL
            for (int j = 0; j < kColumns; ++j) load_fragment<StageB>(rhs[j], b + StageB::get_offset(get_column(j), k));
            UNROLL
            for (int i = 0; i < kRows; ++i) {
                FragmentA lhs;
                load_fragment<StageA>(lhs, a + StageA::get_offset(get_row(i), k));
                UNROLL
                for (int j = 0; j < kColumns; ++j) multiply_fragments(sums[i][j], lhs, rhs[j]);
            }
        }
    }

    __device__ __forceinline__ void store_sums(float* tile, int pitch) {
        UNROLL
        for (int i = 0; i < kRows; ++i) {
            UNROLL
            for (int j = 0; j < kColumns; ++j)
                store_fragment(tile + get_row(i) * pitch + get_column(j), pitch, sums[i][j]);
        }
    }
};

}  // namespace igemm
