"""Whatever states a convolution or GEMM is read as written or is listed as invalid."""

import json
import random

import pytest

from miotriage.errors import UsageError
from miotriage.formats.scanner.yaml_document import read_yaml
from miotriage.problems import Gemm
from miotriage.problems.settings import get_variants

VALID = "MIOpenDriver gemm -m 3 -n 5 -k 4"
GEMM = Gemm(m=3, n=5, k=4)
CONV = "MIOpenDriver conv -n 12 -c 8 -H 14 -W 10 -k 16 -y 1 -x 1 -F 1"
KEY = "8-14-10-3x1-16-7-10-12-1x0-2x1-1x1-0-NCHW-FP16-F"
API_CALL = "MIOpen(HIP): miopenStatus_t miopenConvolutionForward(miopenHandle_t, const void *){"


def get_invalid_reasons(reading):
    return [entry.reason for entry in reading.skipped if entry.invalid]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("hipblaslt-bench -m 8 -n 9 -k 7", "hipblaslt-bench"),
        ("subprocess.run(['hipblaslt-bench', '--sizem', '8'])", "hipblaslt-bench"),
        ("./rocblas-bench -r f64_r \\\n  -f gemm -m 8 -n 9 -k 7", "rocblas-bench"),
        ("cutlass_profiler --operation=gemm --m=8 --n=9 --k=7", "cutlass_profiler"),
        ("./bench --function gemm -m 8 -n 9 -k 7", "another program"),
        ("./my_bench --m=8 --n=9 --k=7", "-m, -n and -k"),
        ("[1][Trace][rocblaslt_matmul] A=0x1 Adesc=[type=R_16F rows=8 cols=7 ld=8]", "hipBLASLt"),
        ("rocblas_hgemm,N,T,8,9,7,1,0x1,8,0x2,9,0,0x3,8", "rocBLAS"),
        ('- { rocblas_function: "rocblas_dgemm", M: 8, N: 9, K: 7 }', "rocBLAS"),
        ("when calling cublasLtMatmul with transpose_mat1 1 transpose_mat2 0 m 8 n 9 k 7", "BLAS error"),
        ("GemmTunableOp_Half_NN,nn_8_9_7,Default,0.1", "TunableOp"),
        ("I! CuDNN (v9) function cudnnConvolutionBackwardData() called:", "cuDNN"),
        ('{"nodes":[{"inputs":{"X":1},"tag":"CONV_WGRAD"}]}', "cuDNN frontend"),
        ("rocmlir-gen -operation gemm -m 8 -n 9 -k 7", "rocmlir-gen"),
        ("iree-boo-driver convfp16 -n 1 -c 2 -H 4 -W 4", "iree-boo-driver"),
        (API_CALL, "MIOPEN_ENABLE_LOGGING_CMD"),
        ("layer = nn.Conv2d(3, 8, 3)\nx = torch.randn(1, 3, 9, 9)", "hand-written PyTorch"),
        ("def f(x):\n    return F.conv2d(x, w)\nf(torch.ones(1, 3, 9, 9))", "hand-written PyTorch"),
        ("layer=torch.nn.Conv2d(3,8,3).half()", "hand-written PyTorch"),
        ("a = torch.rand(8, 8)\nb = a @ a.T", "hand-written PyTorch"),
        ("| M x N x K | us |\n|-|-|\n| 8x9x7 | 1 |", "this table"),
        ("### N=9, K=7\n| M | us |\n|-|-|\n| 8 | 1 |", "this table"),
        ("InChannels,OutChannels,KernelH\n1,2,3", "this table"),
        ("M,N,K,lda\n8,9,7,16", "column lda"),
        ("M,N,K,out_dtype\n8,9,7,bf16", "column out_dtype"),
        ("In fp64:\nM,N,K\n8,9,7", "'fp64'"),
        ("M,N,K\n8,?,?", "column N"),
        ("M,N,K\n1.02E+03,9,7", "may be rounded"),
        ('M,N,K,name\n8,9,7,"open', "closing quotation mark"),
        ("- op: gemm\n  m: 8", "without `problems:`"),
        ("defaults: {dtype: fp16}", "no `problems:`"),
        ("See {defaults: {dtype: fp16}, problems: [{op: gemm, m: 8, n: 9, k: 7}]}", "lines of its own"),
        ("gemm -m 8 -n 9 -k 7 --lda 16", "--lda may change"),
        ("gemm -M 8 -N 9 -K 7", "-M may change"),
        (f"{CONV} --in_layuot NHWC", "did you mean --in_layout"),
        (f"{CONV} --precision=fp16", "--precision may change"),
        (f"{CONV} -n 1,024", "thousands"),
        (f"{CONV} -n 1 28 -t 1", "two values"),
        (f"{CONV} -n 1$ZEROS", "--set ZEROS="),
        (f"{CONV} \u2192 -g 2 -t 1", "interrupts"),
        ("... -m conv -g 1 -F 1 -t 1", "belong to no command"),
        ("also with --weights 16 8 3 1", "belong to no command"),
        ("test_conv2d --half --all", "without a shape"),
    ],
)
def test_unsupported_text_is_invalid_and_yields_no_problem(read_text, text, reason):
    reading = read_text(f"{VALID}\n\nAlso:\n{text}\n")
    assert [case.problem for case in reading.cases] == [GEMM]
    assert [reason in actual for actual in get_invalid_reasons(reading)] == [True]


