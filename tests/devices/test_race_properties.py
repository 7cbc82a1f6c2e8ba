"""The race analyzer against a brute-force happens-before relation, on random programs."""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest
from devices.race_logs import LogWriter

from miotriage.devices.tracing.races.events import NO_ADDRESS, Flags, Kind

THREADS = (0, 1, 2, 32, 33, 64, 65)  # the others exit at once
MEMORY_BYTES = 48
NAMED_BARRIER_WARPS = {1: (0, 1), 2: (1, 2), 3: (2, 0)}
WRITES = Kind.WRITE, Kind.ASYNC_WRITE, Kind.BULK_WRITE


class Access(NamedTuple):
    index: int
    kind: Kind
    addresses: frozenset
    value: int | None  # of each byte
    predecessors: frozenset  # the indices of the accesses that are complete before it starts


def is_race(earlier, later):
    if earlier.index in later.predecessors or not earlier.addresses & later.addresses:
        return False
    if earlier.kind in WRITES and later.kind in WRITES:
        return earlier.value is None or earlier.value != later.value
    return any(access.kind in WRITES for access in (earlier, later)) or (earlier.kind == Kind.ATOMIC) != (
        later.kind == Kind.ATOMIC
    )


class RandomProgram:
    """Appends operations in an order that can execute, and keeps each thread's set of completed accesses."""

    def __init__(self, rng, race_probability, value_count):
        self.rng, self.race_probability, self.value_count = rng, race_probability, value_count
        self.log, self.live_threads, self.accesses = LogWriter(66), list(THREADS), []
        # Stores of different widths cannot be compared if one has over 4 bytes.
        self.sizes = {Kind.BULK_READ: (16, 32), Kind.BULK_WRITE: (16, 32)}
        self.sizes[Kind.WRITE] = rng.choice([(1, 2, 4), (1, 2, 4), (8,), (16,)])
        self.completed = {thread: set() for thread in THREADS}
        self.groups = defaultdict(lambda: [set()])  # by thread and commit kind; the last is uncommitted
        self.unused_barriers, self.unused_mbarriers = set(NAMED_BARRIER_WARPS), list(range(1024, 1104, 8))
        for address in self.unused_mbarriers:
            self.log.add(0, Kind.MBARRIER_INIT, address, 2)
        self.log.write(0, 0, 0, size=MEMORY_BYTES - 2, line="clear")
        self.sync_threads()

    def synchronize(self, arriving, waiting, extra=()):
        completed = set(extra).union(*(self.completed[thread] for thread in arriving))
        for thread in waiting:
            self.completed[thread] |= completed

    def create_access(self, thread, kind):
        """Logs a random access and returns its index in a set, unless it would race."""
        size = self.rng.choice(self.sizes.get(kind, (1, 2, 4, 8, 16)))
        address = self.rng.randrange(0, MEMORY_BYTES - size + 1, min(size, 16))
        value = None if kind == Kind.BULK_WRITE else len(self.accesses) % self.value_count + 1
        addresses = frozenset(range(address, address + size))
        access = Access(len(self.accesses), kind, addresses, value, frozenset(self.completed[thread]))
        if any(is_race(earlier, access) for earlier in self.accesses) and self.rng.random() >= self.race_probability:
            return set()
        self.accesses.append(access)
        if kind in (Kind.BULK_READ, Kind.BULK_WRITE):
            self.log.add(thread, kind, address, size, line=str(access.index))
        else:
            self.log.add(thread, kind, address, value * 0x01010101, size=size, line=str(access.index))
        return {access.index}

    def is_uninitialized(self, access):
        written = set(range(MEMORY_BYTES - 2))
        written.update(*(other.addresses for other in self.list_earlier_writes(access)))
        return access.kind not in WRITES and not access.addresses <= written

    def list_earlier_writes(self, access):
        return [other for other in self.accesses if other.kind in WRITES and other.index in access.predecessors]

    def access_memory(self):
        thread, kind = self.rng.choice(self.live_threads), self.rng.choice((Kind.READ, Kind.WRITE) * 2 + (Kind.ATOMIC,))
        self.completed[thread] |= self.create_access(thread, kind)

    def copy_in_group(self):
        thread = self.rng.choice(self.live_threads)
        copy, commit, wait = self.rng.choice(
            [(Kind.ASYNC_WRITE, Kind.ASYNC_COMMIT, Kind.ASYNC_WAIT), (Kind.BULK_READ, Kind.BULK_COMMIT, Kind.BULK_WAIT)]
        )
        groups = self.groups[thread, commit]
        groups[-1] |= self.create_access(thread, copy)
        if self.rng.random() < 0.9:
            self.log.add(thread, commit)
            groups.append(set())
        pending_groups = self.rng.choice((0, 0, 0, 1, 2))
        self.log.add(thread, wait, 0, pending_groups)
        self.completed[thread].update(*groups[: -1 - pending_groups])

    def sync_threads(self):
        self.log.sync_threads(self.live_threads)
        self.synchronize(THREADS, self.live_threads)
        self.unused_barriers = set(NAMED_BARRIER_WARPS)

    def sync_warp(self):
        warp = self.rng.randrange(3)
        named = [thread for thread in THREADS if thread // 32 == warp and self.rng.random() < 0.8]
        waiting = [thread for thread in named if thread in self.live_threads]
        self.log.add(waiting, Kind.WARP_BARRIER, 0, sum(1 << thread % 32 for thread in named))
        self.synchronize(named, waiting)

    def use_named_barrier(self):
        number = self.rng.choice(list(NAMED_BARRIER_WARPS))
        if number not in self.unused_barriers:
            return
        self.unused_barriers.remove(number)
        warps, kinds = NAMED_BARRIER_WARPS[number], (Kind.BARRIER, self.rng.choice((Kind.BARRIER, Kind.BARRIER_ARRIVE)))
        for warp, kind in zip(warps, kinds, strict=True):
            threads = [thread for thread in self.live_threads if thread // 32 == warp]
            self.log.add(threads, kind, number, 64)
            arriving = [thread for thread in THREADS if thread // 32 in warps]
            self.synchronize(arriving, threads if kind == Kind.BARRIER else ())

    def use_mbarrier(self):
        if not self.unused_mbarriers:
            return
        address, (first, second) = self.unused_mbarriers.pop(), self.rng.sample(self.live_threads, 2)
        if copies := self.create_access(first, Kind.BULK_WRITE):
            self.log.add(first, Kind.MBARRIER_COMPLETE, address, 16)
            self.log.add(second, Kind.MBARRIER_EXPECT, address, 16)
        self.log.add(first, Kind.MBARRIER_ARRIVE, address, 1)
        if self.rng.random() < 0.5:
            self.log.add(second, Kind.MBARRIER_ASYNC_ARRIVE, address, 1)
            copies.update(*self.groups[second, Kind.ASYNC_COMMIT])
        else:
            self.log.add(second, Kind.MBARRIER_ARRIVE, address, 1)
        waiting = self.rng.sample(self.live_threads, 3)
        self.log.add(waiting, Kind.MBARRIER_WAIT_PARITY, address, 0)
        self.synchronize((first, second), waiting, copies)

    def exit_thread(self):
        if (thread := self.rng.choice(self.live_threads)) % 32:
            self.live_threads.remove(thread)

    def add_operations(self, count):
        weights = {self.access_memory: 20, self.copy_in_group: 3, self.sync_warp: 4, self.use_mbarrier: 2}
        weights |= {self.sync_threads: 2, self.use_named_barrier: 2, self.exit_thread: 0.5}
        for operation in self.rng.choices(list(weights), list(weights.values()), k=count):
            operation()

    def is_harmful(self, earlier, later):
        """A racing read is harmless if the write stores what each of its bytes already has."""
        read, write = (earlier, later) if later.kind in WRITES else (later, earlier)
        if read.kind in WRITES or Kind.ATOMIC in (read.kind, write.kind) or write.value is None:
            return True
        equal_writes = [other.addresses for other in self.list_earlier_writes(read) if other.value == write.value]
        return not read.addresses & write.addresses <= set().union(*equal_writes)


@pytest.mark.parametrize("value_count", [255, 2])
def test_the_analyzer_agrees_with_brute_force(value_count, seeds=range(300)):
    outcomes = Counter()
    for seed in seeds:
        program = RandomProgram(random.Random(seed), 0.025, value_count)
        program.add_operations(80)
        accesses = program.accesses
        races = {(a.index, b.index) for b in accesses for a in accesses[: b.index] if is_race(a, b)}
        uninitialized = {access.index for access in accesses if program.is_uninitialized(access)}
        report = program.log.analyze()
        assert report.unchecked is None, seed
        for found in report.accesses:
            if found.kind == "race":
                assert tuple(sorted((int(found.where), int(found.other_where)))) in races, seed
            else:
                assert (found.kind, int(found.where) in uninitialized) == ("uninitialized", True), seed
        kinds = {found.kind for found in report.accesses}
        if any(program.is_harmful(accesses[a], accesses[b]) for a, b in races):
            assert "race" in kinds, seed
        assert kinds or not uninitialized, seed
        outcomes[max(kinds, default="clean")] += 1
    assert min(outcomes[outcome] for outcome in ("clean", "race", "uninitialized")) >= 10, outcomes


def test_arbitrary_events_give_a_report(seeds=range(200)):
    """A defective kernel's log must neither crash nor hang the worker."""
    outcomes = Counter()
    for seed in seeds:
        rng = random.Random(seed)
        log = LogWriter(rng.choice((1, 40, 128)), grid=(2,))
        kinds = rng.sample(list(Kind), rng.randint(1, 8))
        log.add(0, Kind.MBARRIER_INIT, 0, rng.choice((1, 32)))
        log.sync_threads()
        for _ in range(20):
            first = rng.choice((0, rng.randrange(log.thread_count)))
            threads = rng.choice((log.threads, log.threads[first : first + rng.choice((1, 32))]))
            address = rng.choice((0, 0, 0, 1, 13, 16, NO_ADDRESS, rng.randrange(NO_ADDRESS)))
            value = rng.choice((0, 1, 1, 32, 0xFFFFFFFF, rng.getrandbits(32)))
            flags, size = rng.choice((Flags.NONE, Flags.NONE, *Flags)), rng.choice((0, 1, 3, 4, 16, 256))
            log.add(threads, rng.choice(kinds), address, value, flags=flags, size=size)
            kind = rng.choice((Kind.READ, Kind.WRITE, Kind.ATOMIC))
            log.access_global(rng.random() < 0.1, first, kind, rng.randrange(1024), value, size)
        report = log.analyze(capacity=rng.choice((None, None, 8)))
        assert all(access.where and access.thread[0] < log.thread_count for access in report.accesses), seed
        outcomes[bool(report.accesses), bool(report.unchecked)] += 1
    assert outcomes.keys() >= {(True, True), (True, False), (False, True)}, outcomes
