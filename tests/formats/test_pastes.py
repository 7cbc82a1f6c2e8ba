import json
import random
from dataclasses import replace

import pytest

from miotriage.errors import UsageError
from miotriage.formats.scanner.lines import iter_logical_lines
from miotriage.problems import Conv

ARGUMENTS = "convfp16 -n 12 -c 8 -H 14 -W 10 -k 16 -y 3 -x 1 -p 1 -u 2 -m conv -F 1 -t 1"
COMMAND = f"./bin/MIOpenDriver {ARGUMENTS}"
LOGGED = f"MIOpen(HIP): Command [LogCmdConvolution] {COMMAND}"
CONV = Conv(dtype="fp16", n=12, c=8, k=16, input=(14, 10), filter=(3, 1), pad=(1, 0), stride=(2, 1))
KEY = "8-14-10-3x1-16-7-10-12-1x0-2x1-1x1-0-NCHW-FP16-F"
CK = "grouped_conv_fwd 1 3 0 1 2 0 1 2 1 12 16 8 3 1 14 10 2 1 1 1 1 0 1 0"
TEST = (
    "test_conv2d --half --input 12 8 14 10 --weights 16 8 3 1 --pads_strides_dilations 1 0 2 1 1 1"
    " --disable-backward-data --disable-backward-weights"
)
ARGV = COMMAND.split()
ROUND_COUNT = 700


@pytest.mark.parametrize(
    "text",
    [
        ARGUMENTS,
        f"It fails with `{COMMAND}` and -n 3 too.",
        f"It fails with {COMMAND}. With -n 3 it does not.",
        f"{COMMAND} but not with -g 2",
        f"{COMMAND}\n-F 2 is not affected.",
        f"(see {ARGUMENTS})",
        f"> - **{COMMAND}**",
        f"<code>{COMMAND}</code><br>",
        f"| {COMMAND} | 0.52 | -n |",
        f'"{COMMAND}",0.52,7',
        f"{COMMAND}   -5.7 (-24%) 23.2 => 17.5",
        f"{COMMAND} - the slow one",
        f"{COMMAND} 2>&1 | grep -c 1",
        f"{COMMAND};echo -n 1",
        f"{COMMAND} # -n 3",
        f"root@box:/opt# {COMMAND}",
        f"# {COMMAND}",
        f"C:\\rocm\\bin\\MIOpenDriver.exe {ARGUMENTS}",
        f"\x1b[1;32m12:00:01\x1b[0m {LOGGED}\x1b[0m",
        *(
            COMMAND.replace("-H 14", f"{escape}[1;31m-H 14{escape}[0m")
            for escape in ("^[", "ESC", "#033", r"\u001b", "")
        ),
        COMMAND.replace(" ", "&nbsp;"),
        "Jan  4 10:00:09 box job[71]: " + COMMAND.replace(" -H", " \\\nJan  4 10:00:10 box job[71]: -H"),
        json.dumps({"body": "It fails:\n" + COMMAND.replace(" -H", " \\\n  -H") + "\nbut not with -g 2"}),
        f"{COMMAND}MIOpenDriver {ARGUMENTS}",
        f"{COMMAND}MIOpen(HIP): Info [Find] -n 3",
        f"{COMMAND}{COMMAND}",
        f"miopenConvolutionForward: {COMMAND.replace(' -F 1', '')}",
        f'{{"log": "{COMMAND}\\n", "n": 3}}',
        f"subprocess.run({ARGV}, check=True)",
        "run([\n" + "".join(f'    "{token}",\n' for token in ARGV) + "])",
        COMMAND.replace(" -H", " extra -H"),
        COMMAND.replace(" -n", " extra -n"),
        COMMAND.replace(" -m conv", " conv"),
        COMMAND.replace(" -H 14", " **-H 14**").replace("-k", "- k"),
        COMMAND.replace(" -H", " -C C:\\MIOpenDriver\\cache -H"),
        "command = ('" + COMMAND.replace(" -H", " '\n    '-H") + "')",
        f"{ARGUMENTS} {ARGUMENTS}",
        f"-{ARGUMENTS}",
        COMMAND.replace(" -H", " two extras -H"),
        COMMAND.replace(" -n", " $OPTIONS -n") + " -C $CACHE ${MORE}",
        COMMAND.replace(" -H", " \\\n> -H").replace(" -k", "\\\n\n  -k"),
        COMMAND.replace(" -H", " ^\n -H").replace(" -k", " `\n -k"),
        COMMAND.replace(" -H", " \\ -H"),
        "[10:00:01] " + COMMAND.replace(" -H", "\n[10:00:01] -H"),
        COMMAND.replace(" -", "\u00a0\u2013").replace("\u2013n", "\u2014batchsize"),
        COMMAND.replace("-m conv", "-m 'conv' '-#' 1 -\\! 1"),
        f"Looking for key {KEY} in cache",
        json.dumps(CONV.to_json(), sort_keys=True),
        "{dtype: fp16, n: 12, c: 8, k: 16, input: [14, 10], filter: [3, 1], pad: [1, 0], stride: [2, 1]}",
        "| " + COMMAND.replace(" -H", "<br>-H").replace(" -k", " \\<br/> -k") + "<br>not with -g 2 |",
        f"`{COMMAND}` [...]",
        f"{COMMAND} ../run.log",
        f"{KEY}=GemmFwdRest:0.1,0,miopenConvolutionFwdAlgoGEMM",
        f"$ bin/ckProfiler {CK} 2>&1 | tee log",
        f"`{CK} --instance 2`.",
        f"ckProfiler {CK} $FLAGS",
        "ckProfiler " + CK.replace(" 14", "\n14"),
        "7: test_conv2d --half --input 12, 8, 14, 10 --weights 16 8 3 1 --pads_strides_dilations 1 0 2 1 1 1"
        " --disable-backward-data --disable-backward-weights",
        '"bin/test_conv2d" "--half" "--batch_size" "12" --input_channels 8 --output_channels 16 --filter_dims 3 1\n'
        "--spatial_dim_elements 14 10 --pads_strides_dilations 1 0 2 1\n1 1 --disable-backward-data"
        " --disable-backward-weights --cmode convolution",
    ],
)
def test_forms_of_one_problem(read_problems, text):
    assert read_problems(f"Before.\n{text}\nAfter it.\n") == [CONV]


