"""Selects the density and scale of a problem's test data, so that every incorrect sum is detectable."""

import math
from collections.abc import Callable, Mapping
from math import prod

from miotriage.oracle import values
from miotriage.oracle.bounds import IDENTITY_EPILOGUE, count_exact_terms
from miotriage.oracle.regions import pack_regions
from miotriage.oracle.terms import TermLocator
from miotriage.oracle.values import ONES, PEAK, DataSpec, NumericRange, Values, round_down_pow2
from miotriage.problems import DTYPES, Distribution, Epilogue, Problem, Reduction
from miotriage.problems.summation import count_terms

# In sigma: a single product reaches PEAK^2 = 12.3, long sums 7, and bias and residual add PEAK / 2 each.
HEADROOM = 16
_EXACT_IN_FP32 = 2**24
_MAX_INTEGER = 127
_MISS_PROBABILITY = 1e-4  # that a position in the sums is zero in every data set, for every output
_MAX_SUBSETS = 32  # covers every one of 3 million terms in fp16
_DEFAULT = Distribution()


def is_zero_for_negative_sums(epilogue: Epilogue) -> bool:
    return epilogue.activation == "relu" or (epilogue.activation == "leaky_relu" and not epilogue.activation_alpha)


def get_active_range(epilogue: Epilogue) -> float | None:
    """For a saturating activation, the standard deviation of inputs that do not saturate it."""
    if epilogue.activation in ("tanh", "sigmoid"):
        return 1.0
    if epilogue.activation == "hard_sigmoid" and epilogue.activation_alpha:
        off_centre = abs(0.5 - (epilogue.activation_beta or 0.0))
        return (off_centre + 0.2) / abs(epilogue.activation_alpha)
    return None