@pytest.mark.parametrize(
    "text",
    [
        "We have not tried hipblaslt-bench or cutlass_profiler; see rocblas-bench --help.",
        "rocblas-bench -f axpy -n 100",
        "CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm( handle, opa, opb, m, n, k)`",
        "    return F.conv2d(input, weight, bias, self.stride,",
        f"{API_CALL}\nMIOpen(HIP): Command [LogCmdGemm] {VALID} -F 1 -t 1",
        "problems:\n- it is slow\n- it crashes",
        "defaults:\n  - model: small",
        '{\n  "inputs": [1, 2],\n  "problems": []\n}',
        "M,N,K,bias,time\n3,5,4,False,0.5",
        "M,N,K\n3E+00,5.0e0,4",
        'M,name,N,K\n3,"two\n\nlines, ""quoted""",5,4',
        f"{VALID} -t 1\n0",
    ],
)
def test_similar_text_is_no_false_alarm(read_problems, text):
    assert read_problems(f"{VALID}\n\n{text}\n") == [GEMM]


@pytest.mark.parametrize(
    ("text", "variant_count"),
    [
        (f"MIOPEN_DEBUG_A=0 {CONV}\n{CONV}", 2),
        (f"./{CONV}\n{CONV} -s 1", 2),
        (f"./{CONV}\nexport MIOPEN_DEBUG_A=0\n{CONV}", 2),
        (f"$ MIOPEN_FIND_MODE=1 ./{CONV} -s 1\n{CONV} -s 1", 1),
    ],
)
def test_only_an_echo_loses_its_settings(read_text, text, variant_count):
    assert [len(get_variants(case)) for case in read_text(text).cases] == [variant_count]


def test_wrap_inside_the_last_number_is_invalid(read_text):
    assert ["lone number" in reason for reason in get_invalid_reasons(read_text(f"{VALID}\n096"))] == [True]


def test_commands_on_the_line_of_an_unsupported_one_are_read(read_text):
    reading = read_text(f"{VALID}; rocblas-bench -f gemm -m 8 -n 9 -k 7; {VALID} -m 6")
    assert ([case.problem.m for case in reading.cases], len(get_invalid_reasons(reading))) == ([3, 6], 1)


def test_commands_in_a_list_that_is_no_set_are_read(read_problems):
    assert read_problems(f"Our\nproblems:\n- it is slow\n- `{VALID}` fails\n") == [GEMM]


@pytest.mark.parametrize(
    "document",
    [
        "defaults: {dtype: fp16}\nproblems:\n  - {op: gemm, m: 3, n: 5, k: 4}",
        "problems:\n- m: 3\n  n: 5\n  k: 4\ndefaults:\n  dtype: fp16\nversion: 1",
        "> version: '1'  # current\n> defaults: {dtype: fp16}\n> problems:\n>   - {op: gemm, m: 3, n: 5, k: 4}",
        json.dumps({"defaults": {"dtype": "fp16"}, "problems": [{"m": 3, "n": 5, "k": 4}]}, indent=2),
        "- {dtype: fp16, m: 3, n: 5, k: 4}",
    ],
)
def test_embedded_set_is_read_completely(read_problems, document):
    assert read_problems(f"This fails:\n```\n{document}\n```\n") == [Gemm(dtype="fp16", m=3, n=5, k=4)]


