// Host code that only the CPU device's translation could get wrong. Tests find lines by their trailing comments.
#include <cublas_v2.h>
#include <hip/hip_runtime.h>

#include <iostream>
#include <vector>

std::vector<int> offsets = {10, 20};  // its constructor must run in the host library only
__device__ __constant__ int table[2];
__device__ int total;

#ifdef __HIPCC__
template <int kScale, class T>
__global__ void fill(T* y, const T* unused = nullptr) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = kScale * table[threadIdx.x];  // staged
    y[threadIdx.x] = staged[threadIdx.x];
    atomicAdd(&total, 1);
}
#endif

// Every way to launch reaches one kernel, since each costs a compilation.
int launch(int* y, int how, size_t shared_bytes) {
    const int zero = 0;
    hipMemcpyToSymbol(HIP_SYMBOL(table), offsets.data(), sizeof table);
    hipMemcpyToSymbol(total, &zero, sizeof zero);
    const auto kernel = fill<2, int>;
    const int* null = nullptr;
    void* arguments[] = {&y, &null};
    if (how == 0)
        fill<2><<<dim3(1, 1),
                  2, shared_bytes>>>(y);
    else if (how == 1)
        hipLaunchKernelGGL(HIP_KERNEL_NAME(fill<2, int>), 1, 2, shared_bytes, 0, y, NULL);
    else if (how == 2)
        hipLaunchKernel(kernel, 1, 2, arguments, shared_bytes);
    else if (how < 5)
        how == 3 ? kernel << <1, 2, shared_bytes >> > (y, y) : kernel<<<2, 2, shared_bytes>>>(y, y);
    else
        cublasSgemm(nullptr, y);
    int count;
    hipMemcpyFromSymbol(&count, total, sizeof count);
    return count;
}

void run_benchmark();

int main() {
    std::cout << "never runs";
    run_benchmark();
}
