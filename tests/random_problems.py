"""Small valid problems of every kind, from a seeded generator."""

import random

from miotriage.problems import DIRECTIONS, Conv, Epilogue, Gemm, InvalidProblemError, layouts
from miotriage.problems.epilogue import ACTIVATIONS, BIAS_KINDS

# The first factor, the second, the result, and the types that they are multiplied in.
_UNIFORM_TYPES = [(dtype, dtype, dtype, None) for dtype in ("fp16", "fp16", "fp32", "bf16", "tf32", "int8", "fp8")]
_FORWARD_TYPES = [
    *_UNIFORM_TYPES,
    ("int8", "int8", "int32", None),
    ("bf8", "bf8", "bf8", None),
    ("bf8", "bf8", "fp8", None),
    ("fp8", "bf8", "fp8", None),
    ("bf8", "fp8", "fp8", None),
]
CONV_TYPES = {
    "fwd": _FORWARD_TYPES,
    "bwd_data": _UNIFORM_TYPES,
    "bwd_weight": [*_UNIFORM_TYPES, ("bf16", "fp32", "bf16", None), ("fp16", "fp16", "fp16", ("bf8", "fp8"))],
}
GEMM_TYPES = [
    *_UNIFORM_TYPES,
    ("fp8", "fp16", "fp16", None),
    ("fp16", "fp8", "fp16", None),
    ("fp8", "fp8", "bf16", None),
    ("fp16", "fp16", "fp16", ("fp8", "fp8")),
]


def draw_problem(rng: random.Random, **fixed):
    """A convolution three times in four, else a GEMM. `fixed` overrides common fields, such as dtype="fp16"."""
    return draw_conv(rng, **fixed) if rng.random() < 0.75 else draw_gemm(rng, **fixed)


def draw_conv(rng: random.Random, **fixed):
    for _ in range(1000):
        try:
            return Conv(**_draw_conv_fields(rng, fixed) | fixed)
        except InvalidProblemError:
            continue
    raise ValueError(f"no convolution has {fixed}")


def _draw_conv_fields(rng, fixed):
    rank = len(fixed["input"]) if "input" in fixed else rng.choice((1, 2, 2, 2, 3))
    direction = fixed.get("direction") or rng.choice(DIRECTIONS)
    groups = rng.choice((1, 1, 1, 2, 3))

    def draw_per_axis(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    fields = _draw_common_fields(rng, fixed, CONV_TYPES[direction], "w_dtype") | {
        "direction": direction,
        "n": rng.randint(1, 3),
        "c": groups * rng.randint(1, 9),
        "k": groups * rng.randint(1, 9),
        "groups": groups,
        "input": draw_per_axis(*range(1, 6 if rank == 3 else 11)),
        "filter": draw_per_axis(1, 2, 3, 3),
        "stride": draw_per_axis(1, 1, 2, 3),
        "dilation": draw_per_axis(1, 1, 1, 2),
        "pad": draw_per_axis(0, 0, 1, 2),
        "layout": rng.choice(layouts.list_image_layouts(rank)[:2] * 2 + layouts.list_image_layouts(rank)),
    }
    if rng.random() < 0.15:
        fields["pad_end"] = draw_per_axis(0, 1, 2)
    if rng.random() < 0.15:
        fields |= {"transposed": True, "output_pad": tuple(rng.randrange(step) for step in fields["stride"])}
    if rng.random() < 0.15:
        fields["w_layout"] = rng.choice(layouts.list_filter_layouts(rank))
        fields["y_layout"] = rng.choice(layouts.list_image_layouts(rank))
    if rng.random() < 0.25:
        if direction == "fwd":
            fields["epilogue"] = _draw_epilogue(rng, ["channel"], fields["dtype"])
        else:
            fields["bias_gradient"] = True
    return fields


def draw_gemm(rng: random.Random, **fixed):
    fields = _draw_common_fields(rng, fixed, GEMM_TYPES, "b_dtype") | {name: rng.randint(1, 40) for name in "mnk"}
    fields |= {"batch": rng.choice((1, 1, 2, 3)), "trans_y": rng.random() < 0.15}
    fields |= {"trans_a": rng.random() < 0.5, "trans_b": rng.random() < 0.5}
    if rng.random() < 0.4:
        fields["epilogue"] = _draw_epilogue(rng, BIAS_KINDS, fields["dtype"])
    if rng.random() < 0.3:
        stored = Gemm(**fields | fixed).stored_shapes
        row_strides = [length + rng.randint(0, 9) for _, length in stored]
        batch_strides = [rows * step + rng.randint(0, 9) for (rows, _), step in zip(stored, row_strides, strict=True)]
        if rng.random() < 0.2:
            batch_strides[rng.randrange(2)] = 0
        fields |= {"row_strides": tuple(row_strides), "batch_strides": tuple(batch_strides)}
    return Gemm(**fields | fixed)


def _draw_common_fields(rng, fixed, types, second_dtype_field):
    fields = {"index_bits": 64 if rng.random() < 0.08 else 32, "split_k": rng.choice([1] * 20 + [2, 3])}
    if "dtype" in fixed:
        return fields | {"dtype": fixed["dtype"]}
    return fields | dict(zip(("dtype", second_dtype_field, "y_dtype", "compute"), rng.choice(types), strict=True))


def _draw_epilogue(rng, bias_kinds, dtype):
    if dtype == "int8":
        return Epilogue(bias=rng.choice(bias_kinds))
    if rng.random() < 0.5:
        return Epilogue(
            bias=rng.choice(bias_kinds), activation=rng.choice(("none", "relu")), residual=rng.random() < 0.3
        )
    return Epilogue(
        alpha=rng.choice((1, 0.5, -2)),
        beta=rng.choice((1, 0.25, -1)),
        bias=rng.choice((None, *bias_kinds)),
        activation=rng.choice(list(ACTIVATIONS)),
        activation_alpha=rng.choice((None, 0.125)),
        residual=rng.random() < 0.2,
    )
