"""Immutable problem definitions, their tensors and their cost."""

from miotriage.problems.case import Case, Distribution
from miotriage.problems.checks import InvalidProblemError
from miotriage.problems.conv import DIRECTIONS, Conv
from miotriage.problems.dtypes import DTYPES, DType
from miotriage.problems.epilogue import Epilogue
from miotriage.problems.gemm import Gemm
from miotriage.problems.kinds import Problem, decode_problem
from miotriage.problems.reduction import Operand, Reduction
from miotriage.problems.tensor import Tensor

__all__ = [
    "DIRECTIONS",
    "DTYPES",
    "Case",
    "Conv",
    "DType",
    "Distribution",
    "Epilogue",
    "Gemm",
    "InvalidProblemError",
    "Operand",
    "Problem",
    "Reduction",
    "Tensor",
    "decode_problem",
]
