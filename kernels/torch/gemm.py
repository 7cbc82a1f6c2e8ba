"""A GEMM, written directly to t.y. PyTorch passes strides and transposes to the library if it supports them."""

import torch

from .epilogue import apply_activation_and_residual


def run_gemm(problem, t):
    single, epilogue = problem.batch == 1, problem.epilogue
    a, b, y = (matrices[0] if single else matrices for matrices in (t.a, t.b, t.y))
    if not epilogue:
        (torch.mm if single else torch.bmm)(a, b, out=y)
        return
    bias, beta = (t.bias, epilogue.beta) if epilogue.bias else (y, 0)  # with a beta of 0 it is not read
    if single and bias.dim() == 3:
        bias = bias[0]
    (torch.addmm if single else torch.baddbmm)(bias, a, b, beta=beta, alpha=epilogue.alpha, out=y)
    apply_activation_and_residual(y, epilogue, t)
