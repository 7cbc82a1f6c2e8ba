"""Distinguishes a mistake in a target's Python from a failure of the kernel or library that it calls."""

import ctypes
import dis

from miotriage.targets.python.launcher import is_users_code

# Libraries report a failed launch as a RuntimeError or as a class of their own.
_PROGRAMMING_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NameError,
    OSError,
    RecursionError,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
    ctypes.ArgumentError,
)


def is_launcher_error(error: BaseException, *, has_launched: bool) -> bool:
    """`has_launched` is true if the call had already launched a kernel through `device.kernel`."""
    if not isinstance(error, Exception):  # such as SystemExit, which no failed launch raises
        return True
    return isinstance(error, _PROGRAMMING_ERRORS) or (not has_launched and _is_raised_by_target(error))


def _is_raised_by_target(error: BaseException) -> bool:
    """An extension module's exception has the target's frame innermost too, but at a call instead of a `raise`."""
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    if not innermost or not is_users_code(innermost.tb_frame.f_code.co_filename):
        return False
    return dis.opname[innermost.tb_frame.f_code.co_code[innermost.tb_lasti]] == "RAISE_VARARGS"
