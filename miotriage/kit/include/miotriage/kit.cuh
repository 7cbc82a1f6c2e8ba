// The kernel's side of miotriage.kit. Compile with `plan.defines`, and pass `plan.arguments(t)` to
//
//     __global__ void kernel(Reduction r, const First* first, const Second* second, Result* result,
//                            const Result* bias, const Result* residual)
//
// Every problem is a grouped 3-D convolution, solved for one of its three operands:
//
//     response[n, g, k, o] = sum over c, f of  image[n, g, c, o * stride - pad + f * dilation] * weights[k, g, c, f]
//
//     direction    first      second    result
//     fwd          image      weights   response
//     bwd_data     response   weights   image
//     bwd_weight   response   image     weights
#pragma once

#include "elements.cuh"
#include "epilogue.cuh"

namespace miotriage {

using First = KIT_FIRST;
using Second = KIT_SECOND;
using Result = KIT_RESULT;
using FirstCompute = KIT_FIRST_COMPUTE;  // the types that the factors are multiplied in: see widen_as
using SecondCompute = KIT_SECOND_COMPUTE;
using Sum = decltype(widen(Result{}));  // float or int

#if KIT_INDEX_BITS == 64
using Index = long long;
#else
using Index = int;
#endif

enum class Direction : int { fwd, bwd_data, bwd_weight };

// A position, a shape or strides. `outer` is n, or for weights k; `channel` counts within a group.
struct Axes {
    Index outer, group, channel, depth, height, width;
};

struct Spatial {
    Index depth, height, width;
};

__device__ __forceinline__ Index offset(const Axes& at, const Axes& strides) {
    return at.outer * strides.outer + at.group * strides.group + at.channel * strides.channel +
           at.depth * strides.depth + at.height * strides.height + at.width * strides.width;
}

__device__ __forceinline__ Index count(const Axes& shape) {
    return shape.outer * shape.group * shape.channel * shape.depth * shape.height * shape.width;
}

struct Operand {
    Axes shape, strides;  // strides are in elements
};

// Field for field what miotriage/kit/__init__.py packs.
struct Reduction {
    Operand image, weights, response;
    Axes bias_strides, residual_strides;  // along the result's axes
    Spatial stride, dilation, pad;
    Direction direction;
    int split_k;
    Epilogue epilogue;

    __device__ __forceinline__ Operand result() const {
        if (direction == Direction::fwd) return response;
        if (direction == Direction::bwd_data) return image;
        return weights;
    }
};

// The element to store at position `at` of the result: the sum, through the epilogue, rounded once.
__device__ __forceinline__ Result finish(const Reduction& r, Sum sum, const Axes& at, const Result* bias,
                                         const Result* residual) {
    if (!r.epilogue.present) return narrow<Result>(sum);
    const float bias_value = r.epilogue.has_bias ? widen(bias[offset(at, r.bias_strides)]) : 0;
    const float residual_value = r.epilogue.has_residual ? widen(residual[offset(at, r.residual_strides)]) : 0;
    return narrow<Result>(r.epilogue.apply(sum, bias_value, residual_value));
}

}  // namespace miotriage
