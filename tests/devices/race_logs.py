"""Writes event logs for the race analyzer, as a device would."""

import numpy as np

from miotriage.devices.memory import Buffer
from miotriage.devices.tracing.races.analysis import start_analysis
from miotriage.devices.tracing.races.events import (
    ADDRESS_BITS,
    EVENT,
    GLOBAL_EVENT,
    SITE,
    WARP_SIZE,
    Flags,
    Kind,
    LaunchLog,
    SiteDescription,
)

ALL_LANES = 0xFFFFFFFF
OUTPUT = Buffer("y", 0, 1 << 40, 4096, True, 0, 0)


class LogWriter:
    """A site's source line is its `line` argument, or else the name of its kind."""

    def __init__(self, thread_count=64, grid=(1,), sampled_blocks=(0,)):
        self.thread_count, self.grid, self.sampled_blocks = thread_count, grid, sampled_blocks
        self.threads = range(thread_count)
        self.events = {block: [[] for _ in self.threads] for block in sampled_blocks}
        self.sites, self.global_reads, self.global_writes = {}, [], []

    def get_site(self, kind, size=0, flags=Flags.NONE, offset=0, line=None):
        return self.sites.setdefault((kind, flags, size, offset, line or kind.name.lower()), len(self.sites))

    def add(self, threads, kind, address=0, value=0, *, block=0, **site):
        """`threads` is one thread or several; `address` and `value` may be functions of the thread."""
        header = self.get_site(kind, **site) << ADDRESS_BITS
        for thread in [threads] if isinstance(threads, int) else threads:
            fields = [field(thread) if callable(field) else field for field in (address, value)]
            self.events[block][thread].append((header | fields[0], fields[1]))

    def read(self, threads, address, size=4, **options):
        self.add(threads, Kind.READ, address, size=size, **options)

    def write(self, threads, address, value=lambda thread: thread + 1, size=4, **options):
        self.add(threads, Kind.WRITE, address, value, size=size, **options)

    def sync_threads(self, threads=None, **options):
        self.add(self.threads if threads is None else threads, Kind.BARRIER, flags=Flags.ALIGNED, **options)

    def access_global(self, block, thread, kind, offset, value=0, size=4, **site):
        position = len(self.events[block][thread]) if block in self.events else 0
        event = OUTPUT.address + offset, block, thread, self.get_site(kind, size, **site), value, position
        (self.global_reads if kind == Kind.READ else self.global_writes).append(event)

    def create_log(self, capacity=None, dropped_writes=0):
        logs = [log for block in self.sampled_blocks for log in self.events[block]]
        capacity = capacity or max(map(len, logs), default=0) + 1
        shape = len(self.sampled_blocks), -(-self.thread_count // WARP_SIZE)
        # The logs are not cleared on a device.
        events = np.frombuffer(bytearray(b"\xa5") * (np.prod(shape) * capacity * WARP_SIZE * EVENT.itemsize), EVENT)
        events = events.reshape(*shape, capacity, WARP_SIZE)
        counts = np.full((*shape, WARP_SIZE), 0xA5A5A5A5, np.uint32)
        for index, log in enumerate(logs):
            block, thread = divmod(index, self.thread_count)
            counts[block, thread // WARP_SIZE, thread % WARP_SIZE] = len(log)
            events[block, thread // WARP_SIZE, : len(log), thread % WARP_SIZE] = log[:capacity]
        self._arrays, lines = (events, counts), [site[-1] for site in self.sites]
        return LaunchLog(
            "kernel",
            self.grid,
            (self.thread_count,),
            np.array([site[:-1] for site in self.sites], SITE),
            lambda site, address: SiteDescription(lines[site], "/kernel.cu", None if address is None else "tile"),
            self.sampled_blocks,
            capacity,
            events.ctypes.data,
            counts.ctypes.data,
            np.array(self.global_reads, GLOBAL_EVENT),
            np.array(self.global_writes, GLOBAL_EVENT),
            len(self.global_writes) + dropped_writes,
            [OUTPUT],
        )

    def analyze(self, **options):
        return start_analysis([self.create_log(**options)])()

    def summarize(self, **options):
        """A set with `kind` and the sorted lines of each finding, and with the reason why races were not checked."""
        report = self.analyze(**options)
        findings = {
            " ".join([access.kind, *sorted(filter(None, (access.where, access.other_where)))])
            for access in report.accesses
        }
        return findings | ({report.unchecked} if report.unchecked else set())


def encode_descriptor(leading_bytes, stride_bytes, swizzle_bytes):
    return leading_bytes // 16 | stride_bytes // 16 << 16 | {0: 0, 128: 1, 64: 2, 32: 3}[swizzle_bytes] << 30


def write_hopper_pipeline(step_count, *, pending_groups=1, stage_count=4, columns=256, awaits_empty=True):
    """The main loop of a kernel with two wgmma warpgroups and a cp.async warpgroup, like igemm's."""
    log = LogWriter(384)
    producers, consumers, stage_bytes = range(256, 384), range(256), (128 + columns) * 128
    descriptor = encode_descriptor(16, 1024, 128)
    for stage in range(stage_count):
        log.add(0, Kind.MBARRIER_INIT, stage * 16, 128)
        log.add(0, Kind.MBARRIER_INIT, stage * 16 + 8, 8)
    log.sync_threads()
    for step in range(step_count):
        parity, stage = step // stage_count % 2, step % stage_count
        filled, emptied, start = stage * 16, stage * 16 + 8, 1024 + stage * stage_bytes
        log.add(producers, Kind.WARP_CONVERGE, 0, ALL_LANES)
        if awaits_empty:
            log.add(producers, Kind.MBARRIER_WAIT_PARITY, emptied, parity ^ 1)
        for offset in range(start, start + stage_bytes, 2048):
            log.add(producers, Kind.ASYNC_WRITE, lambda t, at=offset: at + t % 128 * 16, step + 1, size=16)
        log.add(producers, Kind.SHUFFLE, 0, ALL_LANES)
        log.add(producers, Kind.MBARRIER_ASYNC_ARRIVE, filled, 1)
        log.add(consumers, Kind.MBARRIER_WAIT_PARITY, filled, parity)
        for offset in range(start, start + 128, 32):
            log.add(consumers, Kind.WGMMA_READ_A, lambda t, at=offset: at + t // 128 * 8192, descriptor, size=64)
            log.add(consumers, Kind.WGMMA_READ_B, offset + 16384, descriptor, size=columns)
        log.add(consumers, Kind.WGMMA_COMMIT)
        log.add(consumers, Kind.WGMMA_WAIT, 0, pending_groups)
        if step:
            log.add(consumers[::WARP_SIZE], Kind.MBARRIER_ARRIVE, (step - 1) % stage_count * 16 + 8, 1)
    return log
