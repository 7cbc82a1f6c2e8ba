"""ckProfiler's command lines. The arguments are positional, and their count distinguishes old and new forms."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from miotriage.formats.invocation import (
    VARIABLE,
    InvalidCommand,
    Invocation,
    NotRepresentableError,
    OtherOperation,
    UnsetVariables,
    create_operation_error,
    format_excerpt,
    list_variables,
    parse_integer,
    require_no_variables,
    require_round_trip,
)
from miotriage.problems import Conv, Epilogue, Gemm, InvalidProblemError, Problem, layouts
from miotriage.problems.settings import CK_OPTIONS, OMITTED_FLAGS

PROGRAM = "ckProfiler"
OPTIONS = CK_OPTIONS


class ArgumentCountError(InvalidCommand):
    pass


class _Types(NamedTuple):
    first: str
    second: str
    result: str
    compute: tuple[str, ...] | None = None


def _create_uniform_types(*dtypes: str) -> list[_Types]:
    return [_Types(dtype, dtype, dtype) for dtype in dtypes]


class _Operation(NamedTuple):
    types: list[_Types]  # by their number on the command line
    forms: list[str]  # the positional arguments' names, newest form first; SHAPE expands to 5 + 6 * rank names
    layouts: Sequence[str] = ()  # of x, w and y in 2-D
    direction: str = "fwd"
    epilogue: Epilogue | None = None


_CONTROL = "verify init log time"
_RUN_CONTROL = frozenset(f"{_CONTROL} warmup iterations rotating".split())
_CONV = f"dtype layout {_CONTROL} SHAPE"
_FUSED = (
    f"dtype in_layout wei_layout out_layout {_CONTROL} N K C filter0 filter1 input0 input1 stride0 stride1"
    " dilation0 dilation1 pad0 pad1 pad_end0 pad_end1"
)
_GEMM = f"dtype layout {_CONTROL} M N K strideA strideB strideC"
_AXES = ("filter", "input", "stride", "dilation", "pad", "pad_end")
_UNIFORM_TYPES = _create_uniform_types("fp32", "fp16", "bf16", "int8")
_GROUPED = ["GNHWC NHWC GNHWC", "NHWC NHWC NHWC", "NCHW NHWC NCHW", "NCHW NCHW NCHW"]
_UNGROUPED = ["NCHW NCHW NCHW", "NHWC NHWC NHWC"]
_FP8_MIXES = [_Types(x, w, "fp8") for x, w in (("fp8", "fp8"), ("bf8", "bf8"), ("fp8", "bf8"), ("bf8", "fp8"))]

OPERATIONS = {
    "grouped_conv_fwd": _Operation(
        [*_UNIFORM_TYPES, *_FP8_MIXES, *_create_uniform_types("tf32")],
        [f"dtype layout index {_CONTROL} SHAPE", _CONV],
        _GROUPED,
    ),
    "grouped_conv_bwd_data": _Operation(
        _create_uniform_types("fp32", "fp16", "bf16", "tf32"), [f"{_CONV} splitK", _CONV], _GROUPED, "bwd_data"
    ),
    "grouped_conv_bwd_weight": _Operation(
        [
            *_create_uniform_types("fp32", "fp16"),
            _Types("bf16", "fp32", "bf16"),
            _Types("fp16", "fp16", "fp16", ("bf8", "fp8")),
            *_create_uniform_types("int8", "bf16", "tf32"),
        ],
        [f"{_CONV} splitK"],
        ["GNCHW NCHW GNCHW", *_GROUPED],
        "bwd_weight",
    ),
    "conv_fwd": _Operation(_UNIFORM_TYPES, [_CONV, _FUSED], _UNGROUPED),
    "conv_bwd_data": _Operation(_UNIFORM_TYPES, [_CONV], _UNGROUPED, "bwd_data"),
    "conv_fwd_bias_relu": _Operation(
        _UNIFORM_TYPES[:2], [_FUSED], epilogue=Epilogue(bias="channel", activation="relu")
    ),
    "conv_fwd_bias_relu_add": _Operation(
        _UNIFORM_TYPES[:2], [_FUSED], epilogue=Epilogue(bias="channel", activation="relu", residual=True)
    ),
    "gemm": _Operation([*_UNIFORM_TYPES, *_create_uniform_types("fp8")], [_GEMM, f"{_GEMM} warmup iterations"]),
    "gemm_universal": _Operation(
        [
            *_UNIFORM_TYPES,
            _Types("fp8", "fp16", "fp16"),
            _Types("fp16", "fp8", "fp16"),
            _Types("fp16", "fp16", "fp16", ("fp8", "fp8")),
            _Types("fp8", "fp8", "bf16"),
        ],
        [f"{_GEMM} splitK", f"{_GEMM} splitK warmup iterations rotating"],
    ),
    "batched_gemm": _Operation(
        _UNIFORM_TYPES, [f"{_GEMM} batchStrideA batchStrideB batchStrideC batch", f"{_GEMM} batch"]
    ),
}
# The families of ckProfiler's other operations; newer versions keep adding suffixes.
OTHER_OPERATION = re.compile(
    r"(?:(?:batched_|grouped_)?gemm|(?:grouped_)?conv(?:nd)?|contraction|bnorm|(?:group|layer)norm|(?:avg|max)_pool"
    r"[23]d|pool3d|permute)_\w+|grouped_gemm|groupnorm|reduce|softmax|transpose"
)


def parse_arguments(argv: Sequence[str]) -> Invocation:
    """Parses the operation and its arguments; `--` flags may be anywhere. Raises InvalidCommand or OtherOperation."""
    (op, *positional), unknown_flags = _split_flags(argv)
    notes = [f"the unknown flag {flag} is ignored" for flag in unknown_flags]
    if VARIABLE.search(op):
        raise _create_unset_error(op, positional)
    if op not in OPERATIONS:
        if OTHER_OPERATION.fullmatch(op):
            raise create_operation_error(op)
        raise InvalidCommand(f"unknown operation {format_excerpt(op)}; those that are run are {', '.join(OPERATIONS)}")
    named = _name_arguments(op, positional)
    require_no_variables(token for name, token in named.items() if name not in _RUN_CONTROL)
    values = {
        name: -1 if (name, token) == ("splitK", "all") else parse_integer(name, token)
        for name, token in named.items()
        if not VARIABLE.search(token)
    }
    try:
        problem = _create_gemm(op, values) if "M" in values else _create_conv(op, values)
    except InvalidProblemError as error:
        raise InvalidCommand(str(error)) from None
    if is_swapped(op, problem):
        notes.append("gemm_universal swaps M and N where 8 divides only M; the sizes are taken as written")
    options = _get_options(op, problem, values, named.get("splitK", ""))
    return Invocation(
        (problem,),
        verify=values.get("verify", 1) != 0,
        time=values.get("time", 0) != 0,
        notes=tuple(notes),
        options=options | {OMITTED_FLAGS: " ".join(unknown_flags)} if unknown_flags else options,
    )


def is_swapped(op: str, problem: Problem) -> bool:
    """Whether ckProfiler exchanges M and N, and so runs a different problem."""
    return op == "gemm_universal" and isinstance(problem, Gemm) and problem.m % 8 == 0 and problem.n % 8 != 0


def _get_options(op: str, problem: Problem, values: dict[str, int], split_k: str) -> dict[str, str]:
    """The settings that `format_arguments(problem)` does not reproduce."""
    options = {"operation": op} if op != _get_default_operation(problem) or is_swapped(op, problem) else {}
    # Method 0 gives zeros, and so does method 2 in int8: neither can show a defect.
    if values.get("init", 1) >= 2 and problem.dtype != "int8":
        options["init"] = str(values["init"])
    if values.get("splitK", 1) <= 0:  # a sweep, or a split chosen by occupancy
        options["split_k"] = "all" if split_k == "all" else str(values["splitK"])
    return options


def _split_flags(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the positional arguments and the unknown flags. No flag changes the problem."""
    positional, unknown_flags = [], []
    remaining = iter(argv)
    for token in remaining:
        flag, _, value = token.partition("=")
        if flag == "--instance":
            if "$" not in (value := value or next(remaining, "")):
                parse_integer(flag, value)
        elif flag == "--instances":
            raise OtherOperation(flag)
        elif not token.startswith("--"):
            positional.append(token)
        elif flag != "--list-instances":
            unknown_flags.append(flag)
    if not positional:
        raise InvalidCommand("the operation is missing")
    return positional, unknown_flags


