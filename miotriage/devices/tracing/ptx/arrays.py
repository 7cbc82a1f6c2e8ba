"""The shared and local arrays of a kernel, and their extents."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from miotriage.devices.tracing.ptx.accesses import Space
from miotriage.devices.tracing.ptx.parser import Function, Instruction, Variable, parse_constant
from miotriage.devices.tracing.symbols import demangle_symbol

# The compiler merges a function's local arrays into one variable, and forms the address of each with `add.u64` on a
# frame register. Its pointer arithmetic uses `add.s64`.
FRAME_REGISTERS = ("%SP", "%SPL")
_FRAME_PREFIX = "__local_depot"


@dataclass(frozen=True)
class Array:
    space: Space
    symbol: str
    start: int  # relative to `symbol`
    size: int | None  # None for dynamic shared memory

    @property
    def name(self) -> str | None:
        """PTX does not name the arrays of a frame."""
        return None if self.is_in_frame else _demangle_variable(self.symbol)

    @property
    def is_in_frame(self) -> bool:
        return self.symbol.startswith(_FRAME_PREFIX)


def list_arrays(variables: Iterable[Variable], space: Space) -> list[Array]:
    """One for each variable, so a frame counts as a whole."""
    return [Array(space, variable.name, 0, variable.size) for variable in variables if variable.space == space]


def list_local_arrays(function: Function) -> list[Array]:
    """An array of the frame extends to the start of the next, so it includes the padding between them."""
    starts = {parse_frame_offset(instruction) or 0 for instruction in function.instructions if instruction}
    arrays: list[Array] = []
    for variable in list_arrays(function.variables, "local"):
        limits = sorted({0, variable.size or 0, *(starts if variable.is_in_frame else ())})
        arrays += (replace(variable, start=start, size=end - start) for start, end in pairwise(limits))
    return arrays


def parse_frame_offset(instruction: Instruction) -> int | None:
    """The start of the frame's array whose address `instruction` forms, if it does."""
    is_frame_address = instruction.opcode == "add.u64" and instruction.operands[1] in FRAME_REGISTERS
    return parse_constant(instruction.operands[2]) if is_frame_address else None


def _demangle_variable(symbol: str) -> str:
    """The unqualified source name."""
    name = re.search(r"([\w$]+)(<[^()]*>)?$", demangle_symbol(symbol))
    return name[1] if name else symbol
