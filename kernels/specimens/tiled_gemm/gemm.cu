// A tiled GEMM that is correct with Defect::none. Every other value enables one line that is marked BUG.
// The defect is an argument, not a macro, so that all specimens share one compilation.
#include <miotriage/kit.cuh>

using namespace miotriage;

// target.py reads these names.
enum class Defect : int {
    none,
    shared_overrun,
    local_overrun,
    uninitialized_shared,
    read_after_write,
    write_after_read,
    plain_split_k,
    divergent_barrier,
    exited_lanes,
    misaligned_vector,
    clamped_input,
    bf16_through_fp16,
    int8_minimum,
    missing_clamp,
    activation_overflow,
    dropped_nan,
    truncation,
    fp16_multiply,
};

constexpr int TILE = 16;  // a block computes TILE by TILE results, TILE terms at a time
constexpr int STRIP = 4;  // a thread loads and computes this many adjacent elements
constexpr int WARP_ROWS = 32 * STRIP / TILE;
constexpr int STAGED_ROW = TILE + 1;  // padded against bank conflicts

struct alignas(STRIP * sizeof(First)) Vector {
    First items[STRIP];
};

__device__ __forceinline__ int clamp_count(Index count, int limit) {
    return count < 0 ? 0 : count < limit ? count : limit;
}

// Values are pruned by magnitude: `keep` has a flag for each exponent. These targets keep all.
__device__ __forceinline__ float convert_input(float value, const unsigned char* keep, Defect defect) {
    if (!keep[__float_as_uint(value) >> 23 & 0xFF]) return 0;  // BUG in value_dependent_read: the table is too short
    if (defect == Defect::clamped_input) return value > 64 ? 64 : value < -64 ? -64 : value;  // BUG
    if (defect == Defect::bf16_through_fp16) return widen(narrow<fp16>(value));  // BUG: fp16's range is smaller
    if (defect == Defect::dropped_nan) return value == value ? value : 0;  // BUG
    return value;
}

__device__ __forceinline__ int convert_input(int value, const unsigned char*, Defect defect) {
    return defect == Defect::int8_minimum && value < -127 ? -127 : value;  // BUG: assumes a symmetric range
}

__device__ __forceinline__ Sum multiply(Sum a, Sum b, Defect defect) {
    if (defect == Defect::fp16_multiply) return widen(narrow<fp16>(float(a * b)));  // BUG: rounds each product
    return a * b;
}

__device__ __forceinline__ float apply_activation(const Epilogue& epilogue, float x, Defect defect) {
    if (defect == Defect::missing_clamp && epilogue.activation == Activation::hard_sigmoid) {
        const float line = epilogue.activation_alpha * x + epilogue.activation_beta;
        return line < 0 ? 0 : line;  // BUG: no upper limit
    }
    if (defect == Defect::activation_overflow) {
        if (epilogue.activation == Activation::sigmoid) return expf(x) / (expf(x) + 1);  // BUG: inf / inf
        if (epilogue.activation == Activation::tanh) return expm1f(2 * x) / (expm1f(2 * x) + 2);  // BUG: inf / inf
    }
    return epilogue.activate(x);
}

__device__ __forceinline__ void store_result(const Reduction& r, Sum sum, const Axes& at, Result* y, const Result* bias,
                                             bool accumulate, Defect defect) {
    Result* element = y + offset(at, r.response.strides);
    if (accumulate) {  // Result is Sum here
        Sum* total = reinterpret_cast<Sum*>(element);
        if (defect == Defect::plain_split_k) *total += sum;  // BUG: other blocks add to it too
        else atomicAdd(total, sum);
    } else if (r.epilogue.present) {
        const float bias_value = r.epilogue.has_bias ? widen(bias[offset(at, r.bias_strides)]) : 0;
        const float argument = r.epilogue.alpha * sum + r.epilogue.beta * bias_value;
        *element = narrow<Result>(apply_activation(r.epilogue, argument, defect));
    } else if (defect == Defect::truncation) {
        *element = narrow<Result>(__uint_as_float(__float_as_uint(sum) & ~0x1FFFu));  // BUG: fp16 rounded towards zero
    } else {
        *element = narrow<Result>(sum);
    }
}

