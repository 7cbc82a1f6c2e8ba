"""A convolution in one direction."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar

from miotriage.problems import layouts
from miotriage.problems.base import BaseProblem, cache_recent_results
from miotriage.problems.checks import InvalidProblemError, require_condition, require_integers, require_one_of
from miotriage.problems.reduction import Operand, Reduction
from miotriage.problems.tensor import Tensor, compute_packed_strides

DIRECTIONS = ("fwd", "bwd_data", "bwd_weight")
IM2COL = "im2col"
_OUTPUT_TENSORS = {"fwd": "y", "bwd_data": "x", "bwd_weight": "w"}
_AXIS_MINIMA = {"input": 1, "filter": 1, "stride": 1, "dilation": 1, "pad": 0, "pad_end": 0, "output_pad": 0}
TRANSPOSED_DIRECTIONS = {"fwd": "bwd_data", "bwd_data": "fwd", "bwd_weight": "bwd_weight"}


@dataclass(frozen=True, kw_only=True)
class Conv(BaseProblem):
    """Per-axis values start with depth. `c` and `k` are the channels of x and y, summed over all groups."""

    op: ClassVar[str] = "conv"

    direction: str = "fwd"
    n: int
    c: int
    k: int
    groups: int = 1
    input: tuple[int, ...]
    filter: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    pad_end: tuple[int, ...] = ()  # the trailing side; by default the same as `pad`
    transposed: bool = False
    output_pad: tuple[int, ...] = ()
    w_dtype: str = ""
    layout: str = ""
    w_layout: str = ""
    y_layout: str = ""
    bias_gradient: bool = False  # a backward problem also writes t.bias: t.y summed over all but its channels

    def __post_init__(self) -> None:
        require_one_of("direction", self.direction, DIRECTIONS)
        for name in ("transposed", "bias_gradient"):
            require_one_of(name, getattr(self, name), (False, True))
        for name in ("n", "c", "k", "groups"):
            require_integers(name, getattr(self, name))
        if self.c % self.groups or self.k % self.groups:
            raise InvalidProblemError(f"{self.groups} groups must divide both c = {self.c} and k = {self.k}")
        self._normalize_common_fields("w_dtype")
        self._normalize_axes()
        self._normalize_layouts()
        if self.epilogue:
            require_condition(self.direction == "fwd", "only a forward convolution has an epilogue")
            require_condition(self.epilogue.bias in (None, "channel"), "a convolution's bias has one value per channel")
        require_condition(
            not self.bias_gradient or self.direction != "fwd", "only a backward problem has a bias gradient"
        )

    def _normalize_axes(self) -> None:
        require_condition(isinstance(self.input, tuple) and 1 <= self.rank <= 3, "input must list 1 to 3 sizes")
        rank = self.rank
        for name, minimum in _AXIS_MINIMA.items():
            values = getattr(self, name)
            if values in ("", ()) and name != "filter":
                object.__setattr__(self, name, self.pad if name == "pad_end" else (minimum,) * rank)
            elif not isinstance(values, tuple) or len(values) != rank:
                raise InvalidProblemError(f"{name} must list {rank} values, as input does")
            else:
                require_integers(name, *values, minimum=minimum)
        if self.transposed:
            fits = all(extra < stride for extra, stride in zip(self.output_pad, self.stride, strict=True))
            require_condition(fits, "output_pad must be smaller than the stride")
            require_condition(min(self.output) >= 1, "the padding leaves no output")
        else:
            require_condition(not any(self.output_pad), "only a transposed convolution has an output_pad")
            if min(self.output) < 1:
                padded = (sum(sizes) for sizes in zip(self.input, self.pad, self.pad_end, strict=True))
                raise InvalidProblemError(
                    f"the filter, spanning {'x'.join(map(str, self.span))}, "
                    f"is larger than the padded input, {'x'.join(map(str, padded))}"
                )
        require_integers("output", *self.output)

    def _normalize_layouts(self) -> None:
        self._set_default("layout", layouts.get_channels_first_layout(self.rank))
        require_one_of("layout", self.layout, layouts.list_image_layouts(self.rank))
        self._set_default("w_layout", self.layout.removeprefix("G"))
        self._set_default("y_layout", self.layout)
        require_one_of("w_layout", self.w_layout, layouts.list_filter_layouts(self.rank))
        require_one_of("y_layout", self.y_layout, layouts.list_image_layouts(self.rank))

    @property
    def rank(self) -> int:
        return len(self.input)

    @property
    def span(self) -> tuple[int, ...]:
        """The dilated filter's size."""
        return tuple(step * (size - 1) + 1 for size, step in zip(self.filter, self.dilation, strict=True))

    @cached_property
    def output(self) -> tuple[int, ...]:
        axes = zip(self.input, self.span, self.stride, self.pad, self.pad_end, self.output_pad, strict=True)
        if self.transposed:
            return tuple(step * (size - 1) + span - lead - end + extra for size, span, step, lead, end, extra in axes)
        return tuple((size + lead + end - span) // step + 1 for size, span, step, lead, end, _ in axes)

    @property
    def im2col_size(self) -> int:
        channels, image = (self.k, self.input) if self.transposed else (self.c, self.output)
        return self.n * channels * prod(image) * prod(self.filter)

    @property
    def implicit_buffers(self) -> dict[str, tuple[int, str]]:
        return {IM2COL: (self.im2col_size, self.y_dtype if self.transposed else self.dtype)}

    @property
    @cache_recent_results
    def tensors(self) -> dict[str, Tensor]:
        outer, inner = (self.c, self.k) if self.transposed else (self.k, self.c)
        tensors = [
            self._create_tensor("x", self.dtype, self.layout, self.n, self.c, self.input),
            self._create_tensor("w", self.w_dtype, self.w_layout, outer, inner // self.groups, self.filter),
            self._create_tensor("y", self.y_dtype, self.y_layout, self.n, self.k, self.output),
        ]
        if self.bias_gradient or (self.epilogue and self.epilogue.bias):
            tensors.append(Tensor("bias", self.y_dtype, (self.k,), (1,), ("channel",), self.bias_gradient))
        if self.epilogue and self.epilogue.residual:
            tensors.append(tensors[2]._replace(name="residual", written=False))
        return {tensor.name: tensor for tensor in tensors}

    def _create_tensor(
        self, name: str, dtype: str, layout: str, outer: int, channels: int, spatial: tuple[int, ...]
    ) -> Tensor:
        # No single stride steps through the channels of a layout whose groups are outermost.
        middle = {"channel": channels}
        if layout.startswith("G"):
            middle = {"group": self.groups, "channel": channels // self.groups}
        shape = (outer, *middle.values(), *spatial)
        strides = compute_packed_strides(shape, layouts.compute_axis_order(layout, self.rank))
        axes = ("filter" if name == "w" else "image", *middle, *layouts.SPATIAL_AXES[self.rank])
        return Tensor(name, dtype, shape, strides, axes, name == _OUTPUT_TENSORS[self.direction])

    @property
    @cache_recent_results
    def reductions(self) -> tuple[Reduction, ...]:
        tensors = self.tensors
        x, w, y = (self._create_operand(tensors[name]) for name in "xwy")
        main = Reduction(
            TRANSPOSED_DIRECTIONS[self.direction] if self.transposed else self.direction,
            *((y, w, x) if self.transposed else (x, w, y)),
            stride=self._extend_to_3d(self.stride, 1),
            dilation=self._extend_to_3d(self.dilation, 1),
            pad=self._extend_to_3d(self.pad, 0),
            epilogue=self.epilogue,
        )
        per_group = self.k // self.groups
        if self.bias_gradient:
            ones = Operand(None, y.dtype, (self.n, self.groups, 1, *y.shape[3:]), (0,) * 6)
            gradient = Operand("bias", y.dtype, (per_group, self.groups, 1, 1, 1, 1), (1, per_group, 0, 0, 0, 0))
            return main, Reduction("bwd_weight", ones, gradient, y)
        if "bias" in tensors:
            main = main._replace(bias=Operand("bias", y.dtype, y.shape, (0, per_group, 1, 0, 0, 0)))
        if "residual" in tensors:
            main = main._replace(residual=y._replace(tensor="residual"))
        return (main,)

    def _create_operand(self, tensor: Tensor) -> Operand:
        shape, strides = tensor.shape[: -self.rank], tensor.strides[: -self.rank]
        if tensor.name == "w":
            per_group = shape[0] // self.groups
            shape, strides = (per_group, self.groups, shape[1]), (strides[0], per_group * strides[0], strides[1])
        elif len(shape) == 2:
            per_group = shape[1] // self.groups
            shape, strides = (shape[0], self.groups, per_group), (strides[0], per_group * strides[1], strides[1])
        return Operand(
            tensor.name,
            tensor.dtype,
            shape + self._extend_to_3d(tensor.shape[-self.rank :], 1),
            strides + self._extend_to_3d(tensor.strides[-self.rank :], 0),
        )

    def _extend_to_3d(self, values: tuple[int, ...], fill_value: int) -> tuple[int, ...]:
        return (fill_value,) * (3 - self.rank) + values

    def _get_specific_features(self) -> dict[str, bool]:
        return {
            "mixed_layouts": (self.w_layout, self.y_layout) != (self.layout.removeprefix("G"), self.layout),
            "uneven_pad": self.pad != self.pad_end,
            "bias_gradient": self.bias_gradient,
        }

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"output": list(self.output)}
