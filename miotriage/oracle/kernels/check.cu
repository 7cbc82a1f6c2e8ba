// Checks an output, the inputs and the margins of scratch buffers after a launch. Each block takes a part of one.
#include "accuracy.cuh"
#include "non_finite.cuh"
#include "region.cuh"

constexpr int OFFSET_BITS = 40;

// A second pass over a failed output, which marks the mismatched elements.
struct MismatchMap {
    Layout layout;  // weight: the increment of the grid's row index, or negated of its column index
    i64 marks_start[MAX_AXES];
    int marks_shift[MAX_AXES];  // a very long axis shares a mark among 2^shift indices
    i64 rows_per_cell, columns_per_cell, cells_across, cells;
    i64 worst_offset;
    double* worst;  // got, expected, bound; null in the first pass
    u8* marks;      // the grid's wrong cells, its unwritten cells, then each axis's indices
};

struct OutputCheck {
    Pass pass;
    Expectation spec;
    Sources sources;
    Measurement measurement;
    const int* sums;  // the reference, from element `first_sum` on
    i64 first_sum;
    MismatchMap map;
};

struct Scratch {
    char* address;
    ErrorCounters* counters;
    i64 nbytes;
    int before, after;  // the margins, in bytes
};

struct Check {
    u64* executed_blocks;
    u32 scratch_count;
    OutputCheck output;
    Pass inputs[4];
    Scratch scratch[8];
};

INLINE void record_change(ErrorCounters* counters, i64 byte, i64 nbytes) {
    if (byte < 0) update_maximum(&counters->before, -byte);
    else if (byte >= nbytes) update_maximum(&counters->after, byte - nbytes + 1);
    else counters->inside = 1;
}

// Compares `count` bytes from byte `first` on with `initial`, which is little-endian.
INLINE void record_changes(const Pass& pass, i64 first, int count, u64 initial) {
#pragma unroll 1
    for (i64 byte = first; byte < first + count; ++byte, initial >>= 8)
        if (u8(pass.span.address[byte]) != (initial & 255))
            record_change(pass.span.counters, byte, pass.region.extent * pass.region.itemsize);
}

INLINE void check_input(const Pass& pass, u32 block) {
    for_each_vector(pass.span, block, [&](i64 vector, const Vector memory) {
        const Vector initial = make_initial_vector(pass, vector);
        if (memory == initial) return;
        record_changes(pass, 16 * vector, 8, initial.words[0] | u64(initial.words[1]) << 32);
        record_changes(pass, 16 * vector + 8, 8, initial.words[2] | u64(initial.words[3]) << 32);
    });
}

INLINE void check_margin(const Scratch& scratch, i64 first, i64 count) {
    const u8* const bytes = reinterpret_cast<const u8*>(scratch.address);
    u8 common_bits = 0xff;
    for (i64 byte = first + threadIdx.x; byte < first + count; byte += blockDim.x) common_bits &= bytes[byte];
    if (common_bits == 0xff) return;
#pragma unroll 1
    for (i64 byte = first + threadIdx.x; byte < first + count; byte += blockDim.x)
        if (bytes[byte] != 0xff) record_change(scratch.counters, byte, scratch.nbytes);
}

// NaN fails it.
template <class Code>
INLINE bool is_within_bound(const OutputCheck& check, const Vector& memory, i64 first, double scale,
                            ErrorSums& totals) {
    constexpr int ELEMENTS = 16 / sizeof(Code);
    struct alignas(16) Sums {
        int values[ELEMENTS];
    };
    const Region& region = check.pass.region;
    const Sums sums = *reinterpret_cast<const Sums*>(check.sums + (first - check.first_sum));
    const Elements<Code> got = {memory};
    u32 wrong = 0;
    double errors[ELEMENTS], results[ELEMENTS];
    VECTORIZE_LOOP
    for (int index = 0; index < ELEMENTS; ++index) {
        const Expected expected = expect_unfused(check.spec, sums.values[index], {scale, scale});
        const double error = fabs(decode_finite(region, got.codes[index], sizeof(Code)) - expected.value);
        wrong |= get_magnitude(got.codes[index], sizeof(Code)) > region.largest_code;
        wrong |= !(error <= expected.bound);
        errors[index] = error;
        results[index] = expected.value;
    }
    if (wrong || !check.measurement.counters) return !wrong;
    totals.add_elements(check.measurement, errors, results);
    return true;
}

