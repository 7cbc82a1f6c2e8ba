"""The reproducer that PyTorch prints when cuDNN fails: a short script, then the descriptors, which override it.

Other PyTorch code is only recognised: its types, biases and inputs cannot be known without executing it.
"""

import keyword
import re
from typing import Any

from miotriage.formats.collector import MAX_SKIPPED
from miotriage.formats.line_reader import LineReader, ScanContext
from miotriage.formats.syntaxes.unsupported import UnsupportedSyntax
from miotriage.problems import DIRECTIONS, Case, Conv, InvalidProblemError, layouts
from miotriage.problems.checks import require_condition
from miotriage.problems.tensor import compute_packed_strides

_MAX_GAP_LINES = 30  # consecutive unrelated lines that end a reproducer
# The two statements exactly as PyTorch generates them.
_TENSOR = re.compile(r"\bdata = torch\.randn\(\[([\d, ]+)\], dtype=torch\.\w+, device=.cuda., requires_grad")
_LAYER = re.compile(
    r"\bnet = torch\.nn\.Conv(?P<rank>[23])d\((?P<c>\d{1,19}), (?P<k>\d{1,19}), kernel_size=\[(?P<filter>\d[\d, ]*)\], "
    r"padding=\[(?P<pad>\d[\d, ]*)\], stride=\[(?P<stride>\d[\d, ]*)\], dilation=\[(?P<dilation>\d[\d, ]*)\], "
    r"groups=(?P<groups>\d{1,19})\)"
)
_TYPE = re.compile(r"dtype=torch\.(\w+)|\.(half|bfloat16|float|double)\(\)|\.to\(torch\.(\w*float\w*|half)")
_SECTION = re.compile(r"\b(input|output|weight): (?:Tensor|Filter)Descriptor|(ConvolutionParams)")
_FIELD = re.compile(r"\b(data_type|padding|stride|dilation|groups|dimA|strideA|tensor_format) = (.*)")
_ANY_TENSOR = re.compile(r"torch\.(?:rand(?:n|int)?|ones|zeros|empty(?:_strided)?|full|arange|load)\(|rand_strided\(")
_ANY_OPERATION = re.compile(
    r"\b(?:nn\.(?:Lazy)?Linear|(?:Lazy)?Conv(?:Transpose)?[123]d|conv(?:_transpose)?[123]d|convolution(?:_backward)?"
    r"|(?:F|functional)\.linear|torch\.einsum|matmul|(?:_scaled_|_int_|b|add|baddb|addb)?mm)(?:\.default)?\("
    r"|[=(] ?[A-Za-z_][\w.()]{0,80} ?@ ?[A-Za-z_]"
)
_LITERAL_LAYER = re.compile(r"nn\.Conv(?:Transpose)?[123]d\((?:in_channels ?= ?)?\d")
_ADJACENT_NAMES = re.compile(r"\b([A-Za-z]+) `?(?=([A-Za-z]+))")
_TYPES = {"half": "fp16", "float16": "fp16", "float": "fp32", "float32": "fp32", "bfloat16": "bf16"}


