"""A batched matrix product."""

from dataclasses import dataclass
from typing import ClassVar

from miotriage.problems.base import BaseProblem, cache_recent_results
from miotriage.problems.checks import require_condition, require_integers, require_one_of
from miotriage.problems.reduction import Operand, Reduction
from miotriage.problems.tensor import Tensor

_MATRICES = ("a", "b", "y")
_MAX_STRIDE = 2**62


@dataclass(frozen=True, kw_only=True)
class Gemm(BaseProblem):
    """y (batch, m, n) = a (batch, m, k) times b (batch, k, n). A `trans` matrix is stored column by column."""

    op: ClassVar[str] = "gemm"

    m: int
    n: int
    k: int
    batch: int = 1
    b_dtype: str = ""
    trans_a: bool = False
    trans_b: bool = False
    trans_y: bool = False
    row_strides: tuple[int, ...] = ()  # elements between stored rows of a, b and y; negative means packed
    batch_strides: tuple[int, ...] = ()  # likewise between matrices; 0 shares one input among the batch

    def __post_init__(self) -> None:
        for name in ("m", "n", "k", "batch"):
            require_integers(name, getattr(self, name))
        for name in _MATRICES:
            require_one_of(f"trans_{name}", getattr(self, f"trans_{name}"), (False, True))
        self._normalize_common_fields("b_dtype")
        stored = self.stored_shapes
        self._normalize_strides("row_strides", [length for _, length in stored])
        if self.batch == 1:
            object.__setattr__(self, "batch_strides", ())
        packed = [rows * step for (rows, _), step in zip(stored, self.row_strides, strict=True)]
        self._normalize_strides("batch_strides", packed)
        for name, (rows, length), step, batch_step in zip(
            _MATRICES, stored, self.row_strides, self.batch_strides, strict=True
        ):
            require_condition(
                step >= length, f"the row stride of {name}, {step}, is less than its rows' length, {length}"
            )
            is_disjoint = batch_step >= (rows - 1) * step + length or (batch_step == 0 and name != "y")
            require_condition(is_disjoint, f"the batch stride of {name}, {batch_step}, makes its matrices overlap")

    def _normalize_strides(self, name: str, packed: list[int]) -> None:
        self._set_default(name, (-1, -1, -1))
        strides = getattr(self, name)
        require_condition(
            isinstance(strides, tuple) and len(strides) == 3, f"{name} must list 3 values: for a, b and y"
        )
        require_integers(name, *strides, minimum=-_MAX_STRIDE, maximum=_MAX_STRIDE)
        normalized = tuple(default if step < 0 else step for step, default in zip(strides, packed, strict=True))
        object.__setattr__(self, name, normalized)

    @property
    def stored_shapes(self) -> list[tuple[int, int]]:
        """The number of stored rows and their length, for a, b and y."""
        return [(columns, rows) if trans else (rows, columns) for rows, columns, trans in self._matrices]

    @property
    def _matrices(self) -> list[tuple[int, int, bool]]:
        return [(self.m, self.k, self.trans_a), (self.k, self.n, self.trans_b), (self.m, self.n, self.trans_y)]

    @property
    @cache_recent_results
    def tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for index, (rows, columns, trans) in enumerate(self._matrices):
            name, step = _MATRICES[index], self.row_strides[index]
            dtype = (self.dtype, self.b_dtype, self.y_dtype)[index]
            strides = (self.batch_strides[index], *((1, step) if trans else (step, 1)))
            axes = ("matrix", "row", "column")
            tensors[name] = Tensor(name, dtype, (self.batch, rows, columns), strides, axes, name == "y")
        like_y = tensors["y"]._replace(written=False)
        if self.epilogue and self.epilogue.bias:
            shape, steps, names = {
                "channel": ((self.n,), (1,), ("column",)),
                "scalar": ((1,), (1,), ("value",)),
                "row": ((self.m, 1), (1, 1), ("row", "column")),
                "full": (like_y.shape, like_y.strides, like_y.axes),
            }[self.epilogue.bias]
            tensors["bias"] = Tensor("bias", self.y_dtype, shape, steps, names, False)
        if self.epilogue and self.epilogue.residual:
            tensors["residual"] = like_y._replace(name="residual")
        return tensors

    @property
    @cache_recent_results
    def reductions(self) -> tuple[Reduction, ...]:
        tensors = self.tensors
        y = _create_operand(tensors["y"], outer=1, channel=2)
        main = Reduction(
            "fwd", _create_operand(tensors["a"], 1, 2), _create_operand(tensors["b"], 2, 1), y, epilogue=self.epilogue
        )
        if self.epilogue and self.epilogue.bias:
            strides = {"channel": (0, 0, 1), "scalar": (0, 0, 0), "row": (1, 0, 0), "full": y.strides[:3]}
            main = main._replace(bias=y._replace(tensor="bias", strides=(*strides[self.epilogue.bias], 0, 0, 0)))
        if "residual" in tensors:
            main = main._replace(residual=y._replace(tensor="residual"))
        return (main,)

    def _get_specific_features(self) -> dict[str, bool]:
        tensors = self.tensors
        return {"strided": any(tensors[name].extent != tensors[name].size for name in _MATRICES)}


def _create_operand(matrix: Tensor, outer: int, channel: int) -> Operand:
    order = (outer, 0, channel)
    shape = (*(matrix.shape[axis] for axis in order), 1, 1, 1)
    return Operand(matrix.name, matrix.dtype, shape, (*(matrix.strides[axis] for axis in order), 0, 0, 0))
