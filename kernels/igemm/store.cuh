// Writes a tile of sums from shared memory to global memory, with neighbouring threads along a row.
#pragma once

#include "product.cuh"

namespace igemm {

// The start of each tile row in the result and in the bias.
template <int kRows>
struct RowLocations {
    Location result[kRows];
    Word bias[kRows];

    __device__ __forceinline__ void locate(const Output& output, Word batch, Word first_row, int row) {
        result[row] = output.view.locate_matrix(batch) + output.view.rows[first_row + row];
        const View& view = output.get_bias_view();
        if (output.has_bias()) bias[row] = (view.locate_matrix(batch) + view.rows[first_row + row]).offset;
    }
};

// kFinal: through the epilogue to the result. Otherwise as partial sums, for finish.cu.
template <bool kFinal, int kVector, class Tile, class T>
__device__ __forceinline__ void store_as(const Tile& tile, unsigned thread, const Output& output, Word first_column,
                                         T* __restrict__ to, const RESULT* __restrict__ bias,
                                         const RESULT* __restrict__ residual, int interleaved = 0) {
    constexpr int kVectors = Tile::kColumns / kVector;
    constexpr int kLanes = kMin<kVectors, 32>;
    // All reads of a group of rows are issued before any is used, so that their latencies overlap.
    constexpr int kGroup = kMin<Tile::kRows * kLanes / Tile::kThreads / (kVector == 1 ? 2 : 1), Tile::kRowsPerBatch>;
    static_assert(Tile::kRows % (Tile::kThreads / kLanes * kGroup * (kVector == 1 ? 2 : 1)) == 0);

    // Where pairs of rows interleave in memory, so do the threads that write them.
    const int row_step = Tile::kThreads / kLanes << interleaved, column_step = kLanes * kVector >> interleaved;
    const int first_row = (thread / kLanes << interleaved) + (thread & interleaved);

    KEEP_ROLLED
    for (int column = (thread % kLanes >> interleaved) * kVector; column < Tile::kColumns; column += column_step) {
        const Location column_location = output.view.columns[first_column + column];
        Word bias_columns[kVector];
        RESULT column_biases[kVector] = {};
        if (kFinal && output.has_bias()) {
            UNROLL
            for (int j = 0; j < kVector; ++j) {
                const Word index = first_column + column + j;
                bias_columns[j] = output.get_bias_view().columns[index].offset;
                if (output.bias_is_by_column() && index < output.view.columns.size) {
                    column_biases[j] = bias[Word(tile.rows.bias[0] + bias_columns[j])];
                }
            }
        }

        KEEP_ROLLED
        for (int top = first_row; top < Tile::kRows; top += row_step * kGroup) {
            Location locations[kGroup];
            Sum sums[kGroup * kVector];
            UNROLL
            for (int i = 0; i < kGroup; ++i) {
                const int row = top + i * row_step;
                locations[i] = tile.rows.result[row] + column_location;
                unpack_vector(sums + i * kVector, as_vector<kVector>(tile.sums + Tile::get_offset(row, column)));
            }
            const auto write = [&](const T* values) {
                UNROLL
                for (int i = 0; i < kGroup; ++i) {
                    if (!output.view.contains(locations[i])) continue;
                    as_vector<kVector>(to + locations[i].offset) = pack_vector<kVector>(values + i * kVector);
                }
            };
            if constexpr (kFinal) {
                RESULT biases[kGroup * kVector] = {}, residuals[kGroup * kVector] = {}, results[kGroup * kVector];
                if (output.has_residual()) {
                    UNROLL
                    for (int i = 0; i < kGroup; ++i) {
                        Vector<RESULT, kVector> vector{};
                        if (output.view.contains(locations[i]))
                            vector = as_vector<kVector>(residual + locations[i].offset);
                        unpack_vector(residuals + i * kVector, vector);
                    }
                }
                if (output.bias_is_by_column()) {
                    UNROLL
                    for (int e = 0; e < kGroup * kVector; ++e) biases[e] = column_biases[e % kVector];
                } else if (output.has_bias()) {
                    UNROLL
                    for (int e = 0; e < kGroup * kVector; ++e) {
                        const Word offset = tile.rows.bias[top + e / kVector * row_step] + bias_columns[e % kVector];
                        if (output.view.contains(locations[e / kVector])) biases[e] = bias[offset];
                    }
                }
                output.apply_epilogue(results, sums, biases, residuals);
                write(results);
            } else {
                write(sums);
            }
        }
    }
}

template <class Tile>
__device__ __forceinline__ void store_tile(const Tile& tile, unsigned thread, const Product& p, Word split,
                                           Word first_column, void* result, const RESULT* bias,
                                           const RESULT* residual) {
    if (p.store == Store::partial_sums) {
        Sum* partial_sums = static_cast<Sum*>(result) + split * p.split_stride;
        store_as<false, 4>(tile, thread, p.output, first_column, partial_sums, bias, residual);
    } else if (p.store == Store::vectors) {
        store_as<true, 4>(tile, thread, p.output, first_column, static_cast<RESULT*>(result), bias, residual);
    } else {
        store_as<true, 1>(tile, thread, p.output, first_column, static_cast<RESULT*>(result), bias, residual,
                          p.store == Store::interleaved);
    }
}

}  // namespace igemm
