"""The operations applied to a sum before it is stored."""

import math
from dataclasses import dataclass

from miotriage.problems.checks import require_condition, require_one_of

# Each activation with the defaults of the parameters that it uses, as ONNX has them.
ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "none": (),
    "relu": (),
    "tanh": (),
    "sigmoid": (),
    "leaky_relu": (0.01,),
    "hard_sigmoid": (0.2, 0.5),
}
# One value per output channel (a GEMM's column), one in all, one per GEMM row, one per element.
BIAS_KINDS = ("channel", "scalar", "row", "full")


@dataclass(frozen=True)
class Epilogue:
    """result = activation(alpha * sum + beta * bias) + residual, in fp32, rounded once."""

    alpha: float = 1.0
    beta: float = 1.0
    bias: str | None = None
    activation: str = "none"
    activation_alpha: float | None = None  # None selects the activation's default; None if the activation lacks it
    activation_beta: float | None = None
    residual: bool = False

    def __post_init__(self) -> None:
        require_one_of("activation", self.activation, ACTIVATIONS)
        require_one_of("residual", self.residual, (False, True))
        if self.bias is not None:
            require_one_of("bias", self.bias, BIAS_KINDS)
        self._set_number("alpha", self.alpha)
        self._set_number("beta", self.beta if self.bias else 1.0)
        defaults = ACTIVATIONS[self.activation]
        for index, name in enumerate(("activation_alpha", "activation_beta")):
            value = getattr(self, name)
            if index < len(defaults):
                self._set_number(name, defaults[index] if value is None else value)
            else:
                object.__setattr__(self, name, None)

    def _set_number(self, name: str, value: float) -> None:
        require_condition(
            type(value) in (int, float) and math.isfinite(value), f"{name} must be a finite number, not {value!r}"
        )
        object.__setattr__(self, name, float(value))
