// The tile product in scalar arithmetic of type SUM, for any device. On the CPU a block is one thread.
#pragma once

static_assert(TILE_ROWS == 64 && TILE_COLUMNS == 64 && RUN == 1, "reference.py describes this tiling");

#ifdef MIOTRIAGE_CPU
constexpr int LANES = 1, CHUNK = 32, PATCH_ROWS = 8;
#else
constexpr int LANES = 64, CHUNK = 16, PATCH_ROWS = 4;
#endif
constexpr int PATCH_COLUMNS = 4, RESIDENT_BLOCKS = 2;
constexpr int PATCHES_DOWN = TILE_ROWS / PATCH_ROWS;
constexpr int PATCHES_PER_THREAD = PATCHES_DOWN * (TILE_COLUMNS / PATCH_COLUMNS) / THREADS;

INLINE int round_up_runs(int runs) { return runs; }

typedef SUM Run;

INLINE Run pack_run(const float (&values)[RUN], bool present) {
    return __uint_as_float(__float_as_uint(values[0]) & -u32(present));
}

struct Tiles {
    Run a[CHUNK][TILE_ROWS], b[CHUNK][TILE_COLUMNS];
};

// Lines past `rows` and `columns` are undefined; they affect only sums that are not stored.
struct Accumulator {
    SUM sums[PATCHES_PER_THREAD][PATCH_COLUMNS][PATCH_ROWS];
    const int rows, columns;

    INLINE Accumulator(int rows, int columns) : rows(rows), columns(columns) {
        for_each_patch([&](int patch, int, int) {
#pragma unroll
            for (int j = 0; j < PATCH_COLUMNS; ++j)
#pragma unroll
                for (int i = 0; i < PATCH_ROWS; ++i) sums[patch][j][i] = 0;
        });
    }

    template <class Visit>
    INLINE void for_each_patch(Visit visit) const {
        for (int patch = 0; patch < PATCHES_PER_THREAD; ++patch) {
            const int number = patch * THREADS + threadIdx.x;
            const int row = number % PATCHES_DOWN * PATCH_ROWS, column = number / PATCHES_DOWN * PATCH_COLUMNS;
            if (row < rows && column < columns) visit(patch, row, column);
        }
    }

    template <class RunOfA>
    INLINE void add(Tiles& tiles, RunOfA create_run_of_a, int slots) {
        for (int slot = threadIdx.x / LANES; slot < slots; slot += THREADS / LANES) {
            const auto run = create_run_of_a(slot);
#pragma unroll 1
            for (int row = threadIdx.x % LANES; row < rows; row += LANES) tiles.a[slot][row] = run.generate_row(row);
        }
        __syncthreads();
        for_each_patch([&](int patch, int row, int column) {
            SUM part[PATCH_COLUMNS][PATCH_ROWS] = {};
            for (int slot = 0; slot < slots; ++slot)
#pragma unroll
                for (int j = 0; j < PATCH_COLUMNS; ++j)
#pragma unroll
                    for (int i = 0; i < PATCH_ROWS; ++i)
                        part[j][i] += tiles.a[slot][row + i] * tiles.b[slot][column + j];
#pragma unroll
            for (int j = 0; j < PATCH_COLUMNS; ++j)
#pragma unroll
                for (int i = 0; i < PATCH_ROWS; ++i) sums[patch][j][i] += part[j][i];
        });
    }

    template <class Visit>
    INLINE void for_each(Visit visit) const {
        for_each_patch([&](int patch, int row, int column) {
#pragma unroll
            for (int j = 0; j < PATCH_COLUMNS; ++j)
#pragma unroll
                for (int i = 0; i < PATCH_ROWS; ++i) visit(row + i, column + j, sums[patch][j][i]);
        });
    }
};
