// 2-D convolution with a thread for each element written. Ordinary CUDA C++; HIP C++ would do as well.
// To see what a bug looks like, remove one of the bounds checks.
#include <cuda_fp16.h>

using Element = ELEMENT;

struct Shape {
    int n, c, k, groups, height, width, filter_height, filter_width, out_height, out_width;
    int stride_h, stride_w, dilation_h, dilation_w, pad_h, pad_w, channels_last;

    __device__ int get_offset(int outer, int channel, int row, int column, int channels, int rows, int columns) const {
        if (channels_last) return ((outer * rows + row) * columns + column) * channels + channel;
        return ((outer * channels + channel) * rows + row) * columns + column;
    }
    __device__ int locate_x(int image, int channel, int row, int column) const {
        return get_offset(image, channel, row, column, c, height, width);
    }
    __device__ int locate_w(int filter, int channel, int row, int column) const {
        return get_offset(filter, channel % (c / groups), row, column, c / groups, filter_height, filter_width);
    }
    __device__ int locate_y(int image, int filter, int row, int column) const {
        return get_offset(image, filter, row, column, k, out_height, out_width);
    }
};

// This thread's element of a tensor with the given inner sizes.
struct Position {
    int outer, channel, row, column;

    __device__ Position(int channels, int rows, int columns) {
        const int index = blockIdx.x * blockDim.x + threadIdx.x;
        outer = index / columns / rows / channels;
        channel = index / columns / rows % channels;
        row = index / columns % rows;
        column = index % columns;
    }
};

extern "C" __global__ void fwd(const Element* x, const Element* w, Element* y, Shape s) {
    const auto [image, filter, out_row, out_column] = Position(s.k, s.out_height, s.out_width);
    if (image >= s.n) return;
    const int channels = s.c / s.groups, first_channel = filter / (s.k / s.groups) * channels;
    float sum = 0;
    for (int i = 0; i < s.filter_height; ++i) {
        for (int j = 0; j < s.filter_width; ++j) {
            const int row = out_row * s.stride_h + i * s.dilation_h - s.pad_h;
            const int column = out_column * s.stride_w + j * s.dilation_w - s.pad_w;
            if (row < 0 || row >= s.height || column < 0 || column >= s.width) continue;
            for (int channel = first_channel; channel < first_channel + channels; ++channel) {
                sum += float(x[s.locate_x(image, channel, row, column)]) * float(w[s.locate_w(filter, channel, i, j)]);
            }
        }
    }
    y[s.locate_y(image, filter, out_row, out_column)] = Element(sum);
}

extern "C" __global__ void bwd_data(Element* x, const Element* w, const Element* y, Shape s) {
    const auto [image, channel, row, column] = Position(s.c, s.height, s.width);
    if (image >= s.n) return;
    const int filters = s.k / s.groups, first_filter = channel / (s.c / s.groups) * filters;
    float sum = 0;
    for (int i = 0; i < s.filter_height; ++i) {
        for (int j = 0; j < s.filter_width; ++j) {
            const int top = row + s.pad_h - i * s.dilation_h, left = column + s.pad_w - j * s.dilation_w;
            if (top < 0 || top % s.stride_h != 0 || left < 0 || left % s.stride_w != 0) continue;
            const int out_row = top / s.stride_h, out_column = left / s.stride_w;
            if (out_row >= s.out_height || out_column >= s.out_width) continue;
            for (int filter = first_filter; filter < first_filter + filters; ++filter) {
                const float gradient = y[s.locate_y(image, filter, out_row, out_column)];
                sum += gradient * float(w[s.locate_w(filter, channel, i, j)]);
            }
        }
    }
    x[s.locate_x(image, channel, row, column)] = Element(sum);
}

extern "C" __global__ void bwd_weight(const Element* x, Element* w, const Element* y, Shape s) {
    const auto [filter, channel_in_group, i, j] = Position(s.c / s.groups, s.filter_height, s.filter_width);
    if (filter >= s.k) return;
    const int channel = filter / (s.k / s.groups) * (s.c / s.groups) + channel_in_group;
    float sum = 0;
    for (int out_row = 0; out_row < s.out_height; ++out_row) {
        for (int out_column = 0; out_column < s.out_width; ++out_column) {
            const int row = out_row * s.stride_h + i * s.dilation_h - s.pad_h;
            const int column = out_column * s.stride_w + j * s.dilation_w - s.pad_w;
            if (row < 0 || row >= s.height || column < 0 || column >= s.width) continue;
            for (int image = 0; image < s.n; ++image) {
                const float gradient = y[s.locate_y(image, filter, out_row, out_column)];
                sum += gradient * float(x[s.locate_x(image, channel, row, column)]);
            }
        }
    }
    w[s.locate_w(filter, channel, i, j)] = Element(sum);
}
