"""Every candidate condition of a rule, with the set of examples on which it is true."""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from miotriage.problems.operations.base import Term

MISSING = np.iinfo(np.int64).min  # a term's value on a problem that lacks one of its names
CONDITION_COST = 6.0  # of any condition, before its term's and its test's
ANY_AXIS_COST = 2.0
ARBITRARY_THRESHOLD_COST = 4.0  # of a threshold that is not a round number
TIGHT_THRESHOLD_COST = ARBITRARY_THRESHOLD_COST + 0.01  # adjacent to an example, so that a round one replaces it
MODULUS_COSTS = {2: 1, 4: 1, 8: 1, 16: 1.2, 32: 1.2, 64: 1.4, 128: 1.6, 256: 2, 3: 2, 512: 3, 1024: 3, 5: 3.5, 6: 3.5}
MODULUS_COSTS |= {7: 4, 12: 4, 24: 4, 48: 4, 96: 4}
_OPERATORS = {">": operator.gt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_OPERATORS |= {">=": operator.ge, "<": operator.lt}
_THRESHOLDS = (*range(9), *(threshold for shift in range(4, 13) for threshold in ((1 << shift) - 1, 1 << shift)))


class Condition(NamedTuple):
    """`term % modulus  op  value` on any of `rows`, which index the terms. Without a modulus, the term itself."""

    rows: tuple[int, ...]
    modulus: int
    op: str
    value: int
    cost: float


class Conditions:
    """`values[term, example]`. Sets of examples are rows of bits, so that all conditions are scored at once."""

    def __init__(self, terms: Sequence[Term], values: np.ndarray) -> None:
        self.terms = terms
        self._values = values
        self._known = values != MISSING
        varies = values.min(axis=1) != values.max(axis=1)
        self._rows = {
            kind: np.flatnonzero(varies & [term.kind == kind for term in terms])
            for kind in ("size", "amount", "relation", "flag")
        }
        self._term_costs = np.array([CONDITION_COST + term.cost for term in terms])
        families: dict[str, list[int]] = {}
        for row in np.flatnonzero(varies).tolist():
            families.setdefault(terms[row].family, []).append(row)
        self._row_groups: list[tuple[int, ...]] = [(row,) for row in range(len(terms))]
        self._row_groups += [tuple(rows) for family, rows in families.items() if family and len(rows) > 1]
        self._fixed = list(self._create_fixed_blocks())

    def create_table(self, positives: np.ndarray) -> "ConditionTable":
        """The fixed conditions, and the tightest bounds around the examples in `positives`."""
        blocks = [*self._fixed, *self._create_tight_blocks(positives)]
        bits = np.concatenate([block.bits for block in blocks])
        useful = np.flatnonzero((bits & pack_bits(positives)).any(axis=1))
        block_indices = np.repeat(np.arange(len(blocks)), [len(block.bits) for block in blocks])
        group_indices, values, costs = (
            np.concatenate([getattr(block, name) for block in blocks])[useful]
            for name in ("group_indices", "values", "costs")
        )
        tests = [(block.modulus, block.op) for block in blocks]
        return ConditionTable(
            bits[useful], costs, self._row_groups, group_indices, values, tests, block_indices[useful]
        )

    def evaluate_left_side(self, condition: Condition) -> np.ndarray:
        """The left side on every example, for each of the condition's rows."""
        values = self._values[list(condition.rows)]
        return np.where(values == MISSING, MISSING, values % condition.modulus) if condition.modulus else values

    def evaluate_condition(self, condition: Condition) -> np.ndarray:
        left_sides = self.evaluate_left_side(condition)
        return np.asarray((_OPERATORS[condition.op](left_sides, condition.value) & (left_sides != MISSING)).any(axis=0))

    def is_threshold(self, condition: Condition) -> bool:
        return condition.op not in ("==", "!=") and self.terms[condition.rows[0]].kind in ("size", "amount")

    def replace_threshold(self, condition: Condition, threshold: int) -> Condition:
        term_cost = self._term_costs[condition.rows[0]] + ANY_AXIS_COST * (len(condition.rows) > 1)
        remainder_cost = MODULUS_COSTS[condition.modulus] + 2 if condition.modulus else 0
        return condition._replace(
            value=threshold, cost=float(term_cost + remainder_cost + compute_threshold_cost(threshold))
        )

    def format_condition(self, condition: Condition) -> str:
        parts = [self._format_test(self.terms[row], condition) for row in condition.rows]
        return parts[0] if len(parts) == 1 else f"({' or '.join(parts)})"

    def _format_test(self, term: Term, condition: Condition) -> str:
        _, modulus, op, value, _ = condition
        if term.kind in ("flag", "relation"):
            return term.text.replace("?", op)
        left = term.text
        if modulus:
            left = f"({left}) % {modulus}" if any(sign in left for sign in "+*/") else f"{left} % {modulus}"
        lowest = self.evaluate_left_side(condition).min()
        if op == "<=" and value == lowest <= 1:
            op = "=="
        elif op == ">" and value == 0 and "%" in left:
            op = "!="
        elif (
            op in (">", "<=")
            and value > 2
            and compute_roundness(value + 1) > compute_roundness(value)
            and (value % 4 == 3 or value % 10 == 9)
        ):
            op, value = {">": ">=", "<=": "<"}[op], value + 1
        return f"{left} {op} {f'2**{value.bit_length() - 1}' if value >= 1 << 20 and value.bit_count() == 1 else value}"

    def _create_fixed_blocks(self) -> Iterator["_Block"]:
        sizes, numbers = self._rows["size"], np.concatenate([self._rows["size"], self._rows["amount"]])
        yield from self._create_blocks(self._rows["flag"], 0, [("!=", 0, 0)])
        yield from self._create_blocks(self._rows["relation"], 0, [(op, 0, 0.5) for op in _OPERATORS])
        yield from self._create_blocks(
            numbers,
            0,
            [(op, threshold, compute_threshold_cost(threshold)) for threshold in _THRESHOLDS for op in (">", "<=")],
        )
        yield from self._create_blocks(sizes, 0, [(op, value, 3.5) for value in range(1, 9) for op in ("==", "!=")])
        for modulus, cost in MODULUS_COSTS.items():
            remainders = range(modulus) if modulus in (3, 4, 8) else (0,) if modulus < 16 else (0, 1, modulus - 1)
            tests = [(op, left, cost + 3.5 * bool(left)) for left in remainders for op in ("==", "!=")]
            yield from self._create_blocks(sizes, modulus, tests if modulus <= 64 else tests[:2])

    def _create_blocks(self, rows: np.ndarray, modulus: int, tests: list[tuple[str, int, float]]) -> Iterator["_Block"]:
        values = self._values[rows] % modulus if modulus else self._values[rows]
        known = pack_bits(self._known[rows])
        index_by_row = {int(row): index for index, row in enumerate(rows)}
        families = [
            group_index
            for group_index in range(len(self.terms), len(self._row_groups))
            if self._row_groups[group_index][0] in index_by_row
        ]
        # A family of two is padded to three by repetition, which does not change an `or`.
        members = np.array(
            [[index_by_row[row] for row in (self._row_groups[each] * 2)[:3]] for each in families], int
        ).reshape(-1, 3)
        group_indices = np.array([*rows, *families], int)
        costs = np.concatenate([self._term_costs[rows], self._term_costs[rows[members[:, 0]]] + ANY_AXIS_COST])
        for op, value, cost in tests:
            bits = pack_bits(_OPERATORS[op](values, value)) & known
            bits = np.concatenate([bits, np.bitwise_or.reduce(bits[members], axis=1)])
            yield _Block(bits, group_indices, np.full(len(bits), value), costs + cost, modulus, op)

    def _create_tight_blocks(self, positives: np.ndarray) -> Iterator["_Block"]:
        for modulus in (0, 8, 16, 32, 64, 128):
            rows = self._rows["size"] if modulus else np.concatenate([self._rows["size"], self._rows["amount"]])
            values = self._values[rows] % modulus if modulus else self._values[rows]
            ordered = np.sort(values[:, positives], axis=1).clip(0)
            lowest, middle, highest = ordered[:, 0], ordered[:, ordered.shape[1] // 2], ordered[:, -1]
            tests = [(">", lowest - 1), ("<=", highest), ("==", middle)]
            if not modulus:  # one of several clauses bounds only some of the examples
                tests += [(">", middle - 1), ("<=", middle)]
            costs = self._term_costs[rows] + TIGHT_THRESHOLD_COST + (MODULUS_COSTS[modulus] + 2 if modulus else 0)
            for op, thresholds in tests:
                bits = pack_bits(_OPERATORS[op](values, thresholds[:, None]) & self._known[rows])
                yield _Block(bits, rows, thresholds, costs + (op == "=="), modulus, op)


class _Block(NamedTuple):
    bits: np.ndarray
    group_indices: np.ndarray
    values: np.ndarray
    costs: np.ndarray
    modulus: int
    op: str


class ConditionTable(NamedTuple):
    """Thousands of conditions as arrays. Only the selected ones become `Condition` objects."""

    bits: np.ndarray
    costs: np.ndarray
    row_groups: list[tuple[int, ...]]
    group_indices: np.ndarray
    values: np.ndarray
    tests: list[tuple[int, str]]
    block_indices: np.ndarray

    def get_condition(self, index: int) -> Condition:
        rows = self.row_groups[self.group_indices[index]]
        modulus, op = self.tests[self.block_indices[index]]
        return Condition(rows, modulus, op, int(self.values[index]), float(self.costs[index]))


def pack_bits(flags: np.ndarray) -> np.ndarray:
    """The last axis as 64-bit words."""
    packed = np.packbits(flags, axis=-1)
    padded = np.zeros((*packed.shape[:-1], packed.shape[-1] + -packed.shape[-1] % 8), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return padded.view(np.uint64)


def unpack_bits(bits: np.ndarray, length: int) -> np.ndarray:
    return np.unpackbits(bits.view(np.uint8), axis=-1, count=length).view(bool)


def count_bits(bits: np.ndarray) -> np.ndarray:
    return np.einsum("...w->...", np.bitwise_count(bits), dtype=np.int32)


def compute_roundness(value: int) -> float:
    """Higher for a number with fewer significant binary or decimal digits, which is likelier in source code."""
    if value <= 0:
        return 0
    odd_part = value // (value & -value)
    digits = int(str(value).rstrip("0"))
    return max(-math.log2(odd_part), -math.log2(digits) - 1.5)


@cache
def compute_threshold_cost(threshold: int) -> float:
    """The cost of separating `threshold` from `threshold + 1`."""
    if threshold <= 1:
        return 0.5
    return min(
        ARBITRARY_THRESHOLD_COST, 2 - max(compute_roundness(threshold), compute_roundness(threshold + 1) - 0.1) / 2
    )


@cache
def find_roundest_threshold(lowest: int, highest: int) -> int:
    """The likeliest threshold in a range; of equally round ones, that nearest its middle."""
    middle = math.sqrt((lowest + 1) * (highest + 1)) - 1
    steps = [*(1 << shift for shift in range(highest.bit_length() + 1)), *(10**power for power in range(1, 12))]
    near = {(int(middle) // step + up) * step - below for step in steps for up in (0, 1) for below in (0, 1)}
    thresholds = [threshold for threshold in {lowest, *near} if lowest <= threshold <= highest]
    return min(
        thresholds,
        key=lambda threshold: (
            compute_threshold_cost(threshold),
            -max(compute_roundness(threshold), compute_roundness(threshold + 1)),
            abs(threshold - middle),
            threshold,
        ),
    )