def _create_unset_error(op: str, positional: list[str]) -> UnsetVariables:
    """With an unset operation, the argument count still determines which arguments only control the run."""
    needed = positional
    for candidate in OPERATIONS:
        try:
            needed = [
                token for name, token in _name_arguments(candidate, positional).items() if name not in _RUN_CONTROL
            ]
            break
        except ArgumentCountError:
            continue
    return UnsetVariables(list_variables([op, *needed]))


@cache
def _list_argument_names(form: str, rank: int) -> list[str]:
    shape = ["rank G N K C", *(f"{field}{axis}" for field in _AXES for axis in range(rank))]
    return form.replace("SHAPE", " ".join(shape)).split()


def _name_arguments(op: str, argv: Sequence[str]) -> dict[str, str]:
    counts = set()
    for form in OPERATIONS[op].forms:
        for rank in (1, 2, 3):
            names = _list_argument_names(form, rank)
            named = dict(zip(names, argv, strict=False))
            stated = named.get("rank", "$")
            if stated == str(rank) or "$" in stated:
                if len(names) == len(argv):
                    return named
                counts.add(len(names))
    if not counts:
        raise ArgumentCountError(f"{op}: the number of dimensions must be 1, 2 or 3; is an argument missing or extra?")
    raise ArgumentCountError(f"{op} takes {' or '.join(map(str, sorted(counts)))} numbers here, not {len(argv)}")


