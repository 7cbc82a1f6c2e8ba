// The producer warpgroup's loads of one factor's panels, from global memory to the ring.
//
// A scheduler has only one loading warp, so that warp's stalls limit the kernel's throughput. Hence:
// - Each copy has its own pointer, which is advanced at each step. An address computed in a shared register
//   would wait for the copy before it to leave the queue.
// - The in-bounds flags of the copies are a bit mask, which is recomputed only when a column's position changes: at
//   the next tap of a filter, or at the end of the sum.
// - Each location is computed by one lane of a warp, and shuffled to the others.
#pragma once

#include "ring.cuh"

namespace igemm {

constexpr unsigned kAllLanes = ~0u;
constexpr int kMaxSources = 16;  // more would spill, so a factor with 8-byte vectors has two panels at most
constexpr int kColumnLanes = kWarp / 2;  // half of a warp locates the columns of each factor

// The thread layout in a panel: neighbouring threads along a line, which runs along the depth or else along the rows.
template <bool kDepth, int kCount>
struct CopyLayout {
    static constexpr bool kAlongDepth = kDepth;
    static constexpr int kVector = kCount;
    static constexpr int kLineLanes = kLine / kVector;
    static constexpr int kWarpLines = kWarp / kLineLanes, kGroupLines = kWarpgroup / kLineLanes;  // in one pass
    static constexpr int kPasses = kLine / kGroupLines;

    static __device__ __forceinline__ int get_first_element() { return threadIdx.x % kLineLanes * kVector; }
    static __device__ __forceinline__ int get_first_line() { return threadIdx.x % kWarpgroup / kLineLanes; }

    // The warp's lines are numbered through its passes.
    static __device__ __forceinline__ int get_line(unsigned number) {
        return threadIdx.x % kWarpgroup / kWarp * kWarpLines + number % kWarpLines + number / kWarpLines * kGroupLines;
    }
    static __device__ __forceinline__ int get_first_number() { return threadIdx.x % kWarp / kLineLanes; }
};

struct Copy {
    Word along_depth, vector;
    Word overlaps;  // whether neighbouring lines share memory, so that the L1 cache can serve them

    template <class Use>
    __device__ __forceinline__ void dispatch_layout(Use use) const {
        if (vector == 8) {
            along_depth ? use(CopyLayout<true, 8>{}) : use(CopyLayout<false, 8>{});
        } else {
            along_depth ? use(CopyLayout<true, 4>{}) : use(CopyLayout<false, 4>{});
        }
    }
};

// A copy in registers, which is not reloaded from the kernel's parameters at each use.
__device__ __forceinline__ Axis copy_to_registers(Axis axis) {
    const auto keep = [](auto&... words) { (keep_in_register(words), ...); };
    keep(axis.size, axis.step.offset, axis.step.position);
    UNROLL
    for (auto& carry : axis.carries) {
        keep(carry.period.multiplier, carry.period.shift, carry.step.offset, carry.step.position);
    }
    return axis;
}

// The column that a lane has located for one step.
struct Step {
    Word advance;  // of the offset, from the step before
    Word position;
    unsigned moved;  // a bit for each lane whose position has changed
};

template <int kMaxPanels, int kFirstLane>
class PanelLoader {
    template <class S>
    static constexpr int kSources = kMin<kMaxPanels * S::kPasses, kMaxSources>;

    const View& view;
    const STAGED* const tensor;
    const Copy copy;
    int thread_offset, first_number, column_lane, lanes_per_pass, panels;
    bool is_full_tile;  // all panels, in 16-byte vectors that do not overlap
    const STAGED* sources[kMaxSources];
    Word row_positions[kMaxPanels];  // along the depth: of the rows that this lane has located
    unsigned inside;  // a bit for each source

    // Along the depth, source i has a row of its own, and the lanes locate 32 of the warp's rows at once.
    template <class S>
    __device__ __forceinline__ Word get_row_value(const Word* located, int i) const {
        if (!S::kAlongDepth) return located[i / S::kPasses];
        return __shfl_sync(kAllLanes, located[i * S::kWarpLines / kWarp], first_number + i * S::kWarpLines % kWarp);
    }

    // Otherwise each pass has a column of its own.
    __device__ __forceinline__ Word get_column_value(Word located, int pass) const {
        return __shfl_sync(kAllLanes, located, column_lane + pass * lanes_per_pass);
    }

