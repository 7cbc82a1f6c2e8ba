"""Reads a prebuilt library's symbols, and declares one of its functions in C++."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from miotriage.devices.arguments import get_gpu_address
from miotriage.devices.errors import CompileError, KernelArgumentError
from miotriage.devices.host.program import split_name
from miotriage.devices.toolchain import run_process

_BUILTIN_TYPE = re.compile(r"(?:(?:unsigned|signed|char|short|int|long|float|double|bool) ?)+(?:const&)?")
_FUNCTION = re.compile(r"^(\w+) [TtWi] (.+)$", re.MULTILINE)
_RELOCATION = re.compile(r"^(\w+) +\w+ R_\w+_(?:JUMP_SLOT|GLOB_DAT) +\w+ +(\w+)", re.MULTILINE)
_FLOAT_TYPES = {"float32": "float", "float64": "double"}


class Export(NamedTuple):
    symbol: str
    declaration: str  # demangled
    parameters: list[str] | None  # None for a C function


class SymbolTable:
    """Offsets are relative to the library's load address."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def find_export(self, name: str, argument_count: int) -> Export:
        function, parameters = split_name(name)
        pattern = re.compile(rf"(?:^|[ *&]){' ?'.join(map(re.escape, function.replace(' ', '')))}$")
        named = [export for export in self._exports if pattern.search(split_name(export.declaration)[0])]
        if not named:
            raise CompileError(f"{self._path} exports no function {function}")
        matches = named
        if parameters is not None:
            expected = list(map(_normalize_type, split_parameters(parameters)))
            matches = [e for e in named if e.parameters is None or list(map(_normalize_type, e.parameters)) == expected]
        elif len(named) > 1:
            matches = [export for export in named if len(export.parameters or ()) == argument_count]
        if len(matches) != 1:
            declarations = "; ".join(export.declaration for export in named)
            raise CompileError(f"{self._path}: {name} must be spelled as one of: {declarations}")
        return matches[0]

    @cached_property
    def definitions(self) -> dict[str, int]:
        """The offset of each function, including hidden ones unless the library is stripped."""
        return {symbol: int(offset, 16) for offset, symbol in self._list_functions()}

    @cached_property
    def imports(self) -> list[tuple[str, int]]:
        """The symbol and the offset of each entry of the global offset table."""
        relocations = _RELOCATION.findall(run_process(("readelf",), "-rW", str(self._path)).stdout)
        return [(symbol, int(offset, 16)) for offset, symbol in relocations]

    @cached_property
    def _exports(self) -> list[Export]:
        exports = []
        for (_, symbol), (_, text) in zip(self._list_functions("-D"), self._list_functions("-DC"), strict=True):
            parameters = split_name(declaration := text.partition("@")[0])[1]
            types = None if parameters is None else split_parameters(parameters)
            exports.append(Export(symbol.partition("@")[0], declaration, types))
        return exports

    def _list_functions(self, *options: str) -> list[tuple[str, str]]:
        return _FUNCTION.findall(run_process(("nm", "-p", "--defined-only"), *options, str(self._path)).stdout)


def split_parameters(text: str) -> list[str]:
    parameters, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and not depth:
            parameters.append("")
        else:
            parameters[-1] += character
    return [parameter.strip() for parameter in parameters if parameter.strip() not in ("", "void")]


def format_declaration(export: Export, arguments: Sequence[Any], result: Any) -> str:
    """C++ that defines the function pointer type `Exported`. What the symbol does not encode comes from `arguments`."""
    declared = export.parameters or [""] * len(arguments)
    if export.parameters is not None and len(export.parameters) != len(arguments):
        count = len(export.parameters)
        raise KernelArgumentError(f"{export.declaration} takes {count} arguments and was given {len(arguments)}")
    structs: list[str] = []
    types = []
    for number, (parameter, argument) in enumerate(zip(declared, arguments, strict=True), 1):
        if not (type_name := _format_parameter(parameter, argument, structs)):
            raise KernelArgumentError(
                f"argument {number} of {export.declaration} is a {type(argument).__name__}, and the library does not "
                "record the parameter's type: pass an array, an int, or a NumPy scalar such as np.float32(alpha)"
            )
        types.append(type_name)
    result_type = "void" if result is None else _format_dtype(np.dtype(result), structs)
    return f"#include <stdint.h>\n{''.join(structs)}using Exported = {result_type} (*)({', '.join(types)});\n"


def _format_parameter(parameter: str, argument: Any, structs: list[str]) -> str | None:
    if _BUILTIN_TYPE.fullmatch(parameter):
        return parameter
    is_struct = isinstance(argument, np.ndarray) and argument.dtype.names and argument.size == 1
    is_value = is_struct or isinstance(argument, np.generic)
    if is_value and parameter.endswith("const&"):
        return f"{_format_dtype(argument.dtype, structs)} const&"
    if parameter.endswith(("*", "&", ")")):
        return "void*"
    if is_value:
        return _format_dtype(argument.dtype, structs)
    if argument is None or isinstance(argument, np.ndarray) or get_gpu_address(argument) is not None:
        return "void*"
    return "int64_t" if isinstance(argument, int) else None


def _format_dtype(dtype: np.dtype, structs: list[str]) -> str:
    """A type that is passed in the same registers. `__half` and its relatives are structs of one integer."""
    if dtype.name in _FLOAT_TYPES:
        return _FLOAT_TYPES[dtype.name]
    if dtype.kind == "b":
        return "bool"
    if dtype.subdtype:
        members = f"{_format_dtype(dtype.base, structs)} items[{dtype.itemsize // dtype.base.itemsize}];"
    elif dtype.names:
        members = " ".join(f"{_format_dtype(dtype[i], structs)} member{i};" for i in range(len(dtype.names)))
        if dtype.itemsize > 16:  # it is passed in memory, so only its size matters
            members = f"char bytes[{dtype.itemsize}];"
    elif dtype.itemsize in (1, 2, 4, 8):
        return f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"
    else:
        members = f"char bytes[{dtype.itemsize}];"
    structs.append(f"struct Struct{len(structs)} {{ {members} }};\n")
    return f"Struct{len(structs) - 1}"


def _normalize_type(text: str) -> str:
    """A demangler writes `const float*` as `float const*`."""
    return re.sub(r"\bconst\b|\s", "", text)
