// Loads tiles of one factor into shared memory. A factor's columns are the terms of the sum: its depth.
#pragma once

#include "async_copy.cuh"
#include "view.cuh"

namespace igemm {

// Neighbouring threads copy neighbouring vectors, along whichever axis is contiguous in memory. A thread keeps the
// same rows for the whole sum, so it locates them once and only its columns at each step.
template <class Stored, class Compute, class Stage, bool kAlongDepth, int kVector>
class Loader {
    using Staged = typename Stage::Element;

    // A run is a cache line, or longer if needed to give every thread a vector.
    static constexpr int kLineLanes = kMin<Stage::kRows, 128 / sizeof(Staged)> / kVector;
    static constexpr int kRunLanes = kAlongDepth ? TILE_K / kVector : kMax<kLineLanes, THREADS / TILE_K>;
    static constexpr int kRowsPerPass = kAlongDepth ? THREADS / kRunLanes : kRunLanes * kVector;
    static constexpr int kColumnsPerPass = kAlongDepth ? TILE_K : THREADS / kRunLanes;
    static constexpr int kRowPasses = Stage::kRows / kRowsPerPass;
    static constexpr bool kAsync = kHasAsyncCopy && kSame<Stored, Staged> && kSame<Compute, Staged>;

    static_assert(Stage::kRows % kRowsPerPass == 0 && TILE_K % kColumnsPerPass == 0, "the threads must tile a stage");
    static_assert(kVector == 1 || (kSame<Stored, Staged> && kSame<Compute, Staged>), "vectors are not converted");
    static_assert(kVector == 1 || kAlongDepth == Stage::kDepthMajor, "vectors are not transposed");

    const View& view;
    const Stored* tensor;
    int thread_column, thread_offset;
    Location rows[kRowPasses];

    static __device__ __forceinline__ void copy(Staged* to, const Stored* from, bool inside) {
        if constexpr (kAsync) {
            copy_async<kVector * sizeof(Staged)>(to, from, inside);
        } else if constexpr (kVector == 1) {
            *to = inside ? convert_to_staged<Staged, Compute>(*from) : Staged{};
        } else {
            Vector<Staged, kVector> vector{};
            if (inside) vector = as_vector<kVector>(from);
            as_vector<kVector>(to) = vector;
        }
    }

public:
    __device__ __forceinline__ Loader(const View& view, const Stored* tensor, Word batch, Word first_row)
        : view(view), tensor(tensor) {
        const int along = threadIdx.x % kRunLanes * kVector, across = threadIdx.x / kRunLanes;
        const int thread_row = kAlongDepth ? across : along;
        thread_column = kAlongDepth ? along : across;
        thread_offset = Stage::get_offset(thread_row, thread_column);
        const Location matrix = view.locate_matrix(batch);
        keep_in_register(thread_column);
        keep_in_register(thread_offset);
        UNROLL
        for (int i = 0; i < kRowPasses; ++i) {
            rows[i] = matrix + view.rows[first_row + thread_row + i * kRowsPerPass];
            keep_in_register(rows[i].offset);
            keep_in_register(rows[i].position);
        }
    }

    __device__ __forceinline__ void load(Staged* stage, Word first_column) const {
        UNROLL
        for (int j = 0; j < TILE_K; j += kColumnsPerPass) {
            const Column<const Stored> column(view, tensor, view.columns[first_column + thread_column + j]);
            UNROLL
            for (int i = 0; i < kRowPasses; ++i) {
                Staged* to = stage + thread_offset + Stage::get_offset(i * kRowsPerPass, j);
                copy(to, column.get_address(rows[i]), column.contains(rows[i]));
            }
        }
    }
};

// One factor's tile in shared memory, with 16 bytes between lines to avoid bank conflicts.
template <class T, int kRowCount, bool kAlongDepth>
struct PaddedStage {
    using Element = T;
    static constexpr bool kDepthMajor = kAlongDepth;
    static constexpr int kRows = kRowCount;
    static constexpr int kPitch = (kDepthMajor ? TILE_K : kRows) + 16 / sizeof(T);
    static constexpr int kSize = (kDepthMajor ? kRows : TILE_K) * kPitch;

    static __device__ __forceinline__ int get_offset(int row, int column) {
        return kDepthMajor ? row * kPitch + column : column * kPitch + row;
    }
};

}  // namespace igemm
