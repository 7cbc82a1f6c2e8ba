// The terms of one element of the result, for kernels that give each element a thread.
//
// In every direction they form one strided dot product per spatial position:
//
//     direction              positions            each dot product runs over
//     fwd, bwd_data          the filter's taps    the channels of a group
//     bwd_weight             response positions   the images
#pragma once

#include "kit.cuh"

namespace miotriage {

__device__ __forceinline__ Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

// The index-th position of a shape, with the width running fastest.
__device__ __forceinline__ Axes position(Index index, const Axes& shape) {
    const auto pop_digit = [&](Index length) {
        if (length == 1) return Index(0);  // most shapes have such axes, and division is slow
        const Index digit = index % length;
        index /= length;
        return digit;
    };
    Axes at;
    at.width = pop_digit(shape.width);
    at.height = pop_digit(shape.height);
    at.depth = pop_digit(shape.depth);
    at.channel = pop_digit(shape.channel);
    at.group = pop_digit(shape.group);
    at.outer = index;
    return at;
}

struct Terms {
    Axes positions;  // a shape with spatial axes only
    Index length, first_stride, second_stride;  // of each dot product

    __device__ __forceinline__ explicit Terms(const Reduction& r) {
        if (r.direction == Direction::bwd_weight) {
            positions = r.response.shape;
            length = r.response.shape.outer;
            first_stride = r.response.strides.outer;
            second_stride = r.image.strides.outer;
        } else if (r.direction == Direction::fwd) {
            positions = r.weights.shape;
            length = r.weights.shape.channel;
            first_stride = r.image.strides.channel;
            second_stride = r.weights.strides.channel;
        } else {
            positions = r.weights.shape;
            length = r.weights.shape.outer;
            first_stride = r.response.strides.channel;
            second_stride = r.weights.strides.outer;
        }
        positions.outer = positions.group = positions.channel = 1;
    }

    // Those that fall in the padding or between strides count too.
    __device__ __forceinline__ Index total() const { return count(positions) * length; }
};

// The first offsets of a dot product. If it is not `inside`, its terms are zero and only an offset into weights is
// valid.
struct Start {
    bool inside;
    Index first, second;
};

__device__ __forceinline__ Start locate_start(const Reduction& r, const Axes& at, const Axes& point) {
    const bool to_weights = r.direction == Direction::bwd_weight;
    const Axes tap = to_weights ? at : point;
    bool inside = true;
    // Of the image's and the response's coordinate along an axis, one is known: this gives the other.
    const auto map_coordinate = [&](Index Axes::*axis, Index stride, Index dilation, Index pad) {
        const Index shift = tap.*axis * dilation - pad;
        if (r.direction == Direction::bwd_data) {
            const Index scaled = at.*axis - shift, out = stride == 1 ? scaled : scaled / stride;
            inside = inside && scaled >= 0 && out * stride == scaled && out < r.response.shape.*axis;
            return inside ? out : 0;
        }
        const Index in = (to_weights ? point.*axis : at.*axis) * stride + shift;
        inside = inside && in >= 0 && in < r.image.shape.*axis;
        return inside ? in : 0;
    };
    const Index depth = map_coordinate(&Axes::depth, r.stride.depth, r.dilation.depth, r.pad.depth);
    const Index height = map_coordinate(&Axes::height, r.stride.height, r.dilation.height, r.pad.height);
    const Index width = map_coordinate(&Axes::width, r.stride.width, r.dilation.width, r.pad.width);

    if (to_weights) {
        return {inside, offset({0, at.group, at.outer, point.depth, point.height, point.width}, r.response.strides),
                offset({0, at.group, at.channel, depth, height, width}, r.image.strides)};
    }
    const Axes source{at.outer, at.group, 0, depth, height, width};
    if (r.direction == Direction::fwd) {
        return {inside, offset(source, r.image.strides),
                offset({at.channel, at.group, 0, tap.depth, tap.height, tap.width}, r.weights.strides)};
    }
    return {inside, offset(source, r.response.strides),
            offset({0, at.group, at.channel, tap.depth, tap.height, tap.width}, r.weights.strides)};
}

// Calls visit(offset in first, offset in second) for the terms from `begin` up to `end` that are not padding.
template <class Visit>
__device__ __forceinline__ void for_each_term(const Reduction& r, const Axes& at, Index begin, Index end, Visit visit) {
    const Terms terms(r);
    for (Index point = begin / terms.length; point * terms.length < end; ++point) {
        const Start start = locate_start(r, at, position(point, terms.positions));
        if (!start.inside) continue;
        const Index preceding_terms = point * terms.length;
        const Index from = begin > preceding_terms ? begin - preceding_terms : 0;
        const Index to = end - preceding_terms < terms.length ? end - preceding_terms : terms.length;
        for (Index i = from; i < to; ++i) {
            visit(start.first + i * terms.first_stride, start.second + i * terms.second_stride);
        }
    }
}

// The sum of one of `parts` equal ranges of an element's terms; by default, of all.
__device__ __forceinline__ Sum sum_terms(const Reduction& r, const Axes& at, const First* first, const Second* second,
                                         int part = 0, int parts = 1) {
    const Index total = Terms(r).total(), part_length = (total + parts - 1) / parts;
    const Index begin = part * part_length, end = begin + part_length < total ? begin + part_length : total;
    Sum sum = 0;
    for_each_term(r, at, begin, end, [&](Index i, Index j) {
        sum += widen_as<FirstCompute>(first[i]) * widen_as<SecondCompute>(second[j]);
    });
    return sum;
}

}  // namespace miotriage
