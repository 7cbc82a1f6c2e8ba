"""Hypothesis strategies for valid problems of every kind. Keyword arguments fix fields, as in `convs(dtype="fp16")`."""

from hypothesis import strategies as st
from random_problems import CONV_TYPES, GEMM_TYPES

from miotriage.problems import DIRECTIONS, Conv, Epilogue, Gemm, layouts
from miotriage.problems.epilogue import ACTIVATIONS, BIAS_KINDS

_RARE = st.sampled_from((False, False, False, True))  # shrinks to False, so a counterexample has few optional fields


def problems(max_size=12, **fixed):
    return convs(max_size, **fixed) | gemms(max_size, **fixed)


@st.composite
def convs(draw, max_size=12, **fixed):
    """`max_size` bounds n, the channels of a group and the input, which is then enlarged to leave an output."""
    fields = dict(fixed)

    def draw_field(name, strategy):
        if name not in fields:
            fields[name] = draw(strategy)
        return fields[name]

    def create_axes(minimum, maximum):
        return st.tuples(*[st.integers(minimum, maximum)] * rank)

    rank = len(fixed["input"]) if "input" in fixed else draw(st.sampled_from((2, 2, 1, 3)))
    direction = draw_field("direction", st.sampled_from(DIRECTIONS))
    fields |= _draw_common_fields(draw, fixed, CONV_TYPES[direction], "w_dtype")
    draw_field("n", st.integers(1, max_size))
    groups = draw_field("groups", st.sampled_from((1, 1, 2, 3)))
    for name in "ck":
        draw_field(name, st.integers(1, max_size).map(lambda count: count * groups))
    filter_size = draw_field("filter", create_axes(1, 4))
    stride = draw_field("stride", create_axes(1, 3))
    dilation = draw_field("dilation", create_axes(1, 2))
    pad = draw_field("pad", create_axes(0, 2))
    pad_end = draw_field("pad_end", create_axes(0, 2) if draw(_RARE) else st.just(pad)) or pad
    overhangs = [dilation[axis] * (filter_size[axis] - 1) + 1 - pad[axis] - pad_end[axis] for axis in range(rank)]
    if draw_field("transposed", _RARE):
        draw_field("output_pad", st.tuples(*(st.integers(0, step - 1) for step in stride)))
        min_input = [1 - (overhang - 1) // step for overhang, step in zip(overhangs, stride, strict=True)]
    else:
        min_input = overhangs
    draw_field("input", create_axes(1, max_size).map(lambda sizes: tuple(map(max, sizes, min_input))))
    draw_field("layout", st.sampled_from(layouts.list_image_layouts(rank)))
    if draw(_RARE):
        draw_field("w_layout", st.sampled_from(layouts.list_filter_layouts(rank)))
        draw_field("y_layout", st.sampled_from(layouts.list_image_layouts(rank)))
    if direction != "fwd":
        draw_field("bias_gradient", _RARE)
    elif draw(_RARE):
        draw_field("epilogue", epilogues(["channel"], fields["dtype"]))
    return Conv(**fields)


@st.composite
def gemms(draw, max_size=40, **fixed):
    """`max_size` bounds m, n and k."""
    fields = _draw_common_fields(draw, fixed, GEMM_TYPES, "b_dtype")
    fields |= {name: draw(st.integers(1, max_size)) for name in "mnk"} | {"batch": draw(st.integers(1, 3))}
    fields |= {"trans_a": draw(st.booleans()), "trans_b": draw(st.booleans()), "trans_y": draw(_RARE)}
    if draw(_RARE):
        fields["epilogue"] = draw(epilogues(BIAS_KINDS, fields["dtype"]))
    if draw(_RARE):
        gaps = st.integers(0, 9)
        shapes = Gemm(**fields | fixed).stored_shapes
        row_strides = [length + draw(gaps) for _, length in shapes]
        batch_strides = [rows * step + draw(gaps) for (rows, _), step in zip(shapes, row_strides, strict=True)]
        if draw(_RARE):
            batch_strides[draw(st.integers(0, 1))] = 0
        fields |= {"row_strides": tuple(row_strides), "batch_strides": tuple(batch_strides)}
    return Gemm(**fields | fixed)


def epilogues(bias_kinds=BIAS_KINDS, dtype="fp32"):
    if dtype == "int8":
        return st.builds(Epilogue, bias=st.sampled_from(bias_kinds))
    return st.builds(
        Epilogue,
        alpha=st.sampled_from((1, 0.5, -2)),
        beta=st.sampled_from((1, 0.25, -1)),
        bias=st.sampled_from((None, *bias_kinds)),
        activation=st.sampled_from(list(ACTIVATIONS)),
        activation_alpha=st.sampled_from((None, 0.125)),
        residual=_RARE,
    )


def _draw_common_fields(draw, fixed, types, second_dtype_field):
    fields = {"index_bits": 64 if draw(_RARE) else 32, "split_k": draw(st.integers(2, 3)) if draw(_RARE) else 1}
    if "dtype" not in fixed:
        fields |= zip(("dtype", second_dtype_field, "y_dtype", "compute"), draw(st.sampled_from(types)), strict=True)
    return fields | fixed
