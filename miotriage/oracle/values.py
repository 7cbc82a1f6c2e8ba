"""The contents of input tensors: unit values from kernels/generator.cuh, times a power of two."""

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from miotriage.problems import DTYPES, Reduction

# Fractional parts of square roots of primes. With a step of its own, no tensor is a shifted copy of another.
_KEY_STEPS = {
    name: math.isqrt(prime << 128) % 2**64 | 1
    for name, prime in {"x": 2, "a": 2, "w": 3, "b": 3, "y": 5, "bias": 7, "residual": 11}.items()
}
# Weights of four random bytes. Four near-equal ones approximate a normal distribution truncated at 3.5 standard
# deviations.
_BYTE_WEIGHTS = {"normal": (31, 32, 32, 33), "uniform": (0, 0, 1, 255)}
_MAX_THRESHOLD = 2**32 - 1
_FINEST_GRID = 2.0**-19  # unit values stay below 8, and the kernel rounds to at most 2^22 grid steps
PEAK = 3.5  # no value exceeds this many times its distribution's root mean square


class NumericRange(NamedTuple):
    """The numbers that are exactly representable in each of several types."""

    precision: int
    smallest_normal: float
    smallest: float
    largest: float

    @classmethod
    @functools.cache
    def compute_intersection(cls, *dtypes: str) -> "NumericRange":
        kinds = [DTYPES[name] for name in dtypes]
        return cls(
            min(kind.precision for kind in kinds),
            max(kind.smallest_normal for kind in kinds),
            max(1 if kind.integer else kind.smallest_normal * 2.0 ** (1 - kind.precision) for kind in kinds),
            min(kind.largest for kind in kinds),
        )


class GeneratorParameters(NamedTuple):
    origin: int
    step: int
    weights: int = 0
    threshold: int = _MAX_THRESHOLD
    pivot: int = 0
    gain: float = 0.0
    rounder: float = 0.0
    mask: int = 0
    minimum: float = -math.inf


class Override(NamedTuple):
    """An element that holds 0, infinity or NaN instead of its generated value."""

    offset: int
    coordinates: tuple[int, ...]  # along the six axes of its `Operand`
    value: float


class Values(NamedTuple):
    generator: GeneratorParameters
    scale: float  # plus or minus a power of two
    rms: float  # of the unit values
    precision: int  # significant bits of the unit values
    tables: Sequence[int] = (0, 0)  # of a `Pattern` in kernels/layout.cuh, which scales elements down
    overrides: tuple[Override, ...] = ()

    @property
    def is_biased(self) -> bool:
        """Whether the mean is not 0."""
        return self.generator.minimum > -math.inf

    def negate_scale(self) -> "Values":
        return self._replace(scale=-self.scale)


ONES = Values(GeneratorParameters(0, 0), 1.0, 1.0, 1)  # key 0 generates +1


class DataSpec(NamedTuple):
    name: str  # "integer", "real", "wide_range" or "non_finite"
    density: float
    values: dict[str | None, Values]  # by input tensor; None is the operand of ones
    measures_accuracy: bool = False
    term_scale: float = 1.0  # the product of the factors' patterns along the summed axis

    def negate_activation_input(self, reduction: Reduction) -> "DataSpec":
        """The same data with the activation's argument negated."""
        flipped = (reduction.factors[0].tensor, "bias")
        negated = {name: v.negate_scale() for name, v in self.values.items() if name in flipped}
        return self._replace(values=self.values | negated, measures_accuracy=False)


def round_down_pow2(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1])


def create_sign_values(tensor: str, seed: object, density: float, scale: float, subset: int = 0) -> Values:
    """+-scale at a `density` of the elements, and 0 at the rest. Each `subset` selects different elements."""
    threshold = int(density * _MAX_THRESHOLD)
    pivot = subset * (threshold + 1) % 2**32
    generator = GeneratorParameters(_hash_seed(tensor, seed), _KEY_STEPS[tensor], threshold=threshold, pivot=pivot)
    return Values(generator, scale, math.sqrt(density), 1)


def create_real_values(
    tensor: str, seed: object, kind: str, spread: float, numeric_range: NumericRange, subnormals: bool
) -> Values:
    """`spread` is a normal distribution's standard deviation, or a uniform one's limit."""
    scale = round_down_pow2(spread)
    grid = (numeric_range.smallest if subnormals else numeric_range.smallest_normal) / scale
    unit_values = _create_distributed_values(tensor, seed, kind, spread / scale, grid, numeric_range.precision)
    return unit_values._replace(scale=scale)


def create_integer_values(tensor: str, seed: object, limit: int) -> Values:
    return _create_distributed_values(tensor, seed, "uniform", limit, 1.0, limit.bit_length())


def create_extreme_integer_values(tensor: str, seed: object, fraction: float, offset: int) -> Values:
    """-128 at `offset` and at a `fraction` of the elements. The rest are uniform on -128 to 127."""
    weights, step = _BYTE_WEIGHTS["uniform"], _KEY_STEPS[tensor]
    top = 255 * sum(weights)
    gain = 255.8 / (1 - fraction) / top
    generator = GeneratorParameters(
        (_hash_seed(tensor, seed) % 2**32 - offset * step) % 2**64,  # a key below 2^32 generates the minimum
        step,
        weights=int.from_bytes(bytes(weights), "little"),
        pivot=top - int(127.4 / gain),
        gain=gain,
        rounder=1.5 * 2**23,
        mask=2**32 - 1,
        minimum=-128.0,
    )
    return Values(generator, 1.0, 128 * math.sqrt(fraction + (1 - fraction) / 3), 8)


def _create_distributed_values(
    tensor: str, seed: object, kind: str, spread: float, grid: float, precision: int
) -> Values:
    weights = _BYTE_WEIGHTS[kind]
    centre = 255 * sum(weights) // 2
    deviation = math.sqrt(sum(weight**2 for weight in weights) * (256**2 - 1) / 12)
    gain = spread / (deviation if kind == "normal" else centre)
    # No value but 0 is smaller than the gain, so a finer grid than that constrains nothing.
    is_always_normal = grid * 2**precision <= gain
    generator = GeneratorParameters(
        _hash_seed(tensor, seed),
        _KEY_STEPS[tensor],
        weights=int.from_bytes(bytes(weights), "little"),
        pivot=centre,
        gain=gain,
        rounder=0.0 if is_always_normal else 1.5 * 2**23 * max(grid, _FINEST_GRID),
        mask=2**32 - 2 ** (24 - precision),
    )
    return Values(generator, 1.0, math.hypot(gain * deviation, grid / 3), precision)


def _hash_seed(tensor: str, seed: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr((tensor, seed)).encode(), digest_size=8).digest(), "little")
