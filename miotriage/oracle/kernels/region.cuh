// A buffer with its margins, as 16-byte vectors. Vector 0 starts at the first element; the front margin is negative.
#pragma once
#include "layout.cuh"

constexpr int MAX_OVERRIDES = 4;

// The same for every data set.
struct Region {
    Layout layout;
    i64 extent;  // in elements, gaps included
    double from_code;
    int is_input, has_gaps;
    int itemsize, integer;
    // A float of any width is an fp32 with fewer exponent and fraction bits. Scaling by a power of two moves a value to
    // where the two exponents agree, subnormals included, and a shift does the rest.
    int shift;
    u32 largest_code, infinity_code;
};

// An element that holds `code` instead of its generated value.
struct Override {
    i64 offset;
    u32 code;
};

// Of an output only `pattern` is set: it scales the sums.
struct Contents {
    GeneratorParameters generator;
    Pattern pattern;
    float to_code;  // from a unit value
    int override_count;
    Override overrides[MAX_OVERRIDES];
};

struct ErrorCounters {
    u64 before, after;  // the furthest changed byte on each side
    u64 inside;         // whether an input's element or a gap changed
    u64 wrong, unwritten;
    u64 worst;  // the leading bits of error / bound, then the complement of the element's offset
};

struct Span {
    char* address;
    ErrorCounters* counters;
    i64 first, end;  // in vectors
    u32 blocks, vectors_per_block;
    u32 poison;  // an element's pattern, repeated
};

struct Pass {
    Region region;
    Contents contents;
    Span span;
};

struct alignas(16) Vector {
    u32 words[4];

    INLINE bool operator==(const Vector& other) const {
        u32 difference = 0;
#pragma unroll
        for (int word = 0; word < 4; ++word) difference |= words[word] ^ other.words[word];
        return !difference;
    }
};

// The same 16 bytes as elements of an unsigned type.
template <class Code>
union Elements {
    Vector vector;
    Code codes[16 / sizeof(Code)];
};

// Blocks start at multiples of their length, so the margins do not affect which thread visits a vector.
template <class Visit>
INLINE void for_each_vector(const Span& span, u32 block, Visit visit) {
    const i64 first = (span.first & -i64(span.vectors_per_block)) + i64(block) * span.vectors_per_block;
    const i64 end = first + span.vectors_per_block < span.end ? first + span.vectors_per_block : span.end;
    Vector* const vectors = reinterpret_cast<Vector*>(span.address);
    const i64 skipped = span.first > first ? (span.first - first) & -i64(blockDim.x) : 0;
    for (i64 vector = first + skipped + threadIdx.x; vector < end; vector += blockDim.x)
        if (vector >= span.first) visit(vector, vectors[vector]);
}

INLINE u32 encode_float(const Region& region, float scaled, int itemsize) {
    const u32 bits = __float_as_uint(scaled);
    return (bits & 0x7fffffffu) >> region.shift | (bits & 0x80000000u) >> (32 - 8 * itemsize);
}

INLINE u32 get_magnitude(u32 code, int itemsize) { return code & ~0u >> (33 - 8 * itemsize); }

INLINE double decode_finite(const Region& region, u32 code, int itemsize) {
    const u32 sign = code << (32 - 8 * itemsize) & 0x80000000u;
    return __uint_as_float(get_magnitude(code, itemsize) << region.shift | sign) * region.from_code;
}

INLINE double decode_element(const Region& region, u32 code, int itemsize) {
    const int leading = int(code << (32 - 8 * itemsize));
    if (region.integer) return leading >> (32 - 8 * itemsize);
    const u32 magnitude = get_magnitude(code, itemsize);
    if (magnitude <= region.largest_code) return decode_finite(region, code, itemsize);
    return __uint_as_float(magnitude != region.infinity_code ? 0x7fc00000u : leading < 0 ? 0xff800000u : 0x7f800000u);
}

