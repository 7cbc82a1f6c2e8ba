// The reference sums, in unit values: sums[row, column] = sum over terms of a[row, term] * b[column, term].
//
// Both factors are generated on the fly, so nothing that a target could have changed is read. A row is an outer index
// and three spatial ones; so is a term. Factor `a` is indexed through a window: its position on each spatial axis is
// the row's plus the term's, and outside the limits it is padding.
#include "generator.cuh"

#if RUN > 1
#include "tile_mma.cuh"
#else
#include "tile_scalar.cuh"
#endif

struct Axis {
    u32 length;
    u32 window_step;
    u64 a_step;      // of the key
    u64 other_step;  // for a row, of the result's offset; for a term, of b's key
};

struct Product {
    GeneratorParameters a, b;
    Axis rows[4], terms[4];  // the outer axis, then depth, height and width
    u32 window_origin[3], window_limit[3];
    u64 a_group_step, b_group_step, b_column_step;
    i64 result_origin, result_group_step, result_column_step;
    i64 slice_length;  // results whose offset is negative or past this belong to another slice
    u64 row_count, column_count, run_count;
    u64 row_tiles, column_tiles, parts, runs_per_part, work_items;
    double steps_per_unit;  // of the fixed-point sums
};

// The locations of a tile's rows, or of a batch of runs. A run is RUN terms along the outer axis, which share a window.
template <int COUNT>
struct Locations {
    u64 a_key[COUNT];
    u64 other[COUNT];
    u32 window[3][COUNT];

    INLINE void set(int slot, const Axis (&axes)[4], u32 outer, u64 spatial) {
        u64 key = outer * axes[0].a_step, second = outer * axes[0].other_step;
#pragma unroll
        for (int axis = 3; axis > 0; --axis) {
            const u32 index = u32(spatial % axes[axis].length);
            spatial /= axes[axis].length;
            key += index * axes[axis].a_step;
            second += index * axes[axis].other_step;
            window[axis - 1][slot] = index * axes[axis].window_step;
        }
        a_key[slot] = key;
        other[slot] = second;
    }
};

constexpr int BATCH = 256;  // runs located at a time
static_assert(BATCH % CHUNK == 0, "a batch is a whole number of chunks");

struct Workspace {
    Tiles tiles;
    Locations<TILE_ROWS> rows;
    Locations<BATCH> runs;
    int run_length[BATCH];
};

INLINE u64 min_u64(u64 value, u64 limit) { return value < limit ? value : limit; }

INLINE void locate_rows(const Product& product, Workspace& shared, u64 first_row, int rows) {
    const u64 positions = u64(product.rows[1].length) * product.rows[2].length * product.rows[3].length;
    for (int row = threadIdx.x; row < rows; row += THREADS)
        shared.rows.set(row, product.rows, u32((first_row + row) / positions), (first_row + row) % positions);
}

// The runs that round the batch up to a multiple of the step get no terms.
INLINE void locate_runs(const Product& product, Workspace& shared, u64 first_run, int runs) {
    const u32 outer_length = product.terms[0].length, runs_per_position = (outer_length + RUN - 1) / RUN;
    for (int run = threadIdx.x; run < round_up_runs(runs); run += THREADS) {
        const u32 outer = u32((first_run + run) % runs_per_position) * RUN;
        shared.runs.set(run, product.terms, outer, (first_run + run) / runs_per_position);
        shared.run_length[run] = run < runs ? int(min_u64(outer_length - outer, RUN)) : 0;
    }
}

template <Kind KIND>
struct KindConstant {
    static constexpr Kind VALUE = KIND;
};

template <class Visit>
INLINE void dispatch_kind(const GeneratorParameters& generator, Visit visit) {
    if (generator.weights) visit(KindConstant<REALS>());
    else if (~generator.threshold) visit(KindConstant<SIGNS>());
    else visit(KindConstant<DENSE_SIGNS>());
}

template <Kind KIND>
INLINE void generate_run(const GeneratorParameters& generator, u64 key, u64 step, float (&values)[RUN]) {
#pragma unroll
    for (int term = 0; term < RUN; ++term, key += step) values[term] = generate_unit_value<KIND>(generator, key);
}

// One run of factor `a`, for any row of the tile.
template <Kind KIND>
struct RunOfA {
    const Locations<TILE_ROWS>& rows;
    const GeneratorParameters generator;
    const u64 key, step;
    u32 window[3], limit[3];

