// Copies up to two Views into dense 16-bit matrices whose rows are whole 16-byte vectors, with zeros outside a View.
//
// A thread gathers the 8 elements of a vector one by one. Neighbouring threads take neighbouring rows where the source
// is contiguous that way, as NCHW is, and the vectors are exchanged through shared memory so that writes are contiguous
// too.
#include "view.cuh"

using namespace igemm;

constexpr int kWidth = 8;
constexpr int kPerThread = 2;
constexpr int kTileVectors = THREADS * kPerThread;
constexpr int kMaxTileWidth = 8;  // vectors in a row of a tile

struct Job {
    View view;
    Divisor column_tiles, row_tiles;
    Word across_log2, down_log2;  // a tile's size in vectors
    Word along_rows, blocks;
};

struct Jobs {
    Job first, second;
};

struct Buffers {
    Vector<STAGED, kWidth> vectors[kTileVectors + kTileVectors / 8];
    Location columns[kMaxTileWidth * kWidth];

    // One padding vector after every 8 avoids bank conflicts along a column.
    __device__ __forceinline__ Vector<STAGED, kWidth>& get_vector(int index) { return vectors[index + index / 8]; }
};

template <class Compute, class Stored>
__device__ __forceinline__ void pack_tile(const Job& job, Word batch, const Stored* __restrict__ from,
                                          STAGED* __restrict__ to, Buffers& buffers) {
    const View& view = job.view;
    const int across = 1 << job.across_log2, down = 1 << job.down_log2;
    const Word first_column = job.column_tiles.pop_digit(batch) * across * kWidth;
    const Word first_row = job.row_tiles.pop_digit(batch) * down;

    if (threadIdx.x < across * kWidth) {
        buffers.columns[threadIdx.x] = view.locate_matrix(batch) + view.columns[first_column + threadIdx.x];
    }
    __syncthreads();

    // Gather
    Stored elements[kPerThread][kWidth] = {};
    int slots[kPerThread];
    UNROLL
    for (int i = 0; i < kPerThread; ++i) {
        const int index = i * THREADS + threadIdx.x;
        const int row = job.along_rows ? index & (down - 1) : index >> job.across_log2;
        const int vector = job.along_rows ? index >> job.down_log2 : index & (across - 1);
        const Location row_location = view.rows[first_row + row];
        slots[i] = row * across + vector;
        UNROLL
        for (int j = 0; j < kWidth; ++j) {
            const Location location = row_location + buffers.columns[vector * kWidth + j];
            if (view.contains(location)) elements[i][j] = from[location.offset];
        }
    }
    UNROLL
    for (int i = 0; i < kPerThread; ++i) {
        Vector<STAGED, kWidth> vector;
        UNROLL
        for (int j = 0; j < kWidth; ++j) vector.elements[j] = convert_to_staged<STAGED, Compute>(elements[i][j]);
        buffers.get_vector(slots[i]) = vector;
    }
    __syncthreads();

    // Write
    UNROLL
    for (int i = 0; i < kPerThread; ++i) {
        const int index = i * THREADS + threadIdx.x;
        const Word row = first_row + (index >> job.across_log2);
        const Word column = first_column + (index & (across - 1)) * kWidth;
        if (row < view.rows.size && column < view.columns.size) {
            as_vector<kWidth>(to + (batch * view.rows.size + row) * view.columns.size + column) =
                buffers.get_vector(index);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
pack(const Jobs jobs, const FIRST_STORED* first, STAGED* first_packed, const SECOND_STORED* second,
     STAGED* second_packed) {
    __shared__ Buffers buffers;
    if (blockIdx.x < jobs.first.blocks) {
        pack_tile<FIRST_COMPUTE>(jobs.first, blockIdx.x, first, first_packed, buffers);
    } else {
        pack_tile<SECOND_COMPUTE>(jobs.second, blockIdx.x - jobs.first.blocks, second, second_packed, buffers);
    }
}
