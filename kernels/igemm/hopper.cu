// The product of fp16 or bf16 factors on Hopper. A persistent block on each multiprocessor loops over tiles.
//
// A block has three warpgroups. The producer loads, and prefetches the next tile; two consumers multiply with wgmma and
// store the result. Tile shapes and layouts are run-time arguments, so one compilation covers every shape.
//
// The wgmma instructions alone take over 80% of a step, so deferred stores, alternating consumers, L2 prefetch hints,
// omitting the proxy fence and reading NCHW in place do not measurably shorten it.
#include "sm90/panel_store.cuh"
#include "sm90/panel_loader.cuh"

namespace igemm {

constexpr int kMaxRingPanels = WORD_BITS == 64 ? 23 : 24;  // 64-bit words enlarge the row tables

struct Tile {
    Work work;
    Word first_row, first_column;
    int columns;
};

struct Hopper {
    Product p;
    Copy a, b;
    Word rows, columns;  // of a tile: 64 or 128, and up to 256
    Word ring_panels;
    Word transposed;  // whether the output's rows are b's
    Word rounded_vector;  // for a RoundedPanel's store, or 0
    // If the last wave would leave multiprocessors idle, its tiles are split into narrower sub-tiles.
    Word work_items, full_tiles, piece_columns;
    Divisor pieces;

    __device__ __forceinline__ unsigned get_stage_size() const { return (rows + columns) * kLine; }

    __device__ __forceinline__ unsigned get_ring_size() const {
        return (WORD_BITS == 64 ? min_word(ring_panels, kMaxRingPanels) : ring_panels) * kPanel;
    }

    // With one panel of rows, the two consumers split the columns.
    __device__ __forceinline__ bool has_split_columns() const { return rows == kLine; }

    template <class Visit>
    __device__ __forceinline__ void for_each_tile(Visit visit) const {
        KEEP_ROLLED
        for (Word item = blockIdx.x; item < work_items; item += gridDim.x) {
            Word number = item, width = columns, skipped = 0;
            if (item >= full_tiles) {
                number -= full_tiles;
                width = piece_columns;
                skipped = pieces.pop_digit(number) * width;
                number += full_tiles;
            }
            const Work work = p.decode_work(number);
            const Word first_column = work.column_tile * columns + skipped;
            if (first_column >= p.b.rows.size) continue;
            const Word unit = has_split_columns() ? 2 * kLine : kLine;
            width = min_word(width, (p.b.rows.size - first_column + unit - 1) & -unit);
            visit(Tile{work, work.row_tile * rows, first_column, int(width)});
        }
    }
};

// A launch may allocate fewer panels, which enlarges the L1 cache.
struct Shared {
    Panels panels[2];
    Barriers barriers;
    alignas(1024) STAGED ring[kMaxRingPanels * kPanel];
};

static_assert(sizeof(Shared) - sizeof(Shared::ring) <= LEADING_BYTES);

__device__ __forceinline__ void load(const Hopper& h, const STAGED* a_tensor, const STAGED* b_tensor, Shared& shared) {
    PanelLoader<2, 0> a(h.p.a, a_tensor, h.a);
    PanelLoader<4, kColumnLanes> b(h.p.b, b_tensor, h.b);
    const bool serves_a = threadIdx.x % kWarp < kColumnLanes;
    const int thread_column = serves_a ? a.located_column : b.located_column;
    const Axis depth = copy_to_registers(serves_a ? h.p.a.columns : h.p.b.columns);

    PipelineState pipeline{0, 0, 1};
    h.for_each_tile([&](const Tile& tile) {
        a.begin_tile(tile.work.batch, tile.first_row, h.rows);
        b.begin_tile(tile.work.batch, tile.first_column, tile.columns);
        Word column = tile.work.first_step * kLine + thread_column;
        Location located = depth[column];
        Step step{located.offset, located.position, kAllLanes};
        KEEP_ROLLED
        for (Word left = tile.work.steps; left > 0; --left) {
            if (step.moved) {
                a.prepare(step);
                b.prepare(step);
            }
            const Location next = depth[column += kLine];
            const unsigned moved = __ballot_sync(kAllLanes, next.position != located.position);
            STAGED* const stage = shared.ring + pipeline.offset;
            shared.barriers.emptied[pipeline.stage].await(pipeline.parity);
            a.load(stage, step);
            b.load(stage + h.rows * kLine, step);
            shared.barriers.filled[pipeline.stage].arrive_after_copies();
            step = {next.offset - located.offset, next.position, moved};
            located = next;
            pipeline.advance(h.get_stage_size(), h.get_ring_size());
        }
    });
    commit_copies();
    await_copies<0>();
}

class Consumer {
    const Hopper& h;
    Shared& shared;
    const int warpgroup;
    PipelineState pipeline{0, 0, 0};
    int panels_written = 0;
    float sums[kMaxSums] = {};