def _select_choice[Choice](name: str, values: dict[str, int], choices: Sequence[Choice]) -> Choice:
    if not 0 <= values[name] < len(choices):
        raise InvalidCommand(f"{name} must be from 0 to {len(choices) - 1}, not {values[name]}")
    return choices[values[name]]


def _convert_layouts(layouts_2d: str, rank: int) -> list[str]:
    return layouts_2d.replace("HW", layouts.get_channels_first_layout(rank)[2:]).split()


def _create_conv(op: str, values: dict[str, int]) -> Conv:
    operation = OPERATIONS[op]
    rank, groups = values.get("rank", 2), values.get("G", 1)
    if groups != 1 and not op.startswith("grouped"):
        raise InvalidCommand(f"{op} takes G = 1, not {groups}; the grouped operations take more")
    if "layout" in values:
        x, w, y = _convert_layouts(_select_choice("layout", values, operation.layouts), rank)
    else:
        x, w, y = (_select_choice(f"{tensor}_layout", values, ("NCHW", "NHWC")) for tensor in ("in", "wei", "out"))
    types = _select_choice("dtype", values, operation.types)
    axes: dict[str, Any] = {field: tuple(values[f"{field}{axis}"] for axis in range(rank)) for field in _AXES}
    return Conv(
        direction=operation.direction,
        dtype=types.first,
        w_dtype=types.second,
        y_dtype=types.result,
        compute=types.compute,
        epilogue=operation.epilogue,
        layout=x,
        w_layout=w,
        y_layout=y,
        n=values["N"],
        c=values["C"] * groups,
        k=values["K"] * groups,
        groups=groups,
        index_bits=_select_choice("index", values, (32, 64)) if "index" in values else 32,
        split_k=max(1, values.get("splitK", 1)),
        **axes,
    )


def _create_gemm(op: str, values: dict[str, int]) -> Gemm:
    types = _select_choice("dtype", values, OPERATIONS[op].types)
    trans_a, trans_b = _select_choice("layout", values, [(False, False), (False, True), (True, False), (True, True)])
    return Gemm(
        dtype=types.first,
        b_dtype=types.second,
        y_dtype=types.result,
        compute=types.compute,
        m=values["M"],
        n=values["N"],
        k=values["K"],
        batch=values.get("batch", 1),
        trans_a=trans_a,
        trans_b=trans_b,
        row_strides=tuple(values[f"stride{matrix}"] for matrix in "ABC"),
        batch_strides=tuple(values.get(f"batchStride{matrix}", -1) for matrix in "ABC"),
        split_k=max(1, values.get("splitK", 1)),
    )


def _get_types(problem: Problem) -> _Types:
    second = problem.w_dtype if isinstance(problem, Conv) else problem.b_dtype
    return _Types(problem.dtype, second, problem.y_dtype, problem.compute)


def _get_default_operation(problem: Problem) -> str:
    if isinstance(problem, Gemm):
        if problem.batch > 1:
            return "batched_gemm"
        return "gemm" if problem.split_k == 1 and _get_types(problem) in OPERATIONS["gemm"].types else "gemm_universal"
    if problem.epilogue:
        return "conv_fwd_bias_relu_add" if problem.epilogue.residual else "conv_fwd_bias_relu"
    if (problem.dtype, problem.direction, problem.groups) == ("int8", "bwd_data", 1):
        return "conv_bwd_data"
    return f"grouped_conv_{problem.direction}"


