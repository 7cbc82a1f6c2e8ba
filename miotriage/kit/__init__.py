"""The public library for target authors: any problem as the arguments that include/miotriage/kit.cuh declares.

for plan in kit.plans(problem):
    device.kernel("mine.cu", "mine", defines=plan.defines)(grid, block, plan.arguments(t))
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np

from miotriage.devices.base import struct_argument
from miotriage.kit.borrowing import borrow
from miotriage.problems import DIRECTIONS, DTYPES, Problem, base
from miotriage.problems.epilogue import ACTIVATIONS, Epilogue
from miotriage.problems.reduction import Operand, Reduction, Triple

__all__ = [
    "ACTIVATIONS", "DTYPES", "FEATURES", "NULL", "Epilogue", "Operand", "Plan", "Problem", "Reduction", "Triple",
    "borrow", "ceil_div", "launch", "launch_unfused", "plans", "struct_argument",
]  # fmt: skip

# Every feature. A kernel that honours its plan's types, strides and epilogue supports them all.
FEATURES = frozenset(base.FEATURES)
NULL = np.uint64(0)  # a null pointer, as a kernel's argument

# Half of the int range, which leaves headroom to round up to a tile or to add two indices.
_MAX_32_BIT_INDEX = 2**30
_INDEX_FIELDS = 3 * 12 + 2 * 6 + 3 * 3  # operands; strides of bias and residual; stride, dilation and pad
_STRUCTS = {
    bits: np.dtype([("indices", f"i{bits // 8}", _INDEX_FIELDS), ("choices", "i4", 6), ("scales", "f4", 4)])
    for bits in (32, 64)
}


@dataclass(frozen=True)
class Plan:
    """One reduction, ready to launch."""

    reduction: Reduction
    index_bits: int
    split_k: int
    defines: Mapping[str, str]  # types and index width only, so that one compilation serves every shape and direction
    struct: np.ndarray  # kit.cuh's Reduction

    @property
    def elements(self) -> int:
        """The element count of the result."""
        return prod(self.reduction.result.shape)

    @property
    def terms(self) -> int:
        """The term count of each element's sum, including those in the padding and between strides."""
        weights, response = self.reduction.weights.shape, self.reduction.response.shape
        if self.reduction.direction == "bwd_weight":
            return response[0] * prod(response[3:])
        return weights[2 if self.reduction.direction == "fwd" else 0] * prod(weights[3:])

    def arguments(self, t: Any) -> tuple[Any, ...]:
        """The struct, then first, second, result, bias and residual. The last two are null where absent."""
        reduction = self.reduction
        first, second = reduction.factors
        # An operand of all ones has no memory and strides of 0, so any readable address is valid.
        names = (first.tensor, second.tensor or first.tensor, reduction.result.tensor)
        extras = (getattr(t, str(extra.tensor)) if extra else NULL for extra in (reduction.bias, reduction.residual))
        return self.struct, *(getattr(t, str(name)) for name in names), *extras


@lru_cache(maxsize=64)
def plans(problem: Problem) -> tuple[Plan, ...]:
    """One per written tensor: the main one, then the bias gradient where the problem has one."""
    main, *others = problem.reductions
    gradient_plans = (_create_plan(reduction, problem.index_bits, 1, None) for reduction in others)
    return _create_plan(main, problem.index_bits, problem.split_k, problem.compute), *gradient_plans


def launch(kernel: Callable[..., None], threads: int, arguments: Sequence[Any], block: int = 128) -> None:
    """Launches `kernel` on a one-dimensional grid with at least `threads` threads."""
    kernel((ceil_div(threads, block),), (block,), arguments)


def launch_unfused(problem: Problem, t: Any, device: Any, file: str, name: str) -> None:
    """Launches `name(r, first, second, result)` with a thread per element. Requires one plan and no epilogue."""
    (plan,) = plans(problem)
    if plan.reduction.epilogue:
        raise ValueError(f"launch_unfused cannot pass an epilogue to kernel {name!r}: use kit.launch")
    launch(device.kernel(file, name, defines=plan.defines), plan.elements, plan.arguments(t)[:4])


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _create_plan(reduction: Reduction, index_bits: int, split_k: int, compute: tuple[str, ...] | None) -> Plan:
    indices = _list_index_fields(reduction)
    if max(*indices, *_list_index_bounds(reduction)) > _MAX_32_BIT_INDEX:
        index_bits = 64
    stored = [factor.dtype if factor.tensor else "ones" for factor in reduction.factors]
    multiplied = compute or stored
    defines = {
        "KIT_FIRST": stored[0],
        "KIT_SECOND": stored[1],
        "KIT_RESULT": reduction.result.dtype,
        "KIT_FIRST_COMPUTE": multiplied[0],
        "KIT_SECOND_COMPUTE": multiplied[1],
        "KIT_INDEX_BITS": str(index_bits),
    }
    epilogue = reduction.epilogue or Epilogue()
    present = (part is not None for part in (reduction.epilogue, reduction.bias, reduction.residual))
    choices = DIRECTIONS.index(reduction.direction), split_k, *present, list(ACTIVATIONS).index(epilogue.activation)
    scales = (epilogue.alpha, epilogue.beta, epilogue.activation_alpha or 0.0, epilogue.activation_beta or 0.0)
    struct = np.array([(indices, choices, scales)], _STRUCTS[index_bits])
    return Plan(reduction, index_bits, split_k, MappingProxyType(defines), struct)


def _list_index_fields(reduction: Reduction) -> list[int]:
    indices: list[int] = []
    for operand in (reduction.image, reduction.weights, reduction.response):
        indices += (*operand.shape, *operand.strides)
    for extra in (reduction.bias, reduction.residual):
        indices += extra.strides if extra else (0,) * 6
    return [*indices, *reduction.stride, *reduction.dilation, *reduction.pad]


def _list_index_bounds(reduction: Reduction) -> list[int]:
    """Bounds on what a kernel computes: element counts, offsets, and coordinates in the padded image."""
    bounds = []
    for operand in (reduction.image, reduction.weights, reduction.response):
        last = sum((length - 1) * stride for length, stride in zip(operand.shape, operand.strides, strict=True))
        bounds += [prod(operand.shape), last]
    axes = reduction.response.shape[3:], reduction.stride, reduction.weights.shape[3:], reduction.dilation
    return bounds + [size * stride + taps * dilation for size, stride, taps, dilation in zip(*axes, strict=True)]
