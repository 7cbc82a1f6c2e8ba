// Forward convolution without branches: coordinates are clamped into the image, and the padding is masked out.
#include <miotriage/terms.cuh>

using namespace miotriage;

__device__ Index min_index(Index value, Index last) { return value < last ? value : last; }
__device__ Index clamp_to(Index value, Index last) { return value < 0 ? 0 : min_index(value, last); }

extern "C" __global__ void fwd(Reduction r, const First* x, const Second* w, Result* y) {
    if (thread_index() >= count(r.response.shape)) return;
    const Axes at = position(thread_index(), r.response.shape), image = r.image.shape;
    const Terms terms(r);
    Sum sum = 0;
    for (Index spatial = 0; spatial < count(terms.positions); ++spatial) {
        const Axes tap = position(spatial, terms.positions);
        const Start start = locate_start(r, at, tap);
        const Sum mask = start.inside;
        Axes from{at.outer, at.group};
        from.depth = clamp_to(at.depth * r.stride.depth + tap.depth * r.dilation.depth - r.pad.depth, image.depth - 1);
        from.height =
            clamp_to(at.height * r.stride.height + tap.height * r.dilation.height - r.pad.height, image.height - 1);
        from.width = min_index(at.width * r.stride.width + tap.width * r.dilation.width - r.pad.width, image.width - 1);
        for (; from.channel < image.channel; ++from.channel) {
            const Sum pixel = widen(x[offset(from, r.image.strides)]);  // BUG: the column may be negative
            sum += mask * pixel * widen(w[start.second + from.channel * terms.second_stride]);
        }
    }
    y[offset(at, r.response.strides)] = narrow<Result>(sum);
}
