"""A convolution in any direction, through aten's `convolution` and `convolution_backward`."""

import torch

from miotriage.kit import pytorch

from .epilogue import apply_activation_and_residual

_CHANNELS_LAST = {"NHWC": torch.channels_last, "NDHWC": torch.channels_last_3d}
_OUTPUT_NAMES = {"fwd": "y", "bwd_data": "x", "bwd_weight": "w"}
_HALF_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def uses_16_bit_cpu_accumulator(problem):
    """Without oneDNN, PyTorch's fallback accumulates in the output's dtype, except in a non-transposed forward pass."""
    if problem.dtype not in _HALF_DTYPES or (problem.direction == "fwd" and not problem.transposed):
        return False
    element = torch.empty((), dtype=_HALF_DTYPES[problem.dtype])
    x, w = (element.expand(_compute_shapes(problem)[name]) for name in "xw")
    return "Mkldnn" not in _select_backend(problem, x, w)


class Convolution:
    """PyTorch needs one layout for all three tensors, and symmetric padding. Tensors that differ are copied."""

    def __init__(self, problem, t, device, widen=False):
        self.problem, self.t, self.device = problem, t, device
        self.dtype = torch.float32 if widen else t.x.dtype
        self.format = _CHANNELS_LAST.get(problem.layout.removeprefix("G"), torch.contiguous_format)
        self.shapes = _compute_shapes(problem)
        self.output_name = _OUTPUT_NAMES[problem.direction]

    def __call__(self):
        operands = self._prepare_operands()
        if not self.device.timing:  # until the kernels are known
            self.device.note(kernels=[f"PyTorch's {_select_backend(self.problem, *operands[:2])} convolution"])
        output = getattr(self.t, self.output_name)
        if self._matches_library_layout(self.output_name):
            pytorch.offer(self.device, output)
        result, bias_gradient = self._call_library(*operands)
        if self.problem.bias_gradient:
            self._store_result(bias_gradient, self.t.bias)
        result = self._remove_padding(self.output_name, result)
        if self.problem.epilogue:
            self._apply_epilogue(result)
        self._store_result(result, output)

    def run_search(self):
        """Makes only the library call, which does not write the problem's outputs."""
        self._call_library(*self._prepare_operands())

    def _prepare_operands(self):
        """A backward pass also takes its output tensor, for its shape and layout."""
        return [self._prepare_operand(name) for name in ("xw" if self.output_name == "y" else "xwy")]

    def _matches_library_layout(self, name):
        tensor = getattr(self.t, name)
        same = (tensor.shape, tensor.dtype) == (self.shapes[name], self.dtype)
        return same and tensor.is_contiguous(memory_format=self.format)

    def _prepare_operand(self, name):
        tensor = getattr(self.t, name)
        if self._matches_library_layout(name):
            return tensor
        copy = pytorch.scratch_like(self.device, self.shapes[name], self.dtype, self.format)
        if name != self.output_name:
            if copy.numel() != tensor.numel():
                copy.zero_()
            self._remove_padding(name, copy).view(tensor.shape).copy_(tensor)
        return copy

    def _remove_padding(self, name, tensor):
        problem = self.problem
        if name != _get_padded_name(problem):
            return tensor
        axes = zip(problem.pad, problem.pad_end, problem.output if name == "y" else problem.input, strict=True)
        return tensor[(..., *(slice(max(start - end, 0), max(start - end, 0) + size) for start, end, size in axes))]

    def _call_library(self, x, w, y=None):
        problem = self.problem
        if y is None:
            bias = self.t.bias.to(self.dtype) if self._library_adds_bias else None
            return torch.ops.aten.convolution(x, w, bias, *_get_geometry(problem)), None
        requested = self.output_name == "x", self.output_name == "w", problem.bias_gradient
        bias_shape = [problem.k] if problem.bias_gradient else None
        *gradients, bias = torch.ops.aten.convolution_backward(y, x, w, bias_shape, *_get_geometry(problem), requested)
        return gradients[requested.index(True)], bias

    @property
    def _library_adds_bias(self):
        epilogue = self.problem.epilogue
        return bool(epilogue and epilogue.bias) and epilogue.alpha == epilogue.beta == 1

    def _apply_epilogue(self, result):
        epilogue = self.problem.epilogue
        if epilogue.bias and not self._library_adds_bias:
            bias = self.t.bias.float().view(-1, *[1] * self.problem.rank)
            result.copy_(result.float() * epilogue.alpha + bias * epilogue.beta)
        elif epilogue.alpha != 1:
            result.mul_(epilogue.alpha)
        apply_activation_and_residual(result, epilogue, self.t)

    def _store_result(self, result, output):
        result = result.view(output.shape)
        in_place = result.data_ptr() == output.data_ptr()
        # A model would use a result with the expected layout in place, so timing excludes that copy.
        if (in_place or self.device.timing) and _get_storage_order(result) == _get_storage_order(output):
            return
        output.copy_(result.clone() if in_place else result)


def _get_padded_name(problem):
    """The tensor that the padding surrounds."""
    return "y" if problem.transposed else "x"


def _compute_shapes(problem):
    """The shapes passed to PyTorch: with the uneven part of the padding, and without an axis for groups."""
    sizes = {"x": problem.input, "y": problem.output}
    axes = zip(sizes[_get_padded_name(problem)], problem.pad, problem.pad_end, strict=True)
    sizes[_get_padded_name(problem)] = [size + abs(start - end) for size, start, end in axes]
    x, y = (problem.n, problem.c, *sizes["x"]), (problem.n, problem.k, *sizes["y"])
    return {"x": x, "w": problem.tensors["w"].shape, "y": y}


def _get_geometry(problem):
    pad = tuple(map(min, problem.pad, problem.pad_end))
    return problem.stride, pad, problem.dilation, problem.transposed, problem.output_pad, problem.groups


def _select_backend(problem, x, w):
    return torch._C._select_conv_backend(x, w, None, *_get_geometry(problem), None).name


def _get_storage_order(tensor):
    return tensor.dtype, [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
