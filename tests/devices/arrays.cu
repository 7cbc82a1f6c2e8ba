// Kernels for test_array_bounds.py, on every device. Each line that a test expects ends in a comment that names it.
#include <cuda_fp16.h>
#include <mma.h>
#include <stdint.h>

constexpr int COUNT = 32;  // threads, and elements of each shared array

enum Variant { WRITE, READ, ATOMIC, UNROLLED, LOOP, SWAPPED, CALLEE, DYNAMIC, ALIGNED, LOCAL, TILE, IDIOMS };

__device__ __noinline__ int read_element(const int* data, int index) {
    return data[index];  // callee read
}

// Every variant is in bounds if `shift` is 0. The launch has COUNT ints of dynamic shared memory.
extern "C" __global__ void access_arrays(int* y, int variant, int shift) {
    __shared__ int first[COUNT], second[COUNT];
    __shared__ __align__(16) int triple[3];
    __shared__ __align__(32) __half halves[256];
    __shared__ __align__(32) float floats[256];
    extern __shared__ __align__(16) int dynamic[];
    const int thread = threadIdx.x, index = thread + shift;
    first[thread] = thread;
    second[thread] = 100 + thread;
    if (thread < 3) triple[thread] = thread + 1;
    for (int i = thread; i < 256; i += COUNT) halves[i] = __float2half(1), floats[i] = 0;
    __syncthreads();

    int result = 0;
    if (variant == WRITE) {
        first[index] = -1;  // static write
        __syncthreads();
        result = second[thread];
    } else if (variant == READ) {
        result = 2 * second[index];  // static read
    } else if (variant == ATOMIC) {
        result = atomicAdd(&first[index], 1);  // shared atomic
    } else if (variant == UNROLLED) {
        const volatile int* element = first + 1 + shift;
        result += element[-1];  // lowest
        result += element[15];  // middle
        result += element[30];  // highest
    } else if (variant == LOOP) {
#pragma unroll 1
        for (const int* element = first + min(shift, 0); element != first + COUNT + max(shift, 0); ++element) {
            result += *element;  // loop read
        }
    } else if (variant == SWAPPED) {
        const int *current = first, *next = second;
#pragma unroll 1
        for (int step = 0; step < variant; ++step) {
            result += current[index];  // swapped read
            const int* previous = current;
            current = next, next = previous;
        }
    } else if (variant == CALLEE) {
        result = read_element(second, index) + read_element(y, thread);
    } else if (variant == DYNAMIC) {
        dynamic[index] = thread;  // dynamic write
    } else if (variant == ALIGNED) {
        int* aligned = reinterpret_cast<int*>((reinterpret_cast<uintptr_t>(dynamic + 1) + 15) & ~uintptr_t(15));
        if (thread < COUNT - 4) aligned[index] = thread;  // aligned write
    } else if (variant == LOCAL) {
        int lower[4] = {1, 2, 3, 4}, upper[4] = {5, 6, 7, 8};
        lower[thread % 4 + shift] = 0;  // local write
        result = lower[(thread + 1) % 4] * upper[thread % 4];
    } else if (variant == TILE) {
        using namespace nvcuda::wmma;
        fragment<matrix_a, 16, 16, 16, __half, row_major> left;
        fragment<matrix_b, 16, 16, 16, __half, col_major> right;
        fragment<accumulator, 16, 16, 16, float> sum;
        fill_fragment(sum, 0.0f);
        load_matrix_sync(left, halves + 16 * shift, 16);  // shared tile read
        load_matrix_sync(right, halves, 16);
        mma_sync(sum, left, right, sum);
        store_matrix_sync(floats, sum, 16 + 4 * shift, mem_row_major);  // shared tile write
        __syncthreads();
        result = floats[thread];
    } else if (variant == IDIOMS) {
        const int *end = first + COUNT, *element = first + index;
        result += end[-1 - index];
        result += second[element - first];
        result += *reinterpret_cast<const int*>(reinterpret_cast<uintptr_t>(floats + index) ^ 16);
        result += triple[0] + triple[1] + triple[2];  // the compiler loads 16 bytes
        result += index > 0 ? first[index - 1] : 0;
        result += *(thread % 2 ? second + index : y + index);
    }
    y[thread] = result;
}
