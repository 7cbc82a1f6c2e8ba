// Test data as a pure function of an element's offset. Filling, checking and the reference all use it.
#pragma once

// VECTORIZE_LOOP marks a short loop of independent steps. A GPU unrolls it; g++ vectorises it only if it stays a loop.
#if defined(MIOTRIAGE_CPU) && !defined(__clang__)
#pragma GCC optimize("O3")
#define VECTORIZE_LOOP _Pragma("GCC unroll 1")
#else
#define VECTORIZE_LOOP _Pragma("unroll")
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__

// The element at `offset` has the key `origin + offset * step`. Keys are linear, so the reference adds a row's key to a
// term's, and 64 bits wide, so elements that lie 2^32 apart differ. A tensor holds unit values times a power of two.
struct GeneratorParameters {
    u64 origin, step;
    u32 weights;    // of the hash's four bytes, whose sum gives the distribution; 0 generates +-1 instead
    u32 threshold;  // +-1 is kept where the rest of the hash lies within this of `pivot`, and 0 elsewhere
    u32 pivot;      // otherwise, the mean of the weighted sum
    float gain;
    float rounder;  // adding and subtracting it rounds to the tensor's grid
    u32 mask;       // keeps the significant bits that the tensor's types have
    float minimum;  // smaller values are raised to it
};

INLINE u32 hash_key(u64 key) {
    u32 hash = u32(key >> 32);
    hash = (hash ^ (hash >> 16)) * 0x21f0aaadu;
    return (hash ^ (hash >> 15)) * 0x735a2d97u;
}

INLINE int sum_weighted_bytes(u32 bytes, u32 weights) {
    int sum = 0;
#if defined(MIOTRIAGE_CUDA) && __CUDA_ARCH__ >= 610
    asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(bytes), "r"(weights));
#else
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8) sum += int((bytes >> shift & 255) * (weights >> shift & 255));
#endif
    return sum;
}

// Neither is NaN. g++ vectorises only the comparison; a GPU has one instruction for fmaxf.
INLINE float take_maximum(float first, float second) {
#ifdef MIOTRIAGE_CPU
    return first > second ? first : second;
#else
    return fmaxf(first, second);
#endif
}

enum Kind { DENSE_SIGNS, SIGNS, REALS };

template <Kind KIND>
INLINE float generate_unit_value(const GeneratorParameters& generator, u64 key) {
    const u32 hash = hash_key(key);
    if (KIND != REALS) {
        const bool kept = KIND == DENSE_SIGNS || 2 * hash - generator.pivot <= generator.threshold;
        return __uint_as_float(((hash & 0x80000000u) | 0x3f800000u) & -u32(kept));
    }
    // Both are below 2^24, so this is exact. In integers, LLVM folds the subtraction into AMD's v_dot4_u32_u8 and drops
    // its sign.
    const float level = float(sum_weighted_bytes(hash, generator.weights)) - float(int(generator.pivot));
    const float on_grid = fmaf(level, generator.gain, generator.rounder) - generator.rounder;
    return __uint_as_float(__float_as_uint(take_maximum(on_grid, generator.minimum)) & generator.mask);
}

INLINE float generate_value_at(const GeneratorParameters& generator, i64 offset) {
    const u64 key = generator.origin + u64(offset) * generator.step;
    return generator.weights ? generate_unit_value<REALS>(generator, key) : generate_unit_value<SIGNS>(generator, key);
}