def test_wrap_at_any_column_is_joined(read_problems):
    command = COMMAND.replace("-m conv", "--in_layout NCHW -m conv")
    for column in range(1, len(command)):
        assert read_problems(f"{command[:column]}\n{command[column:]}") == [CONV], column
        assert read_problems(f"{command[:column].rstrip()}\n{command[column:].lstrip()}") == [CONV], column
    for width in range(30, 70):
        assert read_problems(
            "\n".join(command[offset : offset + width] for offset in range(0, len(command), width))
        ) == [CONV], width


@pytest.mark.parametrize("line", [f"ckProfiler {CK}", f"key {KEY} found", TEST], ids=["ck", "key", "test"])
def test_wrap_at_any_column_is_joined_in_the_other_syntaxes(read_problems, line):
    for column in range(line.index(" "), len(line)):
        assert read_problems(f"{line[:column]}\n{line[column:]}") == [CONV], column


@pytest.mark.parametrize("command", ["ckProfiler gemm 1 2", "test_conv2d --input 1"])
def test_a_printed_tensor_is_not_joined_to_the_bad_command_above_it(command):
    lines = list(iter_logical_lines([command + "\n1 2 3 4 5 6 7 8" * 100], is_script=False))
    assert len(lines) > 90


def test_a_wrap_does_not_turn_a_new_form_into_an_old_one(read_problems):
    above = "ckProfiler batched_gemm 1 0 1 1 0 1 2 3 4 -1 -1 -1 8"
    assert [gemm.batch for gemm in read_problems(f"{above}\n12 6 5")] == [5]
    assert [gemm.batch for gemm in read_problems(f"{above}\n12 6")] == [8]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (f"{COMMAND} -n 1,0.25", "1: a comma ends the command"),
        (f"srun -N 1 -n 8 -c 4 -t 10\n{COMMAND}", "1: -N -n -c -t: these flags"),
        (f"{TEST} --fast", "1: the unknown flag --fast"),
    ],
)
def test_unread_text_gets_a_note(read_text, text, note):
    reading = read_text(text)
    assert ([note in entry for entry in reading.notes], reading.skipped) == ([True], [])