class DataSpecFactory:
    """Creates the DataSpecs of one problem."""

    def __init__(self, problem: Problem) -> None:
        self.tensors = problem.tensors
        self.reductions = problem.reductions
        self.main = self.reductions[0]
        self.outputs = {str(reduction.result.tensor): reduction for reduction in self.reductions}
        self.extents = {name: self.tensors[name].extent for name in self.outputs}
        self.regions = pack_regions(self.reductions)
        self.epilogue = self.main.epilogue or IDENTITY_EPILOGUE
        self.is_integer = DTYPES[problem.dtype].integer
        self.is_convolution, self.compute = problem.op == "conv", problem.compute
        self.locator = TermLocator(self.main)
        dtypes = *(tensor.dtype for tensor in self.tensors.values()), *(problem.compute or ())
        self.min_precision = min(DTYPES[name].precision for name in dtypes)
        self.ranges = {name: NumericRange.compute_intersection(tensor.dtype) for name, tensor in self.tensors.items()}
        for position, factor in enumerate(self.main.factors):
            if problem.compute and factor.tensor:
                self.ranges[factor.tensor] = NumericRange.compute_intersection(factor.dtype, problem.compute[position])
        self.density = self.compute_density(0)
        # Sparsify the factor common to all reductions; of two, the larger, so that the smaller is fully used.
        self._sparse = max((f for f in self.reductions[-1].factors if f.tensor), key=lambda f: prod(f.shape))

    def compute_density(self, min_precision: int) -> float:
        return min(1.0, *(count_exact_terms(r, min_precision) / count_terms(r) for r in self.reductions))

    def count_required_subsets(self, density: float) -> int:
        """The number of disjoint subsets of the sparse factor needed to cover every position in the sums."""
        per_position = max(prod(self._sparse.shape) / max(map(count_terms, self.reductions)), 1)
        to_cover = 1 - _MISS_PROBABILITY ** (1 / per_position)
        return min(math.ceil(to_cover / density), _MAX_SUBSETS)

    def create_integer_spec(self, seed: object, density: float, subset: int = 0) -> DataSpec:
        sparse = self._sparse.tensor
        rms = {name: math.sqrt(density) if name == sparse else 1.0 for name in self._list_factor_names()}
        # Denser data keeps the size of a term: most of its sums then saturate, but the rest resolve a single term.
        width = math.sqrt(density / self.density)
        scales = self._fit_factors(dict.fromkeys(rms, 1.0), rms, self._get_sign_limits, width)
        step = abs(self.epilogue.alpha) * prod(scales.values())
        for name, weight in self.get_addend_weights().items():
            # As large as one term, which a saturating activation makes smaller before the residual is added.
            size = step / 4 if name == "residual" and get_active_range(self.epilogue) else step / weight
            scales[name] = _clamp_value(round_down_pow2(size or 1.0), *self._get_sign_limits(name))
        drawn: dict[str | None, Values] = {None: ONES}
        for name, scale in scales.items():
            drawn[name] = values.create_sign_values(name, seed, density if name == sparse else 1.0, scale, subset)
        return DataSpec("integer", density, drawn)

    def create_real_spec(self, seed: object, requested: Mapping[str, Distribution]) -> DataSpec:
        """Scales in `requested` are kept, unless a type cannot hold the values or the results."""
        if self.is_integer:
            return self._create_uniform_integer_spec(seed, requested)

        def get_limits(name: str) -> tuple[float, float]:
            numeric_range = self.ranges[name]
            minimum = 2 * numeric_range.smallest if name in requested else 8 * numeric_range.smallest_normal
            return minimum, numeric_range.largest / (PEAK + 0.5)

        distributions = {name: requested.get(name, _DEFAULT) for name in self._list_factor_names()}
        rms = {name: 1.0 if d.kind == "normal" else 3**-0.5 for name, d in distributions.items()}
        initial_scales = {name: _clamp_value(abs(d.scale), *get_limits(name)) for name, d in distributions.items()}
        spreads = self._fit_factors(initial_scales, rms, get_limits, None if requested else 1.0)
        sigma = abs(self.epilogue.alpha) * math.sqrt(count_terms(self.main)) * prod(spreads[n] * rms[n] for n in rms)
        for name, weight in self.get_addend_weights().items():
            # Comparable to what it is added to, so that neither masks an error in the other.
            magnitude = 1.0 if name == "residual" and get_active_range(self.epilogue) else sigma or 1.0
            spread = abs(requested[name].scale) if name in requested else magnitude / 2 / weight
            minimum, maximum = get_limits(name)
            spreads[name] = _clamp_value(spread, minimum, maximum / 4 / max(weight, 1.0))
        drawn: dict[str | None, Values] = {None: ONES}
        for name, spread in spreads.items():
            kind, tensor_seed, _ = requested.get(name, _DEFAULT)
            subnormals = spread < 8 * self.ranges[name].smallest_normal
            drawn[name] = values.create_real_values(
                name, (seed, tensor_seed), kind, spread, self.ranges[name], subnormals
            )
        return DataSpec("real", 1.0, drawn)

    def _create_uniform_integer_spec(self, seed: object, requested: Mapping[str, Distribution]) -> DataSpec:
        # Uniform on +-limit has a mean square of limit^2 / 3. Sums stay exact in fp32 to 8 sigma.
        longest = max(map(count_terms, self.reductions))
        limit = int(_clamp_value(math.sqrt(3 * _EXACT_IN_FP32 / 8 / math.sqrt(longest)), 1, _MAX_INTEGER))
        drawn: dict[str | None, Values] = {None: ONES}
        for name in (*self._list_factor_names(), *self.get_addend_weights()):
            tensor_limit = min(limit, 2 ** self.ranges[name].precision - 1)
            drawn[name] = values.create_integer_values(name, (seed, requested.get(name, _DEFAULT).seed), tensor_limit)
        return DataSpec("real", 1.0, drawn)

    def _list_factor_names(self) -> list[str]:
        return [factor.tensor for factor in self.main.factors if factor.tensor]

    def get_addend_weights(self) -> dict[str, float]:
        """The epilogue's inputs, with their multipliers."""
        weights = {"bias": abs(self.epilogue.beta) or 1.0} if self.main.bias else {}
        return weights | ({"residual": 1.0} if self.main.residual else {})

    def _get_sign_limits(self, name: str) -> tuple[float, float]:
        return self.ranges[name].smallest_normal, round_down_pow2(self.ranges[name].largest)

    def _fit_factors(
        self,
        initial_scales: dict[str, float],
        rms: dict[str, float],
        get_limits: Callable[[str], tuple[float, float]],
        width: float | None,
    ) -> dict[str, float]:
        """Moves the factors' scales by powers of two until the sums fit the output type.

        Unless `width` is None, the sums also span `width` times the activation's unsaturated range.
        """
        scales, free = dict(initial_scales), list(initial_scales)
        for reduction in reversed(self.reductions):  # a bias gradient has only one factor, so it is fitted first
            names = [factor.tensor for factor in reduction.factors if factor.tensor]
            movable = [name for name in names if name in free]
            sigma = math.sqrt(count_terms(reduction)) * prod(scales[name] * rms[name] for name in names)
            change = self._compute_scale_change(reduction, sigma, prod(scales[name] for name in names), width)
            # The first of two factors takes half, the second the rest, and the first whatever the second cannot.
            for name, exponent in zip(movable * 2, (1 / len(movable), 1, 1), strict=False):
                minimum, maximum = get_limits(name)
                moved = _clamp_value(scales[name] * round_down_pow2(change**exponent), minimum, maximum)
                change *= scales[name] / moved
                scales[name] = moved
            free = [name for name in free if name not in names]
        return scales

    def _compute_scale_change(self, reduction: Reduction, sigma: float, term: float, width: float | None) -> float:
        epilogue, result = reduction.epilogue or IDENTITY_EPILOGUE, DTYPES[reduction.result.dtype]
        alpha = abs(epilogue.alpha) or 1.0
        if result.integer:
            # One term must move the rounded result.
            return 1.0 if alpha >= 1 else _clamp_value(2 * round_down_pow2(2 / alpha), 1, 2**12)
        change = 1.0
        if width and (active_range := get_active_range(epilogue)):
            # 8-bit results need larger steps.
            change = width * active_range * (2 if result.itemsize == 1 else 1) / (alpha * sigma)
        elif width:
            change = max(1.0, 8 * result.smallest_normal / (alpha * term))
        # The sum before alpha has to fit as well: an unfused kernel stores it.
        max_change = result.largest / (HEADROOM * max(alpha, 1.0) * sigma)
        return round_down_pow2(_clamp_value(min(change, max_change), 2.0**-300, 2.0**300))


def _clamp_value(value: float, minimum: float, maximum: float) -> float:
    return max(minimum, min(value, maximum))
