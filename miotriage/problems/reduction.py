"""The canonical form of every problem: a grouped 3-D convolution, solved for one of its three operands.

    response[n, g, k, o] = sum over c, f of  image[n, g, c, o * stride - pad + f * dilation] * weights[k, g, c, f]

`o` and `f` run over three spatial axes; unused ones have length 1. A transposed convolution swaps image and response.
A GEMM is a forward 1x1 convolution with n = m, g = batch, c = k and k = n.
"""

from math import prod
from typing import NamedTuple

from miotriage.problems.epilogue import Epilogue

Triple = tuple[int, ...]


class Operand(NamedTuple):
    """A tensor viewed along six axes: outer (n, or k for weights), group, channel, depth, height, width."""

    tensor: str | None  # None stands for all ones: a bias gradient is a weight gradient against such an image
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; 0 repeats a value along that axis


class Reduction(NamedTuple):
    direction: str  # fwd writes the response, bwd_data the image, bwd_weight the weights
    image: Operand
    weights: Operand
    response: Operand
    stride: Triple = (1, 1, 1)
    dilation: Triple = (1, 1, 1)
    pad: Triple = (0, 0, 0)  # the leading side; the response's shape implies the trailing one
    epilogue: Epilogue | None = None
    bias: Operand | None = None  # like `residual`, it has the result's shape
    residual: Operand | None = None

    @property
    def result(self) -> Operand:
        return {"fwd": self.response, "bwd_data": self.image, "bwd_weight": self.weights}[self.direction]

    @property
    def factors(self) -> tuple[Operand, Operand]:
        """The two operands whose products are summed."""
        if self.direction == "bwd_weight":
            return self.response, self.image
        return self.image if self.direction == "fwd" else self.response, self.weights

    @property
    def flops(self) -> int:
        return 2 * prod(self.response.shape) * prod(self.weights.shape[2:])
