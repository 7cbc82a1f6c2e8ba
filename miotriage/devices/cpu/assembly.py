"""Transforms the assembly that g++ emits for a kernel."""

import re
from pathlib import Path

from miotriage.devices.cpu.rewrite import VARIABLES_SECTION

AMBIGUOUS_ALIGNMENT_SYMBOL = "miotriage_has_ambiguous_alignment"
UNCHECKED_ARRAYS_SYMBOL = "miotriage_has_unchecked_arrays"
_DESCRIPTOR = re.compile(r"^\tleaq\t\S+@TLSDESC\(%rip\).*$", re.MULTILINE)
_LOOKUP = re.compile(r"^\tcall\t\*(\S+)@TLSCALL\(%rax\)$", re.MULTILINE)
_LABEL = re.compile(r"^(\S+):$|^\t\.set\t([^,]+),", re.MULTILINE)
_CALL = re.compile(r"^\tcall\t(?!__tsan_|\S+@TLSCALL)(.*)$", re.MULTILINE)
_OWN_REGISTER_CALLEE = re.compile(r"_ZN4host.*|.*UlvE\d*_clEv(\.[\w.]+)?")  # a shim's, or a lambda without parameters
_LIBRARY_REGISTER_CALLEE = re.compile(r"miotriage_\w+|(?!\w*printf)\w*[^\Wl]")  # not variadic, indirect or long double
_INITIALIZER = re.compile(r"^\t\.quad\t_(?:GLOBAL__sub_I|sub_I)_\S*$", re.MULTILINE)
_DEVICE_REFERENCE = re.compile(r"\b(miotriage_\w+|gridDim|blockDim)@|\b(\w+)@(?:tlsgd|gottpoff|TLSDESC)")
_SIZE = re.compile(r"^\t\.size\t(\S+), (\d+)$", re.MULTILINE)
_GUARD_PREFIXES = ("_ZGV", "__tls_guard")  # of variables with a constructor, which must not run
_LOGGED_ALIGNMENT = 16
_WRITE, _VOLATILE, _STRUCT = 1, 2, 4  # abi.h's AccessMode
_HOOK = re.compile(r"^\tcall\t__tsan_(volatile_)?(read|write)(\d+|_range)@PLT$", re.MULTILINE)


def relocate_shared_memory(assembly: str) -> str:
    """Moves `__shared__` variables, compiled as thread-local ones, into the runtime's shared memory.

    There they are poisoned for each block, `extern` arrays all start at one address, and an overrun hits padding and
    guard pages instead of the process's heap. Each lookup must leave in %rax the variable's offset from the thread
    pointer, and change nothing else.
    """
    defined = _find_defined_symbols(assembly)

    def replace_lookup(match: re.Match[str]) -> str:
        symbol = match[1]
        is_static = symbol in defined or symbol == "_TLS_MODULE_BASE_"
        code = _load_thread_local("miotriage_static_shared" if is_static else "miotriage_dynamic_shared")
        return f"{code}\n\tleaq {symbol}@dtpoff(%rax), %rax" if symbol in defined else code

    return _LOOKUP.sub(replace_lookup, _DESCRIPTOR.sub("", assembly))


