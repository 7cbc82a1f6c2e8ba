"""Coverage of the traits of problems: how often each was proposed, and its pass rate."""

from collections import Counter
from math import prod

from miotriage.problems import Problem
from miotriage.problems.operations import get_operation
from miotriage.problems.operations.base import Trait

_MAX_ALIGNMENT = 64
_PRIOR_PASS_COUNT = 0.5  # a pseudocount for every trait


class CoverageStatistics:
    def __init__(self) -> None:
        self._proposal_counts: Counter[Trait] = Counter()
        self._result_counts: Counter[Trait] = Counter()
        self._pass_counts: Counter[Trait] = Counter()

    def record_proposal(self, traits: list[Trait]) -> None:
        self._proposal_counts.update(traits)

    def record_result(self, traits: list[Trait], passed: bool) -> None:
        self._result_counts.update(traits)
        if passed:
            self._pass_counts.update(traits)

    def compute_novelty(self, traits: list[Trait]) -> float:
        return sum(1 / (1 + self._proposal_counts[trait]) for trait in traits)

    def estimate_pass_rate(self, traits: list[Trait]) -> float:
        """The minimum over `traits`. A low rate suggests an unsupported problem or a known failure."""
        return min(
            (self._pass_counts[trait] + _PRIOR_PASS_COUNT) / (self._result_counts[trait] + _PRIOR_PASS_COUNT)
            for trait in traits
        )


def list_traits(problem: Problem) -> list[Trait]:
    """The properties by which kernels select code paths, each prefixed with the direction and dtype."""
    operation = get_operation(problem)
    lengths = operation.get_tiled_sizes(problem) | {name: tensor.size for name, tensor in problem.tensors.items()}
    lengths |= {"terms": compute_mean_sum_length(problem)} | operation.compute_derived_sizes(problem)
    traits: list[Trait] = [(), ("features", *sorted(problem.features)), *operation.list_traits(problem)]
    for name, length in lengths.items():
        traits += [(name, "aligned to", min(length & -length, _MAX_ALIGNMENT)), (name, "bits", length.bit_length())]
    prefix = operation.get_direction(problem), problem.dtype
    return [(*prefix, *trait) for trait in dict.fromkeys(traits)]


def compute_mean_sum_length(problem: Problem) -> int:
    reduction = problem.reductions[0]
    return max(1, reduction.flops // (2 * prod(reduction.result.shape)))
