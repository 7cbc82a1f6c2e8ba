"""MIOpenDriver's command lines."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from miotriage.formats.invocation import (
    InvalidCommand,
    Invocation,
    NotRepresentableError,
    create_operation_error,
    format_excerpt,
    require_no_variables,
    require_round_trip,
)
from miotriage.formats.syntaxes.miopen_flags import CONV_FLAGS, GEMM_FLAGS, Flags
from miotriage.problems import DIRECTIONS, Conv, Epilogue, Gemm, InvalidProblemError, Problem, layouts
from miotriage.problems.settings import MIOPEN_OPTIONS, OMITTED_FLAGS

PROGRAM = "MIOpenDriver"
OPTIONS = MIOPEN_OPTIONS
_CONV_BASES = {
    "fp32": "conv",
    "fp16": "convfp16",
    "bf16": "convbfp16",
    "int8": "convint8",
    "fp8": "convfp8",
    "bf8": "convbfp8",
}
_GEMM_BASES = {"fp32": "gemm", "fp16": "gemmfp16"}
# The base arguments, which start a command, and their types.
BASE_ARGUMENTS = {base: dtype for bases in (_CONV_BASES, _GEMM_BASES) for dtype, base in bases.items()}
BASE_ARGUMENTS["convfp32"] = "fp32"
OTHER_BASE_ARGUMENT = re.compile(
    r"(?:activ|adamw?|addlayernorm|ampadamw?|bnorm|cat|ctc|dropout|gemm|getitem|glu|groupnorm|kthvalue|layernorm|lrn"
    r"|multimarginloss|pool|prelu|reduce(?:calculation|extreme)?|rnn(?:_seq)?|rope|softmarginloss|softmax|sum"
    r"|t5layernorm|tensorop|transformers(?:amp)?adamw|CB?AInfer)(?:b?fp16(?:fp32)?|fp64)?"
)
_AXIS_FLAGS = {
    "input": "in",
    "filter": "fil",
    "pad": "pad",
    "stride": "conv_stride",
    "dilation": "dilation",
    "output_pad": "trans_output_pad",
}
_LAYOUT_FLAGS = {"layout": "in_layout", "w_layout": "fil_layout", "y_layout": "out_layout"}
_SIZE_FLAGS = ("-n", "-c", "-H", "-W", "-k", "-y", "-x")
_DATA_FILE_FLAGS = ("in_data", "weights", "in_bias", "dout_data")
LAYOUT_IN_3D = {"NCHW": "NCDHW", "NHWC": "NDHWC"}


def parse_arguments(argv: Sequence[str]) -> Invocation:
    """Parses the base argument and its flags. Raises InvalidCommand or OtherOperation."""
    base = argv[0]
    if base not in BASE_ARGUMENTS:
        if OTHER_BASE_ARGUMENT.fullmatch(base):
            raise create_operation_error(base)
        require_no_variables([base])
        found = "it is missing" if base == PROGRAM else f"not {format_excerpt(base)}"
        raise InvalidCommand(f"the base argument must be one of {', '.join(BASE_ARGUMENTS)}; {found}")
    is_gemm = base.startswith("gemm")
    flags = Flags(argv[1:], GEMM_FLAGS if is_gemm else CONV_FLAGS)
    try:
        problems = (
            (_create_gemm(flags, BASE_ARGUMENTS[base]),)
            if is_gemm
            else _create_convolutions(flags, BASE_ARGUMENTS[base])
        )
    except InvalidProblemError as error:
        raise InvalidCommand(str(error)) from None
    solver = "-1" if is_gemm else flags.get_text("solution")
    return Invocation(
        problems,
        verify=flags.get_integer("verify") == 1,
        time=flags.get_integer("time") != 0,
        solver=None if solver.startswith("-") else solver,
        notes=tuple(flags.notes),
        options=_get_options(flags),
    )


def _get_options(flags: Flags) -> dict[str, str]:
    options = {
        name: str(value) for name in MIOPEN_OPTIONS if name in flags.values and (value := flags.get_integer(name))
    }
    omitted = [*(f"--{name}" for name in _DATA_FILE_FLAGS if name in flags.values), *flags.unknown]
    return options | {OMITTED_FLAGS: " ".join(omitted)} if omitted else options


def format_command(problem: Problem, options: Mapping[str, str]) -> str:
    return " ".join([PROGRAM, *format_arguments(problem), *format_options(options)])


def format_options(options: Mapping[str, str]) -> list[str]:
    """The flags for those of `options` that MIOpenDriver takes."""
    return [argument for name in MIOPEN_OPTIONS if name in options for argument in (f"--{name}", options[name])]


def _create_convolutions(flags: Flags, dtype: str) -> tuple[Conv, ...]:
    """One problem for each direction that -F selects."""
    _reject_unsupported(flags)
    mode = flags.get_text("mode")
    if mode not in ("conv", "trans", "group", "dw"):  # the last two are MIOpen 1.7's
        raise InvalidCommand(f"-m must be conv or trans, not {format_excerpt(mode)}")
    if absent := [flag for flag in _SIZE_FLAGS if CONV_FLAGS.names[flag] not in flags.values]:
        defaults = " ".join(f"{flag} {flags.get_text(CONV_FLAGS.names[flag])}" for flag in absent)
        flags.notes.append(f"sizes that are not given take the driver's defaults: {defaults}")
    rank, fields = _parse_rank_and_layouts(flags)
    for field, stem in _AXIS_FLAGS.items():
        if field != "output_pad" or mode == "trans":
            fields[field] = tuple(flags.get_integer(f"{stem}_{axis}") for axis in "dhw"[-rank:])
    if mode != "trans":
        fields["pad"] = _compute_padding(flags.get_text("pad_mode"), fields)
    fields |= {
        "dtype": "tf32" if dtype == "fp32" and flags.get_integer("math_type") == 0 else dtype,
        "y_dtype": "int32" if dtype == "int8" else "",
        "n": flags.get_integer("batchsize"),
        "c": flags.get_integer("in_channels"),
        "k": flags.get_integer("out_channels"),
        "groups": max(1, flags.get_integer("in_channels" if mode == "dw" else "group_count")),
        "transposed": mode == "trans",
    }
    problems = [Conv(direction=direction, **fields) for direction in _parse_directions(flags, dtype)]
    if flags.get_integer("bias"):
        if problems[0].direction == "fwd":
            problems[0] = replace(problems[0], epilogue=Epilogue(bias="channel"))
        if problems[-1].direction != "fwd":  # the driver sums the bias gradient once, after its backward passes
            problems[-1] = replace(problems[-1], bias_gradient=True)
    return tuple(problems)


def _reject_unsupported(flags: Flags) -> None:
    if flags.get_integer("tensor_vect") != 0 or flags.get_integer("vector_length") != 1:
        raise InvalidCommand("vectorised layouts (-Z, -L) are not supported")
    for name in ("in_cast_type", "wei_cast_type", "out_cast_type"):
        if flags.get_text(name) != "-1":
            raise InvalidCommand(f"cast types (--{name}) are not supported")


def _parse_rank_and_layouts(flags: Flags) -> tuple[int, dict[str, Any]]:
    named = {field: flags.get_text(name).upper() for field, name in _LAYOUT_FLAGS.items()}
    rank = flags.get_integer("spatial_dim")
    if "spatial_dim" not in flags.values:
        if any(layout in LAYOUT_IN_3D.values() for layout in named.values()):
            rank = 3
            flags.notes.append("a five-letter layout without --spatial_dim is read as 3-D")
        elif flags.values.get("in_d", "1") != "1":
            flags.notes.append("--in_d has no effect without --spatial_dim 3")
    if rank not in (2, 3):
        raise InvalidCommand(f"--spatial_dim must be 2 or 3, not {rank}")
    if rank == 3:
        named = {field: LAYOUT_IN_3D.get(layout, layout) for field, layout in named.items()}
    allowed = layouts.list_filter_layouts(rank)
    for field, layout in named.items():
        if re.fullmatch(r"[NCHW]{4}(C\d*|_VECT_C)", layout):
            raise InvalidCommand(f"vectorised layouts ({layout}) are not supported")
        if layout not in allowed:
            raise InvalidCommand(
                f"--{_LAYOUT_FLAGS[field]} must be one of {', '.join(allowed)}, not {format_excerpt(layout)}"
            )
    return rank, dict(named)


def _compute_padding(mode: str, fields: dict[str, Any]) -> tuple[int, ...]:
    applies = set(fields["dilation"]) == {1} or set(fields["filter"]) == {1}
    if mode not in ("same", "valid") or not applies or min(fields["stride"]) < 1:
        return fields["pad"]
    axes = zip(fields["input"], fields["filter"], fields["stride"], strict=True)
    return tuple(
        max(filter_size - (size % step or step), 0) // 2 if mode == "same" else 0 for size, filter_size, step in axes
    )


def _parse_directions(flags: Flags, dtype: str) -> list[str]:
    mask = flags.get_integer("forw")
    if not 0 <= mask <= 7:
        raise InvalidCommand(f"-F must be from 0 to 7 (1 forward, 2 backward data, 4 backward weights), not {mask}")
    requested = [direction for bit, direction in enumerate(DIRECTIONS) if (mask or 7) >> bit & 1]
    if dtype != "int8" or requested == ["fwd"]:
        return requested
    if "fwd" not in requested:
        raise InvalidCommand("convint8 runs forward only")
    flags.notes.append("convint8 runs forward only, so its backward directions are left out")
    return ["fwd"]


def _create_gemm(flags: Flags, dtype: str) -> Gemm:
    if flags.get_integer("forw") not in (0, 1):
        raise InvalidCommand("gemm runs forward only")
    by_column = flags.get_integer("isColMajor") != 0
    beta = flags.get_float("beta")
    return Gemm(
        dtype=dtype,
        m=flags.get_integer("a_h"),
        n=flags.get_integer("b_w"),
        k=flags.get_integer("a_w"),
        batch=flags.get_integer("batch_count"),
        trans_a=(flags.get_integer("transA") != 0) != by_column,
        trans_b=(flags.get_integer("transB") != 0) != by_column,
        trans_y=by_column,
        epilogue=Epilogue(alpha=flags.get_float("alpha"), beta=beta, bias="full" if beta else None),
    )


def format_arguments(problem: Problem) -> list[str]:
    """The base argument and the flags that define the problem, without run control. Raises NotRepresentableError."""
    line = _format_conv(problem) if isinstance(problem, Conv) else _format_gemm(problem)
    argv = line.split()
    require_round_trip(PROGRAM, problem, argv, parse_arguments)
    return argv


def _format_conv(conv: Conv) -> str:
    if conv.rank == 1:
        raise NotRepresentableError(f"{PROGRAM} cannot express a 1-D convolution")
    if conv.pad != conv.pad_end:
        raise NotRepresentableError(f"{PROGRAM} cannot express uneven padding (pad_end = {list(conv.pad_end)})")
    if conv.dtype == "int8" and conv.direction != "fwd":
        raise NotRepresentableError(f"{PROGRAM} cannot express a backward int8 convolution")

    def format_axes(field: str, height: str, width: str) -> str:
        *depth, rows, columns = getattr(conv, field)
        return "".join(f"--{_AXIS_FLAGS[field]}_d {size} " for size in depth) + f"-{height} {rows} -{width} {columns}"

    # The order of MIOpen's own log, so that printed commands compare with logged ones.
    parts = [_CONV_BASES.get(conv.dtype, "conv"), f"-n {conv.n} -c {conv.c}", format_axes("input", "H", "W")]
    parts += [
        f"-k {conv.k}",
        format_axes("filter", "y", "x"),
        format_axes("pad", "p", "q"),
        format_axes("stride", "u", "v"),
    ]
    parts.append(format_axes("dilation", "l", "j"))
    if any(conv.output_pad):
        parts.append(format_axes("output_pad", "Y", "X"))
    if conv.rank == 3:
        parts.append("--spatial_dim 3")
    for field, name in _LAYOUT_FLAGS.items():
        layout = getattr(conv, field)
        if layout.startswith("G"):
            raise NotRepresentableError(f"{PROGRAM} cannot express {field} = {layout}")
        if layout != layouts.get_channels_first_layout(conv.rank):
            parts.append(f"--{name} {layout}")
    parts.append(f"-m {'trans' if conv.transposed else 'conv'} -g {conv.groups}")
    parts.append(f"-F {1 << DIRECTIONS.index(conv.direction)}")
    if conv.bias_gradient or conv.epilogue:
        parts.append("-b 1")
    if conv.dtype == "tf32":
        parts.append("-M 0")
    return " ".join(parts)


def _format_gemm(gemm: Gemm) -> str:
    epilogue = gemm.epilogue or Epilogue()
    return (
        f"{_GEMM_BASES.get(gemm.dtype, 'gemm')} -m {gemm.m} -n {gemm.n} -k {gemm.k} -b {gemm.batch}"
        f" -C {gemm.trans_y:d} -u {gemm.trans_a != gemm.trans_y:d} -v {gemm.trans_b != gemm.trans_y:d}"
        f" -A {epilogue.alpha} -B {epilogue.beta if epilogue.bias else 0.0}"
    )
