// Converts sums to result elements through the epilogue.
#pragma once

#include <miotriage/epilogue.cuh>

#include "view.cuh"

namespace igemm {

using Sum = decltype(widen(RESULT{}));  // float or int

// Which parts an epilogue has is read at run time, so that all epilogues share one compilation.
struct Output {
    View view;  // of the result, and of a residual, which has the same layout
#if HAS_EPILOGUE
    View bias_view;
    Word bias_kind, with_residual, activation;
    Word scales[4];  // the bits of four floats

    __device__ __forceinline__ const View& get_bias_view() const { return bias_view; }
    __device__ __forceinline__ bool has_bias() const { return bias_kind > 0; }
    __device__ __forceinline__ bool bias_is_by_column() const { return bias_kind == 2; }
    __device__ __forceinline__ bool has_residual() const { return with_residual; }

    // One dispatch for all sums gives branch-free code per element.
    template <int kCount>
    __device__ __forceinline__ void apply_epilogue(RESULT (&results)[kCount], const Sum (&sums)[kCount],
                                           const RESULT (&biases)[kCount], const RESULT (&residuals)[kCount]) const {
        const auto scale = [&](int i) { return __uint_as_float(scales[i]); };
        const auto apply = [&](Activation chosen) {
            const Epilogue epilogue{true, has_bias(), has_residual(), chosen, scale(0), scale(1), scale(2), scale(3)};
            UNROLL
            for (int i = 0; i < kCount; ++i) {
                results[i] = narrow<RESULT>(epilogue.apply(sums[i], widen(biases[i]), widen(residuals[i])));
            }
        };
        switch (Activation(activation)) {
            case Activation::none: return apply(Activation::none);
            case Activation::relu: return apply(Activation::relu);
            case Activation::tanh: return apply(Activation::tanh);
            case Activation::sigmoid: return apply(Activation::sigmoid);
            case Activation::leaky_relu: return apply(Activation::leaky_relu);
            case Activation::hard_sigmoid: return apply(Activation::hard_sigmoid);
        }
    }
#else
    __device__ __forceinline__ const View& get_bias_view() const { return view; }
    __device__ __forceinline__ bool has_bias() const { return false; }
    __device__ __forceinline__ bool bias_is_by_column() const { return false; }
    __device__ __forceinline__ bool has_residual() const { return false; }

    template <int kCount>
    __device__ __forceinline__ void apply_epilogue(RESULT (&results)[kCount], const Sum (&sums)[kCount],
                                           const RESULT (&)[kCount], const RESULT (&)[kCount]) const {
        UNROLL
        for (int i = 0; i < kCount; ++i) results[i] = narrow<RESULT>(sums[i]);
    }
#endif

    // Loads the addends of one in-bounds element. Locations are computed only for addends that exist.
    template <class LocateBias, class LocateResult>
    __device__ __forceinline__ void load_addends(RESULT& bias, RESULT& residual, const RESULT* biases,
                                                 const RESULT* residuals, LocateBias locate_bias,
                                                 LocateResult locate_result) const {
        if (has_bias()) bias = biases[locate_bias().offset];
        if (has_residual()) residual = residuals[locate_result().offset];
    }
};

}  // namespace igemm
