from dataclasses import replace

import pytest

from miotriage.formats.invocation import InvalidCommand, OtherOperation
from miotriage.formats.syntaxes import miopen
from miotriage.problems import DIRECTIONS, Conv, Epilogue, Gemm

DEFAULT = Conv(n=100, c=3, k=32, input=(32, 32), filter=(3, 3))


def parse_line(line):
    return miopen.parse_arguments(line.split())


def test_defaults_and_the_order_of_directions():
    assert parse_line("conv -t 1").problems == tuple(replace(DEFAULT, direction=direction) for direction in DIRECTIONS)
    assert [conv.direction for conv in parse_line("conv -F 5").problems] == ["fwd", "bwd_weight"]


@pytest.mark.parametrize(
    "line",
    [
        "convbfp16 -_ 3 -n 2 -c 4 -k 6 -g 2 -! 7 -H 8 -W 9 -@ 1 -y 2 -x 3 -$ 3 -p 4 -q 5 -# 4 -u 3 -v 2 -^ 1 -l 2 -j 3"
        " -% 3 -Y 2 -X 1 -m trans -I NDHWC -f NCDHW -O NDHWC -F 2",
        "convbfp16 --spatial_dim 3 --batchsize 2 --in_channels 4 --out_channels 6 --group_count 2 --in_d 7 --in_h 8"
        " --in_w 9 --fil_d 1 --fil_h 2 --fil_w 3 --pad_d 3 --pad_h 4 --pad_w 5 --conv_stride_d 4 --conv_stride_h 3"
        " --conv_stride_w 2 --dilation_d 1 --dilation_h 2 --dilation_w 3 --trans_output_pad_d 3 --trans_output_pad_h 2"
        " --trans_output_pad_w 1 --mode trans --in_layout ndhwc --out_layout NDHWC --forw 2",
    ],
)
def test_every_flag_reaches_its_field(line):
    sizes = {"input": (7, 8, 9), "filter": (1, 2, 3), "pad": (3, 4, 5), "stride": (4, 3, 2), "dilation": (1, 2, 3)}
    rest = {"transposed": True, "output_pad": (3, 2, 1), "layout": "NDHWC", "w_layout": "NCDHW"}
    assert parse_line(line).problems == (
        Conv(direction="bwd_data", dtype="bf16", n=2, c=4, k=6, groups=2, **sizes, **rest),
    )


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("conv -n 1 -n 7", "n", 7),
        ("conv -g 0", "groups", 1),
        ("conv --conv_stride_d 0", "stride", (1, 1)),
        ("conv --conv_stride_1 2", "stride", (1, 2)),
        ("conv -I NHWC", "y_layout", "NCHW"),
        ("conv -O NDHWC", "layout", "NCDHW"),
        ("conv -z same -H 7 -W 8 -y 5 -x 5 -u 2 -v 2", "pad", (2, 1)),
        ("conv -z valid -p 1", "pad", (0, 0)),
        ("conv -z same -l 2", "pad", (0, 0)),
        ("conv -Y 1", "output_pad", (0, 0)),
        ("conv -M 0", "dtype", "tf32"),
        ("convfp16 -M 0", "dtype", "fp16"),
        ("convint8 -n 1", "y_dtype", "int32"),
        ("conv -n32 --in_h=5", "input", (5, 32)),
    ],
)
def test_rules_of_single_flags(line, field, value):
    assert getattr(parse_line(line).problems[0], field) == value


def test_bias_goes_to_the_forward_and_the_last_backward_problem():
    forward, data, weights = parse_line("conv -b 1").problems
    assert (forward.epilogue, data.bias_gradient, weights.bias_gradient) == (Epilogue(bias="channel"), False, True)
    assert parse_line("conv -b 1 -F 3").problems[1].bias_gradient


def test_run_control_is_apart_from_the_problem():
    invocation = parse_line("conv -F 1 -V 0 -t 1 -i 3 -S GemmFwd1x1 --new_flag 2")
    assert invocation.problems == (DEFAULT,)
    assert (invocation.verify, invocation.time) == (False, True)
    assert (invocation.solver, parse_line("conv -S -1").solver) == ("GemmFwd1x1", None)
    assert "the unknown flag --new_flag is ignored" in invocation.notes


def test_gemm():
    assert parse_line("gemmfp16 -m 2 -n 3 -k 4 -b 5 -v 1 -A 0.5 -B -2").problems == (
        Gemm(dtype="fp16", m=2, n=3, k=4, batch=5, trans_b=True, epilogue=Epilogue(alpha=0.5, beta=-2, bias="full")),
    )
    assert parse_line("gemm -C 1 -u 1").problems == (Gemm(m=256, n=256, k=256, trans_b=True, trans_y=True),)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("conv -n 1 -c", "-c has no value"),
        ("conv -n -c 3", "-n has no value"),
        ("conv -n abc", "-n must be an integer, not 'abc'"),
        ("conv -n 0", "n must be a whole number from 1"),
        ("conv -n 4294967297", "n must be a whole number from 1"),
        ("conv -u 0 -z same", "stride must be"),
        ("conv -g 2", "2 groups must divide"),
        ("conv -H 2", "larger than the padded input"),
        ("conv -F 8", "-F must be from 0 to 7"),
        ("conv -m deconv", "conv or trans"),
        ("conv -_ 2 -I NDHWC", "--in_layout must be one of"),
        ("conv -Z 1 -L 4", "vectorised"),
        ("conv -I NCHWc4", "vectorised"),
        ("convfp16 -U fp8", "cast types"),
        ("convint8 -F 2", "forward only"),
        ("convfp61 -n 1", "base argument"),
        ("gemm -A nan", "finite"),
    ],
)
def test_bad_commands_name_their_cause(line, reason):
    with pytest.raises(InvalidCommand, match=reason):
        parse_line(line)


def test_other_operations_are_not_invalid():
    with pytest.raises(OtherOperation, match="bnormfp16"):
        parse_line("bnormfp16 -n 1")
