// result[batch, m, n] = sum over k of a[batch, m, k] * b[batch, n, k], where each of the three is a View.
//
// Every direction of a convolution and every GEMM is this product with other views. It is partitioned into work items,
// each one tile of the result and one split of the sum.
#pragma once

#include "output.cuh"

namespace igemm {

enum class Store : Word { elements, interleaved, vectors, partial_sums };

struct Work {
    Word batch, row_tile, column_tile, split;
    Word first_step, steps;
};

struct Product {
    View a, b;
    Output output;
    Divisor tiles, splits, band_tiles, band_rows, last_band_rows;
    Word last_band;
    Word steps, steps_per_split, split_stride;
    Store store;

    // Consecutive work items cover a band of rows, so that blocks which run together share both factors in the L2
    // cache.
    __device__ __forceinline__ Work decode_work(Word number) const {
        Work work;
        Word band = tiles.pop_digit(number);
        work.split = splits.pop_digit(number);
        work.batch = number;
        work.column_tile = band_tiles.pop_digit(band);
        const Word row =
            band == last_band ? last_band_rows.pop_digit(work.column_tile) : band_rows.pop_digit(work.column_tile);
        work.row_tile = band * band_rows.value + row;
        work.first_step = work.split * steps_per_split;
        work.steps = min_word(steps_per_split, steps - work.first_step);
        return work;
    }
};

}  // namespace igemm