def format_arguments(
    problem: Problem, *, verify: bool = True, time: bool = True, options: Mapping[str, str] = {}
) -> list[str]:
    """The arguments in the newest form, for an Invocation's `options`. Raises NotRepresentableError."""
    types = _get_types(problem)
    op = options.get("operation") or _get_default_operation(problem)
    if op not in OPERATIONS or ("gemm" in op) != isinstance(problem, Gemm):
        raise NotRepresentableError(f"{PROGRAM} cannot run a {problem.op} problem with operation {format_excerpt(op)}")
    values: dict[str, int | str] = {
        **(_get_conv_values(problem, op) if isinstance(problem, Conv) else _get_gemm_values(problem))
    }
    operation = OPERATIONS[op]
    if types not in operation.types:
        computed = f" computed in {' x '.join(types.compute)}" if types.compute else ""
        raise NotRepresentableError(f"{PROGRAM} {op} cannot express the types {', '.join(types[:3])}{computed}")
    values |= {"dtype": operation.types.index(types), "splitK": options.get("split_k", problem.split_k)}
    values |= {"verify": int(verify), "init": options.get("init", 1), "log": 0, "time": int(time)}
    names = _list_argument_names(operation.forms[0], getattr(problem, "rank", 0))
    if "split_k" in options and "splitK" not in names:
        raise NotRepresentableError(f"{PROGRAM} {op} cannot express split_k = {options['split_k']}")
    argv = [op, *(str(values[name]) for name in names)]
    require_round_trip(PROGRAM, problem, argv, parse_arguments)
    return argv


def format_command(problem: Problem, options: Mapping[str, str]) -> str:
    return " ".join([PROGRAM, *format_arguments(problem, options=options)])


def convert_to_older_form(arguments: Sequence[str]) -> list[str] | None:
    """Converts `arguments` to the operation's previous form. Returns None if that form cannot represent them."""
    op, *positional = arguments
    newest = parse_arguments(arguments)
    names, *others = (
        _list_argument_names(form, getattr(newest.problems[0], "rank", 0)) for form in OPERATIONS[op].forms
    )
    if not others or not set(others[0]) < set(names):
        return None
    older = [op, *(token for name, token in zip(names, positional, strict=True) if name in others[0])]
    return older if parse_arguments(older) == newest else None


def _get_conv_values(conv: Conv, op: str) -> dict[str, int]:
    if conv.transposed:
        raise NotRepresentableError(f"{PROGRAM} cannot express a transposed convolution")
    values = {"rank": conv.rank, "G": conv.groups, "N": conv.n, "K": conv.k // conv.groups, "C": conv.c // conv.groups}
    values |= {f"{field}{axis}": size for field in _AXES for axis, size in enumerate(getattr(conv, field))}
    values["index"] = int(conv.index_bits == 64)
    present = [conv.layout, conv.w_layout, conv.y_layout]
    if OPERATIONS[op].epilogue:
        if conv.rank != 2 or conv.groups != 1:
            raise NotRepresentableError(f"{PROGRAM} cannot express an epilogue except in 2-D without groups")
        for tensor, layout in zip(("in", "wei", "out"), present, strict=True):
            values[f"{tensor}_layout"] = int(layout == "NHWC")
        return values
    offered = [_convert_layouts(entry, conv.rank) for entry in OPERATIONS[op].layouts]
    if present not in offered:
        raise NotRepresentableError(f"{PROGRAM} {op} cannot express the layouts {', '.join(present)}")
    return values | {"layout": offered.index(present)}


def _get_gemm_values(gemm: Gemm) -> dict[str, int]:
    values = {"layout": 2 * gemm.trans_a + gemm.trans_b, "M": gemm.m, "N": gemm.n, "K": gemm.k, "batch": gemm.batch}
    for matrix, row_step, batch_step in zip("ABC", gemm.row_strides, gemm.batch_strides, strict=True):
        values |= {f"stride{matrix}": row_step, f"batchStride{matrix}": batch_step}
    if gemm.trans_y:
        raise NotRepresentableError(f"{PROGRAM} cannot express a result stored by columns (trans_y)")
    return values