// Nearly every vector of floats passes here. The others are checked element by element.
INLINE bool passes_fast_path(const OutputCheck& check, const Vector& memory, i64 first, int count, ErrorSums& totals) {
    const Region& region = check.pass.region;
    const Pattern& pattern = check.pass.contents.pattern;
    if (check.spec.fused || region.integer || first + count > region.extent) return false;
    double scale = 1;
    if (region.has_gaps || pattern.is_used() || check.sources.factor_count) {
        const Location at = locate_element(region.layout, first);
        if (!pattern.is_uniform(at, count) || is_near_source(check.sources, at, count)) return false;
        scale = pattern.get_scale(at.indices[0], at.indices[1]);
    }
    if (region.itemsize == 1) return is_within_bound<u8>(check, memory, first, scale, totals);
    if (region.itemsize == 2) return is_within_bound<u16>(check, memory, first, scale, totals);
    return is_within_bound<u32>(check, memory, first, scale, totals);
}

INLINE u32 read_code(const char* address, i64 offset, int itemsize) {
    if (itemsize == 1) return reinterpret_cast<const u8*>(address)[offset];
    if (itemsize == 2) return reinterpret_cast<const u16*>(address)[offset];
    return reinterpret_cast<const u32*>(address)[offset];
}

INLINE double clamp_to(double value, double limit) { return value > limit ? limit : value < -limit ? -limit : value; }

// Integers wrap, so `expected` moves to its nearest alias. A float past its type's range may saturate or be infinite.
INLINE double compute_error(const Region& region, const Expectation& spec, double got, Expected& expected) {
    if (region.integer) {
        const double modulus = 2 * (spec.largest + 1);
        expected.value += modulus * rint((got - expected.value) / modulus);
    } else if (fabs(expected.value) + expected.bound > spec.largest) {
        return fabs(clamp_to(got, spec.largest) - clamp_to(expected.value, spec.largest));
    }
    return fabs(got - expected.value);
}

struct Comparison {
    Expected expected;
    double error;
};

INLINE Comparison compare_element(const OutputCheck& check, const Location& at, i64 offset, double got,
                                  bool is_poison) {
    const Expectation& spec = check.spec;
    const Region& region = check.pass.region;
    const Effects effects = find_effects(check.sources, at, offset);
    const double residual = generate_addend(spec.residual, offset);
    const bool may_be_computed = !is_poison || !region.infinity_code;  // fp8's only NaN is also its poison
    if (may_be_computed && is_explained(spec, effects, got, residual, region.itemsize == 1)) return {};
    if (effects.argument == IS_NON_FINITE || effects.residual) {
        const double not_a_number = __uint_as_float(0x7fc00000u);
        return {{not_a_number, 0}, not_a_number};
    }
    const double sum = check.sums[offset - check.first_sum];
    const double scale = check.pass.contents.pattern.get_scale(at.indices[0], at.indices[1]);
    // `absolute` is a quarter of a term. The reference includes a zeroed term, whose absence can also cause a rounding.
    const ElementScales scales = {scale, scale * (1 + 8 * effects.zero_terms)};
    const double bias = generate_addend(spec.bias, at.secondary_offset);
    Expected expected =
        spec.fused ? expect_fused(spec, sum, scales, bias, residual) : expect_unfused(spec, sum, scales);
    const double error = compute_error(region, spec, got, expected);
    return {expected, error};
}

