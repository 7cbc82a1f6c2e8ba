"""One data set for one problem: fills the buffers before a launch and verifies them afterwards."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from miotriage.devices.base import Device
from miotriage.devices.errors import InvalidAccess
from miotriage.devices.memory import Buffer
from miotriage.oracle import reference, regions
from miotriage.oracle.accuracy import AccuracyScale, decode_accuracy
from miotriage.oracle.bounds import estimate_result_rms, pack_expectation
from miotriage.oracle.data_specs import DataSpecFactory
from miotriage.oracle.mismatch_map import MismatchMap
from miotriage.oracle.mismatch_message import describe_mismatch, describe_pattern
from miotriage.oracle.non_finite import pack_sources
from miotriage.oracle.passes import VECTOR_BYTES, Pass, PassLauncher, compute_vector_range
from miotriage.oracle.structs import OFFSET_BITS, OUTPUT_CHECK
from miotriage.oracle.values import DataSpec
from miotriage.problems import DTYPES, Reduction
from miotriage.problems.summation import compute_storage_precision
from miotriage.results.details import Accuracy, MismatchDetail


class VerificationResult(NamedTuple):
    invalid_access: InvalidAccess | None  # a changed input, gap or margin
    mismatch: MismatchDetail | None
    accuracy: Accuracy | None = None  # from one real data set per problem


class OracleContext:
    """The state shared by all verifiers on one device."""

    def __init__(self, device: Device, tolerance: float) -> None:
        self.device, self.tolerance = device, tolerance
        self.passes = PassLauncher(device)
        self.references = reference.ReferenceCache(device)

    def compute_sums(self, reduction: Reduction, spec: DataSpec, offsets: range) -> int:
        first, second = reduction.factors
        return self.references.compute_sums(reduction, spec.values[first.tensor], spec.values[second.tensor], offsets)


class Verifier:
    def __init__(self, context: OracleContext, factory: DataSpecFactory, spec: DataSpec) -> None:
        self.name, self.density = spec.name, spec.density
        self._context, self._factory, self._spec = context, factory, spec
        self._tensors, self._outputs = factory.tensors, factory.outputs
        self._launch = 0
        self._is_check_started = False
        self._buffers: dict[str, Buffer] = {}
        self._filled: dict[str, Pass] = {}

    def start_reference(self) -> None:
        """Enqueues the first reference slice, which `check_buffers` would otherwise compute. Asynchronous."""
        for name, reduction in self._outputs.items():
            first_slice = range(min(self._factory.extents[name], reference.SLICE_ELEMENTS))
            self._context.compute_sums(reduction, self._spec, first_slice)

    def fill_buffers(self, buffers: dict[str, Buffer], launch: int) -> None:
        """Writes the inputs, and poison to outputs, gaps and margins. Asynchronous."""
        self._launch, self._buffers, self._is_check_started = launch, buffers, False
        self._filled = {name: self._create_pass(name, compute_vector_range(buffer)) for name, buffer in buffers.items()}
        self._context.passes.fill_buffers(list(self._filled.values()))

    def start_check(self, scratch: list[Buffer]) -> None:
        """Enqueues the kernels that the next `check_buffers` would otherwise launch. Asynchronous."""
        passes = self._context.passes
        passes.reset_counters()
        inputs = [buffer_pass for name, buffer_pass in self._filled.items() if name not in self._outputs]
        unchecked = inputs, scratch  # they share the first output's launch
        for name in self._outputs:
            for output in self._iterate_output_checks(name, b""):
                passes.check_buffers(output, *unchecked)
                unchecked = [], []
        self._is_check_started = True

    def check_buffers(self, scratch: list[Buffer]) -> VerificationResult:
        """Synchronously checks the buffers last filled. The margins of `scratch` must have been filled with 0xFF."""
        passes, buffers = self._context.passes, self._buffers
        if not self._is_check_started:
            self.start_check(scratch)
        self._is_check_started = False
        counters, totals = passes.read_counters()
        accuracy = decode_accuracy(totals, self._accuracy_scales) if self._spec.measures_accuracy else None
        if counters is None:
            return VerificationResult(None, None, accuracy)
        invalid_accesses = (_find_invalid_access(b, counters[b.slot]) for b in (*buffers.values(), *scratch))
        failed = next((name for name in self._outputs if counters[buffers[name].slot]["wrong"]), None)
        mismatch = self._describe_mismatch(failed, counters[buffers[failed].slot]) if failed else None
        return VerificationResult(next(filter(None, invalid_accesses), None), mismatch, accuracy)

    @cached_property
    def _pass_prefixes(self) -> dict[str, bytes]:
        values, prefixes = self._spec.values, {}
        for name, region in self._factory.regions.items():
            if reduction := self._outputs.get(name):
                first, second = reduction.factors
                prefixes[name] = region + regions.pack_output_contents(values[first.tensor], values[second.tensor])
            else:
                prefixes[name] = region + regions.pack_input_contents(self._tensors[name].dtype, values[name])
        return prefixes

    @cached_property
    def _accuracy_scales(self) -> list[AccuracyScale]:
        return [
            AccuracyScale(
                max(estimate_result_rms(reduction, self._spec) / 2, DTYPES[reduction.result.dtype].smallest_normal),
                compute_storage_precision(reduction.result.dtype),
            )
            for reduction in self._outputs.values()
        ]

    @cached_property
    def _criteria(self) -> dict[str, tuple[bytes, bytes, bytes]]:
        """By output, its `Expectation`, `Sources` and `Measurement`."""
        spec, factory, criteria = self._spec, self._factory, {}
        for index, (name, reduction) in enumerate(self._outputs.items()):
            expectation = pack_expectation(reduction, spec, factory.min_precision, self._context.tolerance)
            sources = pack_sources(reduction, spec, factory.is_convolution) if spec.name == "non_finite" else b""
            measurement = b""
            if spec.measures_accuracy:
                measurement = self._accuracy_scales[index].pack_measurement(
                    self._context.passes.get_accuracy_address(index)
                )
            criteria[name] = expectation, sources, measurement
        return criteria

    def _create_pass(self, name: str, span: range) -> Pass:
        poison = regions.get_poison_pattern(self._tensors[name].dtype, self._launch)
        return self._context.passes.create_pass(self._pass_prefixes[name], self._buffers[name], span, poison)

    def _iterate_output_checks(self, name: str, mismatch_map: bytes) -> Iterator[Pass]:
        """One per slice. Each must be launched before the next is taken, which may overwrite its sums."""
        extent = self._factory.extents[name]
        slices = [(range(extent), self._filled[name])]
        if extent > reference.SLICE_ELEMENTS:
            spans = _iterate_slices(self._buffers[name], extent)
            slices = [(offsets, self._create_pass(name, span)) for offsets, span in spans]
        for offsets, (packed, blocks) in slices:
            sums = self._context.compute_sums(self._outputs[name], self._spec, offsets)
            yield Pass(OUTPUT_CHECK.pack(packed, *self._criteria[name], sums, offsets.start, mismatch_map), blocks)

    def _describe_mismatch(self, name: str, counters: np.void) -> MismatchDetail:
        tensor, count, unwritten = self._tensors[name], int(counters["wrong"]), int(counters["unwritten"])
        mismatch_map = MismatchMap(self._context.device, tensor, worst_offset=~int(counters["worst"]) % 2**OFFSET_BITS)
        for output in self._iterate_output_checks(name, mismatch_map.arguments):
            self._context.passes.check_buffers(output, [], [])
        worst, marked, grid = mismatch_map.read_results()
        # One wrong integer in 256 equals the poison by chance.
        if DTYPES[tensor.dtype].integer and 16 * unwritten < count:
            unwritten = 0
        mismatch = MismatchDetail(
            message="",
            tensor=name,
            kind="unwritten" if unwritten else "wrong",
            data=self.name,
            count=count,
            of=tensor.size,
            worst=worst,
            pattern=describe_pattern(tensor, marked, count, unwritten),
            map=grid,
        )
        # Rounded partial sums fail real data, and integer data that is denser than the output's type allows.
        rounds_sums = self.name == "real" or self.density > self._factory.density
        may_be_rounding = rounds_sums and not DTYPES[tensor.dtype].integer
        return mismatch.replace_fields(message=describe_mismatch(mismatch, worst, may_be_rounding))


def _iterate_slices(buffer: Buffer, extent: int) -> Iterator[tuple[range, range]]:
    """Element offsets with their vectors. The margins belong to the first and the last slice."""
    per_vector, all_vectors = VECTOR_BYTES * extent // buffer.nbytes, compute_vector_range(buffer)
    for start in range(0, extent, reference.SLICE_ELEMENTS):
        stop = min(start + reference.SLICE_ELEMENTS, extent)
        first_vector = start // per_vector if start else all_vectors.start
        yield range(start, stop), range(first_vector, stop // per_vector if stop < extent else all_vectors.stop)


def _find_invalid_access(buffer: Buffer, counters: np.void) -> InvalidAccess | None:
    for side in ("after", "before"):
        if counters[side]:
            return InvalidAccess(buffer.name, "write", side, int(counters[side]))
    return InvalidAccess(buffer.name, "write", "inside") if counters["inside"] else None
