"""A problem as a cuDNN operation graph."""

from ctypes import c_float
from itertools import count

from .backend import Descriptor, get_handle
from .constants import ALIGNMENT, CROSS_CORRELATION, DATA_TYPES, Kind, PointwiseMode


class Graph:
    """`tensor_ids` maps the name of each tensor that the graph uses to its id, and `scalars` maps ids to constants."""

    def __init__(self, problem):
        self.tensor_ids, self.scalars = {}, {}
        self._problem, self._ids, self._operations = problem, count(1), []
        (reduction,) = problem.reductions
        self._result_layout = self._get_layout(reduction.result)
        steps = self._list_epilogue_steps(reduction) if reduction.epilogue else []
        results = [self._create_virtual_tensor(self._result_layout) for _ in steps]
        results.append(self._create_operand(reduction.result))
        self._add_reduction(reduction, results[0])
        for (mode, second, attributes), first, result in zip(steps, results, results[1:], strict=False):
            self._add_pointwise(mode, first, second, result, **attributes)
        self.descriptor = Descriptor(Kind.GRAPH, graph_handle=get_handle(), graph_operations=self._operations)

    def _add_reduction(self, reduction, result):
        problem = self._problem
        sum_type = DATA_TYPES["int32" if problem.dtype == "int8" else "fp32"]
        attributes = {
            role: result if (operand := getattr(reduction, role)) is reduction.result else self._create_operand(operand)
            for role in ("weights", "image", "response")
        }
        if problem.op == "gemm":
            prefix = "matmul"
            attributes["descriptor"] = Descriptor(Kind.MATMUL, matmul_sum_type=sum_type)
        else:
            prefix, rank = reduction.direction, max(problem.rank, 2)  # cuDNN has no 1-D convolution
            convolution = Descriptor(
                Kind.CONVOLUTION,
                convolution_sum_type=sum_type,
                convolution_mode=CROSS_CORRELATION,
                convolution_rank=rank,
                convolution_dilations=reduction.dilation[-rank:],
                convolution_strides=reduction.stride[-rank:],
                convolution_pre_paddings=reduction.pad[-rank:],
                convolution_post_paddings=(0, *problem.pad_end)[-rank:],
            )
            attributes |= {"convolution": convolution, "alpha": 1, "beta": 0}
        kind = Kind[f"{prefix.upper()}_OPERATION"]
        self._operations.append(Descriptor(kind, **{f"{prefix}_{name}": value for name, value in attributes.items()}))

    def _list_epilogue_steps(self, reduction):
        """Each is a pointwise mode, its second operand or None, and further attributes."""
        epilogue, steps = reduction.epilogue, []
        if epilogue.alpha != 1:
            steps.append((PointwiseMode.MULTIPLY, self._create_scalar(epilogue.alpha), {}))
        if reduction.bias:
            bias = self._create_operand(reduction.bias)
            if epilogue.beta != 1:
                unscaled, bias = bias, self._create_virtual_tensor(self._get_layout(reduction.bias))
                self._add_pointwise(PointwiseMode.MULTIPLY, unscaled, self._create_scalar(epilogue.beta), bias)
            steps.append((PointwiseMode.ADD, bias, {}))
        match epilogue.activation:
            case "relu" | "tanh" | "sigmoid":
                steps.append((PointwiseMode[epilogue.activation.upper()], None, {}))
            case "leaky_relu":
                steps.append((PointwiseMode.RELU, None, {"relu_lower_slope": epilogue.activation_alpha}))
            case "hard_sigmoid":
                steps.append((PointwiseMode.MULTIPLY, self._create_scalar(epilogue.activation_alpha), {}))
                steps.append((PointwiseMode.ADD, self._create_scalar(epilogue.activation_beta), {}))
                steps.append((PointwiseMode.RELU, None, {"relu_upper_clip": 1}))
        if reduction.residual:
            steps.append((PointwiseMode.ADD, self._create_operand(reduction.residual), {}))
        return steps

    def _add_pointwise(self, mode, first, second, result, **attributes):
        function = Descriptor(Kind.POINTWISE, pointwise_mode=mode, pointwise_precision=DATA_TYPES["fp32"], **attributes)
        operands = {"pointwise_first": first, "pointwise_result": result}
        if second:
            operands["pointwise_second"] = second
        self._operations.append(Descriptor(Kind.POINTWISE_OPERATION, pointwise_descriptor=function, **operands))

    def _get_layout(self, operand):
        """The sizes and strides in cuDNN's order of axes. An axis along which values repeat has size 1."""
        problem, tensor = self._problem, self._problem.tensors[operand.tensor]
        if problem.op == "gemm":
            order = (1, 2, 0) if operand.tensor == "b" else (1, 0, 2)
            axes = [(operand.shape[axis], operand.strides[axis]) for axis in order]
        elif operand.tensor == "bias":
            axes = [(1, 0), (problem.k, 1), *[(1, 0)] * problem.rank]
        else:
            axes = list(zip(tensor.shape, tensor.strides, strict=True))
        if problem.op == "conv" and problem.rank == 1:
            axes.insert(2, (1, axes[2][0] * axes[2][1]))
        return [size if stride else 1 for size, stride in axes], [stride or tensor.extent for _, stride in axes]

    def _create_operand(self, operand):
        tensor_id = self.tensor_ids[operand.tensor] = next(self._ids)
        return _create_tensor(tensor_id, operand.dtype, *self._get_layout(operand))

    def _create_virtual_tensor(self, layout):
        return _create_tensor(next(self._ids), "fp32", *layout, tensor_is_virtual=True)

    def _create_scalar(self, value):
        tensor_id, ones = next(self._ids), [1] * len(self._result_layout[0])
        self.scalars[tensor_id] = c_float(value)
        return _create_tensor(tensor_id, "fp32", ones, ones, tensor_is_by_value=True)


def _create_tensor(tensor_id, dtype, sizes, strides, **attributes):
    return Descriptor(
        Kind.TENSOR,
        tensor_id=tensor_id,
        tensor_data_type=DATA_TYPES[dtype],
        tensor_sizes=sizes,
        tensor_strides=strides,
        tensor_alignment=ALIGNMENT,
        **attributes,
    )