@pytest.mark.parametrize(
    "text",
    [
        "MIOpenDriver conv is slow; conv - as we know - is a gemm 4 times over.",
        "./bin/MIOpenDriver conv --help",
        "make MIOpenDriver -j 16 && cat -n log && sum -r file",
        "Run MIOpenDriver conv with -V 0",
        "Run MIOpenDriver with -V 0 -t 1",
        "gemm 512 512 512 0.3",
        "stats: name, n, c, ho, wo, x, y, k, flopCnt\nstats: fwd-conv3x3u1, 1, 2, 3, 3, 3, 3, 4, 1296",
        "version: 1\nof the driver costs $5",
    ],
)
def test_text_that_is_no_command(read_text, text):
    reading = read_text(f"Note\n{text}")
    assert (reading.cases, reading.skipped) == ([], [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("MIOpenDriver conv -n 1 -c", "-c has no value"),
        ("MIOpenDriver conv -n 1 -", "cut off"),
        ("MIOpenDriver conv -n 1 --in_lay", "has no value"),
        ("MIOpenDriver conv -n 1 -c 3 ...", "cut off"),
        ("conv -n 1 -c 3\u2026", "cut off"),
        *(
            (f"MIOpenDriver conv -n 1 -c 3 {mark}", "cut off")
            for mark in ("[...]", "(\u2026)", "<truncated>", "[snip]")
        ),
        ("MIOpenDriver conv -n 1 -c 3 \\\n```", "cut off"),
        ("ckProfiler batched_gemm 1 0 1 1 0 1 8 9 10 -1 -1 -1 80 ...", "cut off"),
        (TEST.partition(" --pads")[0] + " ...", "cut off"),
        ("MIOpenDriver conv -n 2*4", "2*4"),
        (LOGGED.partition(" -y")[0], "cut off"),
        ("MIOpenDriver conv -n 1,024 -c 3", "1,024"),
        ("MIOpenDriver conv -n 1 -in_layout NHWC", "-in_layout"),
        ("MIOpenDriver conv -n $BATCH -c 3", "--set BATCH="),
        ("MIOpenDriver conv -n 1 $(cat more) -c 4", "interrupts"),
        ("MIOpenDriver -n 1 -c 3", "base argument"),
        ("MIOpenDriver covn -n 1 -c 3", "base argument"),
        ("ckProfiler " + CK.replace(" 14", " l4"), "they stop at 'l4'"),
        (KEY[:-4], "cut off"),
        (KEY.replace("-7-", "-8-"), "output is [8, 10]"),
        (KEY + "_ciFP8", "cast types"),
        ("test_conv2d --input 1 2 3", "--input takes 4 numbers"),
        ("{op: gemm, m: 1, n: 1", "not valid YAML"),
    ],
)
def test_an_invalid_line_is_listed_and_does_not_affect_the_others(read_text, text, reason):
    reading = read_text(f"Two:\n{text}\n{COMMAND}\n")
    (skipped,) = reading.skipped
    assert (skipped.source, skipped.line, skipped.invalid) == ("input.txt", 2, True)
    assert reason in skipped.reason
    assert [(case.problem, case.line) for case in reading.cases] == [(CONV, 3 + text.count("\n"))]


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_input_that_ends_in_a_continuation_is_cut_off(read_text, ending):
    reading = read_text("MIOpenDriver conv -n 1 -c 3 \\" + ending)
    assert (reading.cases, [entry.reason for entry in reading.skipped]) == ([], ["the command is cut off"])


