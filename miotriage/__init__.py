"""Regression triage for GPU convolution and GEMM kernels. docs/python-api.md describes the names below."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from miotriage.api import Case, Conv, Gemm, Target, UsageError, bisect, compare, read_problems, run
    from miotriage.version import __version__ as __version__

__all__ = ["Case", "Conv", "Gemm", "Target", "UsageError", "bisect", "compare", "read_problems", "run"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that the commands start quickly."""
    if name == "__version__":
        from miotriage.version import __version__

        return __version__
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from miotriage import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
