// In each kernel an optimiser can merge two accesses into one instruction. `branch` selects the one that executes.
#include <cuda_fp16.h>

extern "C" __global__ void store_then_return(__half* y, const __half* x, int index, int branch) {
    if (branch == 0) {
        if (index > 2) y[index] = __half(0.f);  // store_then_return 0
        return;
    }
    float sum = 0;
    for (int term = 0; term < branch; ++term) sum += float(x[term]);
    y[index] = __half(sum);  // store_then_return 1
}

extern "C" __global__ void store_in_branches(float* y, const float* x, int index, int branch) {
    if (branch == 0) {
        y[index] = x[0] + 1;  // store_in_branches 0
    } else {
        y[index] = x[1] * x[2];  // store_in_branches 1
    }
}

extern "C" __global__ void load_in_branches(float* y, const float* x, int index, int branch) {
    if (branch == 0) {
        y[0] = x[index] + 1;  // load_in_branches 0
    } else {
        y[1] = x[index] * 3;  // load_in_branches 1
    }
}

extern "C" __global__ void load_selected(float* y, const float* x, int index, int branch) {
    float value;
    if (branch == 0)
        value = x[index];  // load_selected 0
    else
        value = x[index + 1];  // load_selected 1
    y[0] = value;
}

__device__ __noinline__ void store_first(float* y, int index) {
    y[index] = 1;  // identical_functions 0
}

__device__ __noinline__ void store_second(float* y, int index) {
    y[index] = 1;  // identical_functions 1
}

extern "C" __global__ void identical_functions(float* y, const float* x, int index, int branch) {
    if (branch == 0)
        store_first(y, index);
    else
        store_second(y, index);
}

extern "C" __global__ void atomic_in_branches(float* y, const float* x, int index, int branch) {
    if (branch == 0)
        atomicAdd(y + index, x[0]);  // atomic_in_branches 0
    else
        atomicAdd(y + index, 2.f);  // atomic_in_branches 1
}

extern "C" __global__ void store_in_loop(float* __restrict__ y, const float* __restrict__ x, int index, int branch) {
    if (branch == 0)
        for (int term = 0; term < index - 4; ++term)
            y[index] = x[term];  // store_in_loop 0
    else
        for (int term = 0; term < index - 5; ++term)
            y[index] = x[term] * 2;  // store_in_loop 1
}
