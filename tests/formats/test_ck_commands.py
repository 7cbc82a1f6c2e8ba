import pytest

from miotriage.formats.invocation import InvalidCommand
from miotriage.formats.syntaxes import ck
from miotriage.problems import Conv, Epilogue, Gemm

AXES = "3 2  9 8  2 1  1 2  1 0  2 1"
SHAPE = f"2  2 4 5 3  {AXES}"
SIZES = {"filter": (3, 2), "input": (9, 8), "stride": (2, 1), "dilation": (1, 2), "pad": (1, 0), "pad_end": (2, 1)}


def create_conv(**fields):
    return Conv(**{"dtype": "fp16", "n": 4, "k": 10, "c": 6, "groups": 2, "layout": "NHWC", **SIZES} | fields)


def parse_line(line):
    return ck.parse_arguments(line.split())


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (f"grouped_conv_fwd 1 1 1 1 2 0 1 {SHAPE}", create_conv(index_bits=64)),
        (f"grouped_conv_fwd 1 0 1 2 0 1 {SHAPE}", create_conv(layout="GNHWC")),
        (
            f"grouped_conv_fwd 7 2 0 1 2 0 1 {SHAPE}",
            create_conv(dtype="bf8", w_dtype="fp8", y_dtype="fp8", layout="NCHW", w_layout="NHWC"),
        ),
        (
            f"grouped_conv_bwd_data 3 3 1 2 0 1 {SHAPE} 4",
            create_conv(direction="bwd_data", dtype="tf32", layout="NCHW", split_k=4),
        ),
        (f"grouped_conv_bwd_data 1 1 1 2 0 1 {SHAPE}", create_conv(direction="bwd_data")),
        (
            f"grouped_conv_bwd_weight 2 2 1 2 0 1 {SHAPE} all",
            create_conv(direction="bwd_weight", dtype="bf16", w_dtype="fp32"),
        ),
        (
            f"grouped_conv_bwd_weight 3 0 1 2 0 1 {SHAPE} -1",
            create_conv(direction="bwd_weight", compute=("bf8", "fp8"), layout="GNCHW"),
        ),
        (f"conv_bwd_data 3 1 1 2 0 1 2 1 4 10 6 {AXES}", create_conv(direction="bwd_data", dtype="int8", groups=1)),
        (f"conv_fwd 1 1 1 2 0 1 2 1 4 10 6 {AXES}", create_conv(groups=1)),
        (f"conv_fwd 1 1 1 1 1 2 0 5 4 10 6 {AXES}", create_conv(groups=1)),
        (
            f"conv_fwd_bias_relu_add 1 1 1 1 1 2 0 1 4 10 6 {AXES}",
            create_conv(groups=1, epilogue=Epilogue(bias="channel", activation="relu", residual=True)),
        ),
        (
            "grouped_conv_fwd 0 1 0 1 2 0 1 1 1 2 3 4 3 9 1 1 0 0",
            Conv(n=2, k=3, c=4, filter=(3,), input=(9,), layout="NWC"),
        ),
        ("gemm 4 1 1 2 0 1 3 4 5 -1 -1 8 2 20", Gemm(dtype="fp8", m=3, n=4, k=5, trans_b=True, row_strides=(5, 5, 8))),
        ("gemm_universal 7 0 1 2 0 1 3 4 5 -1 -1 -1 2", Gemm(dtype="fp8", y_dtype="bf16", m=3, n=4, k=5, split_k=2)),
        ("batched_gemm 0 2 1 2 0 1 3 4 5 -1 -1 -1 6", Gemm(m=3, n=4, k=5, trans_a=True, batch=6)),
        (
            "batched_gemm 0 0 1 2 0 1 3 4 5 7 -1 -1 -1 0 13 6",
            Gemm(m=3, n=4, k=5, batch=6, row_strides=(7, 4, 4), batch_strides=(21, 0, 13)),
        ),
    ],
)
def test_forms(line, problem):
    assert parse_line(line).problems == (problem,)


def test_flags_are_accepted_at_any_position():
    plain = parse_line(f"grouped_conv_fwd 1 1 0 0 2 0 1 {SHAPE}")
    assert (plain.verify, plain.time) == (False, True)
    flagged = parse_line(f"--list-instances grouped_conv_fwd 1 1 --instance 3 0 0 2 0 1 {SHAPE}")
    assert flagged == plain


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"grouped_conv_fwd 1 1 0 1 2 0 1 {SHAPE}"[:-2], "takes .*24 numbers here, not 23"),
        (f"grouped_conv_fwd 9 1 0 1 2 0 1 {SHAPE}", "dtype must be from 0 to 8"),
        (f"grouped_conv_fwd 1 -1 0 1 2 0 1 {SHAPE}", "layout must be from 0 to 3"),
        (f"conv_bwd_data 1 1 1 2 0 1 {SHAPE}", "takes G = 1"),
        ("gemm 1 0 1 2 0 1 3 4 5 4 -1 -1", "row stride of a"),
        ("gemm 1 0 1 2 0 1 3 x 5 -1 -1 -1", "N must be an integer"),
        ("gem 1 0", "unknown operation"),
    ],
)
def test_bad_commands_name_their_cause(line, reason):
    with pytest.raises(InvalidCommand, match=reason):
        parse_line(line)