def test_other_operations_are_listed_by_line(read_text):
    text = "MIOpenDriver pool -n 1 ;\\\nMIOpenDriver CBAInfer -F 4\nbnormfp16 -n 1 -c 2\nckProfiler gemm_splitk 1 0 1\n"
    assert [(entry.line, entry.invalid, entry.reason.split()[0]) for entry in read_text(text).skipped] == [
        (1, False, "pool"),
        (2, True, "CBAInfer"),
        (3, False, "bnormfp16"),
        (4, True, "gemm_splitk"),
    ]


@pytest.mark.parametrize(
    ("lines", "weight"),
    [
        ([LOGGED] * 3, 3),
        ([f"4711 {LOGGED}", f"4712 {LOGGED}"], 2),
        ([f"     25 {LOGGED}", f"      3 {LOGGED}"], 28),
        ([f"25\t{COMMAND}", f"| 4 | `{COMMAND}` |", f"1. {COMMAND}"], 30),
        (['"calls","command"', f'"25","{COMMAND}"'], 25),
        (["id,command", f"25,{COMMAND}", "calls,command", f"25,{COMMAND}"], 26),
        (["| # | Command |", "|---|---|", f"| 7 | {COMMAND} |"], 1),
        (["| calls | Command |", "|---|---|", f"| 7 | {COMMAND} |"], 7),
        ([",command", f"7,{COMMAND}"], 1),
        ([f"MIOpenDriver {ARGUMENTS}"] * 3, 3),
        ([f"$ {COMMAND}", f"MIOpenDriver {ARGUMENTS}", f"MIOpen(HIP): Info {KEY}", KEY] * 2, 2),
        ([LOGGED.replace("LogCmd", "LogCmdFind"), LOGGED], 1),
        ([KEY, KEY], 1),
    ],
)
def test_weights(read_text, lines, weight):
    assert [case.weight for case in read_text("\n".join(lines)).cases] == [weight]


def test_variables_and_every_solver_pin_are_kept(read_text):
    pin = "MIOPEN_DEBUG_FIND_ONLY_SOLVER"
    text = f'export MIOPEN_FIND_MODE=1\n{pin}="A<6-3>" PATH=x \\\n{COMMAND}\n{COMMAND} -S 85\n{COMMAND} -S 0\n'
    first, second = read_text(f"{text}{pin}=B {COMMAND}\nunset MIOPEN_FIND_MODE\n{COMMAND} -n 2").cases
    assert (first.line, first.environment) == (3, {"MIOPEN_FIND_MODE": "1", pin: "A<6-3>"})
    assert first.solvers == ("A<6-3>", "85", "B")
    assert (second.environment, second.solvers) == ({}, ())


def test_backward_keys_start_with_the_gradient(read_problems):
    (conv,) = read_problems("16-2-7-10-1x3x1-8-2-14-10-12-0x1x0-1x2x1-1x1x1-0-NDHWC-NCHW-NCHW-BF16-W_g2")
    assert (conv.direction, conv.c, conv.k, conv.groups, conv.input) == ("bwd_weight", 8, 16, 2, (2, 14, 10))
    assert (conv.layout, conv.y_layout, conv.dtype) == ("NCDHW", "NDHWC", "bf16")


def test_the_key_of_a_transposed_command_adds_no_problem(read_text):
    command = "MIOpenDriver conv -m trans -n 2 -c 6 -H 4 -W 4 -k 3 -y 2 -x 2 -u 2 -v 2 -F 1"
    reading = read_text(
        f"6-4-4-2x2-3-8-8-2-0x0-2x2-1x1-0-NCHW-FP32-B\nMIOpen(HIP): Command [LogCmdConvolution] {command}"
    )
    assert [case.problem.transposed for case in reading.cases] == [True]
    assert [(entry.invalid, "output padding" in entry.reason) for entry in reading.skipped] == [(True, True)]
    assert read_text(command).skipped == []
    assert read_text(f"MIOpen(HIP): Command [LogCmdConvolution] {command} -u 1 -v 1 -t 1").skipped == []


