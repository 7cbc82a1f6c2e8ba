// The tile product on NVIDIA's tensor cores (sm_80 and later), for unit values that fp16 holds exactly.
//
// Generating the factors dominates the time. So a warp owns 32 rows, and generates them directly in its operand
// registers while the tensor cores process the previous ones. Summation order is arbitrary, so a lane feeds one run of
// 8 terms to two m16n8k16 instructions, and four adjacent lanes take four runs.
#pragma once

static_assert(THREADS == 256 && TILE_ROWS == 256 && TILE_COLUMNS == 128 && RUN == 8, "see reference.py");

constexpr int LANES = 32, CHUNK = 8, RUNS_PER_STEP = 4, RESIDENT_BLOCKS = 1;

INLINE int round_up_runs(int runs) { return (runs + RUNS_PER_STEP - 1) & -RUNS_PER_STEP; }

INLINE u32 pack_halves(float low, float high) {
    u32 both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}

typedef uint4 Run;

INLINE Run pack_run(const float (&values)[RUN], bool present) {
    const Run packed = {pack_halves(values[0], values[1]), pack_halves(values[2], values[3]),
                        pack_halves(values[4], values[5]), pack_halves(values[6], values[7])};
    const u32 mask = -u32(present);
    return {packed.x & mask, packed.y & mask, packed.z & mask, packed.w & mask};
}

struct Tiles {
    Run b[CHUNK][TILE_COLUMNS + 2];  // the padding spreads a quarter warp's 2 lines by 4 runs over all banks
};

INLINE void multiply_add(float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Lines past `rows` and `columns` are undefined; they affect only sums that are not stored.
struct Accumulator {
    static constexpr int COLUMN_FRAGMENTS = TILE_COLUMNS / 8;

    float sums[2][COLUMN_FRAGMENTS][4] = {};
    const int warp_row = threadIdx.x / 32 * 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    const int columns;
    const bool needed;

    INLINE Accumulator(int rows, int columns) : columns(columns), needed(warp_row < rows) {}

    template <class RunOfA>
    INLINE void add(const Tiles& tiles, RunOfA create_run_of_a, int slots) {
        if (!needed) return;
#pragma unroll 1
        for (int step = 0; step < slots; step += RUNS_PER_STEP) {
            const int slot = step + quarter;
            const auto run = create_run_of_a(slot);
            Run a[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) a[i] = run.generate_row(warp_row + 8 * i + line);
#pragma unroll
            for (int j = 0; j < COLUMN_FRAGMENTS; ++j) {
                if (j == COLUMN_FRAGMENTS / 2 && columns <= 8 * j) break;
                const Run b = tiles.b[slot][8 * j + line];
#pragma unroll
                for (int i = 0; i < 2; ++i) {
                    const Run upper = a[2 * i], lower = a[2 * i + 1];
                    multiply_add(sums[i][j], upper.x, lower.x, upper.y, lower.y, b.x, b.y);
                    multiply_add(sums[i][j], upper.z, lower.z, upper.w, lower.w, b.z, b.w);
                }
            }
        }
    }

    template <class Visit>
    INLINE void for_each(Visit visit) const {
        if (!needed) return;
#pragma unroll
        for (int j = 0; j < 2 * COLUMN_FRAGMENTS; ++j) {
            const int column = j / 2 * 8 + 2 * quarter + j % 2;
            if (column >= columns) return;
#pragma unroll
            for (int i = 0; i < 4; ++i) visit(warp_row + 8 * i + line, column, sums[i / 2][j / 2][i % 2 * 2 + j % 2]);
        }
    }
};
