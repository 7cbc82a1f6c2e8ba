// Measures an output's errors. The totals depend on the elements alone, not on the order in which blocks run.
#pragma once
#include "generator.cuh"

constexpr int SUM_BINS = 16, MAX_THREADS = 256;

struct AccuracyCounters {
    u64 squares[SUM_BINS];  // one bin per 16 binades of fp32, so that integer additions keep the sum exact
    u64 count;
    u64 max_error, max_binade_error;  // fp32 encodings
};

struct Measurement {
    AccuracyCounters* counters;  // null if accuracy is not measured
    double per_unit;             // a power of two that brings `min_magnitude` near 1, and the rest into fp32's range
    float min_magnitude;         // errors are relative to the expected value, or to this if it is larger
};

struct ErrorSums {
    float squares, count;
    float max_error, max_binade_error;  // the latter is relative to the power of two at or below the magnitude

    template <int COUNT>
    INLINE void add_elements(const Measurement& measurement, const double (&errors)[COUNT],
                             const double (&results)[COUNT]) {
        float relative[COUNT], is_counted[COUNT], absolute[COUNT], per_binade[COUNT];
        VECTORIZE_LOOP
        for (int i = 0; i < COUNT; ++i) {
            const float result = fabsf(float(results[i] * measurement.per_unit));
            const float magnitude = take_maximum(result, measurement.min_magnitude);
            absolute[i] = float(errors[i] * measurement.per_unit);
            relative[i] = absolute[i] / magnitude;
            is_counted[i] = result + absolute[i] != 0;
            per_binade[i] = absolute[i] * __uint_as_float(0x7f000000u - (__float_as_uint(magnitude) & 0x7f800000u));
        }
        ErrorSums sums = {};
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            sums.add_sums({relative[i] * relative[i], is_counted[i], absolute[i], per_binade[i]});
        add_sums(sums);
    }

    INLINE void add_sums(const ErrorSums& other) {
        squares += other.squares;
        count += other.count;
        max_error = take_maximum(other.max_error, max_error);
        max_binade_error = take_maximum(other.max_binade_error, max_binade_error);
    }
};

INLINE void update_maximum(u64* record, u64 value) {
    if (value > *record) atomicMax(record, value);
}

// Every thread of the block calls this. An infinite or NaN sum goes to the last bin.
INLINE void record_accuracy(AccuracyCounters* counters, ErrorSums sums) {
#ifndef MIOTRIAGE_CPU  // where a block is one thread
    __shared__ ErrorSums partial_sums[MAX_THREADS];
    for (int half = MAX_THREADS / 2; half; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) partial_sums[threadIdx.x] = sums;
        __syncthreads();
        if (threadIdx.x < half) sums.add_sums(partial_sums[threadIdx.x + half]);
    }
    if (threadIdx.x) return;
#endif
    const u32 bits = __float_as_uint(sums.squares) & 0x7fffffffu, exponent = bits >> 23;
    if (exponent) atomicAdd(counters->squares + exponent / 16, u64((bits & 0x7fffffu) | 0x800000u) << exponent % 16);
    atomicAdd(&counters->count, u64(sums.count));
    update_maximum(&counters->max_error, __float_as_uint(sums.max_error));
    update_maximum(&counters->max_binade_error, __float_as_uint(sums.max_binade_error));
}