INLINE u64 rank_error(double error, double bound, i64 offset) {
    const u32 ratio = error == error ? __float_as_uint(float(error / bound)) : 0x7fffffffu;
    return u64(ratio >> (OFFSET_BITS - 32)) << OFFSET_BITS | (~u64(offset) & ((1ull << OFFSET_BITS) - 1));
}

INLINE void mark_mismatch(const MismatchMap& map, i64 offset, bool unwritten) {
    i64 row = 0, column = 0;
    visit_indices(map.layout, offset, [&](int axis, i64 index) {
        const i64 weight = map.layout.axes[axis].weight;
        map.marks[map.marks_start[axis] + (index >> map.marks_shift[axis])] = 1;
        if (weight > 0) row += index * weight;
        else column -= index * weight;
    });
    const i64 cell = row / map.rows_per_cell * map.cells_across + column / map.columns_per_cell;
    map.marks[unwritten * map.cells + cell] = 1;
}

INLINE void check_output(const OutputCheck& check, u32 block) {
    const Region& region = check.pass.region;
    const Span& span = check.pass.span;
    const MismatchMap& map = check.map;
    const Measurement& measurement = check.measurement;
    const int itemsize = region.itemsize, count = 16 / itemsize;
    const Vector poisoned = {{span.poison, span.poison, span.poison, span.poison}};
    const u32 poison = span.poison >> (32 - 8 * itemsize);
    u64 wrong = 0, unwritten = 0, worst = 0;
    ErrorSums totals = {};

    for_each_vector(span, block, [&](i64 vector, const Vector memory) {
        const i64 first = vector * count;
        const bool is_margin = first < 0 || first >= region.extent;
        if (is_margin ? memory == poisoned : passes_fast_path(check, memory, first, count, totals)) return;
        Location at = {};
#pragma unroll 1
        for (i64 offset = first; offset < first + count; ++offset) {
            const u32 code = read_code(span.address, offset, itemsize);
            advance_location(region.layout, at, offset);
            if (!at.run) {
                if (code != poison) record_changes(check.pass, offset * itemsize, itemsize, poison);
                continue;
            }
            const double got = decode_element(region, code, itemsize);
            const auto [expected, error] = compare_element(check, at, offset, got, code == poison);
            if (measurement.counters) totals.add_elements<1>(measurement, {error}, {expected.value});
            if (error <= expected.bound) continue;
            ++wrong;
            unwritten += code == poison;
            const u64 rank = rank_error(error, expected.bound, offset);
            worst = rank > worst ? rank : worst;
            if (!map.worst) continue;
            mark_mismatch(map, offset, code == poison);
            if (offset != map.worst_offset) continue;
            map.worst[0] = got;
            map.worst[1] = expected.value;
            map.worst[2] = expected.bound;
        }
    });

    if (map.worst) return;
    if (measurement.counters) record_accuracy(measurement.counters, totals);
    if (!wrong) return;
    atomicAdd(&span.counters->wrong, wrong);
    if (unwritten) atomicAdd(&span.counters->unwritten, unwritten);
    update_maximum(&span.counters->worst, worst);
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 3) check(const Check arguments) {
    u32 block = blockIdx.x;
    if (block < arguments.scratch_count) {
        const Scratch& scratch = arguments.scratch[block];
        check_margin(scratch, -scratch.before, scratch.before);
        check_margin(scratch, scratch.nbytes, scratch.after);
    } else if ((block -= arguments.scratch_count) < arguments.output.pass.span.blocks) {
        check_output(arguments.output, block);
    } else {
        u32 index = 0;
        block -= arguments.output.pass.span.blocks;
        while (block >= arguments.inputs[index].span.blocks) block -= arguments.inputs[index++].span.blocks;
        check_input(arguments.inputs[index], block);
    }
    if (threadIdx.x == 0) atomicAdd(arguments.executed_blocks, 1ull);
}
