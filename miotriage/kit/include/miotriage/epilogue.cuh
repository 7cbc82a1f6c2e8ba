// result = activation(alpha * sum + beta * bias) + residual, in fp32.
#pragma once

namespace miotriage {

// In the order of ACTIVATIONS in miotriage/problems/epilogue.py.
enum class Activation : int { none, relu, tanh, sigmoid, leaky_relu, hard_sigmoid };

struct Epilogue {
    int present, has_bias, has_residual;
    Activation activation;
    float alpha, beta, activation_alpha, activation_beta;

    // Comparisons, not fmaxf: a NaN that came from reading poison must reach the result.
    __device__ __forceinline__ float activate(float value) const {
        switch (activation) {
            case Activation::relu: return value < 0 ? 0 : value;
            case Activation::tanh: return tanhf(value);
            case Activation::sigmoid: return 1 / (1 + expf(-value));
            case Activation::leaky_relu: return value < 0 ? activation_alpha * value : value;
            case Activation::hard_sigmoid: {
                const float line = activation_alpha * value + activation_beta;
                return line < 0 ? 0 : line > 1 ? 1 : line;
            }
            default: return value;
        }
    }

    // Pass 0 for a bias or residual that the problem lacks.
    __device__ __forceinline__ float apply(float sum, float bias, float residual) const {
        return activate(alpha * sum + beta * bias) + residual;
    }
};

}  // namespace miotriage
