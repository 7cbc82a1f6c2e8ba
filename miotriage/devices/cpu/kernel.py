"""One compiled kernel: validates a launch as a GPU would, runs it, and reports its failure."""

import ctypes
import math
import operator
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from miotriage.devices.arguments import Signature
from miotriage.devices.base import Device
from miotriage.devices.cpu.assembly import AMBIGUOUS_ALIGNMENT_SYMBOL, UNCHECKED_ARRAYS_SYMBOL
from miotriage.devices.cpu.event_log import EventLogs, create_site_table
from miotriage.devices.cpu.lines import LineTable, demangle_variable
from miotriage.devices.cpu.runtime import SPACES, AccessRecord, Failure, Launch, Outcome, SharedVariable, load_runtime
from miotriage.devices.cpu.tracer import Tracer
from miotriage.devices.cpu.variables import Variables
from miotriage.devices.errors import CompileError, GuardFault, InvalidAccess, KernelCrash, KernelHang, UnsupportedKernel
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.tracing.races.events import SiteDescription

# An H100's limits.
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
MAX_SHARED_BYTES = 227 << 10

_SIDES = {-1: "before", 1: "after"}
_launch_lock = threading.Lock()


@dataclass
class CpuContext:
    """The state that one device's kernels share."""

    device: Device
    tracer: Tracer
    host_thread_count: int
    variables: defaultdict[Source, Variables] = field(default_factory=lambda: defaultdict(Variables))
    event_logs: EventLogs = field(default_factory=EventLogs)
    kernel_seconds: float = 0.0


