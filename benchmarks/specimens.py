"""The specimens, and the predicate with which each declares the problems that trigger its defect."""

from collections.abc import Callable
from functools import cache

from miotriage.locations import KERNELS
from miotriage.problems import Problem
from miotriage.targets.python.launcher import PythonLauncher

CORRECT_GEMM = "tiled_gemm"
_SOURCES = {path.parent.name: path.read_text() for path in sorted(KERNELS.glob("specimens/*/target.py"))}
GEMM_SPECIMENS = [name for name, source in _SOURCES.items() if f"specimens/{CORRECT_GEMM}" in source]
CONV_SPECIMENS = [name for name in _SOURCES if name not in (CORRECT_GEMM, *GEMM_SPECIMENS)]


@cache
def get_trigger(name: str) -> Callable[[Problem], bool]:
    module = PythonLauncher(KERNELS / "specimens" / name).module
    trigger: Callable[[Problem], bool] = getattr(module, "fails", None) or module.loses_accuracy
    return trigger
