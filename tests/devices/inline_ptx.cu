// Kernels for test_cuda.py and test_ptx.py. Each line that a test expects ends in a comment that names it.
#include <stdint.h>

// Copies 16 bytes of which `size` are read and the others become zeros.
extern "C" __global__ void copy_async(const char* x, uint4* y, int size) {
    __shared__ uint4 staged;
    const unsigned to = __cvta_generic_to_shared(&staged);
    asm volatile("cp.async.cg.shared.global [%0], [%1+16], 16, %2;" ::"r"(to), "l"(x), "r"(size));  // sized copy
    asm volatile("cp.async.wait_all;" ::: "memory");
    *y = staged;
}

extern "C" __global__ void copy_async_unless(const char* x, uint2* y, int ignore) {
    __shared__ uint2 staged;
    const unsigned to = __cvta_generic_to_shared(&staged);
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 8, p; }"
                 ::"r"(to), "l"(x), "r"(ignore));  // optional copy
    asm volatile("cp.async.wait_all;" ::: "memory");
    *y = staged;
}

// Sums x[0] to x[count - 1] but for x[skip], in a loop of its own with a predicated load.
extern "C" __global__ void sum_in_asm(const int* x, int* y, int count, int skip) {
    int sum = 0;
    asm volatile(
        "{ .reg .pred p; .reg .b32 i, v; .reg .b64 a;\n"
        "  mov.b32 i, 0; mov.b64 a, %1;\n"
        "NEXT: setp.eq.s32 p, i, %3; mov.b32 v, 0;\n"
        "  @!p ld.volatile.global.b32 v, [a]; /* a comment; with [brackets] */\n"
        "  add.s32 %0, %0, v; add.s64 a, a, 4; add.s32 i, i, 1; setp.lt.s32 p, i, %2;\n"
        "  @p bra NEXT; }"
        : "+r"(sum)
        : "l"(x), "r"(count), "r"(skip));  // asm loop
    asm volatile("prefetch.global.L2 [%0];" ::"l"(x + 1000000));
    asm volatile("red.global.add.s32 [%0], %1;" ::"l"(y), "r"(sum));
}

// One load whose address is generic: in shared memory for even threads, in the tensor for odd ones.
extern "C" __global__ void either_space(const int* x, int* y, int i) {
    __shared__ int near[2];
    near[threadIdx.x] = 9;
    __syncthreads();
    const int* from = threadIdx.x % 2 ? x + i : near;
    y[threadIdx.x] = *from;  // generic
}

extern "C" __global__ void shifted(const char* x, float4* y, int bytes) {
    *y = *reinterpret_cast<const float4*>(x + bytes);  // shifted
}

// Takes all the registers that a block of 1024 threads has, before any check is added.
extern "C" __global__ void crowded(const volatile float* x, volatile float* y) {
    float held[56];
#pragma unroll
    for (int i = 0; i < 56; ++i) held[i] = x[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 56; ++i) y[threadIdx.x + i * 1024] = held[i];
}

extern "C" __global__ void discard_if(const uint4* x, uint4* y, int condition) {
    *y = *x;  // beside discard
#if __CUDA_ARCH__ >= 800
    if (condition) asm volatile("discard.global.L2 [%0], 128;" ::"l"(y));  // discard
#endif
}

extern "C" __global__ void insist(int value) {
    if (value == 1) __trap();
    assert(value != 2);
}

extern "C" __global__ void spin(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {
    }
}

// Reaches a second tensor by its distance from the first, as grouped kernels do.
extern "C" __global__ void hop(const int* x, int* y, long long distance, int i) {
    *y = x[distance + i];  // hop
}

extern "C" __global__ void pair_at(const int2* x, int2* y, int i) {
    *y = x[i];  // pair
}

template <int I> __device__ int element(const int* x) { return x[I]; }  // through a table
__constant__ int (*readers[])(const int*) = {element<0>, element<1>};

extern "C" __global__ void dispatch(const int* x, int* y, int which) { *y = readers[which](x); }
