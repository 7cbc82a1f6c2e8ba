"""The `Operation` of matrix products."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from random import Random

from miotriage.problems.base import cache_recent_results
from miotriage.problems.gemm import Gemm
from miotriage.problems.operations.base import (
    MAXIMUM_TERMS,
    Fields,
    MatrixView,
    Mutation,
    Operation,
    Term,
    Trait,
    create_grid_terms,
)

# Strides are parameterized as the unused elements after each row and each matrix, so that they follow the sizes.
_ROW_GAPS = ("row_gap_a", "row_gap_b", "row_gap_y")
_BATCH_GAPS = ("batch_gap_a", "batch_gap_b", "batch_gap_y")
_SIZES = ("batch", "m", "n", "k")


class GemmOperation(Operation[Gemm]):
    second_dtype_field = "b_dtype"
    batch_parameter = "batch"
    long_parameters = ("k", "k")
    scalable_tensors = ("y", "a", "b")
    zero_based_parameters = frozenset(_ROW_GAPS + _BATCH_GAPS)

    @staticmethod
    @cache_recent_results
    def get_parameters(problem: Gemm) -> dict[str, int]:
        values = {name: getattr(problem, name) for name in _SIZES}
        for index, (rows, length) in enumerate(problem.stored_shapes):
            values[_ROW_GAPS[index]] = problem.row_strides[index] - length
            values[_BATCH_GAPS[index]] = problem.batch_strides[index] - rows * problem.row_strides[index]
        return {name: value for name, value in values.items() if value > 0}

    def _create_problem(self, problem: Gemm, values: dict[str, int], fields: Fields) -> Gemm:
        sizes = {name: values[name] for name in _SIZES}
        packed = replace(problem, **{**sizes, "row_strides": (), "batch_strides": (), **fields})
        row_strides, batch_strides = [], []
        for index, (rows, length) in enumerate(packed.stored_shapes):
            row_strides.append(length + values.get(_ROW_GAPS[index], 0))
            is_broadcast = problem.batch_strides[index] == 0
            batch_strides.append(0 if is_broadcast else rows * row_strides[-1] + values.get(_BATCH_GAPS[index], 0))
        return replace(packed, row_strides=tuple(row_strides), batch_strides=tuple(batch_strides))

    def get_tiled_sizes(self, problem: Gemm) -> dict[str, int]:
        return {name: getattr(problem, name) for name in _SIZES}

    def get_direction(self, problem: Gemm) -> str:
        return "gemm"

    def estimate_work(self, problem: Gemm) -> int:
        return problem.flops + 16 * problem.nbytes

    def list_simplifications(self, problem: Gemm) -> Iterator[Gemm | None]:
        changes = [*self._list_common_simplifications(problem), *({f"trans_{name}": False} for name in "aby")]
        yield from (self.replace_parameters(problem, {}, **fields) for fields in changes)
        if 0 in problem.batch_strides:
            yield replace(problem, batch_strides=())

    def count_options(self, problem: Gemm) -> int:
        return sum((problem.trans_a, problem.trans_b, problem.trans_y, 0 in problem.batch_strides))

    def list_mutations(self) -> list[Mutation[Gemm]]:
        return [Mutation("other_layout", 2, self._transpose_matrix), Mutation("gaps", 2, self._add_gap)]

    def _transpose_matrix(self, gemm: Gemm, rng: Random) -> Gemm | None:
        name = rng.choice(("trans_a", "trans_b", "trans_a", "trans_b", "trans_y"))
        return self.replace_parameters(gemm, {}, **{name: not getattr(gemm, name)})

    def _add_gap(self, gemm: Gemm, rng: Random) -> Gemm | None:
        """A stride above the packed one makes rows or matrices start at unaligned addresses."""
        name = rng.choice(_ROW_GAPS + _BATCH_GAPS if gemm.batch > 1 else _ROW_GAPS)
        return self.replace_parameters(gemm, {name: rng.choice((1, 1, 2, 3, 8))})

    def list_traits(self, problem: Gemm) -> list[Trait]:
        return [("layout", problem.trans_a, problem.trans_b, problem.trans_y)]

    def get_matrix_view(self, problem: Gemm, tensor: str) -> MatrixView:
        row, column, absent = list({"a": "mkn", "b": "knm", "y": "mnk"}[tensor])
        return MatrixView([row, "batch"] if problem.batch > 1 else [row], column, [absent])

    def list_rule_terms(self, problems: Sequence[Gemm]) -> Iterator[Term]:
        sizes: dict[str, float] = {"m": 0, "n": 0, "k": 0, "batch": 0, "m*n": 2, "m*k": 2, "n*k": 2, "m*n*k": 4}
        sizes |= {"batch*m": 4, "batch*m*n": 2.5, "batch*m*k": 2.5, "batch*n*k": 2.5}
        for name in "aby":
            sizes |= {f"ld{name}": 1.5, f"batch_stride_{name}": 3, f"{name}_size": 3, f"{name}_bytes": 3.5}
        yield from (Term(text, "size", cost) for text, cost in sizes.items())
        yield from MAXIMUM_TERMS
        yield from (Term(f"{left} ? {right}", "relation", 2.5) for left, right in combinations("mnk", 2))
        strides = ("lda ? k", "lda ? m", "ldb ? n", "ldb ? k", "ldy ? n", "ldy ? m")
        yield from (Term(text, "relation", 2.5) for text in strides)
        yield Term("k % split_k", "amount", 2)
        yield from create_grid_terms("m", "n")

    def format_rule_scope(self, problem: Gemm) -> str:
        return "op == 'gemm'"

    def compute_variant_key(self, problem: Gemm) -> tuple[object, ...]:
        return replace(problem, m=1, n=1, k=1, batch=1, row_strides=(), batch_strides=()), problem.features

    def list_layout_changes(self, problem: Gemm, known_problems: Iterable[Gemm]) -> list[Fields]:
        return [{name: not getattr(problem, name)} for name in ("trans_a", "trans_b")]

    def list_optional_parameters(self, problem: Gemm) -> Iterable[str]:
        return _ROW_GAPS if "strided" in problem.features else ()
