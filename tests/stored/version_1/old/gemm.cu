extern "C" __global__ void gemm(const float* a, const float* b, float* y, int m, int n, int k) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= m * n) return;
    float sum = 0;
    for (int term = 0; term < k; ++term) sum += a[index / n * k + term] * b[term * n + index % n];
    y[index] = sum;
}