SCRIPT = """\
data = torch.randn([12, 8, 14, 10], dtype=torch.half, device='cuda', requires_grad=True)
net = torch.nn.Conv2d(8, 16, kernel_size=[3, 1], padding=[1, 0], stride=[2, 1], dilation=[1, 1], groups=1)
out = net(data)
"""
DESCRIPTORS = """
ConvolutionParams
    data_type = CUDNN_DATA_BFLOAT16
    padding = [1, 0, 0]
    stride = [2, 1, 0]
    dilation = [1, 1, 0]
    groups = 2
input: TensorDescriptor 0x1
    dimA = 12, 8, 14, 10,
    strideA = 1120, 1, 80, 8,
output: TensorDescriptor 0x2
    dimA = 12, 16, 7, 10,
    strideA = 1120, 1, 160, 16,
weight: FilterDescriptor 0x3
    tensor_format = CUDNN_TENSOR_NHWC
    dimA = 16, 4, 3, 1,
"""


def test_pytorch_reproducers(read_problems):
    described = Conv(
        **{key: getattr(CONV, key) for key in ("n", "c", "k", "input", "filter", "pad", "stride")},
        dtype="bf16",
        groups=2,
        layout="NHWC",
    )
    assert read_problems(SCRIPT) == [CONV]
    assert read_problems(DESCRIPTORS) == [described]
    assert read_problems(SCRIPT + DESCRIPTORS + SCRIPT) == [described, CONV]
    assert read_problems(SCRIPT + "out.backward(torch.randn_like(out))\n" + DESCRIPTORS) == [
        replace(described, direction=direction) for direction in ("fwd", "bwd_data", "bwd_weight")
    ]


def test_mutated_text_never_raises_anything_but_a_usage_error(read_text):
    samples = [
        LOGGED,
        f"ckProfiler {CK}",
        f"{KEY}_g2",
        SCRIPT + DESCRIPTORS,
        str(ARGV),
        "test_conv3d --input 1 2 3 4 5 --weights 2 2 1 1 1 --group-count 1 --cmode conv --trans_output_pads 0 0 0",
        'A="-n 2"\nfor n in 1 {2..3} $(seq 2); do\n  $DRIVER conv $A -c $((n * 2)) -k ${K:-3}\ndone',
        "half\nn,c,H,W,k,filter,dir,count\n1,2,3,4,5,3x3,wrw,2",
        "version: 1\ndefaults: &a {n: 1}\nproblems:\n- {<<: *a, c: 1, k: 1, input: [2], filter: 1,"
        " data: {x: {seed: 1}}}",
        "{op: gemm, m: 1, n: 2, k: 3, row_strides: [3, 2, 2], compute: [fp8, fp8], epilogue: {bias: row, alpha: 2}}",
        '{"cases": [{"attrs": {"activation": "Relu"}, "inputs": {"A": {"shape": [1, 1], "dtype": "float16"}, "B": '
        '{"shape": [1, 1], "dtype": "float16"}}, '
        '"bench": {"metrics": [{"type": "gflops", "value": "numel(shapes.A)"}]}}]}',
    ]
    insertions = [
        *"-$\\\"'`{}[](),:;|&*#.x0 \n\t\u00b2\u0663",
        "",
        "",
        "-1",
        "9" * 5000,
        "[]",
        "{}",
        "null",
        "true",
        "1e999",
    ]
    rng = random.Random(2)
    parsed_count = 0
    for _ in range(ROUND_COUNT):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(text))
            text = text[:offset] + rng.choice(insertions) + text[offset + rng.choice((0, 1, 1, 2, 6)) :]
        try:
            parsed_count += bool(read_text(text).cases)
        except UsageError as error:
            assert "input.txt" in str(error)
    assert parsed_count > ROUND_COUNT / 5