    template <class S>
    __device__ __forceinline__ void begin_tile_as(Word batch, Word first_row) {
        constexpr int kLocated = S::kAlongDepth ? kSources<S> * S::kWarpLines / kWarp : kSources<S> / S::kPasses;
        const Location matrix = view.locate_matrix(batch);
        Word offsets[kLocated];
        UNROLL
        for (int i = 0; i < kLocated; ++i) {
            const unsigned number = threadIdx.x % kWarp + i * kWarp;
            const int row = S::kAlongDepth ? S::get_line(number) : i * kLine + S::get_first_element();
            const Location location = matrix + view.rows[first_row + row];
            offsets[i] = location.offset;
            row_positions[i] = location.position;
        }
        UNROLL
        for (int i = 0; i < kSources<S>; ++i) sources[i] = tensor + SignedWord(get_row_value<S>(offsets, i));
    }

    template <class S>
    __device__ __forceinline__ void test_bounds_as(Word position) {
        constexpr int kColumns = S::kAlongDepth ? 1 : S::kPasses;
        inside = 0;
        UNROLL
        for (int j = 0; j < kColumns; ++j) {
            const Column<const STAGED> column(view, tensor, {0, get_column_value(position, j)});
            UNROLL
            for (int i = j; i < kSources<S>; i += kColumns) {
                if (column.contains({0, get_row_value<S>(row_positions, i)})) inside |= 1u << i;
            }
        }
    }

    template <int kVector, bool kCached, bool kAllPanels = false>
    __device__ __forceinline__ void copy_as(STAGED* stage, Word advance) {
        using S = CopyLayout<true, kVector>;
        long long bytes[S::kPasses];
        UNROLL
        for (int j = 0; j < S::kPasses; ++j)
            bytes[j] = SignedWord(get_column_value(advance, j)) * (long long)sizeof(STAGED);
        UNROLL
        for (int i = 0; i < kSources<S>; ++i) {
            if (!kAllPanels && i > 0 && i % S::kPasses == 0 && i / S::kPasses >= panels) break;
            // Written in C++, the pointers' halves end up in registers that are no pairs.
            asm volatile("add.s64 %0, %0, %1;" : "+l"(sources[i]) : "l"(bytes[i % S::kPasses]));
            copy_async<kVector * sizeof(STAGED), kCached>(stage + thread_offset + i * S::kGroupLines * kLine,
                                                          sources[i], inside & 1u << i);
        }
    }

public:
    int located_column;  // of each step, if this lane serves this factor

    __device__ __forceinline__ PanelLoader(const View& view, const STAGED* tensor, const Copy& copy)
        : view(view), tensor(tensor), copy(copy) {
        copy.dispatch_layout([&](auto s) {
            thread_offset = swizzle_offset(s.get_first_line(), s.get_first_element());
            first_number = s.get_first_number();
            column_lane = kFirstLane + (s.kAlongDepth ? threadIdx.x % s.kLineLanes : first_number);
            lanes_per_pass = s.kAlongDepth ? 0 : s.kWarpLines;
            located_column = s.kAlongDepth ? s.get_first_element() : s.get_line(threadIdx.x % kColumnLanes);
        });
    }

    __device__ __forceinline__ void begin_tile(Word batch, Word first_row, int row_count) {
        panels = row_count / kLine;
        is_full_tile = panels == kMaxPanels && copy.vector == 8 && !copy.overlaps;
        copy.dispatch_layout([&](auto layout) { begin_tile_as<decltype(layout)>(batch, first_row); });
    }

    __device__ __forceinline__ void prepare(const Step& step) {
        if (step.moved & ((1u << kColumnLanes) - 1) << kFirstLane) {
            copy.dispatch_layout([&](auto layout) { test_bounds_as<decltype(layout)>(step.position); });
        }
    }

    __device__ __forceinline__ void load(STAGED* stage, const Step& step) {
        if (is_full_tile) copy_as<8, false, true>(stage, step.advance);
        else if (copy.vector == 4) copy_as<4, true>(stage, step.advance);
        else if (copy.overlaps) copy_as<8, true>(stage, step.advance);
        else copy_as<8, false>(stage, step.advance);
    }
};

}  // namespace igemm
