"""Keeps a user's macros, such as `T` or `N`, from changing the shim headers."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

_DEFINITION = re.compile(rb"#\s*define\s+([A-Za-z]\w*)")


def write_macro_guards(output_directory: Path, files: Iterable[Path], flags: list[str], shims: Path) -> None:
    """Writes the two headers that the shims include first and last."""
    names = set(re.findall(r"(?:^| )-D ?([A-Za-z]\w*)", " ".join(flags))).union(*map(_list_macros, files))
    names -= {"NDEBUG", *_list_shim_macros(shims)}
    hidden = sorted(name for name in names if not name.startswith("MIOTRIAGE_"))
    (output_directory / "hide_user_macros.h").write_text(
        "".join(f'#pragma push_macro("{n}")\n#undef {n}\n' for n in hidden)
    )
    (output_directory / "show_user_macros.h").write_text("".join(f'#pragma pop_macro("{n}")\n' for n in hidden))


def _list_macros(file: Path) -> set[str]:
    return {name.decode() for name in _DEFINITION.findall(file.read_bytes())}


@functools.cache
def _list_shim_macros(shims: Path) -> set[str]:
    return {name for file in shims.rglob("*.h") for name in _list_macros(file)}