// `to_code` divided by the pattern. The quotient is a normal number or 0.
INLINE float compute_multiplier(const Contents& contents, const Location& at) {
    const u32 exponent = contents.pattern.get_exponent(at.indices[0], at.indices[1]);
    return exponent < Pattern::ZERO ? __uint_as_float(__float_as_uint(contents.to_code) - (exponent << 23)) : 0.0f;
}

template <class Code, Kind KIND>
INLINE Vector generate_vector_as(const Pass& pass, i64 first, float multiplier) {
    constexpr int ELEMENTS = 16 / sizeof(Code);
    const GeneratorParameters& generator = pass.contents.generator;
    u64 key = generator.origin + u64(first) * generator.step;
    float units[ELEMENTS];
    Elements<Code> generated;
    VECTORIZE_LOOP
    for (int index = 0; index < ELEMENTS; ++index, key += generator.step)
        units[index] = generate_unit_value<KIND>(generator, key) * multiplier;
    if (sizeof(Code) != 2 && pass.region.integer) {
        VECTORIZE_LOOP
        for (int index = 0; index < ELEMENTS; ++index) generated.codes[index] = Code(int(units[index]));
    } else {
        VECTORIZE_LOOP
        for (int index = 0; index < ELEMENTS; ++index)
            generated.codes[index] = Code(encode_float(pass.region, units[index], sizeof(Code)));
    }
    return generated.vector;
}

template <Kind KIND>
INLINE Vector generate_vector(const Pass& pass, i64 first, float multiplier) {
    if (pass.region.itemsize == 1) return generate_vector_as<u8, KIND>(pass, first, multiplier);
    if (pass.region.itemsize == 2) return generate_vector_as<u16, KIND>(pass, first, multiplier);
    return generate_vector_as<u32, KIND>(pass, first, multiplier);
}

// The slow path, for a vector with a gap, an override or several scales.
INLINE Vector generate_elements(const Pass& pass, i64 first, int count) {
    const Region& region = pass.region;
    const Contents& contents = pass.contents;
    const int bits = 8 * region.itemsize;
    Location at = {};
    u64 low = 0, high = 0;  // a computed index would move the vector out of registers
#pragma unroll 1
    for (i64 offset = first; offset < first + count; ++offset) {
        advance_location(region.layout, at, offset);
        const float value = generate_value_at(contents.generator, offset) * compute_multiplier(contents, at);
        u32 code = region.integer ? u32(int(value)) : encode_float(region, value, region.itemsize);
        for (int i = 0; i < contents.override_count; ++i)
            if (contents.overrides[i].offset == offset) code = contents.overrides[i].code;
        low = low >> bits | high << (64 - bits);
        high = high >> bits | u64(at.run ? code : pass.span.poison) << (64 - bits);
    }
    return {{u32(low), u32(low >> 32), u32(high), u32(high >> 32)}};
}

// The contents of a vector before the launch.
INLINE Vector make_initial_vector(const Pass& pass, i64 vector) {
    const Region& region = pass.region;
    const Contents& contents = pass.contents;
    const int count = 16 >> region.itemsize / 2;
    const i64 first = vector * count;
    const u32 poison = pass.span.poison;
    if (!region.is_input || first < 0 || first >= region.extent) return {{poison, poison, poison, poison}};
    bool is_regular = first + count <= region.extent;
    float multiplier = contents.to_code;
    if (region.has_gaps || contents.pattern.is_used()) {
        const Location at = locate_element(region.layout, first);
        is_regular = contents.pattern.is_uniform(at, count);
        multiplier = compute_multiplier(contents, at);
    }
    for (int i = 0; i < contents.override_count; ++i) is_regular &= u64(contents.overrides[i].offset - first) >= count;
    if (!is_regular) return generate_elements(pass, first, count);
    return contents.generator.weights ? generate_vector<REALS>(pass, first, multiplier)
                                      : generate_vector<SIGNS>(pass, first, multiplier);
}
