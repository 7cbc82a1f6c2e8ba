// Which outputs depend on the overridden inputs of non_finite.py, and what a correct kernel may store there.
#pragma once
#include "expectation.cuh"

// In increasing strictness.
enum Effect { NO_EFFECT, MAY_BE_NON_FINITE, IS_NON_FINITE };

// The output at position p of a spatial axis depends on the source if (origin - p * per_position) / divisor is an
// integer below `length`: it is the other factor's position.
struct Window {
    i64 origin, per_position, divisor, length;
};

// An overridden element of a factor.
struct FactorSource {
    int factor;
    u32 index;   // its outputs' pattern index: a row for the first factor, a column for the second
    int group;   // -1 if the groups share the factor
    int effect;  // NO_EFFECT for a zero, which removes one term
    Window windows[3];
};

struct AddendSource {
    i64 offset;
    int is_residual, effect;
};

struct Sources {
    i64 strides[4], lengths[4];  // of the output's group and spatial axes
    int factor_count, addend_count;
    int default_effect;
    FactorSource factors[8];
    AddendSource addends[6];
};

struct Effects {
    int argument, residual;  // before and after the activation
    int zero_terms;
};

// Whether the run of `count` elements from `at` on meets a source's row or column.
INLINE bool is_near_source(const Sources& sources, const Location& at, int count) {
    bool is_near = false;
    for (int i = 0; i < sources.factor_count; ++i) {
        const FactorSource& source = sources.factors[i];
        const u32 first = source.factor ? at.indices[1] : at.indices[0];
        is_near |= source.index - first <= (count - 1) * u64(source.factor ? at.steps[1] : at.steps[0]);
    }
    return is_near;
}

INLINE i64 compute_position(const Sources& sources, int axis, i64 offset) {
    return sources.lengths[axis] == 1 ? 0 : i64(u64(offset) / u64(sources.strides[axis]) % u64(sources.lengths[axis]));
}

INLINE bool depends_on(const Sources& sources, const FactorSource& source, const Location& at, i64 offset) {
    if (source.index != (source.factor ? at.indices[1] : at.indices[0])) return false;
#pragma unroll 1
    for (int axis = 3; axis > 0; --axis) {
        const Window& window = source.windows[axis - 1];
        const u64 distance = window.origin - compute_position(sources, axis, offset) * window.per_position;
        if (distance >= u64(window.length * window.divisor)) return false;
        if (window.divisor > 1 && distance % u64(window.divisor)) return false;
    }
    return source.group < 0 || source.group == compute_position(sources, 0, offset);
}

INLINE Effects find_effects(const Sources& sources, const Location& at, i64 offset) {
    Effects effects = {sources.default_effect};
#pragma unroll 1
    for (int i = 0; i < sources.factor_count; ++i) {
        const FactorSource& source = sources.factors[i];
        if (!depends_on(sources, source, at, offset)) continue;
        effects.zero_terms += source.effect == NO_EFFECT;
        if (source.effect > effects.argument) effects.argument = source.effect;
    }
#pragma unroll 1
    for (int i = 0; i < sources.addend_count; ++i) {
        const AddendSource& source = sources.addends[i];
        if (source.offset != (source.is_residual ? offset : at.secondary_offset)) continue;
        if (source.is_residual) effects.residual = source.effect;
        else if (source.effect > effects.argument) effects.argument = source.effect;
    }
    return effects;
}

// Whether a non-finite input explains `got`. NaN and infinity may become each other. 8-bit floats saturate.
INLINE bool is_explained(const Expectation& spec, Effects effects, double got, double residual, bool saturates) {
    if (!effects.argument && !effects.residual) return false;
    if (!(fabs(got) <= 2 * spec.largest) || (saturates && fabs(got) == spec.largest)) return true;
    if (effects.residual || spec.activation == NONE) return false;
    // An activation maps an infinity to one of its limits, and one that uses fmaxf or fminf does so with NaN.
    const bool is_bounded = spec.activation != RELU && spec.activation != LEAKY_RELU;
    const auto is_limit = [&](double limit) {
        return fabs(got - limit - residual) <= spec.rounding * (fabs(limit) + fabs(residual)) + spec.floor;
    };
    return is_limit(spec.activation == TANH ? -1 : 0) || (is_bounded && is_limit(1));
}
