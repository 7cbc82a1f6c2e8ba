// The product where tiles in shared memory would be mostly padding: a has a few rows, or there is very little work.
//
// Examples are depthwise convolutions, single-row GEMMs and bias gradients. Each thread reads its factors directly from
// global memory for ROWS x COLUMNS sums. The threads of a block are distributed over matrices, columns and terms so
// that loads coalesce.
#include "product.cuh"

using namespace igemm;

// A bit field of the thread index.
struct Lanes {
    Word shift, bits;

    __device__ __forceinline__ Word extract() const { return threadIdx.x >> shift & ((1 << bits) - 1); }
};

struct Thin {
    Product p;  // a step is one term for each lane of terms
    Lanes matrices, columns, terms;
};

// The all-ones operand is also 1 out of bounds, where the other factor is 0.
template <class Stored>
__device__ __forceinline__ Stored load_element(const Column<const Stored>& column, const Location& row) {
    return kSame<Stored, ones> ? Stored{} : column.load_element(row);
}

constexpr int kSums = ROWS * COLUMNS;

extern __shared__ __align__(16) unsigned char shared[];

extern "C" __global__ void __launch_bounds__(THREADS)
thin(const Thin t, const A_STORED* __restrict__ a, const B_STORED* __restrict__ b, void* result, const RESULT* bias,
     const RESULT* residual) {
    const Product& p = t.p;
    const Work work = p.decode_work(blockIdx.x);
    const Word batch = (work.batch << t.matrices.bits) + t.matrices.extract();
    const Word first_row = work.row_tile * ROWS;
    const auto column = [&](int j) { return ((work.column_tile * COLUMNS + j) << t.columns.bits) + t.columns.extract(); };
    const bool exists = batch < p.a.batch.size;

    // Sum
    Location rows[ROWS], columns[COLUMNS];
    UNROLL
    for (int i = 0; i < ROWS; ++i) {
        rows[i] = p.a.locate_matrix(batch) + p.a.rows[first_row + i];
        keep_in_register(rows[i].offset);
        keep_in_register(rows[i].position);
    }
    UNROLL
    for (int j = 0; j < COLUMNS; ++j) {
        columns[j] = p.b.locate_matrix(batch) + p.b.rows[column(j)];
        keep_in_register(columns[j].offset);
        keep_in_register(columns[j].position);
    }
    Sum sums[kSums] = {};
    KEEP_ROLLED
    for (Word step = 0; step < (exists ? work.steps : 0); ++step) {
        // All reads of a step are issued before any is used, so that their latencies overlap.
        A_STORED left[TERMS][ROWS];
        B_STORED right[TERMS][COLUMNS];
        UNROLL
        for (int k = 0; k < TERMS; ++k) {
            const Word term = (((work.first_step + step) * TERMS + k) << t.terms.bits) + t.terms.extract();
            const Column<const A_STORED> in_a(p.a, a, p.a.columns[term]);
            const Column<const B_STORED> in_b(p.b, b, p.b.columns[term]);
            UNROLL
            for (int i = 0; i < ROWS; ++i) left[k][i] = load_element(in_a, rows[i]);
            UNROLL
            for (int j = 0; j < COLUMNS; ++j) right[k][j] = load_element(in_b, columns[j]);
        }
        UNROLL
        for (int k = 0; k < TERMS; ++k) {
            UNROLL
            for (int i = 0; i < ROWS; ++i) {
                UNROLL
                for (int j = 0; j < COLUMNS; ++j) {
                    sums[i * COLUMNS + j] += widen_as<A_COMPUTE>(left[k][i]) * widen_as<B_COMPUTE>(right[k][j]);
                }
            }
        }
    }

    // Tree reduction over the term lanes
    Sum* const totals = reinterpret_cast<Sum*>(shared) + threadIdx.x;
    KEEP_ROLLED
    for (Word half = (Word(1) << t.terms.bits) / 2; half > 0; half /= 2) {
        if (half <= t.terms.extract() && t.terms.extract() < 2 * half) {
            UNROLL
            for (int i = 0; i < kSums; ++i) totals[i * THREADS] = sums[i];
        }
        __syncthreads();
        if (t.terms.extract() < half) {
            UNROLL
            for (int i = 0; i < kSums; ++i) sums[i] += totals[i * THREADS + (half << t.terms.shift)];
        }
    }
    if (!exists || t.terms.extract() > 0) return;

    // Write
    const Output& output = p.output;
    const auto locate_in = [&](const View& view, int i) {
        return view.locate_matrix(batch) + view.rows[first_row + i / COLUMNS] + view.columns[column(i % COLUMNS)];
    };
    Location locations[kSums];
    UNROLL
    for (int i = 0; i < kSums; ++i) locations[i] = locate_in(output.view, i);
    const auto write = [&](auto* to, const auto* values) {
        UNROLL
        for (int i = 0; i < kSums; ++i) {
            if (output.view.contains(locations[i])) to[locations[i].offset] = values[i];
        }
    };
    if (p.store == Store::partial_sums) return write(static_cast<Sum*>(result) + work.split * p.split_stride, sums);

    RESULT biases[kSums] = {}, residuals[kSums] = {}, results[kSums];
    if (output.has_bias()) {  // one loop per addend, unlike load_addends, so that each is one branch
        UNROLL
        for (int i = 0; i < kSums; ++i) {
            const Word offset = locate_in(output.get_bias_view(), i).offset;
            if (output.view.contains(locations[i])) biases[i] = bias[offset];
        }
    }
    if (output.has_residual()) {
        UNROLL
        for (int i = 0; i < kSums; ++i) {
            if (output.view.contains(locations[i])) residuals[i] = residual[locations[i].offset];
        }
    }
    output.apply_epilogue(results, sums, biases, residuals);
    write(static_cast<RESULT*>(result), results);
}