class CpuKernel:
    untraced: str | None = None

    def __init__(
        self, context: CpuContext, path: Path, source: Source, name: str, instrumentation: Instrumentation
    ) -> None:
        self._context, self._name, self._is_traced = context, name, Instrumentation.BOUNDS in instrumentation
        self._runtime = load_runtime()
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise CompileError(f"{source.path.name}: {str(error).removeprefix(f'{path}: ')}") from None
        self._signature = Signature(self._library, name)
        self._variables, self._own_variables = context.variables[source], Variables.get_address_range(self._library)
        self.may_starve = hasattr(self._library, "miotriage_has_fence")
        self._lines = LineTable(path)
        self._launch = Launch(ctypes.cast(self._library.miotriage_run_thread, ctypes.c_void_p))
        self._launch.warp_size = self._signature.warp_size
        self._launch.host_threads = context.host_thread_count
        self._runtime.miotriage_describe(ctypes.byref(self._launch))
        self._sites = create_site_table() if Instrumentation.RACES in instrumentation else None
        if self._is_traced:
            count = ctypes.c_size_t.in_dll(self._library, "miotriage_shared_variable_count").value
            self._shared_variables = (SharedVariable * count).in_dll(self._library, "miotriage_shared_variables")
            self._launch.shared_variables = ctypes.addressof(self._shared_variables)
            self._launch.shared_variable_count = count
        if hasattr(self._library, UNCHECKED_ARRAYS_SYMBOL):
            self.untraced = f"{name} does not compile with the bounds checks for its local arrays"

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        context, launch, outcome = self._context, self._launch, Outcome()
        grid, block = self._validate_extent("grid", grid, MAX_GRID), self._validate_extent("block", block, MAX_BLOCK)
        if math.prod(block) > MAX_THREADS:
            raise KernelCrash(f"cannot launch {self._name}: block {block} has more than {MAX_THREADS} threads")
        shared_mem = shared_mem or 0
        if not 0 <= shared_mem <= MAX_SHARED_BYTES - launch.static_shared:
            raise KernelCrash(
                f"cannot launch {self._name}: it requests {launch.static_shared + shared_mem} bytes of shared memory, "
                f"and the limit is {MAX_SHARED_BYTES}"
            )
        arguments = self._signature.pack_arguments(args)
        with _launch_lock:
            launch.grid, launch.block, launch.dynamic_shared = grid, block, shared_mem
            launch.reverse = context.device.reverse_order
            # Serial split-K waits for blocks of a lower index, which a GPU starts first.
            launch.reverse_blocks = context.device.reverse_order and not self.may_starve
            if self._own_variables:
                self._variables.copy_latest_to(self._own_variables)
            if self._is_traced:
                context.tracer.publish_bounds()
            buffers = context.device.arena.buffers.values()
            logger = self._sites and context.event_logs.create_logger(self._sites, grid, block, buffers)
            launch.log = ctypes.addressof(logger.log) if logger else None
            started = time.perf_counter()
            self._runtime.miotriage_launch(launch, arguments, len(arguments), outcome)
            context.kernel_seconds += time.perf_counter() - started
            if self._is_traced and (records := context.tracer.drain_records()):
                located = zip(records, self._locate([record.site for record in records]), strict=True)
                context.tracer.add_accesses([self._describe_record(record, site) for record, site in located])
            if logger:
                context.event_logs.add_log(logger, self._name, self._describe_site, is_complete=not outcome.failure)
        if outcome.failure not in (Failure.NONE, Failure.STOPPED):
            raise self._create_error(outcome)

    def _describe_site(self, site: int, shared_address: int | None) -> SiteDescription:
        assert self._sites
        (description,) = self._locate([self._sites.instructions[site]])
        if shared_address is None:
            return description
        variable = next(v for v in reversed(self._shared_variables[:]) if v.logged_address <= shared_address)
        return description._replace(array=demangle_variable(variable.symbol))

    def _validate_extent(self, parameter_name: str, sizes: Sequence[int], limits: tuple[int, ...]) -> tuple[int, ...]:
        extent = (*map(operator.index, sizes), 1, 1)[:3]
        if not 1 <= len(sizes) <= 3 or min(extent) < 1 or any(map(operator.gt, extent, limits)):
            raise KernelCrash(
                f"cannot launch {self._name}: {parameter_name} {tuple(sizes)} is not within 1 to {limits}"
            )
        return extent

    def _locate(self, instructions: list[int]) -> list[SiteDescription]:
        lines = self._lines.find_lines([instruction - self._launch.library for instruction in instructions])
        return [
            SiteDescription(f"{line[0].name}:{line[1]}", str(line[0])) if line else SiteDescription(None, None)
            for line in lines
        ]

    def _describe_record(self, record: AccessRecord, site: SiteDescription) -> InvalidAccess:
        access = self._create_invalid_access(record, record.nbytes, site)
        if not (space := SPACES[record.space]):
            return access
        array = demangle_variable(record.array)
        if record.array is None:  # its array is unknown, and so is the distance from it
            return replace(access, tensor=space)
        return replace(access, tensor=space, array=array, side=_SIDES[record.side], bytes=record.distance)

    def _create_invalid_access(
        self, access: Outcome | AccessRecord, nbytes: int, site: SiteDescription
    ) -> InvalidAccess:
        buffer = self._context.device.arena.find_buffer(access.address)
        return replace(
            buffer.classify_access(access.address, nbytes) if buffer else InvalidAccess(),
            access="write" if access.write else "read",
            where=site.where,
            path=site.path,
            kernel=self._name,
            block=tuple(access.block),
            thread=tuple(access.thread),
        )

    def _create_error(self, outcome: Outcome) -> Exception:
        backtrace = [
            address for address in outcome.backtrace if self._launch.code_start <= address < self._launch.code_end
        ]
        site = next((site for site in self._locate(backtrace) if site.where), SiteDescription(None, None))
        invalid_access = self._create_invalid_access(outcome, 1, site)
        if outcome.failure == Failure.DIVERGENCE and self._is_traced:
            (other_site,) = self._locate([outcome.other_site])
            return GuardFault(
                replace(
                    invalid_access,
                    kind="divergence",
                    access=None,
                    other_where=other_site.where,
                    other_block=invalid_access.block,
                    other_thread=tuple(outcome.other_thread),
                )
            )
        if outcome.failure == Failure.FAULT:
            return GuardFault(invalid_access)
        thread = (
            f"thread {invalid_access.thread}" if outcome.backtrace[0] else None
        )  # None if detected after the block ended
        location = ", ".join(filter(None, [invalid_access.where, self._name, f"block {invalid_access.block}", thread]))
        message = f"{outcome.reason.decode(errors='replace')} ({location})"
        if outcome.reason == b"misaligned address" and hasattr(self._library, AMBIGUOUS_ALIGNMENT_SYMBOL):
            return UnsupportedKernel(
                f"{message}, unless it is a struct of two 8-byte members: the CPU device cannot tell it from a vector"
            )
        return KernelHang(message) if outcome.failure == Failure.DIVERGENCE else KernelCrash(message)
