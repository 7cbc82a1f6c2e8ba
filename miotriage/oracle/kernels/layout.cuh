// From an element's offset to the indices that its data depends on.
#pragma once
#include "generator.cuh"

constexpr int MAX_AXES = 6;

// One step along the axis adds `weight` to a secondary offset, and `pattern_steps` to the two indices of a Pattern.
struct Axis {
    i64 stride, length, weight;
    u32 pattern_steps[2];
};

struct Layout {
    Axis axes[MAX_AXES];  // from the widest stride to the narrowest
    int rank;
};

// Calls `visit(axis, index)` for each axis, and returns whether `offset` is an element rather than a gap.
template <class Visit>
INLINE bool visit_indices(const Layout& layout, i64 offset, Visit visit) {
#pragma unroll 1
    for (int axis = 0; axis < layout.rank; ++axis) {
        const i64 stride = layout.axes[axis].stride;
        const i64 index = stride == 1 ? offset : i64(u64(offset) / u64(stride));
        if (index >= layout.axes[axis].length) return false;
        offset -= index * stride;
        visit(axis, index);
    }
    return offset == 0;
}

struct Location {
    i64 run;  // this element and those that directly follow it on the innermost axis; 0 in a gap
    i64 secondary_offset, secondary_step;
    u32 indices[2], steps[2];
};

INLINE Location locate_element(const Layout& layout, i64 offset) {
    Location at = {1};
    const bool is_element = offset >= 0 && visit_indices(layout, offset, [&](int number, i64 index) {
        const Axis& axis = layout.axes[number];
        at.run = axis.stride == 1 ? axis.length - index : 1;
        at.secondary_offset += index * (at.secondary_step = axis.weight);
#pragma unroll
        for (int i = 0; i < 2; ++i) at.indices[i] += u32(index) * (at.steps[i] = axis.pattern_steps[i]);
    });
    if (!is_element) at.run = 0;
    return at;
}

// Moves `at` from `offset - 1` to `offset`, without a division inside a run.
INLINE void advance_location(const Layout& layout, Location& at, i64 offset) {
    if (at.run < 2) {
        at = locate_element(layout, offset);
        return;
    }
    --at.run;
    at.secondary_offset += at.secondary_step;
    at.indices[0] += at.steps[0];
    at.indices[1] += at.steps[1];
}

// Powers of two by which wide_range.py divides a tensor. Each index selects a byte, and their sum is the exponent.
struct Pattern {
    u64 tables[2];

    static constexpr u32 ZERO_BYTE = 255, ZERO = 512;

    INLINE bool is_used() const { return tables[0] | tables[1]; }

    // At least ZERO where the element is 0. The skew moves each byte through all lanes of a vector.
    INLINE u32 get_exponent(u32 first_index, u32 second_index) const {
        const auto look_up = [](u64 table, u32 index) {
            const u32 byte = u32(table >> 8 * ((index + (index >> 3)) & 7)) & 255;
            return byte == ZERO_BYTE ? ZERO : byte;
        };
        return look_up(tables[0], first_index) + look_up(tables[1], second_index);
    }

    INLINE double get_scale(u32 first_index, u32 second_index) const {
        const u32 exponent = get_exponent(first_index, second_index);
        return exponent < ZERO ? __longlong_as_double(i64(1023 - exponent) << 52) : 0.0;
    }

    // Whether `count` elements from `at` on have one scale.
    INLINE bool is_uniform(const Location& at, int count) const {
        return at.run >= count && !(tables[0] && at.steps[0]) && !(tables[1] && at.steps[1]);
    }
};
