// The product on any device. A block processes one work item with a TILE_M x TILE_N tile.
//
// Tiles of the factors pass through a ring of STAGES buffers in shared memory, which afterwards holds the sums for the
// store. Only the Multiplier differs between devices.
#if defined(MULTIPLY_WMMA) || defined(MULTIPLY_MFMA)
#include "multiply_warp.cuh"
#elif defined(MULTIPLY_SIMD)
#include "multiply_simd.cuh"
#else
#include "multiply_fma.cuh"
#endif
#include "store.cuh"

namespace igemm {

struct Stage {
    STAGED a[StageA::kSize], b[StageB::kSize];
};

struct SumTile {
    static constexpr int kRows = TILE_M, kColumns = TILE_N, kThreads = THREADS, kRowsPerBatch = ROWS_PER_BATCH;
    static constexpr int kPitch = TILE_N + 8;  // keeps the tensor cores' pairs of sums in different banks

    Sum sums[kRows * kPitch];
    RowLocations<kRows> rows;

    static __device__ __forceinline__ int get_offset(int row, int column) { return row * kPitch + column; }
};

static_assert(STAGES >= 2 && STAGES * sizeof(Stage) <= SHARED_BYTES && sizeof(SumTile) <= SHARED_BYTES);

using LoaderA = Loader<A_STORED, A_COMPUTE, StageA, A_ALONG_DEPTH, A_VECTOR>;
using LoaderB = Loader<B_STORED, B_COMPUTE, StageB, B_ALONG_DEPTH, B_VECTOR>;

__device__ __forceinline__ void accumulate(Multiplier& multiplier, const LoaderA& a, const LoaderB& b, Stage* ring,
                                           Word first, Word end) {
    Word next = first;
    int filling = 0, ready = 0;
    const auto fill = [&] {
        if (next < end) {
            a.load(ring[filling].a, next * TILE_K);
            b.load(ring[filling].b, next * TILE_K);
        }
        commit_copies();  // even if empty, so that the number of pending groups is constant
        ++next;
        filling = filling == STAGES - 1 ? 0 : filling + 1;
    };

    KEEP_ROLLED
    for (int i = 0; i < STAGES - 1; ++i) fill();

    KEEP_ROLLED
    for (Word step = first; step < end; ++step) {
        // The barrier guarantees that this step's stage is loaded and that the stage to fill is no longer read.
        await_copies<STAGES - 2>();
        __syncthreads();
        fill();
        multiplier.multiply(ring[ready].a, ring[ready].b);
        ready = ready == STAGES - 1 ? 0 : ready + 1;
    }
    __syncthreads();
}

}  // namespace igemm

using namespace igemm;

extern __shared__ __align__(1024) unsigned char shared[];

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
tiled(const Product p, const A_STORED* a, const B_STORED* b, void* result, const RESULT* bias,
      const RESULT* residual) {
    const Work work = p.decode_work(blockIdx.x);
    const Word first_row = work.row_tile * TILE_M, first_column = work.column_tile * TILE_N;

    // Sum
    const LoaderA a_loader(p.a, a, work.batch, first_row);
    const LoaderB b_loader(p.b, b, work.batch, first_column);
    Multiplier multiplier;
    Stage* ring = reinterpret_cast<Stage*>(shared);
    accumulate(multiplier, a_loader, b_loader, ring, work.first_step, work.first_step + work.steps);

    // Rearrange and write
    SumTile& tile = *reinterpret_cast<SumTile*>(shared);
    multiplier.store_sums(tile.sums, SumTile::kPitch);
    for (int row = threadIdx.x; row < TILE_M; row += THREADS) tile.rows.locate(p.output, work.batch, first_row, row);
    __syncthreads();
    store_tile(tile, threadIdx.x, p, work.split, first_column, result, bias, residual);
}
