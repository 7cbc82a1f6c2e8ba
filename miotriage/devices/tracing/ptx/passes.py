"""The interface by which a further instrumentation pass adds code to a traced kernel."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from miotriage.devices.tracing.ptx.accesses import Access, TypeLookup
from miotriage.devices.tracing.ptx.parser import Function, Instruction, Line


class CheckedAccess(NamedTuple):
    access: Access
    invalid: str | None = None  # a predicate that holds if the access is out of bounds; None if it has no check
    array: str | None = None  # the source name of its shared array, if only one is possible
    byte_count: str | None = None  # the 32-bit operand with the size of a bulk or TMA copy; 0 if unknown


@dataclass(frozen=True)
class InstructionContext:
    """The registers that `accesses` names hold their values in the code before and after the instruction."""

    instruction: Instruction  # as the compiler emitted it, with its original guard and addresses
    line: Line | None
    accesses: tuple[CheckedAccess, ...]
    has_unknown_access: bool
    get_register_type: TypeLookup


class InstrumentationPass(Protocol):
    """Its registers and labels must not begin with %mt_ or $mt_."""

    def begin_function(self, function: Function) -> None: ...

    def instrument_instruction(self, context: InstructionContext) -> tuple[str, str]:
        """The code before and the code after the instruction. It is called for each one, in text order."""

    def emit_prologue(self, function: Function) -> str:
        """The code at the start of `function`. It is called after the function's last instruction."""

    def emit_declarations(self) -> str:
        """Module-scope declarations. It is called after the last function."""
