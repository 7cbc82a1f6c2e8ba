// Forward convolution. A thread computes TILE channels of one output pixel.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void fwd(Reduction r, const First* x, const Second* w, Result* y) {
    const Operand out = r.result();
    const Index k = out.shape.group * out.shape.channel;
    const Axes tiles{out.shape.outer, 1, (k + TILE - 1) / TILE, out.shape.depth, out.shape.height, out.shape.width};
    if (thread_index() >= count(tiles)) return;
    const Axes tile = position(thread_index(), tiles);
    const auto locate_pixel = [&](int lane) {
        const Index channel = tile.channel * TILE + lane;
        const Index group = channel < k ? channel / out.shape.channel : out.shape.group - 1;
        return Axes{tile.outer, group, channel - group * out.shape.channel, tile.depth, tile.height, tile.width};
    };

    const Terms terms(r);
    Sum sums[TILE] = {};
#pragma unroll 1
    for (int lane = 0; lane < TILE; ++lane) {
        for (Index tap = 0; tap < count(terms.positions); ++tap) {
            const Start start = locate_start(r, locate_pixel(lane), position(tap, terms.positions));
            for (Index c = 0; c < terms.length; ++c) {
                const Sum pixel = start.inside ? widen(x[start.first + c * terms.first_stride]) : 0;
                const Sum weight = widen(w[start.second + c * terms.second_stride]);  // BUG: lanes past k load too
                sums[lane] += pixel * weight;
            }
        }
    }
    for (int lane = 0; lane < TILE && tile.channel * TILE + lane < k; ++lane) {
        y[offset(locate_pixel(lane), out.strides)] = narrow<Result>(sums[lane]);
    }
}
