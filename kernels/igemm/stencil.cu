// A depthwise 2-D convolution or its data gradient, where rows of an image are contiguous.
//
// A block copies a patch of one channel to shared memory, padding included, so that a term needs no bounds check. Each
// pixel there holds the values of IMAGES images, which share all index arithmetic and every read.
#include "output.cuh"

using namespace igemm;

// The batch of each View is the block.
struct Stencil {
    View source;  // images of a pixel, by the patch's pixels
    View weights;  // stride phases, by taps
    View window;  // into the patch: the block's outputs, by taps
    Output output;  // phases and the images of a pixel, by the block's outputs
    Divisor taps;
};

using Pixel = Vector<Sum, IMAGES>;

struct alignas(8) Tap {
    Sum weight;
    int offset;
};

constexpr int kPixelsPerIteration = 4;

extern __shared__ __align__(16) unsigned char shared[];

__device__ __forceinline__ void load_patch(const View& source, const B_STORED* tensor, Pixel* patch) {
    Location images[IMAGES];
    UNROLL
    for (int i = 0; i < IMAGES; ++i) images[i] = source.locate_matrix(blockIdx.x) + source.rows[i];
    KEEP_ROLLED
    for (Word first = threadIdx.x; first < source.columns.size; first += kPixelsPerIteration * THREADS) {
        // All reads are issued before any is used, so that their latencies overlap.
        B_STORED stored[kPixelsPerIteration][IMAGES];
        UNROLL
        for (int j = 0; j < kPixelsPerIteration; ++j) {
            const Column<const B_STORED> column(source, tensor, source.columns[first + j * THREADS]);
            UNROLL
            for (int i = 0; i < IMAGES; ++i) stored[j][i] = column.load_element(images[i]);
        }
        UNROLL
        for (int j = 0; j < kPixelsPerIteration; ++j) {
            Pixel pixel;
            UNROLL
            for (int i = 0; i < IMAGES; ++i) pixel.elements[i] = widen_as<B_COMPUTE>(stored[j][i]);
            if (first + j * THREADS < source.columns.size) patch[first + j * THREADS] = pixel;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
stencil(const Stencil s, const A_STORED* __restrict__ weights, const B_STORED* __restrict__ source,
        RESULT* __restrict__ result, const RESULT* bias, const RESULT* residual) {
    __shared__ Tap taps[THREADS];
    Pixel* const patch = reinterpret_cast<Pixel*>(shared);

    // Load
    Word thread_phase = threadIdx.x;
    const Word thread_tap = s.taps.pop_digit(thread_phase);
    const Column<const A_STORED> column(s.weights, weights, s.weights.columns[thread_tap]);
    const A_STORED weight = column.load_element(s.weights.locate_matrix(blockIdx.x) + s.weights.rows[thread_phase]);
    load_patch(s.source, source, patch);
    taps[threadIdx.x] = {widen_as<A_COMPUTE>(weight), int(s.window.origin + s.window.columns[thread_tap].offset)};
    __syncthreads();

    const Output& output = s.output;
    KEEP_ROLLED
    for (Word phase = 0; phase < s.weights.rows.size; ++phase) {
        const auto locate_row = [&](const View& view, int i) {
            return view.locate_matrix(blockIdx.x) + view.rows[phase * IMAGES + i];
        };
        Location rows[IMAGES];
        UNROLL
        for (int i = 0; i < IMAGES; ++i) rows[i] = locate_row(output.view, i);

        KEEP_ROLLED
        for (Word index = threadIdx.x; index < s.window.rows.size; index += THREADS) {
            // Sum
            const Pixel* const window = patch + s.window.rows[index].offset;
            Sum sums[IMAGES] = {};
#pragma unroll 4
            for (int t = 0; t < int(s.taps.value); ++t) {
                const Tap tap = taps[int(phase * s.taps.value) + t];
                const Pixel pixel = window[tap.offset];
                UNROLL
                for (int i = 0; i < IMAGES; ++i) sums[i] += tap.weight * pixel.elements[i];
            }

            // Write
            const Location location = output.view.columns[index];
            const Column<RESULT> to(output.view, result, location);
            RESULT biases[IMAGES] = {}, residuals[IMAGES] = {}, results[IMAGES];
            UNROLL
            for (int i = 0; i < IMAGES; ++i) {
                if (!to.contains(rows[i])) continue;
                const Location in_bias = locate_row(output.get_bias_view(), i) + output.get_bias_view().columns[index];
                output.load_addends(biases[i], residuals[i], bias, residual, [&] { return in_bias; },
                                    [&] { return rows[i] + location; });
            }
            output.apply_epilogue(results, sums, biases, residuals);
            UNROLL
            for (int i = 0; i < IMAGES; ++i) {
                if (to.contains(rows[i])) *to.get_address(rows[i]) = results[i];
            }
        }
    }
}