// The grid's x and y are tiles. Along z, blocks take the slices of each matrix: `slice_length` terms each, starting at
// `first_term`. If that is 0 the sums are stored, otherwise they are added to y.
extern "C" __global__ void gemm(Reduction r, const First* a, const Second* b, Result* y, const Result* bias,
                                const unsigned char* keep, int first_term, int slice_length, int slices,
                                Defect defect) {
    __shared__ Sum a_tile[TILE * TILE];
    __shared__ Index row_offsets[TILE];
    __shared__ Sum b_tile[TILE * TILE];
    extern __shared__ Sum staged[];  // TILE rows of STAGED_ROW

    const Axes &a_strides = r.image.strides, &b_strides = r.weights.strides;
    const Index first_row = Index(blockIdx.y) * TILE, first_column = Index(blockIdx.x) * TILE;
    const int rows = clamp_count(r.response.shape.outer - first_row, TILE);
    const int columns = clamp_count(r.response.shape.channel - first_column, TILE);
    const int thread = threadIdx.x, row = thread / (TILE / STRIP), strip = thread % (TILE / STRIP) * STRIP;

    const int offset_count = defect == Defect::shared_overrun ? rows + 1 : rows;  // BUG: off by one
    if (thread < offset_count) row_offsets[thread] = (first_row + thread) * a_strides.outer;
    __syncthreads();

    for (Index slice = blockIdx.z; slice < r.response.shape.group * slices; slice += gridDim.z) {
        const Index matrix = slice / slices, begin = first_term + slice % slices * slice_length;
        const Index end = begin + clamp_count(r.image.shape.channel - begin, slice_length);
        Sum sums[STRIP] = {};
        for (Index term = begin; term < end; term += TILE) {
            Sum a_strip[STRIP], b_strip[STRIP];
            const int a_count = row < rows ? clamp_count(end - term - strip, STRIP) : 0;
            if (a_count > 0) {
                const First* source = a + row_offsets[row] + offset({0, matrix, term + strip, 0, 0, 0}, a_strides);
                const bool has_aligned_rows = a_strides.channel == 1 && r.image.shape.channel % STRIP == 0;
                const bool is_aligned = reinterpret_cast<unsigned long long>(source) % sizeof(Vector) == 0;
                if (has_aligned_rows && (is_aligned || defect == Defect::misaligned_vector)) {  // BUG
                    const Vector vector = *reinterpret_cast<const Vector*>(source);
                    for (int i = 0; i < STRIP; ++i) a_strip[i] = convert_input(widen(vector.items[i]), keep, defect);
                } else {
                    for (int i = 0; i < a_count; ++i) {
                        a_strip[i] = convert_input(widen(source[i * a_strides.channel]), keep, defect);
                    }
                }
            }
            const int padding = defect == Defect::local_overrun ? STRIP + 1 - a_count : STRIP - a_count;  // BUG
#pragma unroll 1
            for (int i = 0; a_count < STRIP && i < padding; ++i) a_strip[a_count + i] = 0;

            const int b_count = term + row < end ? clamp_count(columns - strip, STRIP) : 0;
#pragma unroll 1
            for (int i = 0; i < STRIP; ++i) {
                const Axes at{first_column + strip + i, matrix, term + row, 0, 0, 0};
                b_strip[i] = i < b_count ? convert_input(widen(b[offset(at, b_strides)]), keep, defect) : 0;
            }

            const bool skips_row = defect == Defect::uninitialized_shared && row >= rows;  // BUG: it is read anyway
            for (int i = 0; i < STRIP; ++i) {
                if (!skips_row) a_tile[row * TILE + strip + i] = a_strip[i];
                b_tile[row * TILE + strip + i] = b_strip[i];
            }
            if (defect != Defect::read_after_write) __syncthreads();  // BUG: the tiles may be incomplete

            for (int step = 0; step < TILE; ++step) {
                const Sum a_value = a_tile[row * TILE + step];
                for (int i = 0; i < STRIP; ++i) sums[i] += multiply(a_value, b_tile[step * TILE + strip + i], defect);
            }
            if (defect != Defect::write_after_read) __syncthreads();  // BUG: the next tiles may overwrite these
        }

        // The sums pass through shared memory, so that adjacent lanes get adjacent columns.
        const int first_warp_row = row / WARP_ROWS * WARP_ROWS;
        if (defect != Defect::divergent_barrier || first_warp_row < rows) {  // BUG: an idle warp skips the barrier
            for (int i = 0; i < STRIP; ++i) {
                if (row < rows && strip + i < columns) staged[row * STAGED_ROW + strip + i] = sums[i];
            }
            __syncthreads();  // staged is complete
        }

        // An even lane stores its own column and the next.
        const int column = thread % TILE;
        if (defect == Defect::exited_lanes && column >= columns) return;  // BUG: the shuffle names this lane
        for (int out_row = first_warp_row + thread / TILE % 2; out_row < first_warp_row + WARP_ROWS; out_row += 2) {
            const Sum own = out_row < rows && column < columns ? staged[out_row * STAGED_ROW + column] : 0;
            const Sum next = __shfl_down_sync(0xFFFFFFFF, own, 1, 32);
            for (int i = 0; i < 2 && out_row < rows && column % 2 == 0 && column + i < columns; ++i) {
                const Axes at{first_row + out_row, matrix, first_column + column + i, 0, 0, 0};
                store_result(r, i ? next : own, at, y, bias, first_term > 0, defect);
            }
        }
        __syncthreads();  // before the next slice reuses staged
    }
}
