// Valid CUDA, to check that the CPU device matches a GPU. The tests run it on both.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>
#include <stdint.h>

using namespace nvcuda;

constexpr unsigned kAll = 0xFFFFFFFF;

extern "C" __global__ void places(int* out) {
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const dim3 size = blockDim;
    const int thread = (threadIdx.z * size.y + threadIdx.y) * size.x + threadIdx.x;
    __syncthreads();
    atomicAdd(out + block * size.x * size.y * size.z + thread, 1 + threadIdx.x + 10 * threadIdx.y + 100 * threadIdx.z);
}

extern __shared__ __align__(16) unsigned char file_scope[];

template <class T>
__device__ T* dynamic_as() {
    extern __shared__ int words[];
    return reinterpret_cast<T*>(words);
}

// Threads from `live` on leave before the barriers.
extern "C" __global__ void __launch_bounds__(128, 1) rotate(int* out, int live) {
    __shared__ int first[128], second[128];
    const int t = threadIdx.x;
    if (t >= live) return;
    first[t] = t;
    __syncthreads();
    dynamic_as<int>()[t] = first[(t + 1) % live];
    __syncthreads();
    second[t] = reinterpret_cast<int*>(file_scope)[(t + 1) % live];
    __syncthreads();
    out[t] = second[(t + 1) % live];
}

extern "C" __global__ void warp_wide(int* out) {
    const int t = threadIdx.x, lane = t % 32;
    const int results[] = {
        __shfl_sync(kAll, t, 3, 8),
        __shfl_up_sync(kAll, t, 2, 16),
        __shfl_down_sync(kAll, t, 5),
        int(__shfl_xor_sync(kAll, t + 0.5, 9)),
        lane % 2 ? __shfl_sync(0xAAAAAAAA, t, 1) : __shfl_sync(0x55555555, t, 2),
        int(__ballot_sync(kAll, lane % 3 == 0)),
        2 * __any_sync(kAll, t == 40) + __all_sync(kAll, t != 40),
        __reduce_add_sync(kAll, t),
        int(__match_any_sync(kAll, lane / 4)),
        __syncthreads_count(t % 5 == 0),
        2 * !!__syncthreads_or(t == 63) + !!__syncthreads_and(t < 63),
    };
    for (int i = 0; i < sizeof results / sizeof(int); ++i) out[i * blockDim.x + t] = results[i];
}

struct Totals {
    int count, largest;
    unsigned wrapped;
    float single;
    double twice;
    unsigned long long wide;
    __half2 pair;
    __half half;
    __nv_bfloat16 brain;
};

extern "C" __global__ void contend(Totals* totals) {
    const int t = blockIdx.x * blockDim.x + threadIdx.x;
    const float rare = t % 1024 == 0;
    atomicAdd(&totals->count, 1);
    atomicMax(&totals->largest, t);
    atomicInc(&totals->wrapped, 999);
    atomicAdd(&totals->single, 1.0f);
    atomicAdd(&totals->twice, 0.5);
    atomicAdd(&totals->wide, 1ull << 32);
    atomicAdd(&totals->pair, __floats2half2_rn(rare, -rare));
    atomicAdd(&totals->half, __float2half(rare));
    atomicAdd(&totals->brain, __float2bfloat16(rare));
}

extern "C" __global__ void narrow(const float* x, int n, __half* half, __half* down, __nv_bfloat16* brain,
                                  __nv_fp8_e4m3* e4m3, __nv_fp8_e5m2* e5m2, float* back) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        half[i] = x[i];
        down[i] = __float2half_rd(x[i]);
        brain[i] = __float2bfloat16(x[i]);
        e4m3[i] = __nv_fp8_e4m3(x[i]);
        e5m2[i] = __nv_fp8_e5m2(x[i]);
        reinterpret_cast<float4*>(back)[i] = make_float4(half[i], __bfloat162float(brain[i]), float(e4m3[i]), float(e5m2[i]));
    }
}

__constant__ int kTable[] = {3, 5, 7};

extern "C" __global__ void intrinsics(double* out, int one) {
    const __half tenth = __float2half(0.1f * one);
    const __half2 pair = __hfma2(__floats2half2_rn(one, 2), __float2half2_rn(3), __half2half2(__int2half_rn(one)));
    const float near_one = one + 0x1p-12f;
    const double results[] = {
        double(__popc(0xF0F0 * one) + 100 * __clz(one) + 10000 * __ffs(8 * one)),
        double(__brev(6 * one)),
        double(__byte_perm(0x33221100, 0x77665544 * one, 0x0527)),
        double(__funnelshift_r(0xF0 * one, 1, 4)),
        double(__umulhi(0x80000000u, 6 * one)),
        double(__dp4a(0x01FF0203 * one, 0x02020202, 10)),
        double(__float2int_rn(2.5f * one)),
        double(__float2int_rz(3e10f * one)),
        double(min(-one, 2) + max(3u, 4u * one)),
        fmaxf(__int_as_float(0x7FC00000 * one), 2),
        __fadd_rn(__fmul_rn(near_one, near_one), -1),
        fmaf(near_one, near_one, -1),
        __half2float(__hadd(tenth, __float2half(2048))),
        __low2float(pair) + 10 * __high2float(pair),
        double(tenth * tenth < tenth),
        double(__ldg(out + 16) + kTable[one]),
    };
    memcpy(out, results, sizeof results);
}

template <class T> struct Storage { using Type = T; };
template <> struct Storage<wmma::precision::tf32> { using Type = float; };

// d = 2 * (a b + c), with c in column-major order.
template <int M, int N, int K, class T, class Sum, class LayoutA, class LayoutB>
__global__ void multiply(const typename Storage<T>::Type* a, const typename Storage<T>::Type* b, const Sum* c, Sum* d,
                         int stride) {
    wmma::fragment<wmma::matrix_a, M, N, K, T, LayoutA> left;
    wmma::fragment<wmma::matrix_b, M, N, K, T, LayoutB> right;
    wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
    wmma::load_matrix_sync(left, a, stride);
    wmma::load_matrix_sync(right, b, stride);
    wmma::load_matrix_sync(sum, c, stride, wmma::mem_col_major);
    wmma::mma_sync(sum, left, right, sum);
    for (int i = 0; i < sum.num_elements; ++i) sum.x[i] += sum.x[i];
    wmma::store_matrix_sync(d, sum, stride, wmma::mem_row_major);
}

extern "C" __global__ void accumulator_layout(const float* matrix, float* shares) {
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> tile;
    wmma::load_matrix_sync(tile, matrix, 16, wmma::mem_row_major);
    for (int i = 0; i < tile.num_elements; ++i) shares[threadIdx.x * tile.num_elements + i] = tile.x[i];
}
