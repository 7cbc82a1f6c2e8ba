"""A problem with the metadata of the input that requested it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from miotriage.problems.dtypes import DTYPES
from miotriage.problems.kinds import Problem


class Distribution(NamedTuple):
    """How the real-valued data of one tensor is drawn."""

    kind: str = "normal"  # or "uniform", on [-scale, scale]
    seed: int = 0
    scale: float = 1.0


@dataclass(frozen=True)
class Case:
    """Only `problem` determines the computation; the other fields are metadata."""

    problem: Problem
    source: str = ""
    line: int = 0
    name: str | None = None
    preset: str | None = None
    weight: int = 1  # the call count
    environment: Mapping[str, str] = field(default_factory=dict)  # the MIOPEN_* variables in front of its command
    solvers: tuple[str, ...] = ()  # every solver that it was pinned to
    data: Mapping[str, Distribution] = field(default_factory=dict)  # by tensor name
    flops: int | None = None  # the source's own counts for rates, where it gives them
    bytes_moved: int | None = None
    # Each distinct combination of settings, where `environment` and `solvers` do not state them. See settings.py.
    variants: tuple[Mapping[str, str], ...] = ()


def create_subnormal_data(problem: Problem) -> dict[str, Distribution]:
    """For `Case.data`: makes the first factor subnormal, so that a kernel that flushes subnormals to zero fails."""
    factor = problem.reductions[0].factors[0]
    assert factor.tensor is not None
    dtypes = factor.dtype, *(problem.compute or ())[:1]
    return {factor.tensor: Distribution(scale=max(DTYPES[dtype].smallest_normal for dtype in dtypes) / 4)}
