"""Creates the verifiers, one per data set, that a problem must pass."""

import functools
import math
from collections.abc import Callable

import numpy as np

from miotriage.devices.base import Device
from miotriage.devices.source import Source
from miotriage.oracle.data_specs import DataSpecFactory, get_active_range, is_zero_for_negative_sums
from miotriage.oracle.non_finite import create_non_finite_specs
from miotriage.oracle.passes import SOURCES
from miotriage.oracle.reference import compute_sum_step, select_tilings
from miotriage.oracle.values import DataSpec
from miotriage.oracle.verifier import OracleContext, VerificationResult, Verifier
from miotriage.oracle.wide_range import create_extreme_integer_specs, create_wide_range_specs
from miotriage.problems import DTYPES, Case, Problem
from miotriage.problems.summation import count_nonzero_sums, count_terms

__all__ = ["Oracle", "VerificationResult", "Verifier", "list_oracle_kernels"]

# Above this count, sums are unlikely to be all near zero or all negative.
_MAX_RESAMPLED_SUMS = 32
_MAX_RESAMPLED_ELEMENTS = 1 << 16  # elements: evaluating a sample copies its sums to the host
_MAX_DRAWS = 16
_PADDING = 64  # sums between one reference and the next

_get_factory = functools.lru_cache(maxsize=1)(DataSpecFactory)  # called twice per instance


def list_oracle_kernels(device: Device) -> list[tuple[Source, str]]:
    passes = [(source, name) for name, source in SOURCES.items()]
    return [*((tiling.source, "reference") for tiling in dict.fromkeys(select_tilings(device))), *passes]


class Oracle:
    def __init__(self, device: Device, tolerance: float = 1.0) -> None:
        self._context = OracleContext(device, tolerance)
        self._list_extra_subsets = functools.lru_cache(maxsize=1)(self._compute_extra_subsets)
        self._latest: tuple[object, list[Verifier]] = None, []

    def compute_required_bytes(self, problem: Problem) -> int:
        """Bytes for reference sums, beyond the tensors: at most 2 GiB."""
        return self._context.references.compute_pool_bytes(self._count_cached_sums(_get_factory(problem)))

    def get_verifiers(self, case: Case, seed: int) -> list[Verifier]:
        """In the order integer, real, wide_range, non_finite. The same `case` and `seed` reuse the references."""
        key = case.problem, dict(case.data), seed
        if key != self._latest[0]:
            factory = _get_factory(case.problem)
            self._context.references.reset_pool(self._count_cached_sums(factory))
            specs = self._create_specs(factory, case, seed)
            self._latest = key, [Verifier(self._context, factory, spec) for spec in specs]
        return list(self._latest[1])

    def _count_cached_sums(self, factory: DataSpecFactory) -> int:
        draws = (
            2 + factory.is_integer + len(self._list_extra_subsets(factory)) + bool(get_active_range(factory.epilogue))
        )
        return draws * sum(extent + _PADDING for extent in factory.extents.values())

    def _create_specs(self, factory: DataSpecFactory, case: Case, seed: int) -> list[DataSpec]:
        create_integers, create_reals = factory.create_integer_spec, factory.create_real_spec
        draw, first = self._draw_nonzero_data(factory, lambda draw: create_integers((seed, draw), factory.density))
        integers = [first, *(create_integers((seed, draw), *subset) for subset in self._list_extra_subsets(factory))]
        reals = [self._draw_nonzero_data(factory, lambda draw: factory.create_real_spec((seed, draw), case.data))[1]]
        if case.data and get_active_range(factory.epilogue):
            reals.insert(0, self._draw_nonzero_data(factory, lambda draw: create_reals((seed, draw), {}))[1])
        reals[0] = reals[0]._replace(measures_accuracy=not factory.is_integer)
        if is_zero_for_negative_sums(factory.epilogue):
            integers += [spec.negate_activation_input(factory.main) for spec in integers]
            if _has_few_sums(factory):
                reals += [spec.negate_activation_input(factory.main) for spec in reals]
        if factory.is_integer:
            return [*integers, *reals, *create_extreme_integer_specs(factory, seed)]
        wide_range = create_wide_range_specs(factory, first, _has_few_sums(factory))
        return [*integers, *reals, *wide_range, *create_non_finite_specs(factory, first)]

    def _compute_extra_subsets(self, factory: DataSpecFactory) -> list[tuple[float, int]]:
        """Sparse data can mask a term dropped at one position, so further subsets cover the zeroed elements.

        Their density is the maximum that keeps fp16 partial sums exact: a dropped term is detected in the sums that are
        small enough for the output type. A tolerance above 1 means that the kernel rounds partial sums, possibly to a
        narrower type.
        """
        density = factory.compute_density(DTYPES["fp16"].precision) if self._context.tolerance <= 1 else factory.density
        subsets = range(density == factory.density, factory.count_required_subsets(density))
        return [(density, subset) for subset in subsets]

    def _draw_nonzero_data(
        self, factory: DataSpecFactory, create_spec: Callable[[int], DataSpec]
    ) -> tuple[int, DataSpec]:
        """Resamples while all of a tiny problem's sums are near zero, since a kernel that writes zeros would pass."""
        if not _has_few_sums(factory):
            return 0, create_spec(0)
        for draw in range(_MAX_DRAWS):
            spec = create_spec(draw)
            if all(self._has_a_large_sum(factory, spec, index) for index in range(len(factory.reductions))):
                break
        return draw, spec

    def _has_a_large_sum(self, factory: DataSpecFactory, spec: DataSpec, index: int) -> bool:
        reduction = factory.reductions[index]
        extent = factory.extents[str(reduction.result.tensor)]
        sums = self._context.references.copy_to_host(self._context.compute_sums(reduction, spec, range(extent)), extent)
        first, second = (spec.values[factor.tensor] for factor in reduction.factors)
        sigma = math.sqrt(count_terms(reduction)) * first.rms * second.rms
        return bool(np.abs(sums).max() * compute_sum_step(reduction, first, second) >= sigma / 2)


def _has_few_sums(factory: DataSpecFactory) -> bool:
    max_extent = max(factory.extents.values())
    return count_nonzero_sums(factory.main) <= _MAX_RESAMPLED_SUMS and max_extent <= _MAX_RESAMPLED_ELEMENTS