    INLINE RunOfA(const Product& product, const Workspace& shared, u64 group_key, int run)
        : rows(shared.rows), generator(product.a), key(group_key + shared.runs.a_key[run]),
          step(product.terms[0].a_step) {
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            window[axis] = product.window_origin[axis] + shared.runs.window[axis][run];
            limit[axis] = product.window_limit[axis];
        }
    }

    INLINE Run generate_row(int row) const {
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) inside &= window[axis] + rows.window[axis][row] < limit[axis];
        float values[RUN];
        generate_run<KIND>(generator, key + rows.a_key[row], step, values);
        return pack_run(values, inside);
    }
};

// The padding terms of a short run are zero here, and anything finite in `a`.
template <Kind KIND>
INLINE void generate_b(const Product& product, Workspace& shared, u64 tile_key, int columns, int run, int slot) {
    const GeneratorParameters generator = product.b;
    const u64 run_key = tile_key + shared.runs.other[run], step = product.terms[0].other_step;
    const u64 column_step = product.b_column_step;
    const int length = shared.run_length[run];
#pragma unroll 1
    for (int column = threadIdx.x % LANES; column < columns; column += LANES) {
        float values[RUN];
        generate_run<KIND>(generator, run_key + column * column_step, step, values);
        if (RUN > 1 && length < RUN) {
#pragma unroll
            for (int term = 0; term < RUN; ++term) values[term] = term < length ? values[term] : 0.0f;
        }
        shared.tiles.b[slot][column] = pack_run(values, true);
    }
}

INLINE void sum_tile(const Product& product, Workspace& shared, u64 item, int* sums) {
    const u64 first_column = item % product.column_tiles * TILE_COLUMNS;
    item /= product.column_tiles;
    const u64 first_row = item % product.row_tiles * TILE_ROWS;
    item /= product.row_tiles;
    const u64 first_run = item % product.parts * product.runs_per_part, group = item / product.parts;
    const u64 end_run = min_u64(first_run + product.runs_per_part, product.run_count);
    const int rows = int(min_u64(product.row_count - first_row, TILE_ROWS));
    const int columns = int(min_u64(product.column_count - first_column, TILE_COLUMNS));
    const u64 a_key = product.a.origin + group * product.a_group_step;
    const u64 b_key = product.b.origin + group * product.b_group_step + first_column * product.b_column_step;

    locate_rows(product, shared, first_row, rows);
    Accumulator accumulator(rows, columns);
    for (u64 batch = first_run; batch < end_run; batch += BATCH) {
        const int runs = int(min_u64(end_run - batch, BATCH));
        locate_runs(product, shared, batch, runs);
        __syncthreads();
        for (int chunk = 0; chunk < runs; chunk += CHUNK) {
            const int slots = round_up_runs(int(min_u64(runs - chunk, CHUNK)));
            for (int slot = threadIdx.x / LANES; slot < slots; slot += THREADS / LANES)
                dispatch_kind(product.b, [&](auto kind) {
                    generate_b<decltype(kind)::VALUE>(product, shared, b_key, columns, chunk + slot, slot);
                });
            __syncthreads();
            dispatch_kind(product.a, [&](auto kind) {
                using RunOfKind = RunOfA<decltype(kind)::VALUE>;
                const auto create_run_of_a = [&](int slot) { return RunOfKind(product, shared, a_key, chunk + slot); };
                accumulator.add(shared.tiles, create_run_of_a, slots);
            });
            __syncthreads();
        }
    }

    const i64 origin =
        product.result_origin + i64(group) * product.result_group_step + i64(first_column) * product.result_column_step;
    accumulator.for_each([&](int row, int column, SUM sum) {
        const i64 offset = origin + i64(shared.rows.other[row]) + column * product.result_column_step;
        if (row >= rows || column >= columns || u64(offset) >= u64(product.slice_length)) return;
        const int steps = int(rint(sum * SUM(product.steps_per_unit)));
        if (product.parts > 1) atomicAdd(sums + offset, steps);
        else sums[offset] = steps;
    });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) reference(const Product product, int* sums) {
    __shared__ Workspace shared;
    for (u64 item = blockIdx.x; item < product.work_items; item += gridDim.x) {
        sum_tile(product, shared, item, sums);
        __syncthreads();
    }
}
