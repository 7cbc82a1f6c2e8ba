"""The names that a rule may use. Each reads None from a problem that lacks it."""

from collections.abc import Callable, Collection
from math import prod
from typing import Any, NamedTuple

from miotriage.problems import base, layouts
from miotriage.problems.conv import DIRECTIONS
from miotriage.problems.dtypes import DTYPES
from miotriage.problems.epilogue import ACTIVATIONS, BIAS_KINDS, Epilogue
from miotriage.problems.kinds import PROBLEM_TYPES, Problem

LAYOUTS = tuple(layout for rank in (2, 3, 1) for layout in layouts.list_image_layouts(rank))
FEATURES = tuple(name for name in base.FEATURES if name != "bias_gradient")  # that variable reads the field
# What each per-axis field is called along depth, height and width. The letters are MIOpenDriver's.
AXIS_NAMES = {
    "input": ("D", "H", "W"),
    "filter": ("z", "y", "x"),
    "output": ("Do", "Ho", "Wo"),
    "stride": ("stride_d", "u", "v"),
    "dilation": ("dilation_d", "l", "j"),
    "pad": ("pad_d", "p", "q"),
    "pad_end": ("pad_d_end", "p_end", "q_end"),
    "output_pad": ("output_pad_d", "output_pad_h", "output_pad_w"),
}
CASE_NAMES = ("name", "preset")  # string attributes of a Case
_NO_EPILOGUE = Epilogue()
_NUMBER_FIELDS = ("n", "c", "k", "m", "batch", "groups", "rank", "split_k", "index_bits")
_FLAG_FIELDS = ("transposed", "bias_gradient", "trans_a", "trans_b", "trans_y")


class Variable(NamedTuple):
    read: Callable[[Problem], Any]
    choices: Collection[str] = ()  # every possible value of a string; empty for numbers and flags


def _create_field_variable(name: str, choices: Collection[str] = ()) -> Variable:
    return Variable(lambda problem: getattr(problem, name, None), choices)


def _create_item_variable(field: str, index_from_end: int) -> Variable:
    def read_item(problem: Problem) -> int | None:
        values = getattr(problem, field, ())
        return values[-index_from_end] if len(values) >= index_from_end else None

    return Variable(read_item)


def _create_product_variable(field: str) -> Variable:
    return Variable(lambda problem: prod(values) if (values := getattr(problem, field, ())) else None)


def _create_tensor_variable(name: str, attribute: str) -> Variable:
    return Variable(lambda problem: getattr(problem.tensors.get(name), attribute, None))


def _create_maximum_variable(attribute: str) -> Variable:
    return Variable(lambda problem: max(getattr(tensor, attribute) for tensor in problem.tensors.values()))


def _create_epilogue_variable(field: str, choices: Collection[str] = ()) -> Variable:
    return Variable(lambda problem: getattr(problem.epilogue or _NO_EPILOGUE, field), choices)


def _create_feature_variable(name: str) -> Variable:
    return Variable(lambda problem: name in problem.features)


VARIABLES: dict[str, Variable] = {
    "op": _create_field_variable("op", tuple(PROBLEM_TYPES)),
    "direction": _create_field_variable("direction", DIRECTIONS),
    **{name: _create_field_variable(name, DTYPES) for name in ("dtype", "w_dtype", "b_dtype", "y_dtype")},
    **{name: _create_field_variable(name, LAYOUTS) for name in ("layout", "w_layout", "y_layout")},
    **{name: _create_field_variable(name) for name in _NUMBER_FIELDS + _FLAG_FIELDS},
    "flops": _create_field_variable("flops"),
    "g": _create_field_variable("groups"),
    **{
        name: _create_item_variable(field, 3 - axis)
        for field, names in AXIS_NAMES.items()
        for axis, name in enumerate(names)
    },
    "in_pixels": _create_product_variable("input"),
    "out_pixels": _create_product_variable("output"),
    "taps": _create_product_variable("filter"),
    "im2col_size": _create_field_variable("im2col_size"),
    **{f"ld{name}": _create_item_variable("row_strides", 3 - index) for index, name in enumerate("aby")},
    **{f"batch_stride_{name}": _create_item_variable("batch_strides", 3 - index) for index, name in enumerate("aby")},
    **{f"{name}_size": _create_tensor_variable(name, "extent") for name in "xwyab"},
    **{f"{name}_bytes": _create_tensor_variable(name, "nbytes") for name in "xwyab"},
    "max_size": _create_maximum_variable("extent"),
    "max_bytes": _create_maximum_variable("nbytes"),
    "bytes": _create_field_variable("nbytes"),
    **{name: _create_feature_variable(name) for name in FEATURES},
    **{
        name: _create_epilogue_variable(name)
        for name in ("alpha", "beta", "activation_alpha", "activation_beta", "residual")
    },
    "activation": _create_epilogue_variable("activation", ACTIVATIONS),
    "bias": Variable(lambda problem: (problem.epilogue or _NO_EPILOGUE).bias or "none", ("none", *BIAS_KINDS)),
}