def test_fenced_yaml_file_is_read_or_the_fence_is_named(tmp_path):
    (tmp_path / "fenced.yaml").write_text("\n```yaml\nname: a\n```\n")
    document = read_yaml(tmp_path / "fenced.yaml")
    assert (document, document.get_line("name")) == ({"name": "a"}, 3)
    (tmp_path / "fenced.yaml").write_text("```yaml\nname: a\n```\nDone.")
    with pytest.raises(UsageError, match="code fence"):
        read_yaml(tmp_path / "fenced.yaml")


@pytest.mark.parametrize(
    "text",
    [f"Gr\u00f6\u00dfe \u2013 {VALID} \u00e9choue", f"\u201c./{VALID}\u201d, d\u00e9j\u00e0", f"\u00e0 \n{VALID}"],
)
def test_windows_1252_prose_around_a_command_is_accepted(read_problems, text):
    assert read_problems(text.encode("cp1252")) == [GEMM]


@pytest.mark.parametrize(
    "text",
    [
        VALID.replace("-n", "\u2013n"),
        VALID.replace("-k", "\u2013k"),
        VALID.replace(" ", "\u00a0"),
        VALID + "\u2026",
        f"MIOPEN_FIND_MODE=\u201c1\u201d {VALID}",
        KEY.replace("-", "\u2013"),
        "name,M,N,K\ncaf\u00e9,3,5,4",
        "{name: caf\u00e9, op: gemm, m: 3, n: 5, k: 4}",
    ],
)
def test_undecodable_byte_in_a_command_or_row_is_named(read_text, text):
    reading = read_text(f"Report\n{text}".encode("cp1252"))
    assert (reading.cases, ["not valid UTF-8" in reason for reason in get_invalid_reasons(reading)]) == ([], [True])


@pytest.mark.parametrize("command", [CONV, "ckProfiler gemm 1 0 1 1 0 1 80 16 32 -1 -1 -1", KEY])
def test_undecodable_byte_at_any_offset_is_never_a_silent_misread(read_text, command):
    rng = random.Random(1)
    expected = read_text(command).cases[0].problem
    for offset in range(command.find(" ") + 1, len(command)):
        content = command.encode()
        reading = read_text(content[:offset] + bytes([rng.randrange(128, 256)]) + content[offset:])
        assert get_invalid_reasons(reading) or [case.problem for case in reading.cases] == [expected], offset


def test_undecodable_byte_in_yaml_is_an_error_except_in_a_comment(read_text):
    assert len(read_text("# caf\u00e9\nproblems: [{m: 1, n: 1, k: 1}]".encode("cp1252"), "set.yaml").cases) == 1
    with pytest.raises(UsageError, match=r"set.yaml:2: .*not valid UTF-8"):
        read_text("problems:\n- {name: caf\u00e9, m: 1, n: 1, k: 1}".encode("cp1252"), "set.yaml")


@pytest.mark.parametrize("sizes", ["N=9, K=7", "N=9 K=7", "N=9\nK=7", "## N = 9, K = 7"])
def test_table_with_sizes_above_it_is_not_dropped(read_text, sizes):
    reading = read_text(f"{VALID}\n\n{sizes}\n| M | TFLOPS | ms |\n|---|---|---|\n| 8 | 1.5 | 2 |\n")
    assert ["table" in reason for reason in get_invalid_reasons(reading)] == [True]


@pytest.mark.parametrize(("command_count", "invalid_count"), [(2, 1), (3, 0)])
def test_each_api_call_needs_its_logged_command(read_text, command_count, invalid_count):
    query = API_CALL.replace("Forward(", "ForwardGetWorkSpaceSize(")
    command = f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{CONV} -t 1\n"
    reading = read_text(f"{query}\n{API_CALL}\n" * 3 + command * command_count)
    assert len(get_invalid_reasons(reading)) == invalid_count


