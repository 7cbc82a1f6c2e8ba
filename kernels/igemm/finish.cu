// Reduces the partial sums of split-K, in a fixed order, and writes the result through the epilogue.
//
// A thread processes ROWS rows of a column, which share most of their index arithmetic. A block has blockDim.y lanes of
// threads: each adds every blockDim.y-th partial sum of the block's elements.
#include "output.cuh"

using namespace igemm;

constexpr int kSplitsPerIteration = 16 / ROWS;

struct Finish {
    View partial_sums;  // its rows are evenly spaced
    Output output;
    Divisor columns, row_groups;
    Word splits, split_stride;
};

extern "C" __global__ void __launch_bounds__(THREADS)
finish(const Finish f, const Sum* __restrict__ partial_sums, RESULT* __restrict__ result, const RESULT* bias,
       const RESULT* residual) {
    __shared__ Vector<Sum, ROWS> totals[THREADS];

    Word batch = Word(blockIdx.x) * blockDim.x + threadIdx.x;
    const Word column = f.columns.pop_digit(batch), first_row = f.row_groups.pop_digit(batch) * ROWS;
    const auto locate_in = [&](const View& view, int i) {
        return view.locate_matrix(batch) + view.columns[column] + view.rows[first_row + i];
    };
    const Word rows_left = batch < f.partial_sums.batch.size ? f.partial_sums.rows.size - first_row : 0;
    const Word offset = locate_in(f.partial_sums, 0).offset;

    // Sum
    Sum sums[ROWS] = {};
    KEEP_ROLLED
    for (Word first = threadIdx.y; first < f.splits; first += kSplitsPerIteration * blockDim.y) {
        // All reads are issued before any is used, so that their latencies overlap.
        Sum parts[kSplitsPerIteration * ROWS] = {};
        UNROLL
        for (int j = 0; j < kSplitsPerIteration; ++j) {
            const Word split = first + j * blockDim.y;
            UNROLL
            for (int i = 0; i < ROWS; ++i) {
                const Word at = offset + split * f.split_stride + i * f.partial_sums.rows.step.offset;
                if (split < f.splits && i < rows_left) parts[j * ROWS + i] = partial_sums[at];
            }
        }
        UNROLL
        for (int e = 0; e < kSplitsPerIteration * ROWS; ++e) sums[e % ROWS] += parts[e];
    }
    if (blockDim.y > 1) {
        totals[threadIdx.y * blockDim.x + threadIdx.x] = pack_vector<ROWS>(sums);
        __syncthreads();
        if (threadIdx.y > 0) return;
        KEEP_ROLLED
        for (unsigned lane = 1; lane < blockDim.y; ++lane) {
            const Vector<Sum, ROWS> total = totals[lane * blockDim.x + threadIdx.x];
            UNROLL
            for (int i = 0; i < ROWS; ++i) sums[i] += total.elements[i];
        }
    }
    if (rows_left == 0) return;

    // Write
    const Output& output = f.output;
    Location locations[ROWS];
    RESULT biases[ROWS] = {}, residuals[ROWS] = {}, results[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; ++i) {
        locations[i] = locate_in(output.view, i);
        if (!output.view.contains(locations[i])) continue;
        const auto locate_bias = [&] { return locate_in(output.get_bias_view(), i); };
        output.load_addends(biases[i], residuals[i], bias, residual, locate_bias, [&] { return locations[i]; });
    }
    output.apply_epilogue(results, sums, biases, residuals);
    UNROLL
    for (int i = 0; i < ROWS; ++i) {
        if (output.view.contains(locations[i])) result[locations[i].offset] = results[i];
    }
}