    // The compiler must not move its own uses of the sums across this point.
    __device__ __forceinline__ void pin_sums() {
        UNROLL
        for (float& sum : sums) asm volatile("" : "+f"(sum) :: "memory");
    }

    __device__ __forceinline__ void synchronize() const {
        asm volatile("bar.sync %0, %1;" :: "r"(warpgroup + 1), "n"(kWarpgroup) : "memory");
    }

    __device__ __forceinline__ void release(unsigned stage) {
        if (threadIdx.x % kWarp == 0) shared.barriers.emptied[stage].arrive();
    }

    // The fields are in units of 16 bytes: the address, the distance between panels, and that between groups of 8
    // lines.
    template <bool kAlongDepth>
    static __device__ __forceinline__ unsigned long long make_descriptor(unsigned address, int term) {
        constexpr unsigned kSwizzle128 = 1, kPanelStride = kAlongDepth ? 1 : kPanel / 8, kGroupStride = kLine;
        const unsigned low = address / 16 + (kAlongDepth ? term : term * kLine) / 8 + (kPanelStride << 16);
        return low | (unsigned long long)(kGroupStride | kSwizzle128 << 30) << 32;
    }

    // `a` and `b` are the addresses of the warpgroup's panels in the first stage.
    template <int kWidth, bool kAAlongDepth, bool kBAlongDepth>
    __device__ __forceinline__ void multiply_as(unsigned a, unsigned b, Word steps) {
        unsigned previous = 0;
        Word step = 0;
        KEEP_ROLLED
        do {
            const unsigned stage = pipeline.offset * sizeof(STAGED);
            shared.barriers.filled[pipeline.stage].await(pipeline.parity);
            // wgmma reads shared memory through another proxy than the one that cp.async writes through.
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            UNROLL
            for (int term = 0; term < kLine; term += 16) {
                wgmma<kWidth, kAAlongDepth, kBAlongDepth>(sums, make_descriptor<kAAlongDepth>(a + stage, term),
                                                          make_descriptor<kBAlongDepth>(b + stage, term), step || term);
            }
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step > 0) release(previous);
            previous = pipeline.stage;
            pipeline.advance(h.get_stage_size(), h.get_ring_size());
        } while (++step < steps);
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        release(previous);
    }

    template <int kWidth>
    __device__ __forceinline__ void multiply(unsigned a, unsigned b, Word steps) {
        if (h.a.along_depth && h.b.along_depth) multiply_as<kWidth, true, true>(a, b, steps);
        else if (h.a.along_depth) multiply_as<kWidth, true, false>(a, b, steps);
        else if (h.b.along_depth) multiply_as<kWidth, false, true>(a, b, steps);
        else multiply_as<kWidth, false, false>(a, b, steps);
    }

    __device__ __forceinline__ void write_rounded(int panel, Word batch, Word row, Word column, STAGED* result) {
        RoundedPanel& out = shared.panels[warpgroup].rounded[panels_written++ % 2];
        RoundedPanel::Pairs pairs;
        dispatch_panel(sums, panel, [&](const float* panel_sums) { RoundedPanel::round(pairs, panel_sums); });
        h.transposed ? out.fill<true>(pairs) : out.fill<false>(pairs);
        synchronize();
        const View& view = h.p.output.view;
        if (h.rounded_vector == 8) out.store<8>(view, batch, row, column, result);
        else if (h.rounded_vector == 4) out.store<4>(view, batch, row, column, result);
        else if (h.p.store == Store::interleaved) out.store_phases(view, batch, row, column, result);
        else out.store<1>(view, batch, row, column, result);
    }