class _ReproducerReader(LineReader):
    """Receives every line from the first match on, and consumes none."""

    def __init__(self, context: ScanContext) -> None:
        self._collector = context.collector
        self._has_tensor = False  # without one, a call is a line of a traceback, which has no sizes
        self._operations: list[int] = []  # line numbers of calls seen before any tensor
        self._reset_state()

    def _reset_state(self) -> None:
        self._in_reproducer = False
        self._line = self._last = 0
        self._shape: tuple[int, ...] = ()
        self._layer: re.Match[str] | None = None
        self._type = "float"
        self._channels_last = self._backward = False
        self._sections: dict[str, dict[str, str]] = {}

    def read_line(self, number: int, line: str) -> str:
        self._update_state(number, line)
        self.is_active = self._in_reproducer or self._has_tensor
        return line

    def _update_state(self, number: int, line: str) -> None:
        tensor, layer, section = _TENSOR.search(line), _LAYER.search(line), _SECTION.search(line)
        if not (tensor or layer):
            self._reject_handwritten(number, line)
        if not (self._in_reproducer or tensor or layer or section):
            return
        starts_next = (layer and self._layer) or (tensor and self._shape and "data" in line and self._layer)
        if starts_next or (self._sections and (tensor or (section and section[2]))):
            self.finish_input()
        field = _FIELD.search(line) if self._sections else None
        if tensor and not self._shape:
            self._shape = _parse_integers(tensor[1])
        if layer:
            self._layer = layer
        if layer or (section and not self._line):
            self._line = number
        if section:
            self._sections[section[1] or "params"] = {}
        elif field:
            next(reversed(self._sections.values()))[field[1]] = field[2]
        elif named := _TYPE.search(line):
            self._type = next(filter(None, named.groups()))
        self._channels_last |= "channels_last" in line
        self._backward |= ".backward(" in line or (bool(self._sections) and "grad_output:" in line)
        if tensor or layer or section or field:
            self._in_reproducer, self._last = True, number
        elif number - self._last > _MAX_GAP_LINES or "MIOpenDriver" in line:
            self.finish_input()

    def _reject_handwritten(self, number: int, line: str) -> None:
        self._has_tensor |= bool(_ANY_TENSOR.search(line))
        if _ANY_OPERATION.search(line) and len(self._operations) < MAX_SKIPPED and not _is_prose(line):
            self._operations.append(number)
        if self._has_tensor or _LITERAL_LAYER.search(line):
            for operation in self._operations:
                self._collector.skip_line(operation, UnsupportedSyntax("this call in hand-written PyTorch code"))
            self._operations = []

    def finish_input(self) -> None:
        try:
            if self._sections or self._layer:
                fields = self._parse_descriptors() if self._sections else self._parse_script()
                for direction in DIRECTIONS if self._backward else DIRECTIONS[:1]:
                    conv = Conv(direction=direction, **fields)
                    self._collector.add_case(Case(conv, self._collector.source, self._line))
        except InvalidProblemError as error:
            self._collector.skip_line(self._line, InvalidProblemError(f"in PyTorch's reproducer, {error}"))
        self._reset_state()

    def _parse_script(self) -> dict[str, Any]:
        assert self._layer
        rank, shape = int(self._layer["rank"]), self._shape
        if len(shape) != rank + 2 or int(self._layer["c"]) != shape[1]:
            require_condition(bool(self._sections), "the layer has no matching input")
            return {}
        fields: dict[str, Any] = {name: int(self._layer[name]) for name in ("c", "k", "groups")}
        fields |= {name: _parse_integers(self._layer[name]) for name in ("filter", "pad", "stride", "dilation")}
        layout = layouts.get_common_layouts(rank)[self._channels_last]
        return fields | {"dtype": _parse_dtype(self._type), "layout": layout, "n": shape[0], "input": shape[2:]}

    def _parse_descriptors(self) -> dict[str, Any]:
        """Truncated descriptors override only the fields that they contain."""
        fields = self._parse_script() if self._layer else {}
        params, x, y, w = (self._sections.get(name, {}) for name in ("params", "input", "output", "weight"))
        image, weights = _parse_integers(x.get("dimA", "")), _parse_integers(w.get("dimA", ""))
        if len(image) >= 3 and len(weights) == len(image):
            fields = {"n": image[0], "c": image[1], "k": weights[0], "input": image[2:], "filter": weights[2:]}
            require_condition(
                {"data_type", "padding", "stride", "dilation", "groups"} <= params.keys(), "parameters are missing"
            )
        require_condition(bool(fields), "the descriptors are cut off")
        rank = len(fields["input"])
        for name, key in (("pad", "padding"), ("stride", "stride"), ("dilation", "dilation")):
            if key in params:
                fields[name] = _parse_integers(params[key])[:rank]
        if groups := _parse_integers(params.get("groups", "")):
            fields["groups"] = groups[0]
        if "data_type" in params:
            fields["dtype"] = _parse_dtype(params["data_type"].strip().removeprefix("CUDNN_DATA_").lower())
        orders = layouts.get_common_layouts(rank)
        if "tensor_format" in w:
            orders = orders[::-1] if "NHWC" in w["tensor_format"] else orders
            fields["w_layout"] = orders[0]
        for name, descriptor in (("layout", x), ("y_layout", y)):
            if "strideA" in descriptor:
                fields[name] = _infer_layout(descriptor, orders, rank)
        return fields


create_line_reader = _ReproducerReader


def _is_prose(line: str) -> bool:
    """Whether the line is a sentence that only mentions a call: Python has no two adjacent identifiers."""
    if " = " in line or _ANY_TENSOR.search(line):
        return False
    code = line.partition("#")[0]
    outside_calls = f"{code.partition('(')[0]} . {code.rpartition(')')[2]}"
    return any(not any(map(keyword.iskeyword, pair)) for pair in _ADJACENT_NAMES.findall(outside_calls))


def _parse_integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d{1,19}", text)))


def _parse_dtype(name: str) -> str:
    require_condition(name in _TYPES, f"the type {name} is not supported")
    return _TYPES[name]


def _infer_layout(descriptor: dict[str, str], orders: tuple[str, ...], rank: int) -> str:
    """Axes of one element have any stride, so both orders may fit; an exact fit is preferred, then the filter's."""
    shape, strides = _parse_integers(descriptor.get("dimA", "")), _parse_integers(descriptor["strideA"])
    require_condition(len(shape) == len(strides) == rank + 2, "the descriptors are cut off")
    packed = {order: compute_packed_strides(shape, layouts.compute_axis_order(order, rank)) for order in orders}
    fitting = [
        order
        for order, steps in packed.items()
        if all(size == 1 or expected == actual for size, expected, actual in zip(shape, steps, strides, strict=True))
    ]
    require_condition(bool(fitting), f"the strides {list(strides)} are those of no packed layout")
    return min(fitting, key=lambda order: packed[order] != strides)
