// fp16 NCHW weight gradient for small images. Images are padded to `padded_rows` and laid end to end, and STEP lanes
// walk through them, STEP positions at a time. A lane keeps (image, row, column) up to date without dividing.
#include <miotriage/terms.cuh>

using namespace miotriage;

extern "C" __global__ void walk(Reduction r, const fp16* dy, const fp16* x, fp16* dw, int padded_rows, int wrap_rows) {
    if (thread_index() >= count(r.weights.shape)) return;
    const Axes at = position(thread_index(), r.weights.shape), out = r.response.shape;
    const Index padded_image = padded_rows * out.width, steps = out.outer * padded_image / STEP;
    const Index step_images = STEP / padded_image;
    const Index step_rows = STEP % padded_image / out.width, step_columns = STEP % out.width;
    float sum = 0;
    for (int lane = 0; lane < STEP; ++lane) {
        Index image = lane / padded_image, row = lane % padded_image / out.width, column = lane % out.width;
        for (Index step = 0; step < steps; ++step) {
            const Start start = locate_start(r, at, {0, 0, 0, 0, row, column});
            if (image < out.outer && row < out.height && start.inside) {
                sum += widen(dy[start.first + image * r.response.strides.outer]) *
                       widen(x[start.second + image * r.image.strides.outer]);
            }
            image += step_images;
            row += step_rows;
            column += step_columns;
            if (column >= out.width) {
                column -= out.width;
                ++row;
            }
            if (row >= wrap_rows) {  // BUG: the host's `wrap_rows` may leave the padding out
                row -= wrap_rows;
                ++image;
            }
        }
    }
    dw[thread_index()] = narrow<fp16>(sum);
}
