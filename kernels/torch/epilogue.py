"""The epilogue steps after the library call, applied in place and in the tensor's dtype, as in a model."""

import torch


def apply_activation_and_residual(result, epilogue, t):
    match epilogue.activation:
        case "relu" | "tanh" | "sigmoid":
            getattr(result, f"{epilogue.activation}_")()
        case "leaky_relu":
            torch.nn.functional.leaky_relu_(result, epilogue.activation_alpha)
        case "hard_sigmoid":  # PyTorch's own has a fixed slope
            result.copy_((result.float() * epilogue.activation_alpha + epilogue.activation_beta).clamp_(0, 1))
    if epilogue.residual:
        result.add_(t.residual.reshape(result.shape))