def separate_shared_variables(assembly: str) -> str:
    """As `relocate_shared_memory`, for a traced kernel: the runtime gives each variable an address of its own.

    It reads their sizes from the exported table, whose last row is dynamic shared memory.
    """
    sizes = dict(_SIZE.findall(assembly))
    symbols = [symbol for symbol in dict.fromkeys(_LOOKUP.findall(assembly)) if not symbol.startswith(_GUARD_PREFIXES)]
    static = [symbol for symbol in symbols if symbol in sizes]
    dynamic = [symbol for symbol in symbols if symbol not in sizes]

    def replace_lookup(match: re.Match[str]) -> str:
        if match[1] not in symbols:
            return _load_thread_local("miotriage_static_shared")
        index = static.index(match[1]) if match[1] in sizes else len(static)
        return f"{_load_thread_local('miotriage_shared_offsets')}\n\tmovq {8 * index}(%rax), %rax"

    variables = [(symbol, int(sizes[symbol])) for symbol in static]
    variables.append((dynamic[0] if len(dynamic) == 1 else "", -1))
    names, rows, logged_address = "", "", 0
    for index, (symbol, nbytes) in enumerate(variables):
        names += f'.Lshared{index}:\n\t.string "{symbol}"\n'
        rows += f"\t.quad .Lshared{index}, {logged_address}, {nbytes}\n"
        logged_address += nbytes + -nbytes % _LOGGED_ALIGNMENT
    return (
        _LOOKUP.sub(replace_lookup, _DESCRIPTOR.sub("", assembly))
        + _export_data("miotriage_shared_variable_count", f"\t.quad {len(variables)}\n")
        + _export_data("miotriage_shared_variables", rows + names)
    )


def may_pass_stack_arguments(assembly: str) -> bool:
    """Whether it has a call that `call_preserving` of runtime/calls.s cannot wrap."""
    defined = _find_defined_symbols(assembly)
    return not all(
        (_OWN_REGISTER_CALLEE if callee in defined else _LIBRARY_REGISTER_CALLEE).fullmatch(callee)
        for callee in (operand.removesuffix("@PLT") for operand in _CALL.findall(assembly))
    )


def wrap_calls(assembly: str) -> str:
    return _CALL.sub(r"\tcall_preserving \1", assembly)


def insert_hook_macros(assembly: str, max_alignment: int, vector_bytes: int) -> str:
    def replace_hook(match: re.Match[str]) -> str:
        mode = _WRITE * (match[2] == "write") + _VOLATILE * bool(match[1])
        if match[3] == "_range":
            return f"\ttrace_range {mode + _STRUCT}, 1"
        if (nbytes := int(match[3])) > max_alignment:
            return f"\tmovl ${nbytes}, %esi\n\ttrace_range {mode + _STRUCT}, {max_alignment}"
        return f"\ttrace_value {mode}, {nbytes.bit_length() - 1}"

    macros = "".join((Path(__file__).parent / "runtime" / name).read_text() for name in ("calls.s", "hooks.s"))
    return f".set .Lvector_bytes, {vector_bytes}\n{macros}{_HOOK.sub(replace_hook, assembly)}"


def export_flag(symbol: str) -> str:
    return _export_data(symbol, "\t.byte 1\n")


def remove_initializers(assembly: str) -> str:
    """The constructors of a file's host variables run in its host library only. The linker then drops their code."""
    return _INITIALIZER.sub("", assembly)


def weaken_device_references(assembly: str) -> str:
    """Host code is linked with `__device__` functions that it never calls, and without the memory that they use."""
    symbols = {match[1] or match[2] for match in _DEVICE_REFERENCE.finditer(assembly)} - _find_defined_symbols(assembly)
    return assembly + "".join(f"\t.weak {symbol}\n" for symbol in sorted(symbols))


def export_variables(assembly: str, *, is_local: bool = False) -> str:
    """Defines a symbol for the start and end addresses of the `__device__` variables."""
    section = f'\t.section {VARIABLES_SECTION},"aw"\n'
    table = _export_data("miotriage_variables", "\t.quad .Lfirst, .Lend\n")
    table = table.replace(".globl", ".local").replace("miotriage_", "miotriage_own_") if is_local else table
    return f"{section}.Lfirst:\n\t.text\n{assembly}{section}.Lend:\n{table}"


def _find_defined_symbols(assembly: str) -> set[str]:
    return {label or alias for label, alias in _LABEL.findall(assembly)}


def _export_data(symbol: str, directives: str) -> str:
    return f"\t.data\n\t.p2align 3\n\t.globl {symbol}\n{symbol}:\n{directives}"


def _load_thread_local(symbol: str) -> str:
    return f"\tmovq {symbol}@gottpoff(%rip), %rax\n\tmovq %fs:(%rax), %rax"
