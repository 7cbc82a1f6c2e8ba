"""The interface of an operation. A parameter is an integer of a problem, under the name that rules use for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any, Literal, NamedTuple

from miotriage.problems.checks import InvalidProblemError
from miotriage.problems.epilogue import Epilogue
from miotriage.problems.kinds import Problem

type Fields = dict[str, Any]  # keyword arguments of the problem's class
type Trait = tuple[object, ...]  # a property by which a kernel may select a code path
# size: remainders and thresholds apply; amount: thresholds only; relation: "left ? right"; flag: a complete condition.
type TermKind = Literal["size", "amount", "relation", "flag"]


class Mutation[P](NamedTuple):
    name: str  # stored in `how` of explore's JSON
    weight: int  # its relative probability
    apply: Callable[[P, Random], P | None]  # None if the result is invalid


class Term(NamedTuple):
    """An expression that an inferred rule may test."""

    text: str
    kind: TermKind
    cost: float  # its approximate description length in bits
    family: str = ""  # shared by terms that differ only in their axis; a condition may then hold along any of them

    @property
    def formula(self) -> str:
        """A relation is evaluated as the difference of its sides."""
        return "({}) - ({})".format(*self.text.split(" ? ")) if self.kind == "relation" else self.text


class MatrixView(NamedTuple):
    """The tiled sizes by their role in one tensor."""

    rows: list[str]
    column: str
    absent: list[str]


MAXIMUM_TERMS = (Term("max_size", "amount", 5), Term("max_bytes", "amount", 5.5), Term("flops", "amount", 6))


def create_grid_terms(rows: str, columns: str) -> Iterator[Term]:
    """The block count of a kernel that computes one square tile of the result per block."""
    for tile in (16, 32, 64, 128):
        yield Term(f"({rows} + {tile - 1})//{tile} * (({columns} + {tile - 1})//{tile})", "amount", 6)


def sample_axes[T](axes: Sequence[T], rng: Random) -> Sequence[T]:
    """All of `axes`, or one: a kernel that swaps height and width is correct on square problems."""
    return axes if rng.random() < 0.6 else [rng.choice(axes)]


class Operation[P: Problem](ABC):
    second_dtype_field: str
    batch_parameter: str
    long_parameters: tuple[str, ...]  # the sizes that mutations enlarge most often
    scalable_tensors: tuple[str, ...]  # those that explore scales past the 32-bit limits
    zero_based_parameters: Collection[str]  # their minimum is 0; that of all others is 1
    channel_parameters: tuple[str, ...] = ()  # multiples of the group count

    # Parameters.

    @staticmethod
    @abstractmethod
    def get_parameters(problem: P) -> dict[str, int]:
        """Without split_k. Rare parameters are present only where `problem` uses them."""

    @abstractmethod
    def _create_problem(self, problem: P, values: dict[str, int], fields: Fields) -> P:
        """`problem` with the parameters `values` and with `fields`. Raises InvalidProblemError."""

    def replace_parameters(self, problem: P, changes: Mapping[str, int], **fields: Any) -> P | None:
        """`problem` with these parameters and fields, and dependent values adjusted; None if that is invalid."""
        if any(value < (0 if name in self.zero_based_parameters else 1) for name, value in changes.items()):
            return None
        fields["split_k"] = changes.get("split_k", problem.split_k)
        try:
            return self._create_problem(problem, self.get_parameters(problem) | dict(changes), fields)
        except InvalidProblemError:
            return None

    @abstractmethod
    def get_tiled_sizes(self, problem: P) -> dict[str, int]:
        """The sizes that kernels tile."""

    def replace_tiled_sizes(self, problem: P, changes: Mapping[str, int]) -> P | None:
        """As `replace_parameters`, in the units of `get_tiled_sizes`."""
        return self.replace_parameters(problem, changes)

    def get_axis_values(self, problem: P, field: str) -> dict[str, int]:
        """The per-axis `field`, such as "input" or "output", by parameter name. Empty without spatial axes."""
        return {}

    @abstractmethod
    def get_direction(self, problem: P) -> str:
        """The part of a failure's signature that no search varies."""

    @abstractmethod
    def estimate_work(self, problem: P) -> int:
        """The approximate cost of a trial in flops, including the filling and verification of its tensors."""

    # Shrinking.

    @abstractmethod
    def list_simplifications(self, problem: P) -> Iterable[P | None]:
        """`problem` with one option reset to its default. The direction and the input's type and layout stay."""

    @abstractmethod
    def count_options(self, problem: P) -> int:
        """The number of options specific to this operation that differ from their defaults."""

    def _list_common_simplifications(self, problem: P) -> Iterator[Fields]:
        second_dtype = self.second_dtype_field
        yield from ({"epilogue": None}, {"compute": None}, {second_dtype: ""}, {"y_dtype": ""}, {"index_bits": 32})
        yield {second_dtype: "", "y_dtype": ""}
        if problem.epilogue:
            for name in ("alpha", "beta", "bias", "activation", "residual"):
                yield {"epilogue": replace(problem.epilogue, **{name: getattr(Epilogue, name)})}

    # Exploration.

    @abstractmethod
    def list_mutations(self) -> list[Mutation[P]]:
        """Those specific to this operation. Those that usually need a compilation have low weights."""

    @abstractmethod
    def list_traits(self, problem: P) -> list[Trait]:
        """Other than the alignment and magnitude of sizes."""

    def compute_derived_sizes(self, problem: P) -> dict[str, int]:
        """Products of sizes that kernels tile as one dimension."""
        return {}

    @abstractmethod
    def get_matrix_view(self, problem: P, tensor: str) -> MatrixView:
        """`tensor` is one of `scalable_tensors`."""

    # Rule inference.

    @abstractmethod
    def list_rule_terms(self, problems: Sequence[P]) -> Iterable[Term]:
        """The numeric terms for `problems`, which share one direction. Sizes that kernels tile cost least."""

    @abstractmethod
    def format_rule_scope(self, problem: P) -> str:
        """The rule that matches the problems with the operation and direction of `problem`."""

    @abstractmethod
    def compute_variant_key(self, problem: P) -> tuple[object, ...]:
        """Equal for problems that differ only in their sizes."""

    @abstractmethod
    def list_layout_changes(self, problem: P, known_problems: Iterable[P]) -> list[Fields]:
        """To the other common layouts, and to those of `known_problems`."""

    def list_optional_parameters(self, problem: P) -> Iterable[str]:
        """Zero-based parameters to vary in all samples if `problem` is among the inputs."""
        return ()

    def compute_realistic_sizes(self, problem: P) -> dict[str, int]:
        """The parameters that have a practical minimum, each raised to it. Below it, few defects are observable."""
        return {}
