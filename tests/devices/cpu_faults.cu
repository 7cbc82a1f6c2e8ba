// Faulty kernels, some of which are safe to run only on the CPU device. Tests find lines by their trailing comments.
#include <hip/hip_runtime.h>

extern "C" __global__ void copy(const float* x, float* y, long long from, long long to) {
    y[to + threadIdx.x] = x[from + threadIdx.x];  // copy
}

extern "C" __global__ void scatter(float* y, long long step) { y[(blockIdx.x * blockDim.x + threadIdx.x) * step] = 7; }

extern "C" __global__ void increment(float* x) { x[threadIdx.x] += 1; }

extern "C" __global__ void copy_bytes(const char* x, char* y, int n) {
    memcpy(y, x, n);  // memcpy
    memset(y + 1, 0, 40);  // memset
}

__device__ __attribute__((noinline)) float4 doubled(float4 v) { return v * 2; }

extern "C" __global__ void discard(const float* x, float* y, int how, int n) {
    const int t = threadIdx.x;
    if (how == 0) {
        const float value = x[t];
        y[t] = t < n ? value : 0;
    } else if (how == 1) {
        y[t] = x[t] * 0;
    } else if (how == 2 && t == 0) {
        const float4 four = *reinterpret_cast<const float4*>(x);
        y[0] = four.x;
    } else if (how == 3 && t == 0) {
        *reinterpret_cast<float4*>(y) = doubled(*reinterpret_cast<const float4*>(x));
    } else if (how == 4 && t == 0) {
        y[0] = __ldg(reinterpret_cast<const float4*>(x)).x;
    }
}

__device__ int depth(int n) {
    volatile int frame[100] = {n};
    return n ? depth(n + 1) + frame[0] : 0;
}

extern "C" __global__ void crash(int* y, int how) {
    __shared__ int tile[32];
    __syncthreads();
    if (threadIdx.x != 5) return;
    if (how == 0) y[0] = y[2] / y[1];  // divide
    if (how == 1) __trap();  // trap
    if (how == 2) assert(y[0] == 1);  // assert
    if (how == 3) y[0] = depth(how);
    if (how == 4) *reinterpret_cast<int4*>(y) = *reinterpret_cast<int4*>(y + 5);  // misaligned
    if (how == 5) y[0] = reinterpret_cast<volatile int*>(tile)[y[0] + (1 << 20)];  // shared
    if (how == 6) {
        const float4 four = *reinterpret_cast<float4*>(y + y[0]);  // split
        y[0] = four.x * four.y - four.z / four.w;
    }
}

extern "C" __global__ void never_fills() {
    if (threadIdx.x < 16) __syncwarp();  // syncwarp
    else __syncthreads();
}

extern "C" __global__ void race(int* y) {
    __shared__ int tile[64];
    extern __shared__ int more[];
    tile[threadIdx.x] = more[threadIdx.x] = 1;
    y[blockIdx.x * 64 + threadIdx.x] = tile[threadIdx.x ^ 32] + more[threadIdx.x ^ 32];
}

extern "C" __global__ void __launch_bounds__(64) number_blocks(int* next, int* order) {
    if (threadIdx.x == 0) order[blockIdx.x] = atomicAdd(next, 1);
}

extern "C" __global__ void maskless(long long* y) {
    const int lane = threadIdx.x % warpSize;
    int sum = lane;
    if (lane % 2) y[threadIdx.x] = __ballot(1);
    for (int step = warpSize / 2; step; step /= 2) sum += __shfl_xor(sum, step);
    if (lane % 2 == 0) y[threadIdx.x] = sum;
}

extern "C" __global__ void scalars(double* y, int a, float b, long long c, bool d, const int* null) {
    y[0] = a, y[1] = b, y[2] = c, y[3] = d, y[4] = !null;
}

// Each of two blocks waits some seconds for the other, so both succeed only if they run at once.
extern "C" __global__ void handshake(volatile int* arrived, int* met) {
    arrived[blockIdx.x] = 1;
    for (const long long start = clock64(); !arrived[1 - blockIdx.x] && clock64() - start < 30'000'000'000;) {}
    met[blockIdx.x] = arrived[1 - blockIdx.x];
}

extern "C" __global__ void write_shared(int* y, int at) {
    __shared__ alignas(16) int fixed[4];
    extern __shared__ int dynamic[];
    volatile int* shared = blockDim.x == 1 ? fixed : dynamic;
    shared[at] = 1;
    y[0] = shared[at];
}
