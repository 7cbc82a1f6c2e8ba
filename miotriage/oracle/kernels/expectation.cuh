// The expected value of one output element, and its error bound. bounds.py derives the constants.
#pragma once
#include "layout.cuh"

enum Activation { NONE, RELU, TANH, SIGMOID, LEAKY_RELU, HARD_SIGMOID };

// A bias or a residual.
struct Addend {
    GeneratorParameters generator;
    u64 table;     // of a Pattern, by offset
    double scale;  // from unit values to real ones, beta included; 0 if the problem has none
};

struct Expectation {
    Addend bias, residual;
    double sum_scale;  // from the reference's steps to real values, alpha included
    double activation_alpha, activation_beta;
    double absolute, relative;  // the error allowed in the scaled sum
    double exact_up_to;         // sums up to this many steps get no rounding allowance
    double inner_rounding;      // relative, of the activation's input
    double rounding;            // relative, of the result
    double floor;               // absolute, of the result
    double largest;             // finite value of the output type
    int activation;
    int fused;  // whether the epilogue has a bias, residual or activation
};

struct Expected {
    double value, bound;
};

// One element's multipliers of `Expectation::sum_scale` and `Expectation::absolute`.
struct ElementScales {
    double sum, absolute;
};

INLINE double activate(const Expectation& spec, double x) {
    switch (spec.activation) {
        case RELU: return x > 0 ? x : 0;
        case TANH: return tanh(x);
        case SIGMOID: return 1 / (1 + exp(-x));
        case LEAKY_RELU: return x >= 0 ? x : spec.activation_alpha * x;
        case HARD_SIGMOID: return fmin(fmax(spec.activation_alpha * x + spec.activation_beta, 0.0), 1.0);
        default: return x;
    }
}

INLINE double generate_addend(const Addend& addend, i64 offset) {
    if (addend.scale == 0) return 0;
    const Pattern pattern = {{addend.table, 0}};
    return addend.scale * pattern.get_scale(u32(offset), 0) * generate_value_at(addend.generator, offset);
}

INLINE Expected expect_unfused(const Expectation& spec, double sum, ElementScales scales) {
    const double value = spec.sum_scale * scales.sum * sum, rounding = spec.rounding;
    const double relative = spec.relative + (fabs(sum) > spec.exact_up_to ? rounding : 0.0);
    return {value, spec.absolute * scales.absolute + spec.floor + relative * fabs(value)};
}

// The sum's error goes through the activation itself, so the bound is tight where that is flat.
INLINE Expected expect_fused(const Expectation& spec, double sum, ElementScales scales, double bias, double residual) {
    const double scaled = spec.sum_scale * scales.sum * sum;
    const double rounds = fabs(sum) > spec.exact_up_to;
    const double slack = spec.absolute * scales.absolute + spec.relative * fabs(scaled) +
                         rounds * spec.inner_rounding * (fabs(scaled) + fabs(bias));
    double activated = 0, deviation = 0;
#pragma unroll 1  // one copy of tanh and exp compiles faster
    for (int side = 0; side < 3; ++side) {
        const double value = activate(spec, scaled + bias + (side == 0 ? 0 : side == 1 ? slack : -slack));
        if (side == 0) activated = value;
        deviation = fabs(value - activated) > deviation ? fabs(value - activated) : deviation;
    }
    const double rounding = rounds * spec.rounding * (fabs(activated) + fabs(residual));
    return {activated + residual, deviation + rounding + spec.floor};
}
