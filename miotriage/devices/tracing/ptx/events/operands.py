"""Copies operands into new registers, so that an event can be logged some instructions later."""

from miotriage.devices.tracing.ptx.accesses import VARIABLE, Access, TypeLookup
from miotriage.devices.tracing.ptx.parser import parse_type_bits

_PREFIXES = {"pred": "%me_p", "b16": "%me_h", "b32": "%me_r", "b64": "%me_d"}


class Registers:
    """One function's added registers. The assembler removes the copies whose source stays unchanged."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys(_PREFIXES, 0)

    def allocate_register(self, register_type: str = "b32") -> str:
        self._counts[register_type] += 1
        return f"{_PREFIXES[register_type]}{self._counts[register_type] - 1}"

    def emit_declarations(self) -> list[str]:
        return [f".reg .{name} {_PREFIXES[name]}<{count}>;" for name, count in self._counts.items() if count]


class CodeBlock:
    """Straight-line code in which each instruction writes a new register."""

    def __init__(self, registers: Registers) -> None:
        self.statements: list[str] = []
        self.registers = registers

    def compute_value(self, opcode: str, *sources: object, result_type: str = "b32") -> str:
        result = self.registers.allocate_register(result_type)
        self.statements.append(f"{opcode} {', '.join(map(str, (result, *sources)))};")
        return result

    def compute_predicate(self, opcode: str, *sources: object) -> str:
        return self.compute_value(opcode, *sources, result_type="pred")

    def combine_predicates(self, first: str | None, second: str) -> str:
        return self.compute_predicate("and.pred", first, second) if first else second

    def split_halves(self, wide: str) -> list[str]:
        low, high = self.registers.allocate_register(), self.registers.allocate_register()
        self.statements.append(f"mov.b64 {{{low}, {high}}}, {wide};")
        return [low, high]


class OperandCopier(CodeBlock):
    """The code before an instruction. Each method returns an operand that keeps the value."""

    def __init__(self, registers: Registers, get_register_type: TypeLookup) -> None:
        super().__init__(registers)
        self.word_count = 0  # of the 32-bit registers that the copies occupy
        self._get_register_type = get_register_type

    def copy_word(self, operand: str) -> str:
        if self._get_register_type(operand) is None and not operand.startswith("%"):
            return operand
        self.word_count += 1
        return self.compute_value("mov.b32", operand)

    def copy_wide(self, operand: str) -> str:
        self.word_count += 2
        return self.compute_value("mov.b64", operand, result_type="b64")

    def copy_predicate(self, operand: str) -> str:
        self.word_count += 1
        return (
            self.compute_predicate("not.pred", operand[1:])
            if operand.startswith("!")
            else self.compute_predicate("mov.pred", operand)
        )

    def copy_low_word(self, operand: str) -> str:
        """Of an address, which may be a variable or a register of either width."""
        self.word_count += 1
        if self._get_register_type(operand) == VARIABLE:
            return self.compute_value("mov.u32", operand)
        return self.compute_value("cvt.u32.u64" if self._get_bits(operand) == 64 else "mov.b32", operand)

    def copy_data(self, operand: str, access: Access) -> list[tuple[str, int]]:
        """The elements that `st` stores, as 32-bit operands with the number of their valid low bits."""
        elements = [element.strip() for element in operand.strip("{}").split(",")]
        bits = access.size * 8 // len(elements)
        return [(word, min(bits, 32)) for element in elements for word in self._copy_element(element, bits)]

    def copy_fragment(self, operand: str) -> list[tuple[str, int]]:
        """As `copy_data`, for the registers of a matrix store."""
        elements = [element.strip() for element in operand.strip("{}").split(",")]
        return [(word, 32) for name in elements for word in self._copy_element(name, self._get_bits(name) or 32)]

    def _copy_element(self, element: str, bits: int) -> list[str]:
        """A register may be wider than the `bits` that are stored from it."""
        register_bits = self._get_bits(element) or max(bits, 32)
        self.word_count += max(bits // 32, 1)
        if element == "_":
            return ["0"] * max(bits // 32, 1)
        if register_bits == 128:
            halves = self.registers.allocate_register("b64"), self.registers.allocate_register("b64")
            self.statements.append(f"mov.b128 {{{', '.join(halves)}}}, {element};")
            return [word for half in halves for word in self.split_halves(half)]
        if register_bits == 64:
            return self.split_halves(self.compute_value("mov.b64", element, result_type="b64"))[: max(bits // 32, 1)]
        if register_bits == 16:
            return [self.compute_value("mov.b32", f"{{{element}, {element}}}")]
        return [self.compute_value("cvt.u32.u8" if register_bits == 8 else "mov.b32", element)]

    def _get_bits(self, operand: str) -> int | None:
        return parse_type_bits(self._get_register_type(operand) or "")
