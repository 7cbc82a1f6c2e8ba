"""What the search algorithms know about each operation. A new operation is one module and one row of OPERATIONS."""

from typing import Any

from miotriage.problems.kinds import Problem
from miotriage.problems.operations.base import Operation
from miotriage.problems.operations.conv import ConvOperation
from miotriage.problems.operations.gemm import GemmOperation

OPERATIONS: dict[str, Operation[Any]] = {
    "conv": ConvOperation(),
    "gemm": GemmOperation(),
}


def get_operation(problem: Problem) -> Operation[Problem]:
    return OPERATIONS[problem.op]