@pytest.mark.parametrize(
    ("descriptor", "invalid_count"),
    [
        ("xDesc = {12, 8, 14, 10}, {1120, 140, 10, 1}, packed", 0),
        ("wDesc = 16, 8, 1, 1", 0),
        ("xDesc = {12, 8, 28, 28}, {6272, 784, 28, 1}, packed", 1),
        ("dwDesc = 16, 8, 3, 3", 1),
    ],
)
def test_logged_command_covers_only_api_calls_of_its_shape(read_text, descriptor, invalid_count):
    command = f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{CONV} -t 1\n"
    pooling = "MIOpen(HIP): miopenStatus_t miopenPoolingForward(miopenHandle_t){\nMIOpen(HIP): \txDesc = 7, 7, 7, 7\n"
    reading = read_text(f"{command}{API_CALL}\nMIOpen(HIP): \t{descriptor}\nMIOpen(HIP): }}\n{pooling}{command}")
    assert len(get_invalid_reasons(reading)) == invalid_count


@pytest.mark.parametrize(
    "table",
    [
        "With N=9 and K=7:\nM,ms\n3,1.5",
        "| input | weight | stride |\n|-|-|-|\n| 8x4x9x9 | 4x4x3x3 | 1 |",
        "| input shape | filter shape |\n|-|-|\n| (8, 4, 9, 9) | (4, 4, 3, 3) |",
        "| N | C | HxW | K | RxS |\n|-|-|-|-|-|\n| 8 | 4 | 9x9 | 4 | 3x3 |",
        "N,C,H/W,K\n8,4,9,4",
        "DGEMM sizes:\nM,N,K\n8,9,7",
        "In float8_e4m3fn:\nM,N,K\n8,9,7",
    ],
)
def test_unsupported_table_is_invalid(read_text, table):
    reading = read_text(f"{VALID}\n\n{table}\n")
    assert ([case.problem for case in reading.cases], len(get_invalid_reasons(reading))) == ([GEMM], 1)


@pytest.mark.parametrize(
    ("text", "attribute", "expected"),
    [
        ("All have 1x1 filters:", "filter", (1, 1)),
        ("Transposed convolutions:", "transposed", True),
        ("Non-transposed convolutions:", "transposed", False),
        ("With channels_last:", "layout", "NHWC"),
        ("## bf16 results\none\ntwo\nthree\nfour", "dtype", "bf16"),
        ("## bf16 results\nThese are fp16:", "dtype", "fp16"),
        ("## bf16 results\n## Others\none\ntwo\nthree\nfour", "dtype", "fp32"),
    ],
)
def test_text_above_a_table_applies_to_its_rows(read_problems, text, attribute, expected):
    found = read_problems(f"{text}\n\nN,C,H,W,K\n1,3,4,4,5\n")
    assert {getattr(problem, attribute) for problem in found} == {expected}


@pytest.mark.parametrize(
    "text",
    [
        "srun -N 1 -n 8 -c 16 -p gpu python train.py",
        "pytest -m 1gpu -n 4 -k 3d",
        "| input | filter | output |\n|-|-|-|\n| a.log | grep | b.log |",
    ],
)
def test_other_programs_and_tables_are_no_false_alarm(read_problems, text):
    assert read_problems(f"{VALID}\n\n{text}\n") == [GEMM]


