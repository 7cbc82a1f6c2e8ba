"""C++ symbol names."""

import ctypes
from functools import cache


@cache
def demangle_symbol(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()
