// y = x * w[0]: a 1x1 convolution of one channel. A shift other than 0 reads outside x; `lost` is left out of the sum.
extern "C" __global__ void scale(const float* x, const float* w, float* y, int shift, int lost) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = i == lost ? 0 : x[i + shift] * w[0];
}