@pytest.mark.parametrize(
    "text",
    [
        f'run() {{ {CONV} "$@"; }}',
        f"run() {{\n {CONV} $1\n}}",
        f"{CONV} $(cat flags.txt)",
        f"{CONV} `cat flags.txt`",
        f"while read ARGS; do\n{CONV} $ARGS\ndone < shapes.txt",
        f"read ARGS\n{CONV} $ARGS",
        f"ARGS=$(cat flags.txt)\n{CONV} $ARGS",
        f'if [ -n "$X" ]; then\nARGS=--bias\nfi\n{CONV} $ARGS',
        f'ARGS=(\n--bias\n1\n)\n{CONV} "${{ARGS[@]}}"',
        f'os.system(f"{CONV} {{extra}}")',
        f'command = "{CONV}" + " -u 2"',
        f'command = "{CONV} " + extra',
        f"run({CONV.split()} + extra)",
        "cat shapes.txt | xargs -L1 MIOpenDriver convfp16",
        "while read L; do\n./bin/MIOpenDriver $L\ndone",
        "$DRIVER convfp16 $L",
        'ckProfiler gemm 1 0 1 1 0 1 8 9 7 -1 -1 -1 "$@"',
        "read MORE\nckProfiler gemm 1 0 1 1 0 1 8 9 7 -1 -1 -1 $MORE",
        "read MORE\ntest_conv2d --input 1 2 3 3 --weights 2 2 1 1 $MORE",
        "benchdnn --conv --dt=f16 mb2ic8ih8oc8kh3",
        "./bin/example_gemm_xdl_fp16 1 2 1 64 64 32 32 32 64",
        "Also GEMM M=64, N=64, K=32 fp16 fails.",
        "<table><tr><th>M</th><th>N</th><th>K</th></tr>\n<tr><td>8</td><td>8</td><td>4</td></tr></table>",
        "<tr>\n<th>M</th>\n<th>N</th>\n<th>K</th>\n</tr>",
        "N=9 K=7\nM     us\n8     1.5",
        "fp16, transA=T:\n\nM,N,K\n8,9,7",
        "With batch 4:\n\nM,N,K\n8,9,7",
        "With ReLU:\n\nM,N,K\n8,9,7",
        "|M|N|K|\n|B transposed|||\n|8|9|7|",
        "M,N,K,from,to\n8,9,7,fp16,bf16",
    ],
)
def test_incompletely_read_problem_is_invalid(read_text, text):
    reading = read_text(f"{VALID}\n\n{text}\n")
    assert ([case.problem for case in reading.cases], len(get_invalid_reasons(reading))) == ([GEMM], 1)


@pytest.mark.parametrize(
    "text",
    [
        "srun -n 8 -c 16 -p 1 -t 30",
        "docker run -m 8g -u 1000 -v data -p 8888",
        "M=3\nN=5\nK=4\n| n | loss |\n|-|-|\n| 1 | 0.5 |",
        "This comes from nn.Conv2d(8, 8, 3) in our model.",
        "x = torch.randn(3)\nWe also tried `torch.matmul()` there.",
        "The GEMM with M=3, N=5, K=4 fails.",
        "cp MIOpenDriver $DESTINATION",
        "make example_gemm_xdl_fp16 -j 8",
        f"{VALID} $NEVER_ASSIGNED",
        f"read COUNT\n{VALID} -i $COUNT",
        "No bias, transA=N, batch 1:\nM,N,K\n3,5,4",
    ],
)
def test_unrelated_text_is_valid(read_problems, text):
    assert read_problems(f"{VALID}\n\n{text}\n") == [GEMM]


def test_variable_becomes_unknown_between_equal_lines(read_text):
    line = f"{VALID} $MORE\n"
    assert [entry.line for entry in read_text(f"{line}read MORE\n{line}").skipped] == [3]


def test_quoted_array_is_expanded(read_problems):
    assert read_problems('SIZES=(-m 3 -n 5)\nMORE=(-k 4)\nMIOpenDriver gemm "${SIZES[@]}" "${MORE[@]}"') == [GEMM]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("|M|N|K|\n|-|-|-|\n|**fp16**|||\n|8|8|4|\n|**bf16**|||\n|8|8|5|", ["fp16", "bf16"]),
        ("|M|N|K|\n|8|8|4|\n|**bf16**|||\n|8|8|5|", ["fp32", "bf16"]),
        ("M N K\n8 8 4\nbf16\n8 8 5", ["fp32", "bf16"]),
        ("In fp16:\nM,N,K\n8,8,4\n\nAnd these in bf16:\n8,8,5", ["fp16", "bf16"]),
        ("M,N,K\n8,8,4\nAll bf16", ["bf16"]),
        ("M,N,K,Notes\n8,8,4,bf16\n8,8,5,slow", ["bf16", "fp32"]),
    ],
)
def test_each_row_takes_the_type_of_its_section(read_problems, text, expected):
    assert [gemm.dtype for gemm in read_problems(text)] == expected


def test_unused_variable_is_a_usage_error(read_text):
    script = f"N=2\nfor K in 1; do {VALID} -n $N -m $((M + 1)); done"
    assert [case.problem.n for case in read_text(script, N="4", M="1", K="2").cases] == [4]
    with pytest.raises(UsageError, match="no input uses the variables that are set: n "):
        read_text(script, n="4", M="1")
