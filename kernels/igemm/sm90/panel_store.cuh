// A consumer warpgroup's store: its sums go through shared memory, a panel of 64 x 64 at a time, and are transposed
// there if the result is contiguous along a's rows.
//
// A warp has 16 rows of a panel. In each 8 columns, a thread has one pair in row lane / 4 and one 8 rows below.
#pragma once

#include "../store.cuh"
#include "ring.cuh"
#include "wgmma.cuh"

namespace igemm {

constexpr int kPanelSums = kPanel / kWarpgroup;  // of one thread

// Registers cannot be indexed at run time.
template <class Use>
__device__ __forceinline__ void dispatch_panel(const float (&sums)[kMaxSums], int panel, Use use) {
    if (panel < 2) {
        panel == 0 ? use(sums) : use(sums + kPanelSums);
    } else {
        panel == 2 ? use(sums + 2 * kPanelSums) : use(sums + 3 * kPanelSums);
    }
}

// The general store, of unrounded sums. Runs of 8 are permuted so that a warp writes to all banks, transposed or not.
struct SumPanel {
    static constexpr int kRows = kLine, kColumns = kLine, kThreads = kWarpgroup;
    static constexpr int kRowsPerBatch = HAS_EPILOGUE ? 2 : 4;  // limited by the free registers

    float sums[kPanel];
    RowLocations<kRows> rows;

    static __device__ __forceinline__ int get_offset(int row, int column) {
        return row * kColumns + (column ^ ((row & 3) ^ (row >> 2 & 1)) << 3);
    }

    __device__ __forceinline__ void fill(const float* src, bool transposed) {
        const int lane = threadIdx.x % kWarp, row = threadIdx.x % kWarpgroup / kWarp * 16 + lane / 4;
        const int column = lane % 4 * 2;
        if (transposed) {
            UNROLL
            for (int i = 0; i < kPanelSums; ++i) {
                (sums + get_offset(column + i % 2, row + i / 2 % 2 * 8))[i / 4 * 8 * kColumns] = src[i];
            }
        } else {
            UNROLL
            for (int i = 0; i < kPanelSums; i += 2) {
                float* to = sums + get_offset(row, column + i / 4 % 4 * 8);
                as_vector<2>(to + i / 2 % 2 * 8 * kColumns + i / 16 * 32) = {src[i], src[i + 1]};
            }
        }
    }
};

// The fast path, with far fewer instructions: no epilogue, a result of the factors' type, and rows that follow a simple
// pattern. The sums are rounded first.
struct RoundedPanel {
    using Pairs = unsigned[kPanelSums / 2];

    STAGED elements[kPanel];

    static __device__ __forceinline__ void round(Pairs& pairs, const float* src) {
        UNROLL
        for (int i = 0; i < kPanelSums / 2; ++i) {
            if constexpr (kSame<STAGED, fp16>) {
                asm volatile("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pairs[i]) : "f"(src[2 * i]), "f"(src[2 * i + 1]));
            } else {
                asm volatile("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pairs[i]) : "f"(src[2 * i]), "f"(src[2 * i + 1]));
            }
        }
    }

    // stmatrix writes four matrices of 8 x 8, and each lane gives it the address of one line.
    template <bool kTransposed>
    __device__ __forceinline__ void fill(const Pairs& pairs) {
        const int lane = threadIdx.x % kWarp, line = lane % 8;
        const int row = threadIdx.x % kWarpgroup / kWarp * 16 + (lane & 8), column = lane / 16 * 8;
        UNROLL
        for (int i = 0; i < 4; ++i) {
#define STORE_MATRICES(how, offset) \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" how ".shared.b16 [%0], {%1, %2, %3, %4};" \
                 :: "r"(get_shared_address(elements + (offset))), "r"(pairs[4 * i]), "r"(pairs[4 * i + 1]), \
                    "r"(pairs[4 * i + 2]), "r"(pairs[4 * i + 3]) : "memory")
            if constexpr (kTransposed) {
                STORE_MATRICES(".trans", swizzle_offset(column + line, row) + 16 * i * kLine);
            } else {
                STORE_MATRICES("", swizzle_offset(row + line, column) ^ 16 * i);
            }
        }
    }

    // For rows that are evenly spaced and all in bounds.
    template <int kVector>
    __device__ __forceinline__ void store(const View& view, Word batch, Word first_row, Word first_column,
                                          STAGED* result) const {
        constexpr int kLanes = kLine / kVector, kRowStep = kWarpgroup / kLanes, kGroup = kMin<kLine / kRowStep, 8>;
        const int row = threadIdx.x % kWarpgroup / kLanes, column = threadIdx.x % kLanes * kVector;
        const Location location = view.locate_matrix(batch) + view.columns[first_column + column];
        const SignedWord rows_left = view.contains(location) ? view.rows.size - first_row - row : 0;
        const Word stride = view.rows.step.offset;
        STAGED* const to = result + Word(location.offset + (first_row + row) * stride);
        UNROLL
        for (int top = 0; top < kLine; top += kGroup * kRowStep) {
            Vector<STAGED, kVector> vectors[kGroup];
            UNROLL
            for (int i = 0; i < kGroup; ++i) {
                const int step = top + i * kRowStep;
                vectors[i] =
                    as_vector<kVector>(elements + (swizzle_offset(row, column) ^ (step & 7) << 3) + step * kLine);
            }
            UNROLL
            for (int i = 0; i < kGroup; ++i) {
                const int step = top + i * kRowStep;
                STAGED* const address = advance_pointer(to, stride, step * sizeof(STAGED));
                if (step < rows_left) as_vector<kVector>(address) = vectors[i];
            }
        }
    }

    // For rows that interleave by pairs, and of which every fourth is evenly spaced: the phases of a stride.
    __device__ __forceinline__ void store_phases(const View& view, Word batch, Word first_row, Word first_column,
                                                 STAGED* result) const {
        const int row = threadIdx.x % 2 + threadIdx.x % kWarpgroup / kLine * 2;
        const Location row_location = view.locate_matrix(batch) + view.rows[first_row + row];
        const Word stride = view.rows[4].offset;
        KEEP_ROLLED
        for (int column = threadIdx.x % kLine / 2; column < kLine; column += kLine / 2) {
            const Location location = row_location + view.columns[first_column + column];
            const SignedWord rows_left = view.contains(location) ? view.rows.size - first_row - row : 0;
            STAGED* const to = result + location.offset;
            UNROLL
            for (int top = 0; top < kLine; top += 32) {
                STAGED values[8];
                UNROLL
                for (int i = 0; i < 8; ++i) {
                    values[i] = elements[swizzle_offset(row + i % 2 * 4, column) + (top + i / 2 * 8) * kLine];
                }
                UNROLL
                for (int i = 0; i < 8; ++i) {
                    STAGED* const address = advance_pointer(to, stride, (top / 4 + i) * sizeof(STAGED));
                    if (top + 4 * i < rows_left) *address = values[i];
                }
            }
        }
    }
};

union Panels {
    SumPanel sums;
    RoundedPanel rounded[2];  // double-buffered, which saves a barrier
};

}  // namespace igemm
