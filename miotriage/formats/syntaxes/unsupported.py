"""Recognises convolutions and GEMMs in syntaxes that have no reader, so that they make a run not judged."""

import re
from functools import cache
from typing import NamedTuple

from miotriage.formats.invocation import InvalidCommand


class UnsupportedSyntax(InvalidCommand):
    def __init__(self, description: str) -> None:
        super().__init__(
            f"{description} is a convolution or GEMM in a syntax that miotriage does not read; "
            "restate it as a MIOpenDriver command or in a YAML set"
        )


class _Syntax(NamedTuple):
    keyword: str  # a line without it is not searched
    pattern: str
    description: str


_ARGUMENTS = r"""(?:\.exe)?["']?,?\s+(?:\\\s+)?["']?(?!--?(?:h|help|version)\b)(?:--?[A-Za-z]|\$)"""
_BLAS_GEMM = r"[a-z]{0,3}gemm"
_DRIVER = r"(?:MIOpenDriver|ckProfiler)"
_OPERATION = r"\w{0,20}(?:conv|gemm)\w{0,20}"
_SYNTAXES = (
    _Syntax("blas", rf"hipblaslt-bench[\w-]{{0,40}}{_ARGUMENTS}", "a hipblaslt-bench command"),
    _Syntax(
        "blas",
        r"""(?:roc|hip)blas-bench[\s\S]{0,800}?(?:(?:-f|--function)[\s="',]+(?:\w*gemm|\$)|--yaml|--data\b)""",
        "a rocblas-bench or hipblas-bench command",
    ),
    _Syntax("blas", r"\[rocblaslt_matmul\]", "a call in hipBLASLt's log"),
    _Syntax("blas", rf"\b(?:roc|hip)blas_{_BLAS_GEMM}\w{{0,40}},\s?(?:[NTC]|11[123]),", "a call in rocBLAS's log"),
    _Syntax("gemm", rf"""function["']?: ["']?(?:(?:roc|hip)blas_)?{_BLAS_GEMM}""", "a rocBLAS profile or test case"),
    _Syntax("transpose_mat1", r"transpose_mat1 \w+ transpose_mat2", "the call in this BLAS error"),
    _Syntax("blas", r"\[cublasLt\w{0,20}Matmul\].{0,200}desc=|function cublas\w{0,9}[Gg]emm", "a call in cuBLAS's log"),
    _Syntax("TunableOp_", r"Gemm[A-Za-z]{0,40}TunableOp_\w{1,80}[,(] ?[ntNT]{2}_\d", "a TunableOp entry"),
    _Syntax("cutlass_profiler", rf"cutlass_profiler{_ARGUMENTS}", "a cutlass_profiler command"),
    _Syntax("_kind=", r"--(?:gemm|conv)_kind=", "cutlass_profiler's argument list"),
    _Syntax(
        "cudnn",
        r"function cudnn(?:Find)?Convolution(?:Forward|Backward(?:Data|Filter)|BiasActivation)\w*\(\) called",
        "a call in cuDNN's log",
    ),
    _Syntax("CUDNN", r"CUDNN_BACKEND_OPERATION_(?:CONVOLUTION|MATMUL)_\w*DESCRIPTOR", "an operation in cuDNN's log"),
    _Syntax('"tag"', r'"tag"\s*:\s*"(?:CONV_[FDW]|MATMUL)', "a node of a cuDNN frontend graph"),
    _Syntax("-gen", rf"(?:rocmlir|miopen)-gen{_ARGUMENTS}", "a rocmlir-gen command"),
    _Syntax("mlir-miopen", rf"mlir-miopen-driver{_ARGUMENTS}", "a mlir-miopen-driver command"),
    _Syntax("boo", r"boo[-_]driver(?:\.py)?\s+(?:conv|gemm|--?[A-Za-z])", "an iree-boo-driver command"),
    _Syntax("benchdnn", r"benchdnn(?:\.exe)?\s[^|;]{0,400}?--(?:conv|deconv|matmul|ip|brgemm)\b", "a benchdnn command"),
    _Syntax(
        "example_",
        r"(?:/|^\s*|[$#] )(?:tile_)?example_(?=\w{0,80}(?:gemm|conv))\w+(?:\s+-?\d|\s+-\w+=)"
        r"|\./(?:bin/)?example_\w{0,80}(?:gemm|conv)\w*\s*$",
        "a command of a Composable Kernel example",
    ),
    _Syntax("xargs", rf"\bxargs\s[^|;]{{0,200}}?{_DRIVER}", "a command with arguments from xargs"),
    _Syntax(
        "$",
        rf"(?:^|[;&|{{]|\bdo\b|\bexec\b)\s{{0,80}}[\w./${{}}]{{0,200}}"
        rf"(?:{_DRIVER}(?: +{_OPERATION})?|\}} +{_OPERATION})"
        r""" +"?\$(?:\(|[\w{}@*]+"? *(?:$|[;|&#>]|2>))""",
        "a command whose arguments are all in an unknown variable",
    ),
    _Syntax("op:", r"^[\s>]*(?:- )?op: (?:conv|gemm)\s*$", "a YAML mapping without `problems:` above it"),
)
KEYWORDS = tuple(dict.fromkeys(syntax.keyword for syntax in _SYNTAXES))
_compile_pattern = cache(re.compile)

MIOPEN_CALL = re.compile(r"miopenStatus_t miopen(?:Find)?Convolution(?:Forward|Backward(?:Data|Weights))(\w*)\(")
# The calls that launch a convolution. MIOpen logs a command for each of them, and none for a query.
LAUNCH_SUFFIXES = ("", "Immediate", "Algorithm")
MIOPEN_DESCRIPTOR = re.compile(r"\bd?[xw]Desc = \{?(\d{1,18}(?:, ?\d{1,18}){3,4})")


def find_unsupported(line: str) -> tuple[int, UnsupportedSyntax] | None:
    """The offset of such a syntax in the line, and its error."""
    for keyword in KEYWORDS:
        if keyword in line:
            for syntax in _SYNTAXES:
                if syntax.keyword == keyword and (match := _compile_pattern(syntax.pattern).search(line)):
                    return match.start(), UnsupportedSyntax(syntax.description)
    return None
