// Writes the inputs and the poison of all of a problem's buffers, and resets the counters of check.cu.
#include "region.cuh"

struct Fill {
    u64* counters;
    u64 counter_count, token;  // the first counter starts at `token`, the others at 0
    Pass passes[5];
};

extern "C" __global__ void fill(const Fill arguments) {
    if (blockIdx.x == 0)
        for (u32 index = threadIdx.x; index < arguments.counter_count; index += blockDim.x)
            arguments.counters[index] = index ? 0 : arguments.token;
    u32 block = blockIdx.x, index = 0;
    while (block >= arguments.passes[index].span.blocks) block -= arguments.passes[index++].span.blocks;
    const Pass& pass = arguments.passes[index];
    for_each_vector(pass.span, block, [&](i64 vector, Vector& memory) { memory = make_initial_vector(pass, vector); });
}
