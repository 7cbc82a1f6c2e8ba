"""The base class of `Conv` and `Gemm`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, KeysView
from copy import copy
from dataclasses import dataclass, fields
from functools import cache, lru_cache, wraps
from typing import Any, ClassVar

from miotriage.problems.checks import require_condition, require_integers, require_one_of
from miotriage.problems.dtypes import DTYPES
from miotriage.problems.epilogue import Epilogue
from miotriage.problems.reduction import Reduction
from miotriage.problems.tensor import Tensor

FEATURES = ("mixed_layouts", "mixed_dtypes", "strided", "uneven_pad", "epilogue", "bias_gradient")


def cache_recent_results[P, T](method: Callable[[P], T]) -> Callable[[P], T]:
    """Caches the last 16 results, which a trial requests repeatedly. A cache per problem would take too much memory."""
    cached = lru_cache(maxsize=16)(method)
    latest: tuple[Any, Any] = None, None

    @wraps(method)
    def get_result(problem: P) -> T:
        nonlocal latest
        entry = latest
        if entry[0] is not problem:  # hashing and comparing a problem take longer than copying the result
            entry = latest = problem, cached(problem)
        return copy(entry[1])

    return get_result


@cache
def get_field_names(problem_type: type) -> KeysView[str]:
    return dict.fromkeys(field.name for field in fields(problem_type)).keys()


@dataclass(frozen=True, kw_only=True)
class BaseProblem(ABC):
    """Construction validates and fills in defaults, so equal computations are equal objects."""

    op: ClassVar[str]

    dtype: str = "fp32"
    y_dtype: str = ""
    compute: tuple[str, ...] | None = None  # narrower types that the two factors are multiplied in
    epilogue: Epilogue | None = None
    index_bits: int = 32
    split_k: int = 1  # above 1, the sum is to be split into that many parts; 1 leaves it to the kernel

    @property
    @abstractmethod
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor that a target receives, by its name in `t`."""

    @property
    @abstractmethod
    def reductions(self) -> tuple[Reduction, ...]:
        """One per written tensor, the main one first."""

    @property
    def features(self) -> frozenset[str]:
        """A target receives the problem only if its `FEATURES` include all of these."""
        present = self._get_specific_features() | {
            "mixed_dtypes": len({tensor.dtype for tensor in self.tensors.values()}) > 1 or self.compute is not None,
            "epilogue": self.epilogue is not None,
        }
        return frozenset(name for name, applies in present.items() if applies)

    @property
    def implicit_buffers(self) -> dict[str, tuple[int, str]]:
        """The element count and dtype of each buffer that a kernel may index although it is not a tensor."""
        return {}

    @property
    def flops(self) -> int:
        return self.reductions[0].flops

    @property
    @cache_recent_results
    def nbytes(self) -> int:
        """The total size of the tensors, gaps included."""
        return sum(tensor.nbytes for tensor in self.tensors.values())

    @property
    def bytes_moved(self) -> int:
        """Each element once, without the gaps of strided tensors."""
        return sum(tensor.size * DTYPES[tensor.dtype].itemsize for tensor in self.tensors.values())

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {"op": self.op}
        values = vars(self)
        for name in get_field_names(type(self)):
            record[name] = list(value) if type(value := values[name]) is tuple else value
        record["epilogue"] = self.epilogue and dict(vars(self.epilogue))
        return record

    @abstractmethod
    def _get_specific_features(self) -> dict[str, bool]: ...

    def _set_default(self, name: str, value: object) -> None:
        if getattr(self, name) in ("", ()):
            object.__setattr__(self, name, value)

    def _normalize_common_fields(self, second_dtype: str) -> None:
        for name in ("dtype", second_dtype, "y_dtype"):
            self._set_default(name, self.dtype)
            require_one_of(name, getattr(self, name), DTYPES)
        integer_flags = {DTYPES[getattr(self, name)].integer for name in ("dtype", second_dtype, "y_dtype")}
        require_condition(len(integer_flags) == 1, "integer and floating-point tensors cannot be mixed")
        if self.compute is not None:
            require_condition(isinstance(self.compute, tuple) and len(self.compute) == 2, "compute must name two types")
            for dtype in self.compute:
                require_one_of("compute", dtype, DTYPES)
        require_one_of("index_bits", self.index_bits, (32, 64))
        require_integers("split_k", self.split_k)
        require_condition(isinstance(self.epilogue, Epilogue | None), "epilogue must be an Epilogue or None")
        if self.epilogue and self.epilogue == Epilogue():
            object.__setattr__(self, "epilogue", None)