    template <class Visit>
    __device__ __forceinline__ void for_each_panel(Word a_row, Word first_b_row, int width, Visit visit) const {
        KEEP_ROLLED
        for (int panel = 0; panel * kLine < width; ++panel) {
            const Word b_row = first_b_row + panel * kLine;
            visit(panel, h.transposed ? b_row : a_row, h.transposed ? a_row : b_row);
        }
    }

    // A warpgroup has too few registers to keep many reads in flight, so the residual is prefetched to L2.
    __device__ __forceinline__ void prefetch(Word batch, Word row, Word column, const RESULT* residual) const {
        const View& view = h.p.output.view;
        const Location location = view.locate_matrix(batch) + view.rows[row + threadIdx.x % kWarpgroup / 2] +
                            view.columns[column + threadIdx.x % 2 * kLine / 2];
        if (view.contains(location)) asm volatile("prefetch.global.L2 [%0];" :: "l"(residual + location.offset));
    }

public:
    __device__ __forceinline__ Consumer(const Hopper& h, Shared& shared, int warpgroup)
        : h(h), shared(shared), warpgroup(warpgroup) {}

    __device__ __forceinline__ void compute(const Tile& tile, void* result, const RESULT* bias,
                                            const RESULT* residual) {
        const int width = h.has_split_columns() ? tile.columns / 2 : tile.columns;
        const int group_row = h.has_split_columns() ? 0 : warpgroup * kLine;
        const int thread_column = h.has_split_columns() ? warpgroup * width : 0;
        const Word a_row = tile.first_row + group_row, b_row = tile.first_column + thread_column;
        const Work& work = tile.work;
        if (h.p.output.has_residual() && h.p.store == Store::vectors) {
            for_each_panel(a_row, b_row, width, [&](int, Word row, Word column) {
                prefetch(work.batch, row, column, residual);
            });
        }

        // Sum
        const unsigned ring = get_shared_address(shared.ring) & 0x3FFFF, kRowBytes = kLine * sizeof(STAGED);
        const unsigned a = ring + group_row * kRowBytes, b = ring + (h.rows + thread_column) * kRowBytes;
        pin_sums();
        if (width == 256) multiply<256>(a, b, work.steps);
        else if (width == 192) multiply<192>(a, b, work.steps);
        else if (width == 128) multiply<128>(a, b, work.steps);
        else multiply<64>(a, b, work.steps);
        pin_sums();

        // Write
        if (a_row >= h.p.a.rows.size) return;
        if (!HAS_EPILOGUE && kSame<RESULT, STAGED> && h.rounded_vector) {
            for_each_panel(a_row, b_row, width, [&](int panel, Word row, Word column) {
                write_rounded(panel, work.batch, row, column, static_cast<STAGED*>(result));
            });
        } else {
            SumPanel& out = shared.panels[warpgroup].sums;
            const unsigned thread = threadIdx.x % kWarpgroup;
            for_each_panel(a_row, b_row, width, [&](int panel, Word row, Word column) {
                synchronize();
                dispatch_panel(sums, panel, [&](const float* panel_sums) { out.fill(panel_sums, h.transposed); });
                const bool has_new_rows = panel == 0 || h.transposed;
                if (has_new_rows && thread < kLine) out.rows.locate(h.p.output, work.batch, row, thread);
                synchronize();
                store_tile(out, thread, h.p, work.split, column, result, bias, residual);
            });
        }
    }
};

}  // namespace igemm

using namespace igemm;

extern __shared__ __align__(1024) unsigned char memory[];

extern "C" __global__ void __launch_bounds__(3 * kWarpgroup, 1)
hopper(const __grid_constant__ Hopper h, const STAGED* a, const STAGED* b, void* result, const RESULT* bias,
       const RESULT* residual) {
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) {
        UNROLL
        for (int stage = 0; stage < kMaxStages; ++stage) {
            shared.barriers.filled[stage].init(kWarpgroup);
            shared.barriers.emptied[stage].init(2 * kWarpgroup / kWarp);
        }
    }
    __syncthreads();

    // The shuffle tells the compiler that the index is warp-uniform, which keeps descriptors in uniform registers.
    const int warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
    if (warpgroup == 2) {
        load(h, a, b, shared);
    } else {
        Consumer consumer(h, shared, warpgroup);
        h.for_each_tile([&](const Tile& tile) { consumer.compute(tile, result, bias, residual); });
    }
}
